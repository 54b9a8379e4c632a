"""BUCBAM on classes of ImageNet's size, beside the same steps from scikit-learn on every core.

The second peer takes its k-means from faiss.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from benchmarks.common import Lines, isolated, last_layer, on_every_core, timed
from finet import Bucbam
from finet.core.linalg import Points
from finet.split.base import renumber
from finet.split.bucbam import merge, prune, similarity

K, S, HIGH, SIZE = 32, 15, 0.8, 1178


def _ours(classes: int, device: str) -> tuple[float, np.ndarray]:
    features, labels = last_layer(classes, SIZE, 4096, modes=7)
    with warnings.catch_warnings(action="ignore"):
        seconds, fitted = timed(
            lambda: Bucbam(K, S, HIGH, random_state=0, device=device).fit(features, labels), 2
        )
    return seconds, fitted.split_labels_


def _sklearn_kmeans(x: np.ndarray) -> np.ndarray:
    return KMeans(K, n_init=1, random_state=0).fit_predict(x)


def _faiss_kmeans(x: np.ndarray) -> np.ndarray:
    import faiss

    kmeans = faiss.Kmeans(x.shape[1], K, min_points_per_centroid=1)
    kmeans.train(x)
    return kmeans.assign(x)[1]


def _peer(
    kmeans: Callable, features: np.ndarray, rows: slice, diverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    x, negatives = np.array(features[rows]), features[diverse]
    split = kmeans(x)
    pruned, small = split.copy(), np.bincount(split)[split] < S
    if small.any():
        pruned[small] = split[~small][
            NearestNeighbors(n_neighbors=1).fit(x[~small]).kneighbors(x[small])[1][:, 0]
        ]
    pruned = renumber(pruned)
    models = [
        LogisticRegression().fit(
            np.vstack([x[pruned == k], negatives[:size]]), np.repeat([1, 0], size)
        )
        for k, size in enumerate(np.bincount(pruned))
    ]
    scores = 1 / (
        1
        + np.exp(
            -(
                x @ np.vstack([m.coef_ for m in models]).T
                + np.hstack([m.intercept_ for m in models])
            )
        )
    )
    M = np.stack([scores[pruned == k].mean(0) for k in range(len(models))], 1)
    return split, renumber(connected_components(np.minimum(M, M.T) > HIGH)[1][pruned])


def _inertia(x: np.ndarray, labels: np.ndarray) -> float:
    return sum(
        float(np.square(x[labels == k] - x[labels == k].mean(0)).sum()) for k in np.unique(labels)
    )


def _same_merges(
    x: np.ndarray, negatives: np.ndarray, split: np.ndarray, merged: np.ndarray, device: str
) -> bool:
    """Whether our pruning and merging, from the peer's clusters, end where the peer's did."""
    points, diverse = (torch.from_numpy(part).to(device) for part in (x, negatives))
    pruned = prune(Points(points), split, S)
    ours = merge(similarity(points, pruned, diverse, 1), HIGH)[pruned]
    return np.array_equal(renumber(ours), merged)


def run(device: str) -> Lines:
    for classes in (3, 30):
        (seconds, split), memory = isolated(_ours, classes, device)
        yield f"{classes} classes of {SIZE:,} x 4,096: {seconds:.1f} s; peak {memory:.1f} GB", True
        features = last_layer(classes, SIZE, 4096, modes=7)[0]
        features = (features - features.mean(0)) * np.float32(np.sqrt(100 / features.var(0).sum()))
        members = [slice(c * SIZE, (c + 1) * SIZE) for c in range(classes)]
        drawn = np.random.default_rng(0).integers(len(features), size=(classes, 300))
        inertia = sum(_inertia(features[rows], split[rows]) for rows in members)

        for name, kmeans in {"scikit-learn": _sklearn_kmeans, "faiss": _faiss_kmeans}.items():
            tasks = [(kmeans, features, *pair) for pair in zip(members, drawn, strict=True)]
            theirs, results = timed(lambda tasks=tasks: on_every_core(_peer, tasks), 2)
            their_inertia, same = 0.0, 0
            for rows, diverse, result in zip(members, drawn, results, strict=True):
                their_inertia += _inertia(features[rows], result[0])
                same += _same_merges(features[rows], features[diverse], *result, device)
            gap = inertia / their_inertia - 1
            line = f"  {theirs / seconds:.1f}x with the k-means of {name}; inertia {gap:+.2%}"
            yield f"{line}, the same merges in {same}", gap < 0.02 and same == classes
