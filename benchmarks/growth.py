"""How time and memory grow when the job is ten times as large."""

import warnings

import numpy as np

from benchmarks.common import Lines, isolated, last_layer, timed
from benchmarks.probe import objective, svc
from finet import Bucbam, LinearProbe


def _bucbam(rows: int, device: str) -> float:
    x, y = last_layer(1, rows, 256, modes=7)
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: Bucbam(random_state=0, device=device).fit(x, y), 2)[0]


def _probe(classes: int, device: str) -> np.ndarray:
    probe = LinearProbe(C=1, device=device).fit(*last_layer(classes, 10, 256))
    return np.column_stack([probe.coef_, probe.intercept_])


def run(device: str) -> Lines:
    small, large = _bucbam(5000, device), _bucbam(50_000, device)
    yield (
        f"BUCBAM, one class of 50,000 x 256: {large:.1f} s, {large / small:.1f}x that of 5,000",
        True,
    )

    for classes in (300, 3000):
        weights, memory = isolated(_probe, classes, device)
        (x, y), last = last_layer(classes, 10, 256), np.arange(classes - 3, classes)
        expected = svc(x, y, last, 1, dual=False)
        gap = objective(weights[last], x, y, last, 1) / objective(expected, x, y, last, 1) - 1
        line = f"Probe, {len(x):,} x 256, {classes:,} classes: peak {memory:.1f} GB"
        yield f"{line}; objective {100 * gap:+.3f}% against LinearSVC on three classes", gap < 1e-3
