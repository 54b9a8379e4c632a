"""How well `finet split` finds true subclasses, beside other ways to choose their number.

Real classes are pooled into coarse classes. The defaults were chosen on other photographs, so this
uses Tiny-ImageNet's first 24 classes and CUB, from the data folder. EVoC needs the extra `bench`.
"""

import warnings
from dataclasses import replace
from itertools import permutations

import numpy as np
from evoc import EVoC
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_mutual_info_score

from benchmarks.common import Lines, isolated, timed
from benchmarks.pools import (
    BIRDS,
    MANY,
    OBJECTS,
    SMALL_BIRDS,
    SMALL_OBJECTS,
    families,
    first,
    is_found,
    pool,
)
from finet import GraphSplit, KMeansSplit, PerClass, TreeSplit
from finet.nets.architectures import RESNET
from finet.split.registry import splitter_named

POOLINGS = 10
SPLITTERS = {
    "Tree": TreeSplit(random_state=0),
    "Graph": GraphSplit(random_state=0),
    "EVoC": PerClass(EVoC(random_state=0)),
    "HDBSCAN": PerClass(HDBSCAN(copy=True)),
    "k-means, silhouette": KMeansSplit("silhouette", random_state=0),
    "BUCBAM-Coarse": splitter_named("BUCBAM-Coarse").set_params(random_state=0),
}
TOLD = "k-means, told K"


def _split(name: str, x: np.ndarray, classes: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return SPLITTERS[name].fit_predict(x, classes)


def _recovery(x: np.ndarray, truth: np.ndarray, poolings: list[np.ndarray]) -> Lines:
    """Within each class that hides subclasses: the AMI, and the error in their number."""
    scores: dict[str, list[tuple[float, int]]] = {}
    for pooling in poolings:
        coarse = pooling[truth]
        found = {name: _split(name, x, coarse) for name in SPLITTERS}
        for label in np.flatnonzero(np.bincount(pooling) > 1):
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
    """For each two classes, `size` images of which 5% are the second's."""
    pairs = list(permutations(np.unique(truth), 2))
    is_rare = np.arange(size) >= size - size // 20
    parts = [
        [x[truth == common][: (~is_rare).sum()], x[truth == rare][: is_rare.sum()]]
        for common, rare in pairs
    ]
    features = np.vstack([np.vstack(part) for part in parts])
    classes = np.repeat(np.arange(len(pairs)), size)
    counts = []
    for name in SPLITTERS:
        found = 0
        for labels in _split(name, features, classes).reshape(len(pairs), size):
            found += is_found(labels == np.bincount(labels[is_rare]).argmax(), is_rare)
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
    runs = {name: isolated(_one_large_class, name, count) for name in ("Tree", peer)}
    for name, ((seconds, ami, groups), memory) in runs.items():
        speed = f"{seconds:.1f} s, {runs[peer][0][0] / seconds:.1f}x the silhouette"
        yield f"  {name:20} {speed}; {groups} groups, AMI {ami:.2f}; peak {memory:.1f} GB", True


def run(device: str) -> Lines:
    for photographs, sizes in [
        (OBJECTS, (20, 60)),
        (MANY, (300,)),
        (BIRDS, (30,)),
        (SMALL_OBJECTS, (20, 60, 300)),
        (replace(OBJECTS, backbone=RESNET), (60,)),
    ]:
        x, truth = photographs.features(device)
        poolings = [pool(photographs.classes, seed) for seed in range(POOLINGS)]
        for each in sizes:
            rows = first(truth, each)
            yield f"{photographs}, {each} images a subclass", True
            yield from _recovery(x[rows], truth[rows], poolings)
            yield _left_whole(x[rows], truth[rows]), True
        if photographs == MANY:
            yield from ((_small_groups(x, truth, size), True) for size in (100, 300))
    x, truth = SMALL_BIRDS.features(device)
    yield f"{SMALL_BIRDS}, pooled by family", True
    yield from _recovery(x, truth, [families(SMALL_BIRDS.images().classes)])
    yield _left_whole(x, truth), True
    yield from _cost(50_000)
