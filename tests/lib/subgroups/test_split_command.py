"""`finet split` on a user's own folder."""

import csv

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from finet import FinetError, embed_images, split_images, train_images
from finet.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
QUICK = {"epochs": 2, "batch_size": 8, "image_size": 12, "device": "cpu"}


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
    assert (
        table[0] == ["path", "finet_id", "class", "finer_class"]
        and len({row[3] for row in table[1:]}) == 6
    )
    assert table[-1][::2] == ["'=cat/11.png", "'=cat"] and sorted(images.rglob("*")) == before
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
