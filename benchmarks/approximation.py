"""What the quicker features of `finet split` cost in the quality of its subgroups."""

from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score

from benchmarks.common import Lines
from benchmarks.pools import BIRDS, MANY, OBJECTS, Photographs, pool
from finet import TreeSplit

POOLINGS = 20


def _agreement(photographs: Photographs, device: str) -> np.ndarray:
    """The AMI inside each pooled class: of the default splitter, and of k-means that is told K."""
    x, truth = photographs.features(device)
    scores = []
    for seed in range(POOLINGS):
        coarse = pool(photographs.classes, seed)[truth]
        labels = TreeSplit(random_state=0).fit_predict(x, coarse)
        for rows in (coarse == label for label in np.unique(coarse)):
            told = KMeans(len(set(truth[rows])), n_init=10, random_state=0).fit_predict(x[rows])
            found = (labels[rows], told)
            scores.append([adjusted_mutual_info_score(truth[rows], each) for each in found])
    return np.array(scores)


def run(device: str) -> Lines:
    for photographs in (OBJECTS, MANY, BIRDS):
        exact = _agreement(photographs, device)
        yield f"{photographs}, {photographs.each} images each", True
        yield "  exact          tree {:.3f}, k-means {:.3f}".format(*exact.mean(0)), True
        others = {"the default": replace(photographs, exact=False)}
        if photographs != MANY:
            others |= {f"{n} px": replace(photographs, image_size=n) for n in (168, 112)}
        for name, other in others.items():
            change = _agreement(other, device) - exact
            means, errors = change.mean(0), change.std(0, ddof=1) / np.sqrt(len(change))
            tree, told = (f"{m:+.3f} ± {e:.3f}" for m, e in zip(means, errors, strict=True))
            yield f"  {name:14} tree {tree}, k-means {told}", True
