"""What people do with a split: rank it, check it, edit it, extend it and export it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniatures import class_folders, pets, picture, table, write
from PIL import Image

from finet import split_images
from finet.core.errors import FinetWarning

pytestmark = pytest.mark.filterwarnings("always::finet.core.errors.FinetWarning")


@pytest.fixture(autouse=True)
def split(tmp_path, monkeypatch, command, small_backbone):
    """photos/, and their split in split/, both in the working folder."""
    monkeypatch.chdir(tmp_path)
    pets(tmp_path / "photos")
    command("split", "photos", "--out", "split", *small_backbone)
    return tmp_path / "split"


def names_by_kind(rows):
    kinds = rows.path.str.extract(r"([a-z]+)-\d+")[0]
    assert (rows.groupby(kinds).finer_class.nunique() == 1).all()
    return rows.groupby(kinds).finer_class.first().to_dict()


def test_from_a_folder_through_the_worst_subgroup_suspects_and_edits_to_assign(
    split, tmp_path, command
):
    names = names_by_kind(table("split/labels.csv"))
    assert len(set(names.values())) == 4

    paths = table("split/labels.csv").path
    guesses = [f"{path},{'dog' if 'night-00' in path else path[:3]}" for path in paths]
    write(tmp_path / "guesses.csv", ["path,prediction", *guesses])
    printed = command("split", "photos", "--out", "split", "--predictions", "guesses.csv")
    assert "Embedding" not in printed and f"worst subgroup is {names['night']}" in printed
    worst = table("split/subgroups.csv").iloc[0].tolist()
    assert worst == [names["night"], "cat", "20", "50.0", "27.2", "72.8", "True", "your model"]

    shutil.move("photos/dog/large-000.png", "photos/cat")
    command("split", "photos", "--out", "split")
    assert table("split/suspects.csv").iloc[0][["path", "kind", "other"]].tolist() == [
        "cat/large-000.png",
        "label",
        "dog",
    ]
    shutil.move("photos/cat/large-000.png", "photos/dog")
    command("split", "photos", "--out", "split")

    sheet = split / "labels.csv"
    sheet.write_text(sheet.read_text().replace(names["night"], "in the dark"))
    edited = sheet.read_bytes()
    command("split", "photos", "--out", "split")
    assert sheet.read_bytes() == edited and "in the dark" in (split / "gallery.html").read_text()
    assert table("split/subgroups.csv").finer_class[0] == "in the dark"

    picture(tmp_path / "new/night-900.png", "night", spread=10)
    picture(tmp_path / "new/stray.png", "kettle")
    command("assign", "new", "--split", "split", "--out", "new.csv")
    placed = table("new.csv")
    assert ",".join(placed) == "path,class,finer_class,confidence,novel,new_group"
    assert placed.iloc[0].tolist() == ["night-900.png", "cat", "in the dark", "1.0", "False", "0"]
    assert placed.novel[1] == "True"


def test_only_new_images_are_embedded_and_groups_keep_their_names(split, tmp_path, command):
    before = names_by_kind(table("split/labels.csv"))
    for number in range(20, 45):  # each class's second group becomes its largest
        picture(tmp_path / f"photos/cat/night-{number:03d}.png", "night", spread=20)
    for number in range(20):
        picture(tmp_path / f"photos/cat/aardvark-{number:03d}.png", "aardvark", spread=20)
    assert "Embedding 45 images" in command("split", "photos", "--out", "split")
    assert names_by_kind(table("split/labels.csv")) == before | {"aardvark": "cat_3"}
    assert len(list(split.glob("stages/*.npy"))) == 1


def test_an_edited_sheet_gains_new_images_and_keeps_deleted_rows_out(split, tmp_path, command):
    sheet = split / "labels.csv"
    header, _, *rows = sheet.read_text().replace(",", ";").replace("cat_1", "Tag").splitlines()
    sheet.write_text("\r\n".join([header, *rows]), "utf-8-sig")
    picture(tmp_path / "photos/cat/day-900.png", "day", spread=20)
    command("split", "photos", "--out", "split")
    text = sheet.read_text("utf-8-sig")
    assert text.splitlines()[-1].split(";")[::2] == ["cat/day-900.png", "cat"]
    assert text.endswith(";Tag\n") and "day-000" not in text
    refusal = command("split", "photos", "--out", "split", "--splitter", "kmeans", status=2)
    assert "was edited" in refusal and sheet.read_text("utf-8-sig") == text


def test_a_folder_keeps_what_it_was_made_with(split, command):
    command("split", "photos", "--out", "split", "--splitter", "kmeans", "-p", "n_clusters", 3)
    labels = (split / "labels.csv").read_bytes()
    assert "into 6 finer classes" in command("split", "photos", "--out", "split")
    assert (split / "labels.csv").read_bytes() == labels
    command("split", "photos", "--out", "split", "-p", "high_score", 0.6)
    assert "Bucbam" in (split / "split.json").read_text()


def test_a_split_that_moved_with_its_images_still_assigns_and_embeds(
    tmp_path, command, monkeypatch
):
    (tmp_path / "moved").mkdir()
    for name in ("photos", "split"):
        shutil.move(name, "moved")
    monkeypatch.chdir("/")
    split = tmp_path / "moved/split"
    command("assign", tmp_path / "moved/photos", "--split", split, "--out", tmp_path / "a.csv")
    assert table(tmp_path / "a.csv").finer_class.equals(table(split / "labels.csv").finer_class)
    command("embed", split, "--run", split, "--out", tmp_path / "features.npz")
    (stored,) = split.glob("stages/*.npy")
    assert np.allclose(np.load(tmp_path / "features.npz")["features"], np.load(stored), atol=1e-5)


def test_a_labelled_image_is_assigned_within_its_class(tmp_path, command):
    picture(tmp_path / "new/Dog/a.png", "night", spread=20)
    picture(tmp_path / "new/eel/a.png", "night", spread=20)
    assert "no class eel" in command("assign", "new", "--split", "split", "--out", "new.csv")
    assert table("new.csv")["class"].tolist() == ["dog", "cat"]
    assert table("new.csv").novel[0] == "True"


def test_duplicates_and_outliers_are_suspected(tmp_path, command):
    shutil.copy("photos/cat/day-001.png", "photos/dog/copy.png")
    Image.open("photos/dog/small-002.png").save("photos/dog/resaved.jpg", quality=95, subsampling=0)
    picture(tmp_path / "photos/cat/teapot.png", "teapot")
    printed = command("split", "photos", "--out", "split")
    assert "different classes: cat/day-001.png = dog/copy.png" in printed
    suspects = table("split/suspects.csv").set_index("kind")
    pairs = suspects.loc["duplicate", ["path", "other"]].head(2).to_numpy().tolist()
    assert pairs == [["dog/copy.png", "cat/day-001.png"], ["dog/small-002.png", "dog/resaved.jpg"]]
    assert suspects.loc[["outlier"]].path.iloc[0] == "cat/teapot.png"
    quick = ["-p", "epochs", 1, "-p", "image_size", 12, "--finer-classes", "turned"]
    assert "different classes" in command("train", "photos", "--out", "run", *quick)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,prediction", "cat/day-000.png,0"], "but the classes are cat, dog"),
        (["path,correct", "cat/day-000.png,0.93"], "must be true or false"),
        (["path,prediction", "elsewhere.png,cat"], "use `finet score IMAGES --split split`"),
        (["path,prediction", "cat/day-000.png,"], "all empty"),
        (["path,score", "cat/day-000.png,1"], "no header row"),
        (["path,correct", "cat/day-000.png,1", "cat/day-000.png,0"], "disagree"),
    ],
)
def test_unusable_predictions_are_refused(tmp_path, command, lines, message):
    write(tmp_path / "p.csv", lines)
    assert message in command(
        "split", "photos", "--out", "split", "--predictions", "p.csv", status=2
    )


def test_an_export_is_replaced_and_spares_the_users_files(tmp_path, command):
    command("split", "photos", "--out", "split", "--export", "groups")
    (tmp_path / "groups/cat_2/notes.txt").write_text("mine")
    command("split", "photos", "--out", "split", "--export", "groups", "--splitter", "Kmeans-K1")
    links = list(tmp_path.glob("groups/*/*.png"))
    assert len(links) == 80 and {link.parent.name for link in links} == {"cat_1", "dog_1"}
    assert all(link.resolve().is_relative_to(tmp_path / "photos") for link in links)
    assert (tmp_path / "groups/cat_2/notes.txt").read_text() == "mine"
    inside = command("split", "photos", "--out", "split", "--export", "photos/groups", status=2)
    assert "inside the image folder" in inside


def test_a_notebook_gets_a_gallery_and_tables():
    found = split_images("photos", "split")
    assert repr(found) == "Split 80 images in 2 classes into 4 finer classes."
    assert "<iframe" in found._repr_html_() and found.to_frame().equals(table("split/labels.csv"))


def test_ready_features_store_no_copy_of_the_images(tmp_path, command):
    np.save("ready.npy", np.random.default_rng(0).random((80, 4)))
    command("split", "photos", "--out", "ready", "--features", "ready.npy")
    assert (
        sum(file.stat().st_size for file in tmp_path.glob("ready/stages/**/*")) < 80 * 96 * 96 / 4
    )
    flags = ["--features", "ready.npy", "--weights", "mine.pt"]
    assert "--weights does not apply" in command("split", "photos", "--out", "x", *flags, status=2)
    assert "--features" in command(
        "assign", "photos", "--split", "ready", "--out", "a.csv", status=2
    )
    command("assign", "photos", "--split", "ready", "--out", "a.csv", "--features", "ready.npy")
    assert table("a.csv").finer_class.equals(table("ready/labels.csv").finer_class)


def test_training_follows_a_moved_image_and_says_if_it_helped(tmp_path, command):
    shutil.move("photos/dog/large-000.png", "photos/cat")
    (tmp_path / "photos/dog/small-001.png").unlink()
    flags = ["--labels", "split/labels.csv", "-p", "epochs", 2, "-p", "image_size", 12]
    printed = command("train", "photos", "--out", "run", "--hold-out", *flags)
    assert "SpeNet against the frozen starting network" in printed
    scores = table("run/validation.csv").set_index("method")
    assert set(scores.worst_subgroup) <= {"", *table("split/labels.csv").finer_class}
    assert (scores.pop("worst_subgroup") == "").equals(scores.accuracy == "100.0")
    assert "Its worst subgroup is" in printed and len(table("run/subgroups.csv")) == 8
    scores = scores.astype(float)
    assert scores.index.tolist() == [
        "Frozen starting network",
        "SpeNet",
        "FiNet Labels",
        "SpeFiNet Labels",
    ]
    assert ((scores.low < scores.accuracy) & (scores.accuracy <= scores.high)).all()
    assert scores.accuracy.min() > 80


def test_a_sheet_of_other_images_is_refused(tmp_path, command):
    class_folders(tmp_path / "others", "ab", 3)
    flags = ["--out", "run", "--labels", "split/labels.csv"]
    assert "labels.csv" in command("train", "others", *flags, status=2)


def test_parameters_add_up_until_a_splitter_is_named(command):
    def method(*flags):
        command("split", "photos", "--out", "split", *flags)
        return json.loads(Path("split/split.json").read_text())["method"]

    method("-p", "merge_above", 0.15)
    assert "merge_above=0.15, n_neighbors=5" in method("-p", "n_neighbors", 5)
    assert "merge_above=0.08" in method("--splitter", "graph")


def test_renaming_a_class_does_not_lose_the_edited_groups(split, command):
    sheet = split / "labels.csv"
    sheet.write_text(sheet.read_text().replace("cat_1", "mine"))
    Path("photos/cat").rename("photos/lynx")
    command("split", "photos", "--out", split)
    mine = table(sheet).query("finer_class == 'mine'")
    assert len(mine) == 20 and set(mine["class"]) == set(mine.path.str[:4]) == {"lynx"}


def test_predictions_that_name_no_class_are_pointed_out_and_blanks_are_not_counted():
    rows = table("split/labels.csv")
    guesses = rows.assign(prediction=rows["class"].replace("dog", "a dog"))
    with pytest.warns(FinetWarning, match="name no class, and count as wrong: a dog"):
        split_images("photos", "split", predictions=guesses)
    guesses = rows.assign(prediction=rows["class"].where(rows.index % 2 == 0))
    with pytest.warns(FinetWarning, match="40 images with no prediction"):
        assert set(split_images("photos", "split", predictions=guesses).subgroups.accuracy) == {100}
