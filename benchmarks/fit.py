"""`finet fit` beside plain classifiers, on coarse classes that each have one rare subclass.

Every classifier is tuned on the same folds of the training images, by the same merit. No default of
finet was chosen on these photographs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import ParameterGrid, PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from benchmarks.common import Lines, timed
from benchmarks.pools import SMALL_BIRDS, SMALL_OBJECTS, first
from finet import KMeansSplit, TreeSplit
from finet.models.fit import choose_head, deal_folds, merits

POOLINGS = 20
LINEAR, RBF, OURS = "Linear", "RBF SVM", "finet fit"
Classify = Callable[[np.ndarray], np.ndarray]


def _svm(C: float, gamma: float) -> SVC:
    """A kernel from one matrix product is many times faster than libsvm's own."""
    return SVC(C=C, kernel=partial(rbf_kernel, gamma=gamma))


def _tuned(
    kind: Callable, grid: dict, x: np.ndarray, classes: np.ndarray, labels: np.ndarray
) -> Classify:
    centre, scale = x.mean(0), np.sqrt(x.var(0).sum())
    scaled, folds = (
        (x - centre) / scale,
        PredefinedSplit(deal_folds(labels, np.arange(len(labels)))),
    )

    def merit(values: dict) -> float:
        predicted = cross_val_predict(kind(**values), scaled, classes, cv=folds)
        return merits(predicted == classes, labels)["merit"]

    model = kind(**max(ParameterGrid(grid), key=merit)).fit(scaled, classes)
    return lambda new: model.predict((new - centre) / scale)


def _fitted(x: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> Classify:
    head = choose_head(x, classes, np.unique(labels, return_inverse=True)[1]).chosen
    return lambda new: head.probabilities(new).argmax(1)


def _classifiers(
    x: np.ndarray, classes: np.ndarray, truth: np.ndarray, is_rare: np.ndarray
) -> dict[str, Callable[[], Classify]]:
    labels = TreeSplit(random_state=0).fit_predict(x, classes)
    clusters = KMeansSplit(8, random_state=0).fit_predict(x, classes)
    edited = np.where(is_rare, labels.max() + 1 + classes, labels)
    linear = {"C": [0.3, 1, 3, 10, 30, 100, 300], "max_iter": [1000]}
    rbf = {"C": [1, 3, 10, 30], "gamma": [0.25, 0.5, 1, 2]}
    return {
        LINEAR: lambda: _tuned(LogisticRegression, linear, x, classes, labels),
        RBF: lambda: _tuned(_svm, rbf, x, classes, labels),
        OURS: lambda: _fitted(x, classes, labels),
        "  from 8 k-means clusters a class": lambda: _fitted(x, classes, clusters),
        "  with the rare groups named": lambda: _fitted(x, classes, edited),
        "  from the true subclasses": lambda: _fitted(x, classes, truth),
    }


def _trial(train: tuple, test: tuple, common: int, rare: int, seed: int) -> dict[str, list[float]]:
    """Each classifier's accuracy in the training mix, by subclass and at worst; and its time."""
    (x, truth), (test_x, test_truth) = train, test
    order = np.random.default_rng(seed).permutation(truth.max() + 1)
    coarse, is_rare = order // 6, order % 6 == 0
    counts = np.where(is_rare, rare, common)
    rows, scores = first(truth, counts), {}
    fits = _classifiers(x[rows], coarse[truth[rows]], truth[rows], is_rare[truth[rows]])
    for name, fit in fits.items():
        seconds, classify = timed(fit)
        right = classify(test_x) == coarse[test_truth]
        each = 100 * np.bincount(test_truth, right) / np.bincount(test_truth)
        scores[name] = [np.average(each, weights=counts), each.mean(), each.min(), seconds]
    return scores


def _compared(train: tuple, test: tuple, common: int, rare: int) -> Lines:
    trials = [_trial(train, test, common, rare, seed) for seed in range(POOLINGS)]
    scores = {name: np.array([trial[name] for trial in trials]) for name in trials[0]}
    for name, values in scores.items():
        mix, mean, worst, seconds = values.mean(0)
        figures = f"training mix {mix:.1f}, mean {mean:.1f}, worst {worst:.1f}"
        yield (
            f"  {name:34} {figures}; {seconds / scores[RBF][:, 3].mean():.1f}x the SVM's time",
            True,
        )
    for name in list(scores)[2:]:
        gains = []
        for column, measure in enumerate(["training mix", "mean", "worst"]):
            plain = max((scores[peer][:, column] for peer in (LINEAR, RBF)), key=np.mean)
            gain = stats.ttest_rel(scores[name][:, column], plain).confidence_interval()
            gains.append(f"{measure} {np.mean(gain):+.1f} [{gain.low:+.1f}, {gain.high:+.1f}]")
        yield f"  {name:34} over the better plain one: {', '.join(gains)}", True


def run(device: str) -> Lines:
    x, truth = SMALL_OBJECTS.features(device)
    is_test = ~np.isin(np.arange(len(x)), first(truth, 150))
    yield f"{SMALL_OBJECTS}: 100 images of a common subclass, and 10 of a rare one", True
    yield from _compared((x, truth), (x[is_test], truth[is_test]), 100, 10)

    birds = replace(SMALL_BIRDS, classes=48)
    yield f"{birds}: 30 images of a common subclass, and 6 of a rare one", True
    yield from _compared(
        birds.features(device), replace(birds, part="test").features(device), 30, 6
    )
