"""How well `finet split` finds true subclasses, beside other ways to choose their number.

Real classes are pooled at random into coarse classes of 2 to 8. The defaults were chosen on
Caltech-101, Flowers-102 and Food-101, so this uses Tiny-ImageNet and CUB, from the data folder.
"""

import warnings
from itertools import permutations

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_mutual_info_score

from benchmarks.common import Lines, isolated, timed
from benchmarks.pools import BIRDS, OBJECTS, Photographs, pool
from finet import GraphSplit, KMeansSplit, PerClass
from finet.nets.hub import DEFAULT_BACKBONE, RESNET
from finet.split.registry import splitter_named

MANY = Photographs("TINY", 6, 500)
POOLINGS = 10
SPLITTERS = {
    "Graph": GraphSplit(random_state=0),
    "BUCBAM-Coarse": splitter_named("BUCBAM-Coarse").set_params(random_state=0),
    "k-means, silhouette": KMeansSplit("silhouette", random_state=0),
    "HDBSCAN": PerClass(HDBSCAN(copy=True)),
}
TOLD = "k-means, told K"


def _split(name: str, x: np.ndarray, classes: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return SPLITTERS[name].fit_predict(x, classes)


def _recovery(x: np.ndarray, truth: np.ndarray) -> Lines:
    """Within each coarse class: the AMI, and the error in the number of subclasses."""
    scores: dict[str, list[tuple[float, int]]] = {}
    for seed in range(POOLINGS):
        coarse = pool(truth.max() + 1, seed)[truth]
        found = {name: _split(name, x, coarse) for name in SPLITTERS}
        for label in np.unique(coarse):
            rows = coarse == label
            count = len(set(truth[rows]))
            parts = {name: labels[rows] for name, labels in found.items()}
            parts[TOLD] = KMeans(count, n_init=10, random_state=0).fit_predict(x[rows])
            for name, labels in parts.items():
                ami = adjusted_mutual_info_score(truth[rows], labels)
                scores.setdefault(name, []).append((ami, abs(len(set(labels)) - count)))
    for name, values in scores.items():
        ami, error = np.mean(values, 0)
        spread = np.std(values, 0, ddof=1)[0] / np.sqrt(len(values))
        yield f"  {name:20} AMI {ami:.2f} ± {spread:.2f}, error {error:.1f}", True


def _left_whole(x: np.ndarray, truth: np.ndarray) -> str:
    """Each real class on its own, as one that hides nothing."""
    counts = []
    for name in SPLITTERS:
        labels = _split(name, x, truth)
        whole = sum(len(set(labels[truth == label])) == 1 for label in np.unique(truth))
        counts.append(f"{name} {whole}")
    return f"  left whole, of {truth.max() + 1}: {'; '.join(counts)}"


def _small_groups(x: np.ndarray, truth: np.ndarray, size: int) -> str:
    """For each two classes, `size` images of which 5% are the second's.

    They count as found if one finer class holds most of them, and mostly them.
    """
    pairs = list(permutations(np.unique(truth), 2))
    is_rare = np.arange(size) >= size - size // 20
    parts = [
        [x[truth == common][: (~is_rare).sum()], x[truth == rare][: is_rare.sum()]]
        for common, rare in pairs
    ]
    features, classes = (
        np.vstack([np.vstack(part) for part in parts]),
        np.repeat(np.arange(len(pairs)), size),
    )
    counts = []
    for name in SPLITTERS:
        found = 0
        for labels in _split(name, features, classes).reshape(len(pairs), size):
            group = labels == np.bincount(labels[is_rare]).argmax()
            found += group[is_rare].mean() > 0.5 and is_rare[group].mean() > 0.5
        counts.append(f"{name} {found}")
    return f"  5% of {size} found, of {len(pairs)}: {'; '.join(counts)}"


def _one_large_class(name: str, count: int) -> tuple[float, float, int]:
    rng, truth = np.random.default_rng(0), np.arange(count) % 8
    x = rng.standard_normal((count, 384), np.float32)
    x += 0.5 * rng.standard_normal((8, 384), np.float32)[truth]
    seconds, labels = timed(lambda: _split(name, x, np.zeros(count)))
    return seconds, adjusted_mutual_info_score(truth, labels), labels.max() + 1


def _cost(count: int) -> Lines:
    yield f"One class of {count:,} x 384, generated with 8 groups", True
    peer = "k-means, silhouette"
    runs = {name: isolated(_one_large_class, name, count) for name in ("Graph", peer)}
    for name, ((seconds, ami, groups), memory) in runs.items():
        speed = f"{seconds:.1f} s, {runs[peer][0][0] / seconds:.1f}x the silhouette"
        yield f"  {name:20} {speed}; {groups} groups, AMI {ami:.2f}; peak {memory:.1f} GB", True


def run(device: str) -> Lines:
    for photographs, sizes, backbone in [
        (OBJECTS, (20, 60), DEFAULT_BACKBONE),
        (BIRDS, (30,), DEFAULT_BACKBONE),
        (MANY, (500,), DEFAULT_BACKBONE),
        (OBJECTS, (60,), RESNET),
        (BIRDS, (30,), RESNET),
    ]:
        x, truth = photographs.features(device, backbone)
        for each in sizes:
            rows = np.hstack([np.flatnonzero(truth == label)[:each] for label in np.unique(truth)])
            yield f"{photographs.dataset}, {each} images a subclass, {backbone}", True
            yield from _recovery(x[rows], truth[rows])
            yield _left_whole(x[rows], truth[rows]), True
        if photographs == MANY:
            yield from ((_small_groups(x, truth, size), True) for size in (100, 200, 500))
    yield from _cost(50_000)
