"""Why `core.linalg` sends products on the CPU through NumPy."""

import torch

from benchmarks.common import Lines, timed
from finet.core.linalg import gram, matmul


def run(device: str) -> Lines:
    x, w = torch.rand(3060, 4096, device=device), torch.rand(102, 4096, device=device)
    for name, ours, peer in [
        ("Gram matrix", lambda: gram(x), lambda: x @ x.T),
        ("scores", lambda: matmul(w, x.T), lambda: w @ x.T),
    ]:
        (mine, found), (theirs, expected) = timed(ours, 4), timed(peer, 4)
        yield f"{name} of 3,060 x 4,096: {theirs / mine:.1f}x torch.mm", torch.allclose(found, expected, rtol=1e-3)
