"""scikit-learn's conventions, and the mistakes that they catch."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.estimator_checks import check_estimator

import finet
from finet import FinetError, LinearProbe

X, Y = make_classification(100, 6, random_state=0)
TABLE = pd.DataFrame(X, columns=list("abcdef"))
EXPECTED_FAILURES = {
    "check_dtype_object": "it wants a TypeError, and every mistake in the input is a FinetError",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        LinearProbe(C=[0.1, 1]),
        finet.TreeSplit(),
        finet.GraphSplit(),
        finet.Bucbam(),
        finet.KMeansSplit(),
        finet.RandomSplit(),
        finet.SpectralSplit(),
        finet.AffinitySplit(),
        finet.MeanShiftSplit(),
        finet.PerClass(KMeans(2)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {row["check_name"]: row["exception"] for row in results if row["status"] == "failed"}
    assert len(results) > 30
    assert failed.keys() == EXPECTED_FAILURES.keys(), failed


def test_one_column_of_labels_scores_accuracy():
    with pytest.warns(DataConversionWarning):
        score = LinearProbe().fit(X, Y[:, None]).score(X, pd.DataFrame({"ill": Y}))
    assert score == LinearProbe().fit(X, Y).score(X, Y)


def test_labels_of_another_kind_are_refused():
    with pytest.raises(FinetError, match="fitted on '0', '1'"):
        LinearProbe().fit(X, Y.astype(str)).score(X, Y)
    with pytest.raises(FinetError, match="Unknown class"):
        finet.GraphSplit().fit(X, Y.astype(str)).predict(X, Y)


@pytest.mark.parametrize("estimator", [LinearProbe(), finet.GraphSplit(random_state=0)])
def test_tables(estimator):
    expected = estimator.fit(X, Y).predict(X)
    nullable = TABLE.convert_dtypes()
    estimator.fit(nullable, pd.Series(Y).convert_dtypes())
    assert np.array_equal(estimator.predict(nullable), expected)
    with pytest.raises(FinetError, match="same order"):
        estimator.predict(TABLE.iloc[:, ::-1])
    for fitted, given in [
        (slice(None), slice(None, None, -1)),
        (slice(None, None, -1), slice(None)),
    ]:
        numbered = pd.DataFrame(X)
        with pytest.raises(FinetError, match="same order"):
            estimator.fit(numbered.iloc[:, fitted], Y).predict(numbered.iloc[:, given])
    with pytest.raises(FinetError, match="continuous"):
        estimator.fit(X, X[:, 0])
    with pytest.raises(FinetError, match="NaN"):
        estimator.fit(nullable.mask(nullable > 2), Y)
