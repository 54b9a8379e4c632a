"""After a review, new images or copies, every command gives the answer that it should."""

import codecs
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from miniatures import pets, picture, review_file, table, write
from PIL import Image

from finet import (
    FinetError,
    FinetWarning,
    assign_images,
    embed_images,
    fit_classifier,
    load_classifier,
    predict_images,
    score_predictions,
    split_images,
    train_images,
)

SHEET = Path("split/labels.csv")
MISFILED, ODD = "cat/small-900.png", "cat/teapot.png"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def split(small_backbone):
    """Splits photos/, which has one wrong label and one outlier, and does so again when called."""
    pets(Path("photos"), range(6))
    picture(Path("photos", MISFILED), "small", spread=20)
    picture(Path("photos", ODD), "teapot")
    options = {"backbone": "test_vit", "weights": small_backbone[3], "image_size": 32}
    split_images("photos", "split", splitter="Kmeans-K2", **options)
    return lambda **others: split_images("photos", "split", **others)


@pytest.fixture
def reviewed(split):
    decisions = {MISFILED: {"class_name": "dog"}, ODD: {"left_out": True}}
    return split(review=review_file("split", decisions))


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)


def test_predictions_are_judged_by_the_classes_after_the_review(split, reviewed):
    guesses = {
        path.relative_to("photos").as_posix(): path.parent.name
        for path in Path("photos").glob("*/*")
    }
    found = split(predictions=guesses | {MISFILED: "dog", ODD: "dog"})
    assert (
        not found.wrong and "right on all" in found.headline() and "worst" not in found.headline()
    )
    stated = pd.DataFrame({"path": list(guesses), "correct": [p != MISFILED for p in guesses]})
    with pytest.warns(FinetWarning, match="may refer to either label"):
        assert not split(predictions=stated).wrong


def test_the_frame_the_sheet_and_embed_have_the_review(reviewed):
    embed_images("split", "split", "f.npz")
    embedded = dict(zip(np.load("f.npz")["paths"], np.load("f.npz")["labels"], strict=True))
    assert embedded[MISFILED] == "dog" and ODD not in embedded
    assert reviewed.to_frame().set_index("path")["class"].to_dict() == embedded
    assert table(SHEET).equals(reviewed.to_frame().astype(str))


@pytest.mark.parametrize("images", ["photos", "split/corrected.csv"])
def test_training_has_the_review_and_takes_test_images(reviewed, command, images):
    pets(Path("test"), range(10, 12))
    flags = ["--labels", SHEET, "--test", "test", "-p", "epochs", 1, "-p", "image_size", 12]
    printed = command("train", images, "--out", "run", *flags)
    assert "moved or deleted" not in printed and len(table("run/validation.csv")) == 4
    assert ("relabels 1 image, and leaves out 1" in printed) == (images == "photos")


def test_training_learns_the_reviewed_classes(reviewed, monkeypatch):
    def stop(study, trials):
        raise InterruptedError(study.data["photos"].train)

    monkeypatch.setattr("finet.models.train.train_networks", stop)
    with pytest.raises(InterruptedError) as stopped:
        train_images("photos", "run", SHEET, image_size=12)
    (images,) = stopped.value.args
    classes = dict(zip(images.names, np.take(images.classes, images.labels), strict=True))
    assert classes == reviewed.to_frame().set_index("path")["class"].to_dict()


def test_a_review_undoes_no_later_edit_of_the_sheet(split):
    finer = table(SHEET).set_index("path").finer_class
    paths = finer.index[finer == finer["cat/day-000.png"]]
    review = review_file("split", {path: {"finer": "by day"} for path in paths})
    rows = table(SHEET).set_index("path")
    rows.loc["cat/day-000.png", "finer_class"] = "kitten"
    rows.drop("cat/day-001.png").to_csv(SHEET)
    with pytest.warns(FinetWarning) as caught:
        finer = split(review=review).to_frame().set_index("path").finer_class
    assert any("that later edit stands: cat/day-000.png" in str(each.message) for each in caught)
    assert (finer["cat/day-000.png"], finer["cat/day-002.png"]) == ("kitten", "by day")
    assert "cat/day-001.png" not in finer


def test_a_review_of_another_split_of_the_same_images_is_refused(split):
    split_images("photos", "other", features=np.eye(26), splitter="Kmeans-K3")
    before = SHEET.read_bytes()
    with pytest.raises(FinetError, match="another split"):
        split(review=review_file("other", {MISFILED: {"finer": "theirs"}}))
    assert SHEET.read_bytes() == before


