"""What commit b73db85 stored must open whole, and must train nothing again.

If one of these fails, mend the code and never the fixtures: users have such folders on disk.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from finet import Hierarchy, Results, embed_images, split_images, train_images, write_report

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
    assert stages(stored / "run") == before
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
