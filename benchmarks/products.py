"""Why `core.linalg` sends products on the CPU through NumPy."""

import torch

from benchmarks.common import Lines, timed
from finet.core.devices import cores, limit_threads
from finet.core.linalg import gram


def run(device: str) -> Lines:
    x = torch.rand(3060, 4096, device=device)
    for threads in sorted({1, cores()}):
        with limit_threads(threads):
            (ours, found), (theirs, expected) = timed(lambda: gram(x), 3), timed(lambda: x @ x.T, 3)
        line = f"Gram matrix of 3,060 x 4,096 on {threads} thread(s): {theirs / ours:.1f}x torch.mm"
        yield line, torch.allclose(found, expected, rtol=1e-3)