def test_a_sheet_that_stayed_open_does_not_undo_a_review(split):
    still_open = SHEET.read_text().replace("cat_1", "mine")
    split(review=review_file("split", {MISFILED: {"class_name": "dog"}, ODD: {"left_out": True}}))
    SHEET.write_text(still_open)
    rows = split().to_frame().set_index("path")
    assert rows["class"][MISFILED] == "dog" and ODD not in rows.index
    assert "mine" in set(rows.finer_class)


def test_a_reviews_first_accent_gives_the_sheet_its_byte_order_mark(split):
    split(review=review_file("split", {MISFILED: {"finer": "égaré"}}))
    assert SHEET.read_bytes().startswith(codecs.BOM_UTF8)


def relabel_in_list():
    Path("list.csv").write_text(Path("list.csv").read_text().replace("000.png,cat", "000.png,dog"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (relabel_in_list, "Another class: photos/cat/day-000.png"),
        (lambda: Path("photos/cat/day-000.png").unlink(), "missing"),
        (lambda: picture(Path("photos/cat/day-000.png"), "other"), "Retouched"),
    ],
)
def test_a_command_notices_what_has_changed_since_the_split(change, message):
    files = sorted(pets(Path("photos"), range(3)).glob("*/*"))
    write(Path("list.csv"), ["path,label", *(f"{f.as_posix()},{f.parent.name}" for f in files)])
    split_images("list.csv", "split", features=np.eye(12))
    fit_classifier("split", "model")
    change()
    with pytest.raises(FinetError, match=f"{message}.*Run `finet split` again"):
        fit_classifier("split", "model")
    with pytest.warns(FinetWarning, match=message):
        assign_images(noise(1), "split", features=np.ones((1, 12)))


def test_new_kinds_get_new_groups_and_named_groups_stay():
    rng = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 0, 2, 3, 4, 5], [40, 40, 10, 20, 20, 20, 20])
    points = rng.normal(size=(170, 30)) + 3 * rng.normal(size=(6, 30))[kinds]
    classes, pixels = np.where(kinds < 4, "flower", "tree"), noise(170)
    split_images((pixels[:80], classes[:80]), "split", features=points[:80])
    SHEET.write_text(SHEET.read_text().replace("flower_1", "tulip"))
    before = table(SHEET).finer_class
    after = split_images((pixels, classes), "split", features=points).to_frame().finer_class
    assert after[:80].equals(before) and after.nunique() == 6
    assert (after.groupby(kinds).nunique() == 1).all()
    assert split_images((pixels, classes), "split").to_frame().finer_class.equals(after)


@pytest.mark.parametrize("is_exact", [True, False])
def test_cross_validation_finds_nothing_in_noise_that_is_there_twice(is_exact):
    rng, classes = np.random.default_rng(0), np.tile(np.arange(80) % 2, 2)
    points = np.tile(rng.normal(size=(80, 200)), (2, 1)) + rng.normal(0, 0.1, (160, 200))
    pixels = np.tile(noise(80), (2, 1, 1, 1)) if is_exact else noise(160)
    found = split_images((pixels, classes), "split", features=points)
    assert found.subgroups.images.sum() == 80 and found.subgroups.accuracy.max() < 70
    assert fit_classifier("split", "model").candidates.accuracy.max() < 70


def test_test_images_that_copy_training_images_are_named_and_not_counted():
    rng, classes = np.random.default_rng(0), np.arange(100) % 2
    train, test = rng.normal(size=(2, 100, 200))
    test[:20] = train[:20] + rng.normal(0, 0.1, (20, 200))
    split_images((noise(100), classes), "split", features=train)
    images, guesses = (
        (noise(100, 1), classes),
        {row: classes[row] ^ (row >= 60) for row in range(100)},
    )
    scored = score_predictions(images, "split", guesses, features=test)
    fitted = fit_classifier("split", "model", images, features=test).scores
    for scores in (scored, fitted):
        assert scores.images.copy_of.tolist() == [*map(str, range(20)), *[""] * 80]
        assert "20 of the 100 images are near-copies" in repr(scores) and "0 (of 0)" in repr(scores)
    assert "right on 50.0% of 80 images" in repr(scored)
    own = score_predictions((noise(100), classes), "split", guesses, features=train)
    assert repr(own).startswith("All these images are in the split")


