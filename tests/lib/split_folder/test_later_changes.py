"""A split, then a change to the images, the sheet or the paths, and then another command."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from finet import FinetError, FinetWarning, fit_classifier, split_images
from finet.split_folder.folder import read_record

SHEET = Path("split/labels.csv")
CENTRES = np.random.default_rng(0).normal(size=(8, 16)) * 4


def add(path, kind, seed):
    """An image whose first pixel says what its features are."""
    pixels = np.random.default_rng([kind, seed]).integers(256, size=(16, 16, 3), dtype=np.uint8)
    pixels[0, 0] = kind, seed, 0
    Path("photos", path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(Path("photos", path))


def embed():
    files = sorted(Path("photos").glob("*/*.png"))
    codes = [np.array(Image.open(file))[0, 0] for file in files]
    rows = [CENTRES[code[0]] + np.random.default_rng(code).normal(size=16) for code in codes]
    np.savez("features.npz", features=rows, paths=[f"{f.parent.name}/{f.name}" for f in files])


def split(**options):
    embed()
    found = split_images("photos", "split", features="features.npz", **options)
    return found.to_frame().set_index("path")


def review(changes, out="split"):
    record, moves = read_record(Path(out)), []
    for row in [row for row in record.table.present if row.path in changes]:
        was = {"class_name": row.class_name, "finer": row.finer}
        moves.append({"was": was, "to": was | changes[row.path], "images": [row.id]})
    saved = {"format": 2, "table": record.versions[-1], "changes": [{"id": "1", "moves": moves}]}
    Path("review.json").write_text(json.dumps(saved))
    return "review.json"


def exchange(first, second):
    for old, new in [(first, "spare"), (second, first), ("spare", second)]:
        Path("photos", old).rename(Path("photos", new))


DECISIONS = {"a/0-0.png": {"left_out": True}, "a/0-1.png": {"class_name": "b", "finer": ""}}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, label in enumerate("aabbcc"):
        for number in range(12):
            add(f"{label}/{kind}-{number}.png", kind, number)
    embed()


def test_a_list_in_the_folder_above_keeps_its_columns():
    paths = [file.as_posix() for file in sorted(Path("photos").glob("*/*"))]
    pd.DataFrame({"path": paths, "label": "old", "fixed": ["x", "y"] * 36}).to_csv("list.csv")
    Path("work").mkdir()
    os.chdir("work")
    options = {"features": np.load("../features.npz")["features"], "splitter": "kmeans"}
    split_images("../list.csv", "split", label_column="fixed", n_clusters=2, **options)
    assert set(split_images("../list.csv", "split").to_frame()["class"]) == {"x", "y"}


def test_a_review_regroups_nothing_else_even_if_the_features_have_moved():
    before = split(splitter="kmeans", n_clusters=6).finer_class
    file = review({"a/0-0.png": {"finer": "mine"}})
    shutil.move("features.npz", "moved.npz")
    after = split_images("photos", "split", features="moved.npz", review=file).to_frame()
    assert after.finer_class.tolist() == ["mine", *before[1:]]


def test_saving_one_image_of_a_removed_class_renames_nothing():
    split()
    SHEET.write_text(SHEET.read_text().replace("c_1", "mine"))
    before = split()
    split(review=review({"a/0-0.png": {"class_name": "c", "finer": ""}}))
    shutil.move("photos/c/4-0.png", "photos/b")
    shutil.move("photos/c", "aside")
    with pytest.warns(FinetWarning, match="moved or deleted"):
        assert split()["class"]["a/0-0.png"] == "c"
    shutil.move("aside", "photos/c")
    with pytest.warns(FinetWarning, match="moved or deleted"):
        returned = split().finer_class.filter(like="c/")
    assert returned.equals(before.finer_class[returned.index])


def test_fit_names_the_images_that_an_older_sheet_lacks():
    split()
    older = SHEET.read_text()
    for number in range(12):
        add(f"d/{number}.png", 7, number)
    split()
    SHEET.write_text(older)
    with pytest.warns(FinetWarning, match="lost the rows of 12 images.*d/0.png"):
        fit_classifier("split", "model")


def test_a_new_picture_under_a_reviewed_name_is_pointed_out():
    split()
    split(review=review(DECISIONS))
    add("a/0-0.png", 1, 50)
    add("a/0-1.png", 1, 51)
    with pytest.warns(FinetWarning, match="changed since their review: a/0-0.png, a/0-1.png"):
        split()


def test_outdated_or_changed_predictions_are_pointed_out(capsys):
    paths = split().index
    pd.DataFrame({"path": paths, "prediction": "a"}).to_csv("model.csv")
    split(predictions="model.csv")
    pd.DataFrame({"path": paths, "prediction": "b"}).to_csv("model.csv")
    split()
    assert "differs from the last predictions" in capsys.readouterr().err
    exchange("a/0-0.png", "a/1-0.png")
    with pytest.warns(FinetWarning, match="predictions are dropped"):
        split()
    with pytest.warns(FinetWarning, match="has not changed since images or classes were renamed"):
        split(predictions="model.csv")


def test_moving_an_image_later_outweighs_a_review_but_renaming_its_group_does_not():
    group = split().finer_class["a/0-0.png"]
    file, sheet = review(DECISIONS), pd.read_csv(SHEET)
    shutil.copytree("split", "renamed")
    sheet.replace(group, "rare").to_csv("renamed/labels.csv", index=False)
    renamed = split_images("photos", "renamed", review=file).to_frame().set_index("path")
    assert "a/0-0.png" not in renamed.index and renamed["class"]["a/0-1.png"] == "b"

    sheet.loc[sheet.path.isin(DECISIONS), "finer_class"] = "rare"
    sheet.to_csv(SHEET, index=False)
    with pytest.warns(FinetWarning, match="that later edit stands"):
        assert split(review=file).finer_class[list(DECISIONS)].eq("rare").all()


def test_the_corrected_list_stays_current_after_the_record_is_lost():
    split()
    split(review=review(DECISIONS))
    Path("split/split.json").unlink()
    Path("photos/b/2-0.png").rename("photos/b/renamed.png")
    with pytest.warns(FinetWarning):
        split()
    assert "b/renamed.png" in Path("split/corrected.csv").read_text()


def test_a_review_from_before_two_classes_exchanged_names_is_refused():
    split()
    file = review(DECISIONS)
    exchange("a", "b")
    with pytest.raises(FinetError, match="has passed to another class"):
        split(review=file)
    exchange("a", "b")
    assert split(review=file)["class"]["a/0-1.png"] == "b"
