"""Write `reviews.tar.xz`: reviewed splits, their reviews and a fitted model, from generated images.

The committed archive was made with finet at commit fd398a6, the first to have reviews and `fit`. It
must never be made again with a later one, as it would then pin nothing.
"""

import hashlib
import json
import shutil
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

sys.path.append(str(Path(__file__).parents[1]))

from miniatures import pets, picture, table

from finet import split_images
from finet.cli import main

ARCHIVE = Path(__file__).absolute().with_name("reviews.tar.xz")


def run(command):
    assert main([*command.split(), "--device", "cpu"]) == 0


def id_of(path):
    return "i" + hashlib.sha256(Path("photos", path).read_bytes()).hexdigest()[:12]


def decision(path, kind, verdict, other=""):
    names = {"class_name": path[:3], "image": id_of(path)}
    return names | {"kind": kind, "other": other, "decision": verdict}


def save_review(file, name, paths, suspects):
    group = {"class_name": paths[0][:3], "name": name, "images": list(map(id_of, paths))}
    review = {"saved": "2026-01-01T00:00:00.000Z", "finer_classes": [group], "suspects": suspects}
    Path(file).write_text(json.dumps({"format": 1} | review))


with TemporaryDirectory() as folder, chdir(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "patch_size": 8}
    Dinov2Model(Dinov2Config(**sizes, image_size=16, initializer_range=0.3)).save_pretrained("dino")
    BitImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained("dino")

    pets(Path("photos"), range(5))
    pets(Path("private"), range(5, 7))
    picture(Path("photos/cat/small-900.png"), "small", spread=20)
    picture(Path("photos/cat/teapot.png"), "teapot")
    shutil.copy("photos/dog/large-000.png", "photos/dog/second.png")
    run("split photos --out split --backbone dino --splitter kmeans -p n_clusters 2")

    suspects = [
        decision("cat/small-900.png", "label", "accepted", "dog"),
        decision("cat/teapot.png", "outlier", "accepted"),
        decision("dog/second.png", "duplicate", "accepted", id_of("dog/large-000.png")),
        decision("cat/day-001.png", "label", "rejected", "dog"),
    ]
    save_review("applied.json", "at night", [f"cat/night-00{n}.png" for n in range(5)], suspects)
    run("split photos --out split --review applied.json")
    sheet = table("split/labels.csv").query("path != 'cat/day-004.png'")
    sheet.assign(note=sheet.path.str.upper()).to_csv("split/labels.csv", index=False)
    run("split photos --out split")
    undone = [decision("cat/teapot.png", "outlier", "")]
    save_review("waiting.json", "large", [f"dog/large-00{n}.png" for n in range(5)], undone)

    run("fit split --out model")
    run("predict private --model model --out predicted.csv")

    files = sorted(Path("private").glob("*/*"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    classes, features = [file.parent.name for file in files], pixels[:, ::6, ::6].reshape(8, -1)
    split_images((pixels, classes), "arrays", splitter="kmeans", n_clusters=2, features=features)
    table("arrays/labels.csv").replace("cat_1", "mine").to_csv("arrays/labels.csv", index=False)
    split_images((pixels[::-1], classes[::-1]), "arrays")

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".")
