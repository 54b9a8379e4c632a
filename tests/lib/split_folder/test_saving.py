"""A split's folder loses nothing, notices damage, and computes nothing twice."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from miniatures import pets, picture, table, write
from PIL import Image
from sklearn.cluster import KMeans

from finet import FinetError, PerClass, assign_images, embed_images, split_images
from finet.core.output import replacing
from finet.nets.backbone import Encoder
from finet.split.neighbours import nearest
from finet.subgroups.assign import novelty_p_values

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
SHEET = Path("split/labels.csv")
READY = np.repeat(np.eye(4), 5, axis=0) + np.random.default_rng(0).normal(0, 0.05, (20, 4))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pets(Path("photos"), range(5))


@pytest.fixture
def split(command, small_backbone):
    """Makes split/, and gives the flags that made it."""
    flags = ["--out", "split", "--splitter", "Kmeans-K2", *small_backbone]
    command("split", "photos", *flags)
    return flags


@pytest.fixture
def embedded(monkeypatch):
    """The number of images in each batch that a backbone embeds."""
    counts, embed = [], Encoder.embed

    def counting(self, squares, device):
        counts.append(len(squares))
        return embed(self, squares, device)

    monkeypatch.setattr(Encoder, "embed", counting)
    return counts


def edit():
    SHEET.write_text(SHEET.read_text().replace("cat_1", "mine"))
    return SHEET.read_bytes()


def kept(name):
    return [path.read_bytes() for path in sorted(Path("split/earlier").glob(f"{name}-*"))]


def test_an_earlier_sheet_that_is_copied_back_is_kept(split, command):
    first = SHEET.read_bytes()
    command("split", "photos", "--out", "split", "--splitter", "Kmeans-K3")
    assert kept("labels") == [first] and SHEET.read_bytes() != first
    SHEET.write_bytes(first)
    assert "into 4 finer classes" in command("split", "photos", "--out", "split")
    assert SHEET.read_bytes() == first


def test_an_undone_edit_lets_the_folder_be_split_anew(split, command):
    first = SHEET.read_bytes()
    edit()
    command("split", "photos", "--out", "split")
    SHEET.write_bytes(first)
    assert "into 6" in command("split", "photos", "--out", "split", "--splitter", "Kmeans-K3")


def test_edited_tables_and_pages_are_kept(split, command):
    command("split", "photos", "--out", "split")
    assert not Path("split/earlier").exists()
    for name in ("suspects.csv", "gallery.html"):
        Path("split", name).write_text("checked")
    command("split", "photos", "--out", "split")
    assert kept("suspects") == kept("gallery") == [b"checked"]
    assert "cat_1" in Path("split/gallery.html").read_text("utf-8")


def test_assign_keeps_an_output_that_it_would_change(split):
    for _ in range(2):
        assign_images("photos/cat", "split", "placed.csv")
    assert not Path("placed-1.csv").exists()
    mine = Path("placed.csv").read_text().replace("cat_1", "mine")
    Path("placed.csv").write_text(mine)
    assign_images("photos/cat", "split", "placed.csv")
    assert Path("placed-1.csv").read_text() == mine != Path("placed.csv").read_text()


def test_two_commands_at_once_add_a_new_row_once(split, monkeypatch):
    edit()
    picture(Path("photos/cat/day-900.png"), "day", spread=20)
    both_have_started = Barrier(2)

    def locked(out):
        both_have_started.wait(60)
        return replacing(out)

    monkeypatch.setattr("finet.subgroups.split.replacing", locked)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(split_images, ["photos"] * 2, ["split"] * 2))
    assert table(SHEET).path.tolist().count("cat/day-900.png") == 1


@pytest.mark.parametrize("last", ["switch.json", "labels.csv", "split.json"])
def test_a_kill_while_the_sheet_is_saved_misplaces_no_edit(monkeypatch, last):
    pixels = np.stack([Image.open(file) for file in sorted(Path("photos/cat").iterdir())])
    split_images((pixels, ["cat"] * 10), "split", features=READY[:10], splitter="Kmeans-K2")
    edit()
    replace = Path.replace

    def dying(self, target):
        replace(self, target)
        if target.name == last:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Path, "replace", dying)
        split_images((pixels[::-1], ["cat"] * 10), "split")
    assert assign_images(pixels[:1], "split", features=READY[:1]).finer_class[0] == "mine"
    found = split_images((pixels[::-1], ["cat"] * 10), "split").to_frame()
    assert found.finer_class.tolist() == ["cat_2"] * 5 + ["mine"] * 5


def test_an_edit_that_is_saved_during_a_split_is_not_overwritten(split, monkeypatch):
    monkeypatch.setattr("finet.subgroups.split.warn_of_copies", lambda *_: edit())
    with pytest.raises(FinetError, match="edited just now"):
        split_images("photos", "split", n_clusters=3)
    assert "mine" in SHEET.read_text()


def test_damaged_features_are_refused_and_then_restored(split, command):
    before = assign_images("photos", "split")
    (file,) = Path("split/stages").glob("*.npy")
    np.load(file, mmap_mode="r+")[10:] = 0
    assert "damaged" in command("assign", "photos", "--split", "split", "--out", "a.csv", status=2)
    command("split", "photos", "--out", "split")
    assert assign_images("photos", "split").equals(before)


def test_damaged_rows_of_the_cache_are_computed_again(split):
    before = split_images("photos", "split")
    page = Path("split/gallery.html").read_bytes()
    with closing(sqlite3.connect("split/stages/images.sqlite")) as database, database:
        database.execute("UPDATE cache SET value = zeroblob(length(value))")
    after = split_images("photos", "split")
    assert np.array_equal(after.features, before.features) and after.suspects.equals(
        before.suspects
    )
    assert Path("split/gallery.html").read_bytes() == page


def test_a_damaged_record_is_mended_as_its_message_says(split, command):
    mine = edit()
    Path("split/split.json").write_text("{")
    assert "Delete it" in command("split", "photos", *split, status=2)
    Path("split/split.json").unlink()
    assert "Name its --backbone" in command("split", "photos", "--out", "split", status=2)
    for _ in range(2):
        assert "Embedding" not in command("split", "photos", *split)
    assert json.loads(Path("split/split.json").read_text())["features"]["name"] == "test_vit"
    assert SHEET.read_bytes() == mine


def test_a_later_format_is_refused_and_left_alone(split, command):
    Path("split/split.json").write_text('{"format": 4}')
    shutil.rmtree("split/.finet")
    assert "Upgrade finet" in command("split", "photos", *split, status=2)


def test_a_copy_without_the_hidden_folder_carries_on(split, embedded):
    edit()
    shutil.copytree("split", "copy", ignore=shutil.ignore_patterns(".*"))
    assert "mine" in split_images("photos", "copy").names and not embedded


def test_a_refused_command_leaves_no_folder(command):
    command("split", "photos", "--out", "split", "--splitter", "none such", status=2)
    assert not Path("split").exists()


def test_an_edited_sheet_tells_features_apart_by_content_and_not_by_name():
    for name, features in [("v1", READY), ("v2", READY[::-1])]:
        Path(name).mkdir()
        np.save(f"{name}/f.npy", features)
    split_images("photos", "split", features="v1/f.npy")
    edit()
    with pytest.raises(FinetError, match="was edited"):
        split_images("photos", "split", features="v2/f.npy")
    Path("v1/f.npy").rename("moved.npy")
    assert np.array_equal(split_images("photos", "split").features, READY)
    assert "mine" in split_images("photos", "split", features="moved.npy").names


def test_your_own_splitter_is_never_silently_replaced(small_backbone):
    own = PerClass(KMeans(3, n_init=1))
    first = split_images("photos", "split", splitter=own, features=READY).to_frame()
    for options in ({"seed": 1}, {"backbone": "test_vit", "weights": small_backbone[3]}):
        with pytest.raises(FinetError, match="PerClass, a splitter from your program"):
            split_images("photos", "split", **options)
    assert split_images("photos", "split", features=READY).to_frame().equals(first)
    assert len(split_images("photos", "split", splitter=own, seed=1).names) == 6


def test_one_more_array_is_the_only_one_embedded(small_backbone, embedded):
    pixels = [np.asarray(Image.open(file)) for file in Path("photos").glob("*/*")]
    options = {"backbone": "test_vit", "weights": small_backbone[3], "image_size": 32}
    split_images((pixels[1:], ["pet"] * 19), "split", **options)
    split_images((pixels, ["pet"] * 20), "split")
    assert embedded == [19, 1]


def test_a_rerun_repeats_only_the_steps_whose_inputs_changed(split, monkeypatch):
    def fail(*_):
        raise AssertionError("This step was repeated.")

    for step in [
        "nets.backbone.Encoder.embed",
        "subgroups.grouping.split_with",
        "split_folder.cache.content_of",
    ]:
        monkeypatch.setattr(f"finet.{step}", fail)
    with monkeypatch.context() as patched:
        for step in ["suspects.neighbours_of", "suspects.doubts", "result.gallery_page"]:
            patched.setattr(f"finet.subgroups.{step}", fail)
        split_images("photos", "split")
    table(SHEET).replace("cat_1", "mine").drop(index=3).to_csv(SHEET, index=False)
    split_images("photos", "split")
    assert "mine" in Path("split/gallery.html").read_text("utf-8")


def test_embed_takes_a_splits_own_images_from_its_cache(small_backbone, command, embedded):
    pets(Path("parts/train"), range(2))
    pets(Path("parts/test"), range(2, 3))
    command("split", "parts", "--out", "split", *small_backbone)
    assert embed_images("split", "split", "f.npz")[0] == 8 and embedded == [8]
    assert np.load("f.npz")["paths"].tolist() == table(SHEET).path.tolist()


def test_an_interrupted_split_carries_on(split, command, embedded, monkeypatch):
    pets(Path("photos"), range(100, 170))
    embed = Encoder.embed

    def interrupted(*arguments):
        if embedded:
            raise KeyboardInterrupt
        return embed(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Encoder, "embed", interrupted)
        assert "carries on" in command("split", "photos", *split, status=130)
    command("split", "photos", *split)
    assert len(embedded) == 2 and sum(embedded) == len(table(SHEET)) - 20 == 280


def test_no_damaged_byte_of_the_caches_index_changes_a_result(split):
    before, file = split_images("photos", "split"), Path("split/stages/images.sqlite")
    sound, page = file.read_bytes(), 4096
    index = [n for n in range(page, len(sound), page) if sound[n] in (2, 10)]  # its pages' kinds
    rng = np.random.default_rng(0)
    for place in [index[-1] + 4, *rng.choice(index, 7) + rng.integers(page - 900, page, 7)]:
        file.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        assert assign_images("photos", "split").finer_class.equals(before.to_frame().finer_class)
        assert np.allclose(split_images("photos", "split").features, before.features, atol=1e-5)


def test_a_class_folder_that_is_given_itself_keeps_its_images(split):
    picture(Path("test/cat/looks like a dog.png"), "large", spread=20)
    for given in ("test/cat", "test/cat/looks like a dog.png"):
        assert assign_images(given, "split")["class"].tolist() == ["cat"]


def test_an_exports_links_never_become_loops(split, command):
    command("split", "photos", "--out", "split", "--export", "groups")
    links = sorted(Path("groups").glob("*/*.png"))
    write(Path("list.csv"), ["path,label", *(f"{link},{link.parent.name}" for link in links)])
    again = ["split", "list.csv", *split[2:], "--out", "again", "--export"]
    assert "groups" in command(*again, "groups", status=2)
    command(*again, "finer")
    command("split", "photos", "--out", "split", "--export", "groups", "--splitter", "Kmeans-K1")
    assert [link.is_file() for link in Path("finer").glob("*/*.png")] == [True] * 20


def test_small_classes_share_one_limit_of_novelty(monkeypatch):
    searched = []

    def counting(known, count, new):
        searched.append(len(known) * len(new))
        return nearest(known, count, new)

    monkeypatch.setattr("finet.subgroups.assign.nearest", counting)
    points, labels = np.random.default_rng(0).normal(size=(150, 4)), np.arange(150) // 3
    novelty_p_values(points, labels, points, labels)
    assert sum(searched) < 2 * 150**2


def test_probabilities_are_no_predictions():
    guesses = {
        file.relative_to("photos"): n / 21 for n, file in enumerate(Path("photos").glob("*/*"))
    }
    with pytest.raises(FinetError, match="but the classes are cat, dog"):
        split_images("photos", "split", features=READY, predictions=guesses)
