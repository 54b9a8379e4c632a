"""What commits b73db85 and dc4ae95 stored must open whole, and must train nothing again.

If one of these fails, mend the code and never the fixtures: users have such folders on disk.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from finet import (
    FinetError,
    Hierarchy,
    Results,
    embed_images,
    load_classifier,
    split_images,
    train_images,
    write_report,
)

FIXTURES = Path(__file__).with_name("format1")


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(FIXTURES / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def stages(folder):
    """Each finished stage with its record, which would show a new time if it were built again."""
    records = {path: path.read_bytes() for path in folder.glob("stages/*/*/stage.json")}
    assert records
    return records


def test_every_stage_of_the_demo_keeps_its_key(demo_stage_keys):
    pinned = set((FIXTURES / "demo-keys.txt").read_text().split())
    assert {key.partition("/")[0] for key in pinned} >= {"pack", "labels", "network", "probe"}
    assert pinned - demo_stage_keys == set()


def test_a_run_opens_and_computes_nothing_again(stored, run_study):
    before, results = stages(stored / "run"), Results.load(stored / "run")
    assert len(results.scores) == 7
    assert "SpeFiNet Early" in write_report(results, stored / "report").read_text("utf-8")
    assert Hierarchy.load(stored / "run/hierarchy.json").parents("a/1") == ["a"]

    again = run_study(stored / "study.toml", data=stored / "data", out=stored / "run")
    after = stages(stored / "run")
    assert before.items() <= after.items()
    assert {path.parts[-3] for path in after.keys() - before.keys()} == {
        "statistics"
    }  # for a claim
    pd.testing.assert_frame_equal(again.scores, results.scores)
    assert np.array_equal(again.replicates, results.replicates)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_a_split_keeps_its_splitter_and_its_labels(stored):
    before, labels = stages(stored / "split"), (stored / "split/labels.csv").read_bytes()
    split_images(stored / "data/others", stored / "split", backbone=stored / "run", device="cpu")
    assert stages(stored / "split") == before
    assert (stored / "split/labels.csv").read_bytes() == labels


def test_a_trained_folder_trains_nothing_again(stored):
    before = stages(stored / "trained")
    recipe = {"network": "test_efficientnet", "image_size": 16, "epochs": 2, "batch_size": 8}
    table = train_images(
        stored / "data/others", stored / "trained", stored / "split/labels.csv", **recipe
    )
    after = stages(stored / "trained")
    assert before.items() <= after.items()
    added = after.keys() - before.keys()
    assert {path.parts[-3] for path in added} == {"features", "network"}  # to validate
    (starting,) = [json.loads(path.read_text()) for path in added if path.parts[-3] == "network"]
    assert "curve" not in starting["facts"]
    assert table.outputs[0] == 3


@pytest.mark.parametrize("folder", ["run", "trained"])
def test_stored_weights_give_the_features_that_they_gave(stored, folder):
    path = stored / f"{folder}.npz"
    expected = dict(np.load(path))
    embed_images(stored / "data/others/test", stored / folder, path, device="cpu")
    found = np.load(path)
    assert found["paths"].tolist() == expected["paths"].tolist()
    assert np.allclose(found["features"], expected["features"], atol=1e-4)


@pytest.fixture
def splits(tmp_path, monkeypatch):
    """The folders of dc4ae95, in the working folder."""
    with tarfile.open(FIXTURES / "splits.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def sheets(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.csv")}


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_an_edited_split_assigns_and_splits_as_it_did(splits, command):
    before, record = sheets("split"), Path("split/split.json").read_bytes()
    ranking = pd.read_csv("split/subgroups.csv")
    for _ in range(2):  # as format 1, and as format 2
        command("assign", "photos", "--split", "split", "--out", "again.csv")
        again, placed = pd.read_csv("again.csv"), pd.read_csv("placed.csv")
        pd.testing.assert_frame_equal(again[placed.columns], placed, atol=0.01)
        assert Path("split/split.json").read_bytes() == record
        flags = ["--backbone", "trained", "--splitter", "kmeans", "-p", "n_clusters", 2]
        assert "Embedding" not in command("split", "photos", "--out", "split", *flags)
        assert sheets("split")["labels.csv"] == before["labels.csv"]
        assert pd.read_csv("split/subgroups.csv").drop(columns="weak").equals(ranking)
        record = Path("split/split.json").read_bytes()
    assert json.loads(record)["format"] == 2


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_an_edit_follows_a_file_that_was_renamed_before_the_upgrade(splits):
    row = pd.read_csv("split/labels.csv").iloc[0]
    Path("photos", row.path).rename("photos/cat/renamed.png")
    split_images("photos", "split")
    assert pd.read_csv("split/labels.csv").iloc[0].tolist() == ["cat/renamed.png", *row[1:]]


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_an_edited_split_of_arrays_opens_with_those_arrays_and_then_follows_them(splits):
    arrays, before = np.load("arrays.npz"), pd.read_csv("arrays/labels.csv")
    pixels, classes = arrays["pixels"], arrays["classes"]
    with pytest.raises(FinetError, match="Give exactly the images that it was written for"):
        split_images((pixels[::-1], classes[::-1]), "arrays")
    found = split_images((pixels, classes), "arrays")
    assert found.to_frame().finer_class.tolist() == before.finer_class.tolist()
    assert np.array_equal(found.features, arrays["features"][before.path])
    found = split_images((pixels[::-1], classes[::-1]), "arrays")
    assert found.to_frame().finer_class.tolist()[::-1] == before.finer_class.tolist()


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_the_later_trained_folder_gives_its_features_and_classes(splits):
    expected = dict(np.load("trained.npz"))
    rows, _ = embed_images("photos", "trained", "trained.npz", device="cpu")
    assert np.allclose(np.load("trained.npz")["features"], expected["features"][:rows], atol=1e-4)
    assert load_classifier("trained", "SpeNet").classes == ["cat", "dog"]
