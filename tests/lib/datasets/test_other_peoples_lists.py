"""Lists, folders and scans as other projects lay them out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import class_folders, table, write
from PIL import Image

from finet import FinetError, load_classifier, split_images
from finet.core.tables import read_sheet, write_sheet
from finet.datasets.images import black_and_white, read_image
from finet.datasets.lists import Columns, locate_parts, read_own
from finet.models.fit import fit_classifier
from finet.split_folder.folder import read_record

COLUMNS = ["--path-column", "img_filename", "--label-column", "y"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def waterbirds(parts, heading="split"):
    files = sorted(class_folders(Path("birds"), "ab", 6 * len(parts)).glob("*/*"))
    rows = [
        f"{n},{f.as_posix()},{int(f.parent.name == 'b')},{parts[n % len(parts)]}"
        for n, f in enumerate(files)
    ]
    write(Path("metadata.csv"), [f"img_id,img_filename,y,{heading}", *rows])
    return pd.read_csv("metadata.csv", dtype=str).groupby(heading).img_filename.agg(set)


@pytest.mark.parametrize(
    ("parts", "heading"),
    [
        ("012", "split"),
        (["0.0", "1.0", "2.0"], "split"),
        (["train", "val", "test"], "split"),
        (["Training", "valid"], "Partition"),
    ],
)
def test_a_lists_own_parts_are_kept_apart(parts, heading):
    rows, columns = waterbirds(parts, heading), Columns("img_filename", "y")
    dataset = read_own(*locate_parts(Path("metadata.csv"), columns), columns)
    assert (set(dataset.train.names), set(dataset.test.names)) == (rows[parts[0]], rows[parts[-1]])


def test_every_command_takes_its_part_of_such_a_list(command, small_backbone):
    rows = waterbirds("012")
    command("split", "metadata.csv", "--out", "split", *COLUMNS, *small_backbone)
    assert set(table("split/labels.csv").path) == rows["0"]
    command("fit", "split", "--out", "model", "--test", "metadata.csv", *COLUMNS)
    assert set(table("model/images.csv").path) == rows["2"]
    backbone = ["test_vit=" + str(small_backbone[3]), "-p", "image_size", 32]
    printed = command("evaluate", *backbone, "--targets", "metadata.csv", "--out", "e", *COLUMNS)
    assert "The test part of metadata.csv is 12 of its 36 rows" in printed


@pytest.mark.parametrize("parts", ["01", "01234", ["train", "other"]])
def test_parts_that_could_mean_anything_are_refused(command, parts):
    waterbirds(parts)
    assert "Write train, val or test" in command(
        "split", "metadata.csv", "--out", "s", *COLUMNS, status=2
    )


def vehicles(file, heading):
    files = class_folders(Path("vehicles"), ["bus", "car", "train"], 2).glob("*/*")
    write(
        Path("vehicles", file),
        [f"path,{heading}", *(f"{f.parent.name}/{f.name},bus" for f in files)],
    )


@pytest.mark.parametrize("heading", ["prediction", "label"])
def test_predictions_beside_a_class_called_train_are_no_labels(heading):
    vehicles("predictions-train.csv", heading)
    assert read_own(*locate_parts(Path("vehicles"))).train.classes == ["bus", "car", "train"]


@pytest.mark.parametrize(
    ("file", "heading", "message"),
    [
        ("results-train.csv", "label", "could be its folders"),
        ("train.csv", "pred", "no column of labels"),
    ],
)
def test_other_lists_there_are_asked_about(file, heading, message):
    vehicles(file, heading)
    with pytest.raises(FinetError, match=message):
        read_own(*locate_parts(Path("vehicles")))


def test_signed_classes_and_their_paths_are_written_as_they_are():
    found = split_images(
        class_folders(Path("photos"), ["-1", "+1"], 2), "split", features=np.eye(4)
    )
    assert table("split/labels.csv").equals(found.to_frame().astype(str))
    assert all(Path("photos", path).exists() for path in table("split/labels.csv").path)


@pytest.mark.parametrize(
    "text", ["-1+cmd|' /C calc'!A0", "-2*SUM(A1)", "+1/HYPERLINK(B1)", "-x", "'-1"]
)
def test_a_formula_that_starts_like_a_number_stays_text(text):
    write_sheet(Path("a.csv"), ["label"], [[text]])
    assert table("a.csv").label[0] == f"'{text}"
    assert read_sheet(Path("a.csv"), {"label": ["label"]})[0][1]["label"] == text


@given(st.integers(-500, 30_000), st.integers(3000, 35_000))
def test_scans_with_like_ranges_are_scaled_alike(low, span):
    def levels(low, high):
        black, white, _ = black_and_white(low, high, is_16_bit=True)
        return 255 * (np.array([low, high]) - black) / (white - black)

    assert np.abs(levels(low, low + span) - levels(low + 20, low + 1.03 * span)).max() < 14


def scan(path, brightest):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(brightest % 100).permutation(np.linspace(0, brightest, 64))
    Image.fromarray(values.reshape(8, 8).astype(np.uint16)).save(path)
    return path


def test_scans_on_either_side_of_a_quarter_look_alike():
    dim, bright = (np.asarray(read_image(scan(Path(f"{n}.png"), n)), int) for n in (16_000, 16_500))
    assert np.abs(dim - bright).max() < 8


def test_features_of_an_earlier_release_keep_their_scaling_until_the_next_split(
    small_backbone, monkeypatch
):
    for number in range(4):
        scan(
            Path("scans", "ab"[number % 2], f"{number}.png"), [16_000, 20_000][number % 2] + number
        )
    options = {"backbone": "test_vit", "weights": small_backbone[3], "image_size": 32}
    fresh = split_images("scans", "fresh", **options).features
    with monkeypatch.context() as patched:
        patched.setattr("finet.nets.backbone.Encoder.abrupt_stretch", True)
        assert not np.allclose(split_images("scans", "old", **options).features, fresh, atol=1e-3)
    with monkeypatch.context() as patched:
        migrated = read_record(Path("old")).model_copy(update={"is_migrated": True})
        for module in ("split_folder.folder", "subgroups.split"):
            patched.setattr(f"finet.{module}.read_record", lambda _: migrated)
        fit_classifier("old", "model")
        assert np.allclose(split_images("scans", "old").features, fresh, atol=1e-5)
    assert load_classifier("model").preprocess.abrupt_stretch
    fit_classifier("old", "model")
    assert not load_classifier("model").preprocess.abrupt_stretch
