"""`finet train` and `finet embed` on a user's own folder."""

import shutil

import numpy as np
import pytest
import torch
from miniatures import class_folders

from finet import FinetError, load_model, split_images, train_images
from finet.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
QUICK = {"epochs": 2, "batch_size": 8, "image_size": 12, "device": "cpu"}


def test_the_default_model_is_the_latest_trained(images, tmp_path, ready):
    split_images(images, tmp_path / "split", **ready)
    train_images(images, tmp_path / "run", **QUICK)
    train_images(images, tmp_path / "run", tmp_path / "split/labels.csv", seed=1, **QUICK)
    default, latest = (
        load_model(tmp_path / "run"),
        load_model(tmp_path / "run", "SpeFiNet Labels", seed=1),
    )
    assert all(map(torch.equal, default.parameters(), latest.parameters()))


def test_running_out_of_memory_is_one_message(images, tmp_path, monkeypatch, capsys):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr("finet.nets.training.Learner.step", exhausted)
    assert main(["train", str(images), "--out", str(tmp_path / "run")]) == 1
    assert "Lower batch_size" in capsys.readouterr().err


def test_from_an_edited_sheet_to_features(images, tmp_path, ready, capsys, trained):
    split_images(images, tmp_path / "split", **ready)
    sheet = tmp_path / "split/labels.csv"
    assert train_images(images, tmp_path / "run", sheet, **QUICK).outputs.tolist() == [2, 4]
    header, *lines = sheet.read_text("utf-8-sig").replace(",", ";").splitlines()
    sheet.write_text(
        "\r\n".join([header.upper(), *lines[::-1]]).replace("_1", " asleep"), "utf-8-sig"
    )
    assert len(trained()) == 2
    train_images(images, tmp_path / "run", sheet, **QUICK)
    assert trained() == []
    sheet.write_text("\n".join([header, *lines[1:]]).replace("cat_2", "cat_1"), "utf-8")
    assert train_images(images, tmp_path / "run", sheet, **QUICK).outputs.tolist() == [2, 3]
    assert "leaves out 1 images" in capsys.readouterr().err

    shutil.move(tmp_path / "run", tmp_path / "moved")
    for method in ("SpeNet", "FiNet", "SpeFiNet"):
        assert (
            main(
                [
                    "embed",
                    str(images),
                    "--run",
                    str(tmp_path / "moved"),
                    "--out",
                    str(tmp_path / f"{method}.npz"),
                    "--method",
                    method,
                ]
            )
            == 0
        )
    spenet, finet, both = (
        np.load(tmp_path / f"{method}.npz") for method in ("SpeNet", "FiNet", "SpeFiNet")
    )
    assert np.array_equal(np.hstack([spenet["features"], finet["features"]]), both["features"])
    assert both["paths"][-1] == "=cat/11.png" and both["labels"][-1] == "=cat"
    by_run = split_images(images, tmp_path / "again", backbone=tmp_path / "moved").features
    assert np.allclose(by_run / np.max(by_run, 1, keepdims=True), spenet["features"], atol=1e-5)
    with pytest.raises(FinetError, match="no seed 4"):
        load_model(tmp_path / "moved", seed=4)


@pytest.mark.parametrize(
    ("network", "width"),
    [("resnet10t", 512), ("torchvision/shufflenet_v2_x0_5", 1024), ("test_vit", 64)],
)
def test_a_zoo_network_can_be_spenet_and_finet(tmp_path, network, width):
    images = class_folders(tmp_path / "images", "ab", 4)
    train_images(
        images,
        tmp_path / "run",
        network=network,
        **QUICK | {"image_size": 32, "crop": 32, "epochs": 1},
    )
    model = load_model(tmp_path / "run")
    assert model(model.preprocess(images / "a/000.png")[None]).shape == (1, 2 * width)
