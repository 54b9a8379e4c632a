import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from miniatures import planted
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from finet import (
    AffinitySplit,
    Bucbam,
    FinetError,
    GraphSplit,
    KMeansSplit,
    MeanShiftSplit,
    RandomSplit,
    SpectralSplit,
)
from finet.core.devices import limit_threads
from finet.core.linalg import Points
from finet.split.bucbam import matching_high_score, mean_count

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
SPLITTERS = [
    Bucbam(),
    Bucbam(8, 3, rule="asymmetric", linkage="complete"),
    Bucbam(8, 3, linkage="complete", finer_classes=3),
    GraphSplit(),
    KMeansSplit(4),
    KMeansSplit("silhouette"),
    RandomSplit(4),
    SpectralSplit(4),
    AffinitySplit(),
    MeanShiftSplit(),
]
each_splitter = pytest.mark.parametrize(
    "splitter", [clone(s).set_params(random_state=0) for s in SPLITTERS], ids=repr
)


def assert_valid(splitter, labels, classes):
    assert np.array_equal(np.unique(labels), np.arange(len(splitter.parents_)))
    assert np.array_equal(splitter.parents_[labels], classes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", ["symmetric", "asymmetric"])
def test_bucbam_recovers_planted_modes(rule, seed):
    modes = [1, 2, 3, 4, 5] * 8
    features, classes, truth = planted(modes, size=120, seed=seed)
    splitter = Bucbam(8, 15, rule=rule, random_state=0).fit(features, classes)
    assert np.bincount(splitter.parents_).tolist() == modes
    assert adjusted_rand_score(truth, splitter.labels_) == 1


@pytest.mark.parametrize("seed", range(3))
def test_with_few_classes_bucbam_needs_a_lower_high_score(seed):
    """The diverse class then holds much of a cluster's own mode, which lowers every score."""
    features, classes, truth = planted([2, 3, 4], seed=seed)
    strict, lower = (
        Bucbam(8, 8, high_score=high, random_state=0).fit_predict(features, classes)
        for high in (0.8, 0.5)
    )
    assert (
        len(set(zip(strict, truth, strict=True))) == strict.max() + 1 >= 9
    )  # no finer class mixes modes
    assert adjusted_rand_score(truth, lower) == 1


def test_bucbam_steps_by_hand():
    """Class 0 has groups at 0, 10 and 1000, and a stray at 600. Forty other classes lie at 400.

    A line that parts the group at 0 from those keeps the one at 10, and not the one at 1000.
    """
    own = [x + step for x in (0, 10, 1000) for step in (0, 0.1, 0.2, 0.3)] + [600]
    features = np.array(own + [400 + number / 10 for number in range(40)])[:, None]
    splitter = Bucbam(4, 3, random_state=0).fit(features, [0] * 13 + list(range(1, 41)))
    assert splitter.split_labels_[:13].tolist() == [0] * 4 + [1] * 4 + [2] * 4 + [3]
    assert (
        splitter.pruned_labels_[:13].tolist() == [1] * 4 + [2] * 4 + [0] * 5
    )  # 600 is nearest to 1000
    assert splitter.labels_[:13].tolist() == [0] * 8 + [1] * 5  # only the two near groups merge


@pytest.mark.parametrize("size", [20, 60, 300])
def test_the_graph_counts_planted_modes_and_leaves_one_whole(size):
    modes = [1, 2, 5, 8]
    features, classes, truth = planted(modes, size)
    splitter = GraphSplit(random_state=0).fit(features, classes)
    assert np.bincount(splitter.parents_).tolist() == modes
    assert adjusted_rand_score(truth, splitter.labels_) == 1


@pytest.mark.parametrize("size", [200, 6000])  # the larger is split on a sample
def test_the_graph_finds_a_twentieth_of_a_class(size):
    features, _, truth = planted([2], size, width=16)
    rows = np.r_[: size * 19 // 20, size : size + size // 20]
    labels = GraphSplit(random_state=0).fit_predict(features[rows], np.zeros(size))
    assert labels.max() == 1 and adjusted_rand_score(truth[rows], labels) > 0.99


@each_splitter
def test_predict_gives_a_known_image_its_own_finer_class(splitter):
    features, classes, _ = planted([2, 3], size=15, width=8)
    labels = splitter.fit_predict(features, classes)
    assert np.array_equal(splitter.predict(features), labels)
    assert np.array_equal(splitter.parents_[splitter.predict(features, 1 - classes)], 1 - classes)


def test_a_class_stays_whole_when_no_cluster_reaches_min_size():
    features, classes, _ = planted([3, 3], size=10)
    assert np.array_equal(
        Bucbam(3, min_size=11, random_state=0).fit_predict(features, classes), classes
    )


@pytest.mark.parametrize("factor", [1e-30, 0.003, 7, 1e30])
def test_bucbam_ignores_the_scale_of_the_features(factor):
    rng = np.random.default_rng(0)
    features, classes = (
        rng.normal(size=(600, 20)) + rng.normal(size=(6, 20)).repeat(100, 0),
        np.arange(600) // 100,
    )
    splitter = Bucbam(8, 5, high_score=0.9, random_state=0)
    assert np.array_equal(
        splitter.fit_predict(features, classes), splitter.fit_predict(features * factor, classes)
    )


@each_splitter
@given(
    sizes=st.lists(st.integers(1, 14), min_size=1, max_size=4),
    values=st.sampled_from([1, 2, 50]),
    width=st.sampled_from([1, 3, 40]),
)
def test_any_small_input_gives_valid_labels(splitter, sizes, values, width):
    rng = np.random.default_rng(sum(sizes))
    classes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    labels = splitter.fit_predict(rng.integers(values, size=(len(classes), width)) / 3, classes)
    assert_valid(splitter, labels, classes)
    if values == 1 and not isinstance(splitter, RandomSplit):
        assert len(splitter.parents_) == len(sizes)


@each_splitter
def test_estimator_conventions(splitter):
    features, classes, _ = planted([2, 2], size=15, width=8)
    names, before = np.array(["007", "犬"])[classes], features.copy()
    labels = splitter.fit_predict(features, names)
    assert_valid(splitter, labels, names)
    assert np.array_equal(features, before)
    assert np.array_equal(
        clone(splitter).fit_predict(torch.tensor(features, requires_grad=True), list(names)), labels
    )
    assert np.array_equal(pickle.loads(pickle.dumps(splitter)).labels_, labels)


@each_splitter
def test_faulty_features_are_refused(splitter):
    features, classes, _ = planted([1, 1], size=10)
    with pytest.raises(FinetError, match=r"20 rows.*\(19,\)"):
        splitter.fit(features, classes[1:])
    features[13, 2] = np.nan
    with pytest.raises(FinetError, match=r"NaN.*row 13"):
        splitter.fit(features, classes)


@pytest.mark.parametrize(
    "bad",
    [
        {"n_clusters": 0},
        {"min_size": 1.5},
        {"high_score": 80},
        {"rule": "SS"},
        {"linkage": "ward"},
        {"C": 0},
    ],
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(FinetError, match=next(iter(bad))):
        Bucbam(**bad).fit([[0], [1]], [0, 0])


def test_labels_depend_on_neither_threads_nor_memory_mapping(tmp_path):
    features, classes, _ = planted([2, 3, 4])
    np.save(tmp_path / "features.npy", features)
    with limit_threads(1):
        expected = Bucbam(random_state=0).fit_predict(features, classes)
    with limit_threads(2):
        mapped = np.load(tmp_path / "features.npy", mmap_mode="r")
        assert np.array_equal(Bucbam(random_state=0).fit_predict(mapped, classes), expected)


def test_threads_are_safe_with_large_clusters_and_leave_torch_working():
    """After torch.set_num_threads, MKL's batched LU fails on matrices this large: ours must not use
    it or cause it.
    """
    code = """
import numpy as np, torch, finet
x = np.random.default_rng(0).normal(size=(1200, 20))
finet.Bucbam(4).fit(x, np.arange(1200) % 2)
torch.linalg.solve(torch.randn(4, 300, 300).double(), torch.ones(4, 300, 1).double())
torch.set_num_threads(2)
finet.Bucbam(8).fit(x, np.zeros(1200))
"""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        timeout=200,
    )
    assert done.returncode == 0 and b"MKL" not in done.stdout


def test_a_huge_class_builds_no_gram_matrix():
    features, _, truth = planted([2] + [1] * 8, size=50_000, width=8)
    rows = np.r_[:100_000, 100_000 : len(truth) : 500]
    assert Points(torch.zeros(100_000, 8)).gram is None
    labels = Bucbam(2, random_state=0).fit_predict(features[rows], np.maximum(truth[rows], 1))
    assert adjusted_rand_score(truth[:100_000], labels[:100_000]) == 1


@given(st.integers(0, 999), st.floats(1, 9), st.sampled_from(["symmetric", "asymmetric"]))
def test_no_high_score_comes_nearer_to_the_wanted_count_than_the_chosen_one(seed, wanted, rule):
    rng = np.random.default_rng(seed)
    matrices = [rng.random((size, size)) ** 3 for size in rng.integers(1, 9, 4)]

    def miss(high_score):
        return abs(mean_count(matrices, high_score, rule, "single") - wanted)

    chosen = matching_high_score(matrices, wanted, rule, "single")
    assert miss(chosen) <= min(map(miss, np.linspace(0.001, 0.999, 20)))