@pytest.mark.parametrize("versions", [2, 4])
@pytest.mark.parametrize("difference", [0.1, 0.5])
def test_versions_of_the_known_images_raise_no_false_alarms(versions, difference):
    rng, count = np.random.default_rng(0), 150 * versions
    known, new = rng.normal(size=(150, 40)), rng.normal(size=(300, 40))
    known = known.repeat(versions, 0) + rng.normal(0, difference, (count, 40))
    split_images((noise(count), ["a"] * count), "split", features=known)
    new += rng.normal(0, difference, new.shape)
    new[:8] = new[0] + rng.normal(0, 0.05, (8, 40))  # a burst is one photograph, and no new kind
    placed = assign_images(noise(300, 1), "split", features=new)
    assert placed.novel.mean() < 0.1 and not placed.new_group.any()


def test_only_a_split_writes_into_its_folder_and_it_forgets_images_that_have_gone(split, command):
    guesses = {path: path.parent.name for path in pets(Path("private"), range(20, 22)).glob("*/*")}
    before = files_in("split")
    fit_classifier("split", "model", "private")
    predict_images("private", "model")
    assign_images("private", "split", "placed.csv")
    score_predictions("private", "split", guesses)
    embed_images("private", "split", "f.npz")
    assert files_in("split") == before

    cache, content = (
        Path("split/stages/images.sqlite"),
        table(SHEET).set_index("path").finet_id[ODD],
    )
    assert content[1:].encode() in cache.read_bytes()
    Path("photos", ODD).unlink()
    split()
    assert content[1:].encode() not in cache.read_bytes() and b"teapot" not in cache.read_bytes()


def test_a_models_folder_holds_no_absolute_path_and_works_anywhere(split, tmp_path, small_backbone):
    files = sorted(pets(tmp_path / "test", range(20, 22)).glob("*/*"))
    write(Path("test.csv"), ["path,label", *(f"{file},{file.parent.name}" for file in files)])
    fit_classifier("split", "model", "test.csv")
    expected = predict_images("test", "model")
    for content in files_in("model").values():
        assert str(tmp_path.parent).encode() not in content
    naming = {path.name for path, content in files_in("model").items() if b"day-020" in content}
    assert naming == {"images.csv"} and "images.csv names" in Path("model/README.txt").read_text()
    shutil.move("model", "elsewhere")
    shutil.rmtree("split")
    assert predict_images("test", "elsewhere").equals(expected)


def test_without_predictions_a_linear_model_ranks_the_groups_and_does_not_change_them():
    rng, classes = np.random.default_rng(0), np.repeat(["mammal", "fish", "mammal"], [60, 60, 8])
    points = rng.normal(0, 0.6, (128, 3)) + np.repeat([0, 6, 12], [60, 60, 8])[:, None] * [1, 0, 0]
    with pytest.warns(FinetWarning, match="variance"):
        found = split_images((noise(128), classes), "split", features=points, splitter="Kmeans-K1")
    assert "linear model stands in" in found.headline() and len(found.names) == 2
    assert "fails on 8 images of mammal_1" in found.headline()
    assert table("split/subgroups.csv").iloc[0][["finer_class", "model"]].tolist() == [
        "mammal_1",
        "finet's linear model",
    ]


@pytest.mark.parametrize("model", ["model", "run"])
def test_a_loaded_classifier_is_the_one_that_predicts(split, model):
    if model == "model":
        fit_classifier("split", model)
    else:
        train_images("photos", model, SHEET, epochs=1, image_size=12)
    predicted, module = predict_images("photos", model), load_classifier(model).by_class()
    with torch.no_grad():
        scores = module(torch.stack([module.preprocess(f"photos/{p}") for p in predicted.path]))
    assert np.take(module.classes, scores.argmax(1)).tolist() == predicted.prediction.tolist()
    assert np.allclose(scores.max(1).values, predicted.confidence, atol=1e-3)


@pytest.mark.parametrize("form", ["frame", "named columns", "pair"])
def test_a_table_of_paths_and_labels_comes_back_with_its_paths(form):
    files = [file.as_posix() for file in pets(Path("photos"), range(2)).glob("*/*")]
    frame = pd.DataFrame(
        {"path": files, "label": [file.split("/")[1] for file in files]}, index=range(8, 0, -1)
    )
    images, columns = {"frame": frame, "pair": (frame.path, frame.label)}.get(form), {}
    if images is None:
        images, columns = (
            frame.set_axis(["a", "b"], axis=1),
            {"path_column": "a", "label_column": "b"},
        )
    rows = split_images(images, "split", features=np.eye(8), **columns).to_frame()
    assert rows[["path", "class"]].values.tolist() == frame.values.tolist()
    assert assign_images(images, "split", features=np.eye(8), **columns).path.tolist() == files
    fit_classifier("split", "model")
    Image.new("RGB", (4, 4)).save(files[0])
    with pytest.raises(FinetError, match="Retouched"):
        fit_classifier("split", "model")
