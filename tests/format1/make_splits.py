"""Write `splits.tar.xz`: two edited splits and a trained folder, from generated images.

The committed archive was made with finet at commit dc4ae95. It must never be made again with a
later one, as it would then pin nothing.
"""

import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).parents[1]))

from miniatures import pets, table, write

from finet import split_images
from finet.cli import main

ARCHIVE = Path(__file__).absolute().with_name("splits.tar.xz")
SMALL = "--network test_efficientnet -p image_size 16 -p epochs 2 -p batch_size 8"


def run(command):
    assert main([*command.split(), "--device", "cpu"]) == 0


def edit(sheet):
    """Name a finer class, delete a row, and add a column."""
    rows = table(sheet).replace("cat_1", "mine").drop(index=1)
    rows.assign(note=[f"note {row}" for row in rows.index]).to_csv(sheet, index=False)


with TemporaryDirectory() as folder, chdir(folder):
    photos = pets(Path("photos"), range(5))
    run(f"train photos --out trained --finer-classes turned --hold-out {SMALL}")
    run("embed photos --run trained --out trained.npz")

    paths = sorted(path.relative_to(photos).as_posix() for path in photos.glob("*/*"))
    guesses = [f"{path},{'dog' if 'night' in path else path[:3]}" for path in paths]
    write(Path("guesses.csv"), ["path,prediction", *guesses])
    run("split photos --out split --backbone trained --splitter kmeans -p n_clusters 2")
    edit(Path("split/labels.csv"))
    (photos / paths.pop()).unlink()
    run("split photos --out split --predictions guesses.csv")
    run("assign photos --split split --out placed.csv")

    pixels = np.stack([np.asarray(Image.open(photos / path)) for path in paths])
    classes, features = [path[:3] for path in paths], pixels[:, ::6, ::6].reshape(len(paths), -1)
    np.savez("arrays.npz", pixels=pixels, classes=classes, features=features)
    split_images((pixels, classes), "arrays", splitter="kmeans", n_clusters=2, features=features)
    edit(Path("arrays/labels.csv"))

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".")
