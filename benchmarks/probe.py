"""The search over five values of C and the refit, beside LinearSVC on every core."""

import warnings

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks.common import Lines, isolated, last_layer, on_every_core, timed
from finet import LinearProbe
from finet.core.devices import cores
from finet.transfer.probe import hold_out

GRID = [0.01, 0.1, 1, 10, 100]


def _data(classes: int, each: int, width: int) -> tuple[np.ndarray, ...]:
    features, labels = last_layer(classes, each + 30, width)
    train = np.arange(len(labels)) % (each + 30) < each
    return features[train], labels[train], features[~train], labels[~train]


def _ours(shape: tuple[int, int, int], device: str) -> tuple[float, float, np.ndarray]:
    x, y = _data(*shape)[:2]
    LinearProbe(GRID, device=device).fit(x[:400], y[:400])  # warm up
    seconds, probe = timed(
        lambda: LinearProbe(GRID, device=device).fit(x, y), 2 if len(x) < 5000 else 1
    )
    return seconds, probe.C_, np.column_stack([probe.coef_, probe.intercept_])


def svc(
    x: np.ndarray, y: np.ndarray, classes: np.ndarray, C: float, dual: bool, limit: int = 1000
) -> np.ndarray:
    """Some of the one-vs-all problems in one call, so that liblinear copies the data once.

    The rest form one class.
    """
    with warnings.catch_warnings(action="ignore"):
        model = LinearSVC(C=C, dual=dual, max_iter=limit, random_state=0).fit(
            x, np.where(np.isin(y, classes), y, -1)
        )
    return np.column_stack([model.coef_, model.intercept_])[-len(classes) :]


def objective(
    weights: np.ndarray, x: np.ndarray, y: np.ndarray, classes: np.ndarray, C: float
) -> float:
    slack = 1 - np.where(y[:, None] == classes, 1, -1) * _scores(weights, x)
    return np.square(weights).sum() / 2 + C * np.square(slack.clip(0), dtype=float).sum()


def _scores(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    return x @ weights[:, :-1].T.astype(np.float32) + weights[:, -1]


def compare(
    shape: tuple[int, int, int], device: str, sample: int | None = None
) -> tuple[str, bool]:
    """With `sample`, the peer solves that many classes on each core, and its time is scaled to all
    of them.
    """
    (seconds, C, weights), memory = isolated(_ours, shape, device)
    x, y, test, truth = _data(*shape)
    fit = ~hold_out(y, np.random.RandomState(0))
    classes = np.arange(min(shape[0], sample * cores()) if sample else shape[0])
    shares, part = np.array_split(classes, min(cores(), len(classes) // 2)), (x[fit], y[fit])

    def peer(
        dual: bool, shares: list[np.ndarray], limit: int = 1000, grid: list[float] = GRID
    ) -> np.ndarray:
        on_every_core(svc, [(*part, share, c, dual, limit) for c in grid for share in shares])
        return np.vstack(on_every_core(svc, [(x, y, share, C, dual, limit) for share in shares]))

    few = [share[:2] for share in shares]
    peer(True, few, 1, [])  # start the workers
    dual = min((True, False), key=lambda dual: timed(lambda: peer(dual, few))[0])
    theirs, expected = timed(lambda: peer(dual, shares))
    if len(classes) < shape[0]:  # copying the data is paid once, however many classes there are
        copying = timed(lambda: peer(dual, few, 1))[0]
        theirs = copying + (theirs - copying) * shape[0] / (len(classes) + len(shares))
    gap = objective(weights[classes], x, y, classes, C) / objective(expected, x, y, classes, C) - 1
    swapped = np.vstack([expected, weights[len(classes) :]])
    accuracy = [100 * (_scores(w, test).argmax(1) == truth).mean() for w in (weights, swapped)]
    line = (
        f"{len(x):,} x {shape[2]:,}, {shape[0]} classes: {seconds:.1f} s, "
        f"{theirs / seconds:.1f}x LinearSVC(dual={dual}); "
    )
    line += (
        f"objective {100 * gap:+.3f}%, accuracy {accuracy[0]:.1f} "
        f"against {accuracy[1]:.1f}; peak {memory:.1f} GB"
    )
    return line, gap < 1e-3 and abs(accuracy[0] - accuracy[1]) <= 0.3


def run(device: str) -> Lines:
    yield compare((10, 30, 4096), device)
    yield compare((102, 30, 4096), device)
    yield compare((102, 20, 512), device)  # the sizes of `mini`
    yield compare((102, 20, 1024), device)
    yield compare((102, 200, 512), device, sample=6)
