"""Folders, lists and image files that are easy to misread, through the command line."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from miniatures import class_folders, picture, table, write
from PIL import Image

from finet import split_images
from finet.datasets.images import read_image

pytestmark = pytest.mark.filterwarnings("always::finet.core.errors.FinetWarning")
RAMP = np.linspace(0, 1, 256).reshape(16, 16)
QUICK = ["-p", "epochs", 1, "-p", "image_size", 12, "--finer-classes", "turned"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_image_is_read_and_every_other_file_is_counted(command, small_backbone):
    photos = class_folders(Path("photos"), "a", 2, "jpg")
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), "red")).save(photos / "a/IMG_1.HEIC")
    (photos / "a/001.jpg").rename(photos / "a/no extension")
    for name in ("clip.MOV", "other.mov", "raw.cr2"):
        (photos / "a" / name).write_text("no image")
    printed = command("split", photos, "--out", "split", *small_backbone)
    assert table("split/labels.csv").path.tolist() == [
        "a/000.jpg",
        "a/IMG_1.HEIC",
        "a/no extension",
    ]
    assert "2 .mov" in printed and "1 .cr2" in printed
    assert np.allclose(read_image(photos / "a/IMG_1.HEIC").getpixel((9, 9)), (255, 0, 0), atol=4)
    assert "2 .mov" in command("embed", photos, "--run", "split", "--out", "features.npz")
    class_folders(photos, "b", 2)
    assert "2 .mov" in command("train", photos, "--out", "run", *QUICK)


def write_deep_colour_png(path, values, channels=3, alpha=False):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    pixels = np.dstack([values] * channels + [np.full_like(values, 65535)] * alpha)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    kind = 2 * (channels == 3) + 4 * alpha
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, kind, 0, 0, 0)
    parts = [header, b"IDAT" + zlib.compress(rows), b"IEND"]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))


def test_deep_images_keep_their_contrast(command, small_backbone):
    folder = Path("photos/cells")
    folder.mkdir(parents=True)
    deep = {
        "8 bits.png": (RAMP * 255).round().astype(np.uint8),
        "12 bits.tif": (RAMP * 4095).round().astype(np.uint16),
        "10 bits.png": (RAMP * 1023).round().astype(np.uint16),
        "big-endian.tif": (RAMP * 4095).round().astype(">u2"),
        "overshoot.tif": (RAMP * 1.02).astype(np.float32),
        "faint.tif": (RAMP * 1e-6).astype(np.float32),
        "signed.tif": (RAMP * 4000 - 1000).round().astype(np.int32),
        "with a hole.tif": np.where(RAMP == 0, np.nan, RAMP).astype(np.float32),
    }
    for name, values in deep.items():
        Image.fromarray(values).save(folder / name)
    write_deep_colour_png(folder / "colour.png", (RAMP * 4095).round())
    for file in folder.iterdir():
        assert np.allclose(np.asarray(read_image(file))[..., 1], RAMP * 255, atol=0.01), file
    assert "contrast of 7 images" in command("split", "photos", "--out", "s", *small_backbone)


def test_transparency_and_stray_values_do_not_cost_the_contrast(command, small_backbone):
    folder, twelve_bits = Path("photos/cells"), (RAMP * 4095).round()
    folder.mkdir(parents=True)
    hot = np.where(RAMP == 1, 65535, twelve_bits)
    Image.fromarray(hot.astype(np.uint16)).save(folder / "hot.tif")
    Image.fromarray(np.where(RAMP == 0, -9999, RAMP).astype(np.float32)).save(folder / "map.tif")
    write_deep_colour_png(folder / "hot colour.png", hot)
    write_deep_colour_png(folder / "colour and alpha.png", twelve_bits, alpha=True)
    write_deep_colour_png(folder / "grey and alpha.png", twelve_bits, channels=1, alpha=True)
    samples = twelve_bits.repeat(3).astype(">u2").tobytes()
    (folder / "colour.ppm").write_bytes(b"P6 16 16 65535 " + samples)
    for file in folder.iterdir():
        allowed = 17 if file.name in ("grey and alpha.png", "colour.ppm") else 1.1  # 16 levels
        assert np.allclose(np.asarray(read_image(file))[..., 1], RAMP * 255, atol=allowed), file

    page = Image.new("L", (8, 8))
    page.save(folder / "stack.tif", save_all=True, append_images=[page])
    printed = command("split", "photos", "--out", "s", *small_backbone)
    assert "contrast of 5 images" in printed and "first page of 1 TIFF" in printed


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Test"),
        ("training", "validation"),
        ("seg_train", "seg_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017", "val2017"),
        ("Train Images", "Test Images"),
        ("Training", "PublicTest"),
        ("ImagesTrain", "ImagesTest"),
    ],
)
def test_parts_are_not_classes(command, classes_read, train, test):
    for part in (train, test):
        class_folders(Path("photos", part), "ab", 1)
    assert classes_read("photos") == {"a/000.png": "a", "b/000.png": "b"}
    command("embed", "photos", "--run", "split", "--out", "features.npz")
    stored = np.load("features.npz")
    assert stored["labels"].tolist() == ["a", "b", "a", "b"]
    found = split_images("photos", "again", features="features.npz")
    rows = [stored["paths"].tolist().index(f"{train}/{name}") for name in found.pack.names]
    assert np.array_equal(found.features, stored["features"][rows])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["test", "val"], "The classes are test, val. If those are parts"),
        (["train", "extra"], "The classes are extra, train. If those are parts"),
        (["fold1", "fold2"], "The classes are fold1, fold2. If those are parts"),
        (["train", "test", "extra"], "a test part of photos: extra."),
        (["train", "test"], "Splitting only the training part"),
    ],
)
def test_a_doubtful_layout_is_named(command, small_backbone, folders, message):
    for folder in folders:
        class_folders(Path("photos", folder), "ab", 1)
    assert message in command("split", "photos", "--out", "split", *small_backbone)


def test_validation_stands_in_for_an_unlabelled_test_part(command):
    class_folders(Path("photos/train"), "ab", 4)
    class_folders(Path("photos/val"), "ab", 3)
    picture(Path("photos/test/1.png"), "a")
    assert "has no labels" in command("train", "photos", "--out", "run", *QUICK)
    assert set(table("run/validation.csv").images) == {"6"}


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (["image_id,label", "train/1.png,rust", "train/2.png,scab"], []),
        (["image_id,label", "1.png,rust", "2.png,scab"], []),
        (["id,breed", "1,rust", "2,scab"], []),
        (["image_id,rust,scab", "1,1,0", "2,0,1"], []),
        (["Image;rust;scab", "1;TRUE;FALSE", "2;FALSE;TRUE"], []),
        ([",image_id,label", "0,1,rust", "1,2,scab"], []),
        (
            ["photo,site,pest", "1,N,rust", "2,S,scab"],
            ["--path-column", "photo", "--label-column", "pest"],
        ),
        (["id,age,rust,scab", "1,7,1,0", "2,9,0,1"], ["--label-column", "rust,scab"]),
    ],
)
@pytest.mark.parametrize("given", ["data", "data/train.csv"])
def test_a_competitions_list(classes_read, lines, flags, given):
    for name in ("train/1", "train/2", "test/1", "test/2"):
        picture(Path(f"data/{name}.png"), name)
    write(Path("data/train.csv"), lines)
    assert classes_read(given, *flags) == {"train/1.png": "rust", "train/2.png": "scab"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["image_id,site,pest", "3,N,rust"], "--label-column"),
        (["photo,pest", "3,rust"], "--path-column"),
        (["image_id,label", "1,rust"], "Give it the extensions"),
        (["image_id,label", "2,rust"], "could be those in large/, small/"),
        (["image_id,rust,scab", "3,1,1"], "several labels"),
        (["image_id,rust,scab", "3,1,n/a"], "line 2 has 'n/a' under 'scab'"),
    ],
)
def test_an_ambiguous_list_names_the_remedy(command, lines, message):
    for name in ("large/1.png", "large/1.jpg", "large/2.png", "small/2.png", "large/3.png"):
        picture(Path("data", name), name)
    write(Path("data/list.csv"), lines)
    assert message in command("split", "data/list.csv", "--out", "split", status=2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/a/1", "train/b/2", "test/1", "test/2"], "missing"),
        (["train/1", "test/1", "test/2"], "missing"),
        (["images/1", "images/2", "train_masks/1", "train_masks/2"], "images/, train_masks/"),
    ],
)
def test_a_training_list_takes_neither_test_images_nor_masks(command, files, message):
    for name in files:
        picture(Path(f"data/{name}.png"), name)
    write(Path("data/train.csv"), ["id,label", "1,rust", "2,scab"])
    assert message in command("split", "data/train.csv", "--out", "split", status=2)


@pytest.mark.parametrize(
    ("labels", "message", "status"),
    [
        (["haze primary", "primary haze", "cloudy"], "join them with '|'", 0),
        ([0.0, 0.37, 0.74, 1.11, 1.48, 1.85], "are measurements", 2),
    ],
)
def test_tags_and_measurements_do_not_pass_for_classes(command, labels, message, status):
    for number in range(len(labels)):
        picture(Path(f"data/{number}.png"), "a")
    write(Path("data/list.csv"), ["id,tags", *(f"{n},{text}" for n, text in enumerate(labels))])
    np.save("ready.npy", np.eye(len(labels)))
    flags = ["--out", "split", "--features", "ready.npy"]
    assert command("split", "data/list.csv", *flags, status=status).count(message) == 1
