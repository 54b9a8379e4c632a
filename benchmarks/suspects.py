"""How many planted faults `suspects.csv` ranks first, and how well `finet assign` does.

The photographs are those of the `subclasses` benchmark, with the default backbone.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import ImageEnhance

from benchmarks.common import Lines
from benchmarks.pools import BIRDS, OBJECTS, Photographs, embedded, pool
from finet import GraphSplit
from finet.datasets.imageset import ImageSet
from finet.subgroups.assign import are_novel
from finet.subgroups.suspects import find_suspects, neighbours_of

PLANTED = 10
ROUNDS = 10


def _altered_copies(images: ImageSet, device: str) -> np.ndarray:
    """The features of `images` after a small crop, more light, and saving again as JPEG."""
    with TemporaryDirectory() as folder:
        for row in range(len(images)):
            image = images.image(row)
            image = image.crop((2, 2, image.width - 1, image.height - 1))
            ImageEnhance.Brightness(image).enhance(1.1).save(Path(folder, f"{row:03d}.jpg"))
        copies = [(f"{row:03d}.jpg", "copy") for row in range(len(images))]
        return embedded(ImageSet.of(Path(folder), copies), device)


def _leads(x: np.ndarray, classes: np.ndarray, kind: str) -> list[int]:
    """The rows suspected of `kind`, likeliest first."""
    names = [f"{row:05d}" for row in range(len(x))]
    images = ImageSet(Path(), names, classes, [str(label) for label in range(classes.max() + 1)])
    labels = GraphSplit(random_state=0).fit_predict(x, classes)
    suspects = find_suspects(images, neighbours_of(x), labels, names)
    return suspects.path[suspects.kind == kind].astype(int).tolist()


def _planted(photographs: Photographs, strangers: np.ndarray, device: str) -> str:
    x, truth = photographs.features(device)
    copied = np.linspace(0, len(x) - 1, PLANTED).astype(int)
    copies = _altered_copies(photographs.images().rows(copied), device)
    added = np.arange(len(x), len(x) + PLANTED)
    first = dict.fromkeys(("label", "outlier", "duplicate"), 0)
    for seed in range(ROUNDS):
        rng, classes = np.random.default_rng(seed), pool(truth.max() + 1, seed)[truth]
        count, moved = classes.max() + 1, rng.permutation(len(x))[:PLANTED]
        wrong = classes.copy()
        wrong[moved] = (classes[moved] + rng.integers(1, count, PLANTED)) % count
        strays, longer = rng.permutation(strangers)[:PLANTED], np.hstack([classes, classes[copied]])
        for kind, features, labels, planted in [
            ("label", x, wrong, moved),
            ("outlier", np.vstack([x, strays]), longer, added),
            ("duplicate", np.vstack([x, copies]), longer, added),
        ]:
            first[kind] += np.isin(_leads(features, labels, kind)[:PLANTED], planted).sum()
    shares = ", ".join(f"{kind} {found / ROUNDS:.1f}" for kind, found in first.items())
    return f"  of {PLANTED} planted, among the first {PLANTED} of their kind: {shares}"


def _assigned(x: np.ndarray, truth: np.ndarray) -> str:
    """The split sees two thirds of each subclass, and nothing of the last four subclasses."""
    is_unseen = truth > truth.max() - 4
    is_known = ~is_unseen & (np.arange(len(x)) % 3 > 0)
    known, new, is_unseen = x[is_known], x[~is_known], is_unseen[~is_known]
    shares = []
    for seed in range(ROUNDS):
        classes = pool(truth.max() - 3, seed)[truth[is_known]]
        splitter = GraphSplit(random_state=0).fit(known, classes)
        labels, found = splitter.labels_, splitter.predict(new)
        novel = are_novel(known, classes, labels, new, found)
        homes = [np.bincount(labels[truth[is_known] == t]).argmax() for t in range(truth.max() - 3)]
        at_home = found[~is_unseen] == np.array(homes)[truth[~is_known][~is_unseen]]
        shares.append((at_home.mean(), novel[is_unseen].mean(), novel[~is_unseen].mean()))
    placed, caught, false_alarms = 100 * np.mean(shares, 0)
    flagged = f"novel: {caught:.0f}% of unseen subclasses, {false_alarms:.0f}% of the others"
    return f"  new images placed with most of their subclass: {placed:.0f}%; {flagged}"


def run(device: str) -> Lines:
    for photographs, others in [(OBJECTS, BIRDS), (BIRDS, OBJECTS)]:
        yield str(photographs), True
        yield _planted(photographs, others.features(device)[0], device), True
        yield _assigned(*photographs.features(device)), True
