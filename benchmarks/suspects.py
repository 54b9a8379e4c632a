"""How many planted faults `suspects.csv` ranks first, and how well `finet assign` does.

The photographs are those of the `subclasses` benchmark. cleanlab needs the extra `bench`.
"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from PIL import ImageEnhance
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from benchmarks.common import Lines
from benchmarks.pools import BIRDS, OBJECTS, Photographs, first, pool
from finet import TreeSplit
from finet.datasets.imageset import ImageSet
from finet.split_folder.cache import Cache
from finet.split_folder.table import ImageTable, SplitImages, rows_of
from finet.subgroups.assign import new_groups, novelty_p_values
from finet.subgroups.suspects import alike_groups, doubts, find_suspects, mark_copies, neighbours_of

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
        return OBJECTS.embedded(ImageSet.of(Path(folder), copies), device)


def _leads(x: np.ndarray, classes: np.ndarray, kind: str) -> list[int]:
    """The rows suspected of `kind`, likeliest first."""
    names = [f"{row:05d}" for row in range(len(x))]
    images = ImageSet(Path(), names, classes, [str(label) for label in range(classes.max() + 1)])
    kept = SplitImages(images, x, rows_of(images, names))
    for row, label in zip(
        kept.rows, TreeSplit(random_state=0).fit_predict(x, classes), strict=True
    ):
        row.finer = str(label)
    suspects = find_suspects(kept, ImageTable(kept.rows), mark_copies(kept, Cache()), Cache()).table
    return suspects.path[suspects.kind == kind].astype(int).tolist()


def _planted(photographs: Photographs, strangers: np.ndarray, device: str) -> str:
    x, truth = photographs.features(device)
    copied = np.linspace(0, len(x) - 1, PLANTED).astype(int)
    copies = _altered_copies(photographs.images().rows(copied), device)
    added = np.arange(len(x), len(x) + PLANTED)
    ranked_first = dict.fromkeys(("label", "outlier", "duplicate"), 0)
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
            ranked_first[kind] += np.isin(_leads(features, labels, kind)[:PLANTED], planted).sum()
    shares = ", ".join(f"{kind} {found / ROUNDS:.1f}" for kind, found in ranked_first.items())
    return f"  of {PLANTED} planted, among the first {PLANTED} of their kind: {shares}"


def _held_out_probabilities(x: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """What cleanlab asks for, from a logistic regression whose C is tuned inside each fold."""
    scaled = (x - x.mean(0)) / np.sqrt(x.var(0).sum())
    model = LogisticRegressionCV(Cs=[1, 3, 10, 30, 100], cv=3, scoring="neg_log_loss")
    order = np.random.default_rng(0).permutation(len(x))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        found = cross_val_predict(model, scaled[order], classes[order], method="predict_proba")
    return found[order.argsort()]


def _wrong_labels(x: np.ndarray, truth: np.ndarray) -> Lines:
    """Each class has a rare subclass of eight images, and 3% of the others get a wrong label."""
    precisions, flagged = [], []
    for seed in range(ROUNDS):
        rng, coarse = np.random.default_rng(seed), pool(truth.max() + 1, seed)
        rare = np.unique(coarse, return_index=True)[1]
        rows = first(truth, np.where(np.isin(np.arange(len(coarse)), rare), 8, len(x)))
        is_rare, count = np.isin(truth[rows], rare), coarse.max() + 1
        is_wrong = ~is_rare & (rng.random(len(rows)) < 0.03)
        classes = (coarse[truth[rows]] + is_wrong * rng.integers(1, count, len(rows))) % count

        found = neighbours_of(x[rows])
        doubt = doubts(x[rows], classes, found)[0]
        is_alike = alike_groups(classes, found, doubt > 0) > 0
        probabilities = _held_out_probabilities(x[rows], classes)
        rankings = [doubt] + [
            -get_label_quality_scores(classes, probabilities, method=method)
            for method in ("self_confidence", "normalized_margin")
        ]
        precisions.append([average_precision_score(is_wrong, each) for each in rankings])
        flags = [
            (doubt > 0) & ~is_alike,
            is_alike,
            find_label_issues(classes, probabilities, n_jobs=1),
        ]
        flagged.append([[each[is_wrong].mean(), each[is_rare].mean()] for each in flags])
    ours, confidence, margin = np.mean(precisions, 0)
    peers = f"cleanlab {confidence:.2f} by self-confidence, {margin:.2f} by margin"
    yield f"  average precision for wrong labels: finet {ours:.2f}; {peers}", True
    names = ["finet calls wrong", "finet calls a possible subgroup", "cleanlab calls wrong"]
    for name, (wrong, rare_ones) in zip(names, np.mean(flagged, 0), strict=True):
        yield f"  {name}: {wrong:.0%} of wrong labels, {rare_ones:.0%} of rare subclasses", True


def _assigned(x: np.ndarray, truth: np.ndarray) -> Lines:
    """The split sees a random two thirds of the images, and nothing of four subclasses."""
    shares = []
    for seed in range(ROUNDS):
        rng, seen = np.random.default_rng(seed), truth.max() - 3
        real = rng.permutation(truth.max() + 1)[truth]
        is_known = (real < seen) & (rng.random(len(x)) < 2 / 3)
        known, classes = x[is_known], pool(seen, seed)[real[is_known]]
        new, kinds = x[~is_known], real[~is_known]
        splitter = TreeSplit(random_state=0).fit(known, classes)
        labels, is_unseen = splitter.predict(new), kinds >= seen
        found = splitter.parents_[labels]
        homes = [np.bincount(splitter.labels_[real[is_known] == n]).argmax() for n in range(seen)]
        at_home = labels[~is_unseen] == np.array(homes)[kinds[~is_unseen]]
        novel = novelty_p_values(known, classes, new, found) <= 0.05
        grouped = new_groups(known, classes, new, found) > 0
        alarm = new_groups(known, classes, new[~is_unseen], found[~is_unseen]).any()
        rates = [
            flags[rows].mean() for flags in (novel, grouped) for rows in (is_unseen, ~is_unseen)
        ]
        shares.append([at_home.mean(), *rates, alarm])
    placed, *rates, alarms = np.mean(shares, 0)
    yield f"  new images placed with most of their subclass: {placed:.0%}", True
    for name, (caught, others) in [("novel", rates[:2]), ("in a new group", rates[2:])]:
        yield f"  {name}: {caught:.0%} of unseen subclasses, {others:.1%} of the others", True
    yield f"  a new group where nothing is new: {alarms:.0%} of runs", True


def run(device: str) -> Lines:
    for photographs, others in [(OBJECTS, BIRDS), (BIRDS, OBJECTS)]:
        yield str(photographs), True
        yield _planted(photographs, others.features(device)[0], device), True
        yield from _wrong_labels(*photographs.features(device))
        yield from _assigned(*photographs.features(device))
