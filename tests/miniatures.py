"""Generated images, and miniatures of the twelve datasets in their official layouts."""

import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import savemat

from finet.core.files import digest
from finet.split_folder.folder import read_record
from finet.split_folder.review import State, references

WNIDS = [
    "n01443537",
    "n01855672",
    "n02165456",
    "n02787622",
    "n03447447",
    "n02085620",
    "n02099601",
    "n02094433",
]


def picture(path, label, size=(24, 20), spread=70):
    """A noisy picture whose colours depend on its label."""
    pattern = np.random.default_rng(zlib.crc32(str(label).encode())).integers(256, size=(2, 2, 3))
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode())).normal(
        0, spread, size=(4, 4, 3)
    )
    pixels = (pattern.repeat(2, 0).repeat(2, 1) + noise).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize(size).save(path)


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def table(path):
    """A CSV file that finet wrote, as text."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def pets(root, numbers=range(20)):
    """Cats and dogs, each of two clear kinds, which their file names tell."""
    for label, kind in [("cat", "day"), ("cat", "night"), ("dog", "large"), ("dog", "small")]:
        for number in numbers:
            picture(root / label / f"{kind}-{number:03d}.png", kind, spread=20)
    return root


def class_folders(root, classes, count, suffix="png"):
    for label in classes:
        for number in range(count):
            picture(root / label / f"{number:03d}.{suffix}", label)
    return root


def _rows(classes=3, each=6):
    """(image number from 1, class number, whether it is for training)"""
    return [(c * each + n + 1, c, n < 4) for c in range(classes) for n in range(each)]


def ilsvrc(data):
    """With flat validation images, and a devkit whose ids are not in the sorted order."""
    root = data / "ilsvrc2012"
    class_folders(root / "train", WNIDS, 6, "JPEG")
    for number, wnid in enumerate(WNIDS, 1):
        picture(root / f"val/ILSVRC2012_val_{number:08d}.JPEG", wnid)
    devkit = root / "ILSVRC2012_devkit_t12/data"
    write(devkit / "ILSVRC2012_validation_ground_truth.txt", range(1, 9))
    synsets = [(n, wnid, f"name {n}, synonym", np.zeros((1, 0))) for n, wnid in enumerate(WNIDS, 1)]
    synsets += [
        (9, "n00000009", "animal", np.array([1, 2, 3, 6, 7, 8])),
        (10, "n00000010", "thing", np.array([4, 5])),
    ]
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "children")]
    savemat(devkit / "meta.mat", {"synsets": np.array(synsets, fields)[:, None]})
    write(data / "basic_levels.txt", [f"{wnid} group{n // 2}" for n, wnid in enumerate(WNIDS)])


def voc07(data):
    root = data / "VOCdevkit/VOC2007"
    for number, label, _ in _rows():
        picture(root / f"JPEGImages/{number:06d}.jpg", label)
    for c, name in enumerate(["cat", "dog", "sofa"]):
        for part, flag in [("trainval", True), ("test", False)]:
            marks = [
                (n, 0 if n == 7 and c == 0 else 1 if k == c else -1)
                for n, k, train in _rows()
                if train == flag
            ]
            write(
                root / f"ImageSets/Main/{name}_{part}.txt",
                [f"{n:06d} {mark:2d}" for n, mark in marks],
            )


def caltech101(data):
    root = class_folders(
        data / "caltech101/101_ObjectCategories", ["BACKGROUND_Google", "ant"], 32, "jpg"
    )
    (root / "BACKGROUND_Google/tmp").touch()


def caltech256(data):
    root = class_folders(
        data / "caltech256/256_ObjectCategories", ["056.dog", "198.spider"], 62, "jpg"
    )
    (root / "198.spider/RENAME2").touch()
    picture(root / "056.dog/greg/stray.jpg", "stray")


def nus_wide(data):
    root = data / "nus-wide-object"
    for part, flag in [("Train", True), ("Test", False)]:
        rows = [(n, c) for n, c, train in _rows() if train == flag]
        write(
            root / f"image list/{part}Object_image_name.txt",
            [f"C:\\ImageData\\Flickr\\actor\\{n}.jpg" for n, _ in rows],
        )
        for k, name in enumerate(["bear", "boats", "cars"]):
            write(root / f"Ground Truth/{name}{part}.txt", [int(c == k) for _, c in rows])
    for number, label, _ in _rows():
        picture(root / f"Flickr/actor/{number}.jpg", label)


def mit67(data):
    for part, flag in [("Train", True), ("Test", False)]:
        write(
            data / f"mit67/{part}Images.txt",
            [f"room{c}/{n}.jpg" for n, c, train in _rows() if train == flag],
        )
    for number, label, _ in _rows():
        picture(data / f"mit67/Images/room{label}/{number}.jpg", label)


def stanford40(data):
    names = [
        (f"riding_a_{('bike', 'horse', 'mule')[c]}_{n:03d}.jpg", c, train)
        for n, c, train in _rows()
    ]
    for part, flag in [("train", True), ("test", False)]:
        write(
            data / f"stanford40/ImageSplits/{part}.txt",
            [name for name, _, train in names if train == flag],
        )
    for name, label, _ in names:
        picture(data / "stanford40/JPEGImages" / name, label)


def cub(data):
    root = data / "CUB_200_2011"
    write(root / "classes.txt", [f"{c + 1} 00{c + 1}.Bird" for c in range(3)])
    write(root / "images.txt", [f"{n} 00{c + 1}.Bird/{n}.jpg" for n, c, _ in _rows()])
    write(root / "train_test_split.txt", [f"{n} {int(train)}" for n, _, train in _rows()])
    write(root / "image_class_labels.txt", [f"{n} {c + 1}" for n, c, _ in _rows()])
    for number, label, _ in _rows():
        picture(root / f"images/00{label + 1}.Bird/{number}.jpg", label)


def flowers(data):
    root = data / "flowers-102"
    for number, label, _ in _rows():
        picture(root / f"jpg/image_{number:05d}.jpg", label)
    savemat(root / "imagelabels.mat", {"labels": [c + 1 for _, c, _ in _rows()]})
    train, test = ([n for n, _, train in _rows() if train == flag] for flag in (True, False))
    savemat(root / "setid.mat", {"trnid": train[::2], "valid": train[1::2], "tstid": test})


def aircraft(data):
    root = data / "fgvc-aircraft-2013b/data"
    for part, flag in [("trainval", True), ("test", False)]:
        write(
            root / f"images_variant_{part}.txt",
            [f"{n:07d} DC 9-{c}0" for n, c, train in _rows() if train == flag],
        )
    for number, label, _ in _rows():
        picture(root / f"images/{number:07d}.jpg", label, size=(40, 50))


def food101(data):
    for part, flag in [("train", True), ("test", False)]:
        table = {
            f"pie{k}": [f"pie{c}/{n}" for n, c, train in _rows() if train == flag and c == k]
            for k in range(3)
        }
        write(data / f"food-101/meta/{part}.json", [json.dumps(table)])
    for number, label, _ in _rows():
        picture(data / f"food-101/images/pie{label}/{number}.jpg", label)


def all_datasets(data):
    for make in (
        ilsvrc,
        voc07,
        caltech101,
        caltech256,
        nus_wide,
        mit67,
        stanford40,
        cub,
        flowers,
        aircraft,
        food101,
    ):
        make(data)
    return data


def planted(modes, size=60, width=64, seed=0):
    rng = np.random.default_rng(seed)
    classes = np.repeat(np.arange(len(modes)), np.array(modes) * size)
    truth = np.repeat(np.arange(sum(modes)), size)
    return (
        rng.normal(size=(sum(modes), width))[truth] + 0.3 * rng.normal(size=(len(truth), width)),
        classes,
        truth,
    )


def own_files(run):
    """The content of a run's results, tables, figures and report."""
    shared = {"stages", "curves", "variants", ".finet", "models.json"}
    paths = [path.relative_to(run) for path in run.rglob("*") if path.is_file()]
    return {path: (run / path).read_bytes() for path in paths if path.parts[0] not in shared}


def review_file(split, decisions, file="review.json"):
    """A review as the gallery of `split` would save it. `decisions` has new values by path."""
    record, moves = read_record(Path(split)), []
    for row, name in zip(record.table.rows, references(record.table.rows), strict=True):
        if values := decisions.get(row.path):
            was = State.of(row).model_dump()
            to = was | ({"finer": ""} if "class_name" in values else {}) | values
            moves.append({"was": was, "to": to, "images": [name]})
    change = {"id": digest([moves, record.taken_in]), "moves": moves}
    Path(file).write_text(
        json.dumps({"format": 2, "table": record.table.version, "changes": [change]})
    )
    return file
