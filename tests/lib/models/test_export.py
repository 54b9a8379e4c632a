"""An exported folder must predict as finet does, with onnxruntime, Pillow and NumPy alone."""

import importlib.metadata
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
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
    script = [sys.executable, "-S", tmp_path / "shipped/predict.py", *expected.path]
    printed = subprocess.check_output(script, cwd="new", env=bare_python(tmp_path / "bare"))
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(printed)), expected, atol=2e-3)
    assert os.fsencode(sys.prefix) not in Path("shipped/model.onnx").read_bytes()


def test_a_fitted_classifier_ships_with_its_backbone(tmp_path, command, small_backbone):
    command("split", "photos", "--out", "split", *small_backbone, "-p", "whole_image", True)
    command("fit", "split", "--out", "model")
    assert "agrees with torch" in command("export", "model", "--out", "shipped")
    assert_ships("model", tmp_path)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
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
    command("split", "photos", "--out", "here/split", *small_backbone, "--weights", "here/vit.pt")
    command("fit", "here/split", "--out", "here/model")
    expected = predict_images("new", "here/model")
    Path("here").rename("there")
    assert predict_images("new", "there/model").equals(expected)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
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
