"""Ordinary inputs that are easy to misread, through the command line."""

import json
import struct
import zlib
from argparse import Namespace
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import timm
import torch
from miniatures import class_folders, picture, table, write
from PIL import Image

from finet import split_images
from finet.datasets.images import read_image
from finet.own.backbones import Backbone

pytestmark = pytest.mark.filterwarnings("always::finet.core.errors.FinetWarning")
RAMP = np.linspace(0, 1, 256).reshape(16, 16)
QUICK = ["-p", "epochs", 1, "-p", "image_size", 12, "--finer-classes", "turned"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def classes_read(command, small_backbone):
    """The class of each image, as `finet split` reads it."""

    def read(images, *flags):
        command("split", images, "--out", "split", *small_backbone, *flags)
        return table("split/labels.csv").set_index("path")["class"].to_dict()

    return read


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


def write_deep_colour_png(path, values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0)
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
    assert "contrast of 7 deep images" in command("split", "photos", "--out", "s", *small_backbone)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Test"),
        ("training", "validation"),
        ("seg_train", "seg_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017", "val2017"),
        ("Train Images", "Test Images"),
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
    ],
)
def test_an_ambiguous_list_names_the_remedy(command, lines, message):
    for name in ("large/1.png", "large/1.jpg", "large/2.png", "small/2.png", "large/3.png"):
        picture(Path("data", name), name)
    write(Path("data/list.csv"), lines)
    assert message in command("split", "data/list.csv", "--out", "split", status=2)


@pytest.mark.parametrize("paths", [["apple/a", "apple red/a"], ["a/z", "a/more/b"]])
def test_a_bare_matrix_is_refused_where_orders_disagree(command, paths):
    paths = [f"{path}.png" for path in paths]
    for path in paths:
        picture(Path("photos", path), path)
    np.save("bare.npy", np.eye(2))
    assert "ambiguous" in command(
        "split", "photos", "--out", "s", "--features", "bare.npy", status=2
    )
    np.savez("named.npz", features=np.eye(2), paths=paths)
    found = split_images("photos", "s", features="named.npz")
    assert [paths[row] for row in found.features.argmax(1)] == found.pack.names


class Trap:
    """Writes a file if it is ever unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("executed").absolute(),)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def zeroed(state):
    return {name: 0 * value for name, value in state.items()}


CHECKPOINTS = {
    "Lightning": lambda s: {"state_dict": prefixed("model.", s), "hparams": {"data": Path("x")}},
    "timm": lambda s: {"state_dict_ema": zeroed(s), "state_dict": s, "args": Namespace(lr=0.1)},
    "DataParallel": lambda s: {"model_state_dict": prefixed("module.", s), "top1": np.float64(3)},
    "compiled": lambda s: prefixed("_orig_mod.", s),
    "with an optimiser": lambda s: {
        "model": s,
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
    },
    "with code": lambda s: {"state_dict": s, "callback": Trap()},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_training_scripts_checkpoint_loads_and_runs_no_code(command, kind):
    state = timm.create_model("test_vit", num_classes=7).state_dict()
    torch.save(state, "plain.pt")
    torch.save(CHECKPOINTS[kind](state), "last.ckpt")
    class_folders(Path("photos"), "ab", 1)
    features = []
    for name in ("plain.pt", "last.ckpt"):
        flags = ["--backbone", "test_vit", "--weights", name, "-p", "image_size", 48]
        command("split", "photos", "--out", "split", *flags)
        features += [np.load(file) for file in Path("split/stages").glob("*.npy")]
    assert np.array_equal(*features) and not Path("executed").exists()


def test_two_networks_in_one_checkpoint_are_ambiguous(command):
    state = timm.create_model("test_vit").state_dict()
    torch.save({"student": state, "teacher": state}, "dino.pt")
    flags = ["--backbone", "test_vit", "--weights", "dino.pt"]
    photos = class_folders(Path("photos"), "a", 1)
    assert "student., teacher." in command("split", photos, "--out", "s", *flags, status=2)


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "hf_hub:timm/resnet18.a1_in1k"])
def test_timms_names_on_the_hub_mean_the_same_network(resnet18, name):
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
    cpu = torch.device("cpu")
    expected = Backbone("resnet18.a1_in1k", image_size=32).embed(pixels, cpu)
    assert np.array_equal(Backbone(name, image_size=32).embed(pixels, cpu), expected)


def test_the_default_backbone_gives_what_transformers_does(command):
    from transformers import AutoImageProcessor, AutoModel

    try:
        model = AutoModel.from_pretrained("facebook/dinov2-small")
    except OSError as error:
        pytest.skip(f"cannot download facebook/dinov2-small: {type(error).__name__}")
    picture(Path("photos/a/wide.png"), "a", size=(400, 300))
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    inputs = processor(Image.open("photos/a/wide.png"), return_tensors="pt")
    expected = torch.nn.functional.normalize(model(**inputs).pooler_output).detach().numpy()
    command("split", "photos", "--out", "split")
    (stored,) = Path("split/stages").glob("*.npy")
    assert (np.load(stored) * expected).sum() > 0.995


def test_a_path_may_start_from_the_home_folder(command, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    class_folders(tmp_path / "home/photos", "ab", 2)
    np.save(tmp_path / "home/ready.npy", np.eye(4))
    command("split", "~/photos", "--out", "~/split", "--features", "~/ready.npy", "--export", "~/x")
    command("train", "~/photos", "--out", "~/run", "--labels", "~/split/labels.csv", *QUICK[:6])
    command("embed", "~/photos", "--run", "~/run", "--out", "~/f.npz")
    command(
        "assign", "~/photos", "--split", "~/split", "--out", "~/a.csv", "--features", "~/ready.npy"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home"]


def test_a_record_that_lacks_a_key_never_gives_a_traceback(command, classes_read):
    classes_read(class_folders(Path("photos"), "ab", 2))
    command("train", "photos", "--out", "run", *QUICK)
    for folder, name, needed in [
        ("split", "split.json", "labels"),
        ("run", "models.json", "models"),
    ]:
        path = Path(folder, name)
        whole = json.loads(path.read_text())
        path.write_text(json.dumps({key: whole[key] for key in whole.keys() - {needed}}))
        assert "damaged" in command("embed", "photos", "--run", folder, "--out", "f.npz", status=2)
