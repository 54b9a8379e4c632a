"""Datasets and features as other people's tools make them."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from miniatures import class_folders, picture, write
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from finet import FinetError, FinetWarning, KMeansSplit, LinearProbe, Study, split_images
from finet.datasets.imageset import ImageSet
from finet.datasets.lists import Columns
from finet.datasets.supplied import read_supplied
from finet.models.train import _held_out, _read_parts
from finet.pipeline.data import originals
from finet.split_folder.cache import Cache
from finet.split_folder.table import SplitImages, rows_of
from finet.subgroups.predictions import read_predictions
from finet.subgroups.suspects import mark_copies

RANDOM = np.random.default_rng(0)


def verdicts(*arguments):
    return {path: outcome.is_right for path, outcome in read_predictions(*arguments).items()}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classes_of(images):
    return [images.classes[label] for label in images.labels]


@pytest.mark.parametrize("forms", [["png"] * 3, ["png", "jpg", "webp"]])
def test_copies_stay_on_one_side_of_a_hold_out(forms):
    for number in range(24):
        noise = Image.fromarray(RANDOM.integers(256, size=(32, 32), dtype=np.uint8)).convert("RGB")
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        for copy, form in enumerate(forms):
            noise.save(f"photos/{number % 2}/{number}-{copy}.{form}")
    profile = {"datasets": {"mine": {"path": str(Path("photos").absolute()), "validation": True}}}
    study = Study(profile | {"settings": {"main": {"source": "mine"}}})
    for dataset in (
        _held_out(_read_parts("photos", None, Columns(), Path("run")), []),
        study.data["mine"],
    ):
        train, test = (
            {n.partition("-")[0] for n in part.names} for part in (dataset.train, dataset.test)
        )
        assert (len(train), len(test)) == (16, 8) and not train & test


@pytest.mark.parametrize("size", [1, 2, 10, 11, 40])
def test_near_copies_are_reported_in_bursts_of_any_size(size):
    points = RANDOM.normal(size=(12, 50)).repeat(size, 0)
    points += RANDOM.normal(0, 0.02, points.shape)
    names, classes = [str(row) for row in range(len(points))], np.zeros(len(points), int)
    images = ImageSet(Path(), names, classes, ["bird"])
    split = SplitImages(images, points, rows_of(images, names))
    mark_copies(split, Cache())
    sets = split.copy_sets().reshape(12, size)
    assert (sets == sets[:, :1]).all() and len(np.unique(sets)) == 12


@pytest.mark.parametrize("is_burst", [False, True])
def test_pixels_tell_a_burst_from_a_tight_subgroup(is_burst):
    points = 6 * RANDOM.normal(size=(6, 64)).repeat(20, 0) + RANDOM.normal(size=(120, 64))
    scenes = RANDOM.integers(50, 200, (6, 16, 16) if is_burst else (6, 1, 1)).repeat(20, 0)
    pixels = (scenes + RANDOM.integers(-5, 5, (120, 16, 16))).astype(np.uint8)
    found = split_images((pixels, ["all"] * 120), "split", features=points, splitter="Kmeans-K1")
    assert (found.suspects.kind == "duplicate").any() == is_burst
    assert len(set(originals(found.pack.source))) == (6 if is_burst else 120)


def test_a_burst_that_is_most_of_its_class_stays_together():
    scenes = RANDOM.integers(20, 230, (21, 32, 32)).repeat([30] + [1] * 20, 0)
    pixels = (scenes + RANDOM.normal(0, 3, scenes.shape)).astype(np.uint8)
    assert len(set(originals(read_supplied((pixels, ["all"] * 50)).train))) == 21


def folders(*classes, each=1, root="photos"):
    return ImageSet.of(Path(root), [(f"{c}/{c}-{n}.jpg", c) for c in classes for n in range(each)])


@pytest.mark.parametrize("classes", [("1.1", "1.10"), ("A", "a"), ("07", "7")])
def test_classes_that_look_alike_stay_apart(classes):
    images = folders(*classes)
    right = verdicts(dict.fromkeys(images.names, classes[0]), images)
    assert list(right.values()) == [True, False]


def test_a_datasets_classes_are_trusted_only_for_the_labels_that_they_describe():
    first = ImageFolder(class_folders(Path("first"), ["cat", "dog"], 1))
    second = ImageFolder(class_folders(Path("second"), ["dog", "fox"], 1))
    assert classes_of(read_supplied(first + second).train) == ["cat", "dog", "dog", "fox"]
    assert classes_of(read_supplied(Subset(first + second, [3, 0, 2])).train) == [
        "fox",
        "cat",
        "dog",
    ]
    flipped = ImageFolder("first", target_transform=lambda label: 1 - label)
    with pytest.warns(FinetWarning, match="the numbers are used"):
        assert classes_of(read_supplied(flipped).train) == ["1", "0"]
    dogs = ImageFolder(class_folders(Path("third"), ["dog"], 1))
    assert (
        classes_of(read_supplied({"train": first + first, "test": dogs + dogs}).test) == ["dog"] * 2
    )
    harmless = ImageFolder("first", target_transform=torch.tensor)
    harmless.targets = ["cat", "dog"]
    assert classes_of(read_supplied(harmless).train) == ["cat", "dog"]
    with pytest.raises(FinetError, match="number their classes differently"):
        read_supplied(first + second + flipped)


class HubDataset(list):
    """What a Hugging Face `Dataset` offers: items that are dictionaries, and `features`."""

    def __init__(self, labels, start=0, key="label"):
        images = [Image.new("RGB", (4, 4), (start + n, 0, 0)) for n in range(len(labels))]
        super().__init__({"image": image, key: n} for image, n in zip(images, labels, strict=True))
        self.features = {key: SimpleNamespace(names=["rust", "scab"])}


def test_hugging_face_datasets():
    found = split_images(HubDataset([1, 0]), "split", features=np.eye(2))
    assert found.to_frame()["class"].tolist() == ["scab", "rust"]
    parts = {
        "train": HubDataset([0, 1]),
        "validation": HubDataset([1], 10),
        "test": HubDataset([-1], 20),
    }
    with pytest.warns(FinetWarning, match="'test' is left out"):
        assert classes_of(read_supplied(parts).test) == ["scab"]
    with pytest.raises(FinetError, match="rename_column"):
        read_supplied(HubDataset([0], key="fine_label"))


@pytest.mark.parametrize("inner", ["", "images/"])
@pytest.mark.parametrize("parts", [["."], ["train"], ["train", "test"]])
def test_hugging_faces_layout_of_folders(parts, inner):
    for part in parts:
        write(
            Path("hub", part, "metadata.csv"),
            ["file_name,label", f"{inner}1.png,rust", f"{inner}2.png,scab"],
        )
        for number in (1, 2):
            picture(Path("hub", part, f"{inner}{number}.png"), part)
    assert split_images("hub", "split", features=np.eye(2)).pack.classes == ["rust", "scab"]
    assert bool(_read_parts("hub", None, Columns(), Path("run")).test) == ("test" in parts)


def test_metadata_that_is_not_read_is_named(command):
    picture(Path("hub/train/1.png"), "a")
    write(Path("hub/train/metadata.jsonl"), ['{"file_name": "1.png", "label": "rust"}'])
    assert "Save it as metadata.csv" in command("split", "hub", "--out", "split", status=2)
    write(class_folders(Path("both"), "ab", 1) / "metadata.csv", ["file_name,label", "a/000.png,x"])
    with pytest.warns(FinetWarning) as caught:
        split_images("both", "split", features=np.eye(2))
    assert any("To use its metadata.csv" in str(warning.message) for warning in caught)


def test_a_column_that_outweighs_the_features_is_named():
    photos = class_folders(Path("photos"), "ab", 10)
    features = pd.DataFrame(RANDOM.random((20, 8))).assign(id=range(20))
    with pytest.warns(FinetWarning, match="of the variance is in 'id'"):
        split_images(photos, "split", features=features)
    assert split_images(photos, "split", features=features.drop(columns="id")).warnings == []


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
@pytest.mark.parametrize("container", [list, tuple, pd.Series])
def test_a_missing_label_never_becomes_a_class(missing, container):
    labels, pixels = container(["cat", missing, "dog"]), np.zeros((3, 8, 8, 3), np.uint8)
    for use in (KMeansSplit().fit, LinearProbe().fit):
        with pytest.raises(FinetError, match="missing"):
            use(np.eye(3), labels)
    with pytest.raises(FinetError, match=r"missing|no labels"):
        read_supplied((pixels, labels))


def test_the_word_nan_may_be_a_class():
    assert read_supplied((np.zeros((2, 8, 8, 3), np.uint8), ["nan", "rye"])).train.classes == [
        "nan",
        "rye",
    ]


def test_tensors_that_require_gradients():
    rows = list(torch.eye(4, requires_grad=True) * 2)
    images = list(torch.rand(4, 3, 8, 8, requires_grad=True)), list(torch.tensor([0, 0, 1, 1]))
    assert split_images(images, "split", features=rows).features.max() == 2
    assert LinearProbe().fit(rows, images[1]).predict(rows).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_is_to_be_unpacked(command, form):
    archive = shutil.make_archive("photos", form, class_folders(Path("photos"), "ab", 1))
    for words in (["split", archive, "--out", "split"], ["train", archive, "--out", "run"]):
        assert "is an archive. Unpack it" in command(*words, status=2)
    assert "is one image" in command("split", "photos/a/000.png", "--out", "split", status=2)


@pytest.mark.parametrize("text", ["a, b", "mine=a, b", "UCI,a, b", "a, b,UCI"])
def test_a_target_may_have_a_comma_in_its_path(text):
    folder = class_folders(Path("a, b"), "xy", 1).absolute()
    profile = Study({"settings": {"main": {"source": "MNIST"}}}, add_target=text).profile
    assert [spec.path for spec in profile.datasets.values()] == [str(folder)]
    assert len(profile.settings["main"].targets) == 1 + ("UCI" in text)


def test_an_export_that_cannot_link_is_refused_before_the_work(command, monkeypatch):
    def refuse(*_):
        raise OSError(1314, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    photos = class_folders(Path("photos"), "ab", 1)
    assert "Developer Mode" in command("split", photos, "--out", "s", "--export", "x", status=2)
    assert [path.name for path in Path().iterdir()] == ["photos"]
