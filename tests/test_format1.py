"""What commits b73db85, dc4ae95 and fd398a6 stored must open whole, and must train nothing again.

If one of these fails, mend the code and never the fixtures: users have such folders on disk.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniatures import table
from PIL import Image

from finet import (
    FinetError,
    Hierarchy,
    Results,
    embed_images,
    fit_classifier,
    load_classifier,
    predict_images,
    split_images,
    train_images,
    write_report,
)
from finet.split_folder.folder import open_split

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
    before, labels = stages(stored / "split"), table(stored / "split/labels.csv")
    split_images(stored / "data/others", stored / "split", backbone=stored / "run", device="cpu")
    assert stages(stored / "split") == before
    assert table(stored / "split/labels.csv").drop(columns="finet_id").equals(labels)


def test_a_trained_folder_trains_nothing_again(stored):
    before = stages(stored / "trained")
    recipe = {"network": "test_efficientnet", "image_size": 16, "epochs": 2, "batch_size": 8}
    networks = train_images(
        stored / "data/others", stored / "trained", stored / "split/labels.csv", **recipe
    )
    after = stages(stored / "trained")
    assert before.items() <= after.items()
    added = after.keys() - before.keys()
    assert {path.parts[-3] for path in added} == {"features", "network"}  # to validate
    (starting,) = [json.loads(path.read_text()) for path in added if path.parts[-3] == "network"]
    assert "curve" not in starting["facts"]
    assert networks.outputs[0] == 3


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


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_an_edited_split_assigns_and_splits_as_it_did(splits, command):
    before, record = table("split/labels.csv"), Path("split/split.json").read_bytes()
    ranking = pd.read_csv("split/subgroups.csv")
    for _ in range(2):  # as format 1, and as format 3
        command("assign", "photos", "--split", "split", "--out", "again.csv")
        again, placed = pd.read_csv("again.csv"), pd.read_csv("placed.csv")
        pd.testing.assert_frame_equal(again[placed.columns], placed, atol=0.01)
        assert Path("split/split.json").read_bytes() == record
        flags = ["--backbone", "trained", "--splitter", "kmeans", "-p", "n_clusters", 2]
        assert "Embedding" not in command("split", "photos", "--out", "split", *flags)
        assert table("split/labels.csv").drop(columns="finet_id").equals(before)
        now = pd.read_csv("split/subgroups.csv").set_index("finer_class").accuracy
        assert now.to_dict() == ranking.set_index("finer_class").accuracy.to_dict()
        record = Path("split/split.json").read_bytes()
    assert json.loads(record)["format"] == 3


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_an_edit_follows_a_file_that_was_renamed_before_the_upgrade(splits):
    row = pd.read_csv("split/labels.csv").iloc[0]
    Path("photos", row.path).rename("photos/cat/renamed.png")
    split_images("photos", "split")
    assert pd.read_csv("split/labels.csv").iloc[0][row.index].tolist() == [
        "cat/renamed.png",
        *row[1:],
    ]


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


@pytest.fixture
def reviewed(tmp_path, monkeypatch):
    """The folders of fd398a6, in the working folder."""
    with tarfile.open(FIXTURES / "reviews.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def classes_in(split):
    return {row.path: (row.class_name, row.finer) for row in open_split(split).kept.rows}


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_a_reviewed_split_opens_with_its_decisions_names_and_notes(reviewed, command):
    before, corrected = table("split/labels.csv"), table("split/corrected.csv")
    kept = classes_in("split")
    assert kept["cat/small-900.png"][0] == "dog" and kept["cat/night-000.png"][1] == "at night"
    gone = {"cat/teapot.png", "dog/second.png"}
    assert set(before.path) - set(kept) == gone

    printed = command("split", "photos", "--out", "split", "--review", "applied.json")
    assert "taken in before" in printed
    assert classes_in("split") == kept and table("split/corrected.csv").equals(corrected)
    assert table("split/labels.csv").note.tolist() == [path.upper() for path in kept]
    decided = table("split/suspects.csv").query("decision == 'accepted'")
    assert set(decided.path) == {*gone, "cat/small-900.png"}
    rows = {row.path: row for row in open_split("split").table.rows}
    assert rows["cat/day-001.png"].dismissed == ("label",)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_a_review_that_was_saved_before_the_upgrade_applies(reviewed):
    rows = split_images("photos", "split", review="waiting.json").to_frame().set_index("path")
    assert (rows.finer_class == "large").sum() == 5 and "cat/teapot.png" in rows.index
    assert rows["class"]["cat/small-900.png"] == "dog"


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_a_fitted_model_predicts_as_it_did_and_a_new_fit_runs(reviewed):
    expected = pd.read_csv("predicted.csv")
    pd.testing.assert_frame_equal(predict_images("private", "model"), expected, atol=0.01)
    fit_classifier("split", "model")
    for model in ("model", "model/earlier/classifier-1.safetensors"):
        assert predict_images("private", model).prediction.equals(expected.prediction)


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_a_split_erases_what_an_earlier_release_stored_of_other_images(reviewed):
    cache = Path("split/stages/images.sqlite")
    content = hashlib.sha256(Path("private/cat/day-005.png").read_bytes()).hexdigest()[:32]
    assert content.encode() in cache.read_bytes() and b"/private/" in cache.read_bytes()
    split_images("photos", "split")
    assert content.encode() not in cache.read_bytes() and b"/private/" not in cache.read_bytes()


def test_a_sheet_with_its_ids_at_the_end_follows_its_arrays(reviewed):
    files = sorted(Path("private").glob("*/*"))
    images = ([np.asarray(Image.open(file)) for file in files], [f.parent.name for f in files])
    before = table("arrays/labels.csv").set_index("finet_id").finer_class
    after = split_images(images, "arrays").to_frame().set_index("finet_id").finer_class
    assert after.to_dict() == before.to_dict() and "mine" in set(after)
