"""A split, its reruns and its exports, at two sizes. The features are ready, as a backbone's time
would swamp all the rest.
"""

import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import Lines, last_layer, timed
from finet import FinetError, FinetWarning, assign_images, split_images
from finet.subgroups.result import export_links

CLASSES = 10


def _write_images(folder: Path, classes: np.ndarray) -> list[str]:
    """JPEG files of 256 px that all have the same name, each in a folder of its own."""
    rng = np.random.default_rng(0)
    paths = [f"{label}/{row:05d}/image.jpg" for row, label in enumerate(classes)]
    for path in paths:
        (folder / path).parent.mkdir(parents=True)
        coarse = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
        coarse.resize((256, 256)).save(folder / path)
    return paths


def _refuse(split: partial, paths: list[str]) -> bool:
    with suppress(FinetError):
        split(predictions={path: (row + 0.5) / len(paths) for row, path in enumerate(paths)})
        return False
    return True


def _reruns(folder: Path, count: int, device: str) -> Lines:
    features, classes = last_layer(CLASSES, count // CLASSES, 384, modes=5)
    paths = _write_images(folder / "photos", classes)
    np.savez(folder / "features.npz", features=features, paths=paths)
    split = partial(split_images, folder / "photos", folder / "split", device=device)

    first, found = timed(partial(split, features=folder / "features.npz"))
    idle, again = timed(split)
    rows = found.to_frame().replace(found.names[0], "edited").drop(index=0)
    rows.to_csv(folder / "split/labels.csv", index=False)
    edited, after = timed(split)
    line = f"{count:,} images: split {first:.1f} s; of that, an idle rerun {idle / first:.0%}"
    agrees = again.to_frame().equals(found.to_frame()) and "edited" in after.names
    yield f"{line}, and one after an edit {edited / first:.0%}", agrees

    pack, labels = found.pack, found.labels.tolist()
    export, _ = timed(lambda: export_links(pack.source, labels, found.names, folder / "links"))
    refusal, is_refused = timed(lambda: _refuse(split, paths))
    line = f"{count:,} images: exporting equal file names {export / first:.0%}"
    yield f"{line}; refusing probabilities as predictions {refusal / first:.0%}", is_refused


def _assigning(folder: Path, classes: int, device: str) -> tuple[float, pd.DataFrame]:
    features, labels = last_layer(classes, 3000 // classes, 384)
    pixels = np.random.default_rng(0).integers(256, size=(3000, 8, 8, 3), dtype=np.uint8)
    split_images((pixels, labels), folder, features=features, splitter="Kmeans-K1", device=device)
    return timed(lambda: assign_images(pixels, folder, features=features, device=device))


def run(device: str) -> Lines:
    with TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", FinetWarning)
        folder = Path(name)
        few, _ = _assigning(folder / "few", 2, device)
        many, table = _assigning(folder / "many", 1000, device)
        line = f"assign, 3,000 images in 1,000 classes: {many:.1f} s, {many / few:.1f}x that of two"
        yield line, table["class"].nunique() == 1000
        for count in (3000, 30_000):
            yield from _reruns(folder / str(count), count, device)
