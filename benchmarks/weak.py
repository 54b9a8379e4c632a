"""How often `finet split --predictions` ranks a planted weak subgroup first, and its false alarms.

Each trial has four classes of 200 real images. Ten images of the first class are of another real
class, and the model is wrong on each of those with a chance of four in five.
"""

import numpy as np
import pandas as pd

from benchmarks.common import Lines
from benchmarks.pools import MANY, SMALL_OBJECTS, is_found
from finet import GraphSplit, KMeansSplit, TreeSplit
from finet.subgroups.weak import find_weak, rank_subgroups

TRIALS, RANDOM_TRIALS = 100, 400
CLASSES = np.repeat(np.arange(4), 200)
IS_RARE = np.arange(800) < 10
PEERS = {
    "Tree": TreeSplit(random_state=0),
    "Graph": GraphSplit(random_state=0),
    "k-means, 8 a class": KMeansSplit(8, random_state=0),
    "k-means, 20 a class": KMeansSplit(20, random_state=0),
}
SEARCH = "Tree, searched"


def _trial(x: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The features of one trial's images."""
    chosen, counts = rng.permutation(truth.max() + 1)[:5], (10, 190, 200, 200, 200)
    pairs = zip(chosen, counts, strict=True)
    return np.vstack([rng.permutation(x[truth == label])[:count] for label, count in pairs])


def _comes_first(labels: np.ndarray, wrong: np.ndarray, is_weak: np.ndarray) -> bool:
    images = pd.DataFrame({"label": labels, "finer_class": labels, "class": CLASSES})
    return is_found(labels == rank_subgroups(images, ~wrong, is_weak).index[0], IS_RARE)


def _planted(x: np.ndarray, truth: np.ndarray) -> Lines:
    first: dict[float, dict[str, int]] = {0.02: {}, 0.1: {}}
    for seed in range(TRIALS):
        rng = np.random.default_rng(seed)
        features = _trial(x, truth, rng)
        splits = {name: peer.fit_predict(features, CLASSES) for name, peer in PEERS.items()}
        for rate, counts in first.items():
            wrong = rng.random(len(CLASSES)) < np.where(IS_RARE, 0.8, rate)
            weak = find_weak(features, splits["Tree"], wrong)
            found = {SEARCH: _comes_first(weak.labels, wrong, weak.is_weak)}
            for name, labels in splits.items():
                found[name] = _comes_first(labels, wrong, np.zeros(labels.max() + 1, bool))
            for name, is_first in found.items():
                counts[name] = counts.get(name, 0) + is_first
    for rate, counts in first.items():
        shares = "; ".join(f"{name} {count / TRIALS:.0%}" for name, count in counts.items())
        yield f"  first, with {rate:.0%} of the other images wrong: {shares}", True


def _false_alarms(x: np.ndarray, truth: np.ndarray) -> str:
    alarms = 0
    for seed in range(RANDOM_TRIALS):
        rng = np.random.default_rng(TRIALS + seed)
        features = _trial(x, truth, rng)
        labels = PEERS["Tree"].fit_predict(features, CLASSES)
        alarms += find_weak(features, labels, rng.random(len(CLASSES)) < 0.1).is_weak.any()
    return f"  with 10% wrong at random, a group is called weak in {alarms} of {RANDOM_TRIALS} runs"


def run(device: str) -> Lines:
    for photographs in (MANY, SMALL_OBJECTS):
        x, truth = photographs.features(device)
        yield str(photographs), True
        yield from _planted(x, truth)
        yield _false_alarms(x, truth), True
