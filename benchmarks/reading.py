"""Random batches of 256-pixel images from a pack, beside plain positioned reads of the same bytes.

Needs Linux, and 2 GB of temporary space on the disk that is to be measured: set $TMPDIR.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.common import Lines, timed
from finet.core.arrays import RowFiles, array_writer, open_array, take
from finet.nets.batches import stream
from finet.study.plan import forget_cached

COUNT, BATCH, SHAPE = 10_240, 256, (256, 256, 3)
ROUNDS = 7


def _plain(path: Path, batches: np.ndarray) -> np.ndarray:
    buffer = np.empty((BATCH, *SHAPE), np.uint8)
    size = buffer[0].nbytes
    start = path.stat().st_size - COUNT * size
    with path.open("rb", buffering=0) as file:
        for rows in batches:
            for slot, row in zip(buffer, rows.tolist(), strict=True):
                os.preadv(file.fileno(), [slot.data], start + row * size)
    return buffer


def _ours(path: Path, batches: np.ndarray, device: str) -> np.ndarray:
    for _, pixels in stream(RowFiles(path), batches, torch.device(device)):
        last = pixels
    return last.cpu().numpy()


def _mapped(path: Path, batches: np.ndarray) -> np.ndarray:
    images = open_array(path)
    for rows in batches:
        last = take(images, rows)
    return last


def _rates(readers: list[Callable], path: Path, cached: bool) -> tuple[np.ndarray, bool]:
    """Each reader's median images a second, over rounds in which they take turns."""
    seconds, same = np.zeros((ROUNDS, len(readers))), True
    for number in range(ROUNDS):
        batches = np.random.default_rng(number).permutation(COUNT).reshape(-1, BATCH)
        batches = batches if cached else batches[:8]
        results = []
        for place in np.roll(range(len(readers)), number):
            if not cached:
                forget_cached(path)
            seconds[number, place], last = timed(partial(readers[place], path, batches))
            results.append(last)
        same &= all(np.array_equal(results[0], other) for other in results)
    return batches.size / np.median(seconds, 0), same


def run(device: str) -> Lines:
    if not hasattr(os, "posix_fadvise"):
        yield "not measured: this needs Linux", True
        return
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        path = Path(folder, "images.npy")
        with array_writer(path) as append:
            for _ in range(COUNT // BATCH):
                append(rng.integers(256, size=(BATCH, *SHAPE), dtype=np.uint8))
        for cached in (True, False):
            readers = [partial(_ours, device=device), _plain, _mapped]
            (ours, plain, mapped), same = _rates(readers, path, cached)
            line = f"{'cached' if cached else 'uncached'}: {ours:,.0f} images a second, "
            yield (
                line + f"{ours / plain:.0%} of plain reads, {ours / mapped:.1f}x a memory map",
                same,
            )
