"""An exported folder must predict as finet does, with onnxruntime, Pillow and NumPy alone."""

import importlib.metadata
import io
import json
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from miniatures import pets, picture
from PIL import Image

from finet import (
    FinetError,
    export_model,
    fit_classifier,
    predict_images,
    split_images,
    train_images,
)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """Images to train on, and new ones as cameras and editors save them."""
    monkeypatch.chdir(tmp_path)
    pets(tmp_path / "photos", range(8))
    picture(Path("new/wide.png"), "day", size=(901, 300))
    wide, turned = Image.open("new/wide.png"), Image.Exif()
    turned[0x0112] = 6
    wide.save("new/turned.jpg", exif=turned)
    wide.convert("CMYK").save("new/print.jpg")
    wide.convert("L").resize((7, 11)).save("new/grey, small.png")
    wide.convert("P").save("new/clear.gif", transparency=wide.convert("P").getpixel((0, 0)))


def bare_python(folder):
    """The variables for a Python that finds only the three packages."""
    folder.mkdir(exist_ok=True)
    for name in ("onnxruntime", "pillow", "numpy"):
        package = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in package.files} - {".."}:
            (folder / top).symlink_to(package.locate_file(top))
    return os.environ | {"PYTHONPATH": str(folder)}


def assert_ships(model, tmp_path):
    expected = predict_images("new", model)
    script = [sys.executable, "-S", tmp_path / "shipped/predict.py", "."]
    printed = subprocess.check_output(script, cwd="new", env=bare_python(tmp_path / "bare"))
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(printed)), expected, atol=2e-3)
    assert os.fsencode(sys.prefix) not in Path("shipped/model.onnx").read_bytes()


def test_a_fitted_classifier_ships_with_its_backbone(tmp_path, command, small_backbone):
    command(
        "split",
        "photos",
        "--out",
        "split",
        *small_backbone,
        "-p",
        "whole_image",
        True,
        "-p",
        "split_layer",
        "backbone.blocks.2",
    )
    command("fit", "split", "--out", "model")
    assert "agrees with torch" in command("export", "model", "--out", "shipped")
    assert_ships("model", tmp_path)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
@pytest.mark.slow
def test_a_trained_network_ships_with_its_true_crop(tmp_path, monkeypatch):
    train_images("photos", "run", finer_classes="turned", epochs=1, image_size=64, balanced=True)
    export_model("run", "shipped")
    assert_ships("run", tmp_path)
    description = json.loads(Path("shipped/model.json").read_text())
    assert description["classes"] == ["cat", "dog"] and description["preprocessing"]["crop"] < 64

    before = Path("shipped/model.json").read_bytes()
    steps = description["preprocessing"] | {"mean": [0, 0, 0]}
    monkeypatch.setattr("finet.models.export.preprocessing_of", lambda _: steps)
    with pytest.raises(FinetError, match="differs from torch"):
        export_model("run", "shipped")
    assert Path("shipped/model.json").read_bytes() == before


def test_a_classifier_moves_along_with_its_project(tmp_path, command, small_backbone):
    Path("here").mkdir()
    shutil.copy(small_backbone[3], "here/vit.pt")
    command(
        "split",
        "photos",
        "--out",
        "here/split",
        *small_backbone[:3],
        "here/vit.pt",
        *small_backbone[4:],
    )
    command("fit", "here/split", "--out", "here/model")
    expected = predict_images("new", "here/model")
    Path("here").rename("there")
    assert predict_images("new", "there/model").equals(expected)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
@pytest.mark.slow
def test_a_gpu_predicts_as_the_cpu_does(gpu):
    options = {"epochs": 1, "image_size": 12, "hold_out": True, "balanced": True}
    train_images("photos", "run", finer_classes="turned", device=str(gpu), **options)
    split_images("photos", "split", backbone="run", device="cpu")
    fit_classifier("split", "model", test="photos", device=str(gpu))
    shutil.rmtree("split")  # whose cache would give both devices the same features
    for model in ("run", "model"):
        found = predict_images("new", model, device=str(gpu))
        expected = predict_images("new", model, device="cpu")
        assert np.allclose(found.confidence, expected.confidence, atol=0.01)


def test_the_missing_extra_is_named(monkeypatch, command):
    monkeypatch.setattr("finet.models.export.find_spec", lambda name: None)
    assert "pip install onnx" in command("export", "model", "--out", "shipped", status=2)


def dark_16_bit_colour_png(path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + np.full(12, 1000 * row, ">u2").tobytes() for row in range(4))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_weights_in_a_second_file_are_delivered_and_a_deep_image_is_refused(tmp_path, monkeypatch):
    train_images("photos", "run", finer_classes="turned", epochs=1, image_size=16)
    with monkeypatch.context() as patched:
        patched.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 1)
        export_model("run", "shipped")
    assert (
        Path("shipped/model.onnx.data").stat().st_size > Path("shipped/model.onnx").stat().st_size
    )
    assert_ships("run", tmp_path)
    dark_16_bit_colour_png(Path("deep.png"))
    refusal = subprocess.run(
        [sys.executable, "shipped/predict.py", "deep.png"], capture_output=True
    )
    assert refusal.returncode and b"more than 8 bits" in refusal.stderr
    export_model("run", "shipped")
    assert not Path("shipped/model.onnx.data").exists()


TINY = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "intermediate_size": 16,
}
PATCHES = TINY | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
OF_TRANSFORMERS = {
    "ViT": PATCHES,
    "ViTMAE": PATCHES,
    "Dinov2": PATCHES,
    "CLIPVision": PATCHES,
    "SiglipVision": PATCHES,
    "ResNet": STAGES | {"embedding_size": 8},
    "ConvNext": STAGES | {"num_stages": 2},
    "Swin": {
        "image_size": 32,
        "embed_dim": 8,
        "depths": [1, 1],
        "num_heads": [1, 1],
        "window_size": 2,
    },
}
OF_TIMM = [
    "test_resnet",
    "test_efficientnet",
    "test_convnext",
    "test_vit",
    "swin_tiny_patch4_window7_224",
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
@pytest.mark.parametrize("family", [*OF_TRANSFORMERS, *OF_TIMM, "torchvision/resnet18", "layer2"])
def test_each_common_family_exports(tmp_path, family):
    torch.manual_seed(0)
    options = {"backbone": family, "weights": "mine.pt", "image_size": 64}
    if family in OF_TRANSFORMERS:
        config = getattr(transformers, f"{family}Config")(**OF_TRANSFORMERS[family])
        transformers.AutoModel.from_config(config).save_pretrained("mine")
        options = {"backbone": "mine", "image_size": 32}
    else:
        name = family if family in OF_TIMM else "resnet18"
        torch.save(timm.create_model(name).state_dict(), "mine.pt")
    if family == "layer2":  # whose map of 10 by 10 is pooled by an uneven factor
        options |= {"backbone": "resnet18", "split_layer": "backbone.layer2", "image_size": 80}
    elif family.startswith("swin"):
        options["image_size"] = 224
    split_images("photos", "split", **options)
    fit_classifier("split", "model")
    export_model("model", "shipped")
    assert_ships("model", tmp_path)
