"""Features that the user has computed, and how their rows find their images."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniatures import class_folders, picture, table

from finet import split_images

pytestmark = pytest.mark.filterwarnings("always::finet.core.errors.FinetWarning")
QUICK = ["-p", "epochs", 1, "-p", "image_size", 12, "--finer-classes", "turned"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_bare_matrix_is_refused_once_images_move_under_it(command):
    class_folders(Path("photos"), "ab", 2)
    features = np.random.default_rng(0).random((4, 3))
    np.save("bare.npy", features)
    for _ in range(2):
        command("split", "photos", "--out", "s", "--features", "bare.npy")
    Path("photos/a/000.png").rename("photos/b/last.png")
    assert "another image's row" in command("split", "photos", "--out", "s", status=2)
    np.save("bare.npy", features[[1, 2, 3, 0]])
    command("split", "photos", "--out", "s")


def test_a_table_of_features_is_matched_by_its_index():
    class_folders(Path("photos"), "ab", 1)
    features = pd.DataFrame([[2.0], [1.0]], index=[Path("photos/b/000.png"), "photos/a/000.png"])
    assert split_images("photos", "s", features=features).features.tolist() == [[1], [2]]


def test_features_may_lack_the_images_that_were_skipped(command, classes_read):
    classes_read(class_folders(Path("photos"), "ab", 2))
    Path("photos/a/bad.png").write_text("damaged")
    command("embed", "photos", "--run", "split", "--out", "f.npz", "--skip-damaged")
    again = ["split", "photos", "--out", "s", "--features", "f.npz", "--skip-damaged"]
    command(*again)
    assert len(table("s/labels.csv")) == 4
    picture(Path("photos/a/bad.png"), "a")
    assert "no features for a/bad.png" in command(*again, status=2)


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
