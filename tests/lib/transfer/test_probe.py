import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from finet import FinetError, LinearProbe, fuse, universality
from finet.results.published import read_published
from finet.transfer import probe

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning:finet")
X, Y = (part[:400] for part in load_digits(return_X_y=True))


def objective(model, features, labels, C):
    signs = np.where(labels[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    slack = np.maximum(0, 1 - signs * (features @ model.coef_.T + model.intercept_))
    return ((model.coef_**2).sum() + (model.intercept_**2).sum()) / 2 + C * (slack**2).sum()


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@given(
    count=st.sampled_from([6, 40, 400]),
    width=st.sampled_from([2, 30, 200]),
    classes=st.integers(2, 4),
    C=st.sampled_from([0.001, 1, 100]),
    unit=st.sampled_from([0.01, 1, 30]),
)
def test_the_objective_is_within_a_thousandth_of_linearsvc(count, width, classes, C, unit):
    rng, labels = np.random.default_rng(count + width), np.arange(count) % classes
    features = (
        np.maximum(
            0, rng.normal(size=(count, width)) + 0.3 * rng.normal(size=(classes, width))[labels]
        )
        * unit
    )
    ours, peer = (
        model.fit(features, labels)
        for model in (LinearProbe(C, max_iter=1000), LinearSVC(C=C, tol=1e-6, random_state=0))
    )
    assert (
        objective(ours, features, labels, C) <= 1.001 * objective(peer, features, labels, C) + 1e-9
    )


def test_no_gram_matrix_is_built_beyond_the_limit(monkeypatch):
    expected = LinearProbe(1).fit(X / 16, Y)
    monkeypatch.setattr(probe, "_GRAM_BYTES", 1000)
    assert probe.SvmSolver(torch.zeros(400, 64))._single.gram is None
    assert objective(LinearProbe(1).fit(X / 16, Y), X / 16, Y, 1) == pytest.approx(
        objective(expected, X / 16, Y, 1), rel=1e-3
    )


def test_the_search_takes_the_best_c_and_refits_on_everything():
    probe = LinearProbe([1e-6, 0.1]).fit(X / 16, Y)
    assert probe.C_ == 0.1 == max(probe.validation_scores_, key=probe.validation_scores_.get)
    fixed = LinearProbe(0.1).fit(X / 16, Y)
    assert objective(probe, X / 16, Y, 0.1) == pytest.approx(
        objective(fixed, X / 16, Y, 0.1), rel=1e-3
    )


def test_estimator_conventions():
    names = np.array(list("abcdefghij"))[Y]
    assert (
        cross_val_score(make_pipeline(StandardScaler(), LinearProbe(0.01)), X, names, cv=3).mean()
        > 0.8
    )
    probe = clone(LinearProbe([0.1, 1])).fit(torch.tensor(X / 16), list(names))
    assert (
        pickle.loads(pickle.dumps(probe)).score(X / 16, names) == probe.score(X / 16, names) > 0.95
    )


def test_multi_label_scores_are_mean_average_precision():
    tags = np.stack([Y % 2, Y > 6, Y == 3], 1)
    probe = LinearProbe().fit(X[:200] / 16, tags[:200])
    expected = average_precision_score(tags[200:], probe.decision_function(X[200:] / 16))
    assert probe.score(X[200:] / 16, tags[200:]) == pytest.approx(expected)


def test_an_ignored_image_has_no_effect():
    tags = np.stack([Y % 2, Y > 6], 1)
    marked = tags.copy()
    marked[:100] = -1
    with_them, without = (
        LinearProbe(1).fit(X / 16, marked),
        LinearProbe(1).fit(X[100:] / 16, tags[100:]),
    )
    assert np.allclose(with_them.coef_, without.coef_, atol=0.02)
    assert with_them.score(X / 16, marked) == with_them.score(X[100:] / 16, tags[100:])


def test_one_image_a_class_uses_the_middle_c():
    probe = LinearProbe([0.1, 1, 10]).fit(np.eye(3), [0, 1, 2])
    assert probe.C_ == 1 and probe.predict(np.eye(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LinearProbe().fit(np.where(X > 15, np.nan, X), Y), "NaN"),
        (lambda: LinearProbe().fit(X, Y[1:]), "400 rows"),
        (lambda: LinearProbe().fit(X, Y * 0), "two classes"),
        (lambda: LinearProbe([]).fit(X, Y), "C must be"),
        (lambda: LinearProbe(1).fit(X, Y).predict(X[:, 1:]), "63 features"),
        (lambda: fuse(X, X[1:]), r"\[400, 399\]"),
        (lambda: universality({"A": [50]}), "reference"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(FinetError, match=message):
        call()


@given(arrays(float, (3, 4), elements=st.integers(-50, 50)), st.floats(1e-3, 1e3))
def test_fusion_gives_each_part_unit_norm_whatever_its_scale(part, factor):
    fused = fuse(part, part * factor)
    assert np.allclose(fused[:, :4], fused[:, 4:], atol=1e-6)
    assert np.array_equal(np.abs(fused).max(1), part.any(1))


def test_the_printed_mnrg_column_is_reproduced():
    table = read_published("literature").dropna()
    metrics = universality(table.drop(columns="printed_mNRG"))
    assert len(table) == 11
    assert metrics.mnrg.to_numpy() == pytest.approx(table.printed_mNRG.to_numpy(), abs=0.1)
    assert metrics.loc["MuCaLe-Net"].iloc[:5].tolist() == pytest.approx(
        [52.3, 3.05, 7.0, 7.7, 69.6], abs=0.06
    )
