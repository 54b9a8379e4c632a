import csv
import shutil

import numpy as np
import pytest
import timm
import torch
from miniatures import class_folders, picture
from safetensors.torch import save_file

from finet import FinetError, embed_images, load_model, split_images, train_images
from finet.cli import main
from finet.core.errors import Unavailable
from finet.study.runner import run_notebook
from finet.subgroups.backbones import Backbone

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
QUICK = {"epochs": 2, "batch_size": 8, "image_size": 12, "device": "cpu"}


@pytest.fixture
def images(tmp_path):
    """Two classes, each hiding two kinds of picture."""
    for label in ("=cat", "<b>犬"):
        for number in range(12):
            picture(tmp_path / "images" / label / f"{number:02d}.png", f"{label}{number % 2}")
    return tmp_path / "images"


@pytest.fixture
def ready(tmp_path):
    np.save(tmp_path / "ready.npy", np.eye(2)[np.arange(24) % 2])
    return {"features": tmp_path / "ready.npy", "splitter": "kmeans", "n_clusters": 2}


def rows(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


def test_split_with_a_pretrained_backbone(images, tmp_path, capsys, resnet18):
    before = sorted(images.rglob("*"))
    command = [
        "split",
        str(images),
        "--out",
        str(tmp_path / "out"),
        "--backbone",
        "resnet18.a1_in1k",
        "-p",
        "image_size",
        "32",
    ]
    assert main(command) == 0 and "Embedding 24 images" in capsys.readouterr().err
    assert (
        main([*command, "--splitter", "kmeans", "-p", "n_clusters", "3"]) == 0
        and "Embedding" not in capsys.readouterr().err
    )
    table = rows(tmp_path / "out/labels.csv")
    assert table[0] == ["path", "class", "finer_class"] and len({row[2] for row in table[1:]}) == 6
    assert table[-1][:2] == ["'=cat/11.png", "'=cat"] and sorted(images.rglob("*")) == before
    assert "<b>犬" not in (tmp_path / "out/gallery.html").read_text(encoding="utf-8")


def test_own_weights_are_the_ones_used(images, tmp_path):
    network = timm.create_model("resnet10t", num_classes=7).eval()
    save_file(network.state_dict(), tmp_path / "mine.safetensors")
    torch.save(network.state_dict(), tmp_path / "mine.pt")
    save_file(timm.create_model("resnet10t").state_dict(), tmp_path / "other.safetensors")
    a, b, other = (
        split_images(
            images, tmp_path / "out", backbone="resnet10t", weights=tmp_path / name, image_size=32
        ).features
        for name in ("mine.safetensors", "mine.pt", "other.safetensors")
    )
    assert np.array_equal(a, b) and not np.array_equal(a, other)
    torch.save(network, tmp_path / "pickled.pt")
    with pytest.raises(FinetError, match="plain tensors"):
        split_images(
            images,
            tmp_path / "out",
            backbone="resnet10t",
            weights=tmp_path / "pickled.pt",
            image_size=32,
        )


def test_a_cluttered_folder_gives_the_same_labels(images, tmp_path, ready):
    split_images(images, tmp_path / "clean", **ready)
    for name in [
        ".DS_Store",
        "notes.txt",
        "=cat/Thumbs.db",
        "=cat/._00.png",
        "=cat/.ipynb_checkpoints/00.png",
        "__MACOSX/a.png",
    ]:
        (images / name).parent.mkdir(exist_ok=True)
        (images / name).write_text("junk")
    (images / "<b>犬").rename(tmp_path / "elsewhere")
    (images / "<b>犬").symlink_to(tmp_path / "elsewhere")
    split_images(images, tmp_path / "cluttered", **ready)
    assert rows(tmp_path / "cluttered/labels.csv") == rows(tmp_path / "clean/labels.csv")


def test_ready_features_follow_the_order_of_a_list(images, tmp_path, ready):
    names = [f"images/=cat/{number:02d}.png" for number in (3, 0, 1, 2)]
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(f"{name},cat\n" for name in names))
    np.save(tmp_path / "ready.npy", [[3.0], [0], [1], [2]])
    assert split_images(
        tmp_path / "list.csv", tmp_path / "out", **ready
    ).features.ravel().tolist() == [0, 1, 2, 3]


def test_skipped_images_are_recorded(images, tmp_path, ready):
    (images / "=cat/03.png").write_text("no image")
    found = split_images(images, tmp_path / "out", skip_damaged=True, **ready)
    assert len(found.labels) == 23 and "=cat/03.png" in (tmp_path / "out/split.json").read_text()
    assert [int(name[-6:-4]) % 2 for name in found.pack.names] == found.features.argmax(1).tolist()


def test_nothing_of_the_users_is_overwritten(images, tmp_path, ready):
    with pytest.raises(FinetError, match="inside the image folder"):
        split_images(images, images / "out", **ready)
    with pytest.raises(FinetError, match="inside the image folder"):
        train_images(images, images / "out", **QUICK)
    (tmp_path / "gallery.html").write_text("mine")
    with pytest.raises(FinetError, match="did not make"):
        split_images(images, tmp_path, **ready)
    np.savez(tmp_path / "mine.npz", x=1)
    with pytest.raises(FinetError, match="did not make"):
        embed_images(images, tmp_path / "run", tmp_path / "mine.npz")
    (tmp_path / "list.csv").write_text(
        "path,label\nimages/=cat/00.png,cat\nimages/=cat/01.png,dog\n"
    )
    with pytest.raises(FinetError, match="inside the image folder"):
        train_images(tmp_path / "list.csv", images / "=cat/out", **QUICK)
    assert not list(images.rglob("out"))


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

    monkeypatch.setattr("finet.nets.learner.Learner.step", exhausted)
    assert main(["train", str(images), "--out", str(tmp_path / "run")]) == 1
    assert "Lower batch_size" in capsys.readouterr().err


def test_from_an_edited_sheet_to_features(images, tmp_path, ready, capsys):
    split_images(images, tmp_path / "split", **ready)
    sheet = tmp_path / "split/labels.csv"
    assert train_images(images, tmp_path / "run", sheet, **QUICK).outputs.tolist() == [2, 4]
    header, *lines = sheet.read_text("utf-8-sig").replace(",", ";").splitlines()
    sheet.write_text(
        "\r\n".join([header.upper(), *lines[::-1]]).replace("_1", " asleep"), "utf-8-sig"
    )
    capsys.readouterr()
    train_images(images, tmp_path / "run", sheet, **QUICK)
    assert "Training" not in capsys.readouterr().err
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


def test_the_guide_works_on_a_users_folder_and_writes_nothing_into_it(images, tmp_path, request):
    try:
        assert Backbone().model
    except Unavailable as error:
        pytest.skip(str(error))
    before = sorted(images.rglob("*"))
    guide = request.config.rootpath / "nbs/guides/own_images.ipynb"
    run_notebook(
        guide, tmp_path / "run.ipynb", {"images": str(images), "work": str(tmp_path / "work")}
    )
    assert (
        sorted(images.rglob("*")) == before and len(rows(tmp_path / "work/split/labels.csv")) == 25
    )
    assert "<iframe" in (tmp_path / "run.ipynb").read_text("utf-8")
    assert len(rows(tmp_path / "work/split/subgroups.csv")) > 1
    assert "hard " not in (tmp_path / "work/split/labels.csv").read_text("utf-8")
