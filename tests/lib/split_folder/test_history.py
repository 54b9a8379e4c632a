"""A person's edits follow their images, whatever happens to the images' names and order."""

import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniatures import review_file, table
from PIL import Image

from finet import FinetError, FinetWarning, Study, split_images
from finet.datasets.lists import Columns
from finet.methods.ours import edited_labels
from finet.split_folder.folder import edited_rows, open_split
from finet.subgroups.inputs import images_to_embed, images_to_split

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
SHEET = Path("split/labels.csv")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pixels_of(number):
    return np.random.default_rng(number).integers(256, size=(6, 6, 3), dtype=np.uint8)


def features_of(numbers):
    """Each class has two clear groups."""
    return np.array([[9 * (number % 4), number / 100] for number in numbers])


class Arrays:
    """Numbered images, passed as arrays. Those from 1,000 on are in a third class."""

    def __init__(self, count=16):
        self.numbers = list(range(count))
        self.classes = ["even", "odd", "late"]

    def class_of(self, number):
        return self.classes[number % 2 if number < 1000 else 2]

    def paths(self):
        return {number: str(row) for row, number in enumerate(self.numbers)}

    def add(self, number, rng):
        self.numbers.insert(rng.randrange(len(self.numbers)), number)

    def remove(self, number):
        self.numbers.remove(number)

    def move(self, rng):
        rng.shuffle(self.numbers)

    def rename_class(self, name):
        self.classes[0] = name

    def images(self):
        return [pixels_of(n) for n in self.numbers], list(map(self.class_of, self.numbers))

    def split(self, **options):
        options.setdefault("features", features_of(self.numbers))
        return split_images(self.images(), "split", **options)


class Files(Arrays):
    """The same images, in class folders."""

    def __init__(self, count=16):
        super().__init__(0)
        self.names = {}
        for number in range(count):
            self.add(number, None)

    def paths(self):
        return {n: f"{self.class_of(n)}/{self.names[n]}.png" for n in self.numbers}

    def file(self, number):
        return Path("photos", self.paths()[number])

    def add(self, number, rng):
        self.numbers.append(number)
        self.names[number] = f"{number}-{len(self.names)}-{rng.random() if rng else ''}"
        self.file(number).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels_of(number)).save(self.file(number))

    def remove(self, number):
        self.file(number).unlink()
        self.numbers.remove(number)

    def rename(self, number, name):
        old, self.names[number] = self.file(number), name
        old.rename(self.file(number))

    def exchange(self, first, second):
        names = self.names[first], self.names[second]
        self.rename(first, "aside")
        self.rename(second, names[0])
        self.rename(first, names[1])

    def move(self, rng):
        self.exchange(
            *rng.sample([number for number in self.numbers if number % 2 and number < 1000], 2)
        )
        self.rename(rng.choice(self.numbers), f"renamed {rng.random()}")

    def rename_class(self, name):
        Path("photos", self.classes[0]).rename(Path("photos", name))
        self.classes[0] = name

    def images(self):
        return "photos"

    def split(self, **options):
        index = list(self.paths().values())
        options.setdefault("features", pd.DataFrame(features_of(self.numbers), index))
        return super().split(**options)


def edit(path, finer_class):
    """Give a row this finer class, and a note that repeats it. None deletes the row."""
    rows = table(SHEET).set_index("path")
    if finer_class is None:
        rows = rows.drop(path)
    else:
        rows.loc[path, ["finer_class", "note"]] = finer_class
    rows.to_csv(SHEET)


def finer_classes(images, found):
    """The finer class of each image by its number, or None for one that is left out."""
    by_path = found.to_frame().set_index("path").finer_class
    return {number: by_path.get(path) for number, path in images.paths().items()}


def started(kind):
    images = kind()
    images.split(splitter="kmeans", n_clusters=2)
    edit(images.paths()[1], "mine")
    return images


def as_each_command_sees_it(images, found):
    """Each kept image's class and finer class: as found, typed, opened and trained on."""
    rows = found.to_frame()
    yield {row.path: (row["class"], row.finer_class) for _, row in rows.iterrows()}
    sheet = table(SHEET)[lambda sheet: sheet.path.isin(images.paths().values())]
    yield {row.path: (row["class"], row.finer_class) for _, row in sheet.iterrows()}
    listed = images_to_split(images.images(), Columns(), None, []).images
    trained = [row for row in edited_rows(SHEET, listed) if not row.left_out]
    for kept in (open_split("split").kept.rows, trained):
        yield {row.path: (row.class_name, row.finer) for row in kept}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [Arrays, Files])
def test_no_mix_of_changes_loses_or_misplaces_an_edit(kind, seed):
    rng, images = random.Random(seed), started(kind)
    wanted, notes, removed = finer_classes(images, images.split()), {1: "mine"}, []
    relabelled, dropped = {}, set()  # by reviews; the first has numbers of classes
    for step in range(10):
        paths, decisions = images.paths(), {}
        for number in rng.sample([n for n in paths if wanted[n]], 2):
            decision = rng.choice(["relabel", "name", "drop", "none"])
            if decision == "relabel" and number < 1000:
                relabelled[number] = 1 - relabelled.get(number, number % 2)
                decisions[paths[number]] = {"class_name": images.classes[relabelled[number]]}
                wanted.pop(number)
            elif decision == "name":
                wanted[number] = f"review {step}"
                decisions[paths[number]] = {"finer": wanted[number]}
            elif decision == "drop":
                decisions[paths[number]], wanted[number] = {"left_out": True}, None
                dropped.add(number)
        undecided = [n for n in paths if paths[n] not in decisions]
        for number in [n for n in undecided if n in dropped][: step % 2]:
            decisions[paths[number]] = {"left_out": False}
            dropped.remove(number)
            wanted.pop(number)
        review = review_file("split", decisions)

        for number in rng.sample([n for n in undecided if wanted.get(n)], rng.randrange(3)):
            wanted[number] = notes[number] = rng.choice([None, "mine", f"edit {step}", "odd_1"])
            edit(paths[number], wanted[number])
        for change in rng.sample(["add", "remove", "restore", "move", "class", "late", "none"], 3):
            if change == "add":
                images.add(100 + step, rng)
            elif change == "late":
                images.add(1000 + step, rng)
            elif change == "remove":
                removed.append(rng.choice(images.numbers))
                images.remove(removed[-1])
            elif change == "restore" and removed:
                images.add(removed.pop(0), rng)
            elif change == "move":
                images.move(rng)
            elif change == "class":
                images.rename_class(f"even {step}")

        result = images.split(review=review)
        found = finer_classes(images, result)
        assert all(found[number] for number in found.keys() - wanted.keys())
        wanted = found | wanted
        assert found == {number: wanted[number] for number in found}
        classes = {n: images.classes[number] for n, number in relabelled.items()}
        kept = {n: path for n, path in images.paths().items() if found[n]}
        expected = {
            path: (classes.get(n, images.class_of(n)), found[n]) for n, path in kept.items()
        }
        assert list(as_each_command_sees_it(images, result)) == [expected] * 4
        if kind is Files:
            embedded, labels = images_to_embed("split", None, Columns())
            assert {n: labels[n] for n in embedded.names} == {p: e[0] for p, e in expected.items()}
        rows = table(SHEET).set_index("path")
        assert rows.index.is_unique
        assert all(rows.note[path] == (notes.get(n) or "") for n, path in kept.items())


@pytest.mark.parametrize("kind", [Arrays, Files])
def test_unedited_groups_keep_their_names_and_features_need_not_be_passed_again(kind):
    images = kind()
    before = finer_classes(images, images.split(splitter="kmeans", n_clusters=2))
    images.move(random.Random(0))
    images.remove(0)
    found = images.split(features=None)
    assert finer_classes(images, found).items() <= before.items()
    numbers = {path: number for number, path in images.paths().items()}
    assert np.array_equal(found.features, features_of(map(numbers.get, found.pack.names)))
    images.add(99, random.Random(0))
    with pytest.raises(FinetError, match="no features for"):
        images.split(features=None)


def test_another_sample_takes_no_edit_and_loses_none():
    images = started(Arrays)
    edited, images.numbers = SHEET.read_bytes(), list(range(20, 36))
    with pytest.raises(FinetError, match="lists none of these images"):
        images.split()
    assert SHEET.read_bytes() == edited
    images.numbers = [*range(20, 28), *range(8, 16)]
    assert "mine" not in images.split().names
    assert table(SHEET).query("finer_class == 'mine'").path.str.startswith("absent-").all()
    images.numbers = list(range(16))
    assert finer_classes(images, images.split())[1] == "mine"


def test_an_array_is_the_same_image_as_floats():
    images = started(Arrays)
    images.numbers.reverse()
    pixels, classes = images.images()
    found = split_images((np.array(pixels) / 255, classes), "split")
    assert finer_classes(images, found)[1] == "mine"


def shuffle_within_classes(images):
    images.numbers = images.numbers[2:] + images.numbers[:2]


@pytest.mark.parametrize("earlier_shuffles", [0, 1])
@pytest.mark.parametrize("is_moved_away", [False, True])
def test_a_sheet_from_before_a_shuffle_still_means_the_same(earlier_shuffles, is_moved_away):
    images = started(Arrays)
    for _ in range(earlier_shuffles):
        shuffle_within_classes(images)
    before, still_open = finer_classes(images, images.split()), SHEET.read_bytes()
    if is_moved_away:
        SHEET.unlink()
    images.numbers[::2] = random.Random(0).sample(images.numbers[::2], 8)
    images.split()
    SHEET.write_bytes(still_open.replace(b"even_1", b"later"))
    expected = {number: name.replace("even_1", "later") for number, name in before.items()}
    for _ in range(2):
        assert finer_classes(images, images.split()) == expected


@pytest.mark.parametrize("is_split_since", [False, True])
def test_a_sheet_without_ids_is_refused_once_a_path_has_named_two_images(is_split_since):
    images = started(Arrays)
    images.split()
    then = images.paths()
    shuffle_within_classes(images)
    if is_split_since:
        images.split()
    wanted = {number: "day" if number % 8 < 4 else "night" for number in images.numbers}
    paths = images.paths() if is_split_since else then
    rows = [(paths[n], images.class_of(n), text) for n, text in wanted.items()]
    sheet = pd.DataFrame(rows, columns=["path", "class", "finer_class"])
    sheet.to_csv(SHEET, index=False)
    with pytest.raises(FinetError, match="has no column finet_id"):
        images.split()
    sheet.assign(finet_id="").to_csv(SHEET, index=False)
    assert finer_classes(images, images.split()) == wanted


def test_paths_that_the_person_has_corrected_are_not_corrected_again():
    images = started(Arrays)
    before, then = finer_classes(images, images.split()), images.paths()
    shuffle_within_classes(images)
    table(SHEET).replace({"path": {then[n]: now for n, now in images.paths().items()}}).to_csv(
        SHEET
    )
    assert finer_classes(images, images.split()) == before


def test_a_sheet_always_has_its_ids_between_path_and_class():
    images = Files()
    images.split()
    assert list(table(SHEET)) == ["path", "finet_id", "class", "finer_class"]
    edit(images.paths()[1], "mine")
    whole = table(SHEET)
    whole.drop(columns="finet_id").to_csv(SHEET, index=False)
    images.split()
    assert table(SHEET).equals(whole)
    whole.assign(finet_id="a note").to_csv(SHEET, index=False)
    with pytest.raises(FinetError, match="'a note' is no finet_id"):
        images.split()


def test_a_sheet_with_ids_outlives_retouching_renamed_classes_and_copied_rows():
    images = started(Files)
    images.exchange(1, 3)
    images.split()
    rows = table(SHEET)
    Image.fromarray(pixels_of(50)).save(images.file(1))
    images.split()
    images.rename_class("renamed")
    images.split()
    images.add(99, None)
    copied = rows[rows.finer_class == "mine"].assign(path=images.paths()[99], finer_class="typed")
    pd.concat([copied, rows]).to_csv(SHEET, index=False)
    found = finer_classes(images, images.split())
    assert (found[1], found[99], found[0]) == ("mine", "typed", "even_1")


def test_classes_may_exchange_their_names():
    images = started(Arrays)
    before = finer_classes(images, images.split())
    images.classes.reverse()
    assert finer_classes(images, images.split()) == before


def test_a_new_file_under_an_old_name_takes_neither_its_row_nor_its_features():
    images = started(Files)
    paths = images.paths()
    np.savez("f.npz", features=features_of(paths), paths=list(paths.values()))
    images.split(features="f.npz")
    old_name = images.names[1]
    images.rename(1, "rex")
    images.split(features=None)
    images.add(99, None)
    images.rename(99, old_name)
    with pytest.raises(FinetError, match="features of earlier images"):
        images.split(features=None)
    SHEET.write_text(f"{SHEET.read_text()}{paths[1]},,odd,typed,\n")
    paths = images.paths()
    np.savez("f.npz", features=features_of(paths), paths=list(paths.values()))
    found = finer_classes(images, images.split(features=None))
    assert (found[1], found[99]) == ("mine", "typed")


def test_a_sheet_that_was_open_during_a_renaming_still_fits():
    images = started(Files)
    still_open = SHEET.read_bytes()
    for name in ("second", "third"):
        images.rename(1, name)
        images.split()
    SHEET.write_bytes(still_open.replace(b"mine", b"later"))
    assert finer_classes(images, images.split())[1] == "later"


def test_a_retouched_or_mended_file_keeps_its_row():
    images = started(Files)
    Image.fromarray(pixels_of(50)).save(images.file(1))
    with pytest.warns(FinetWarning, match="1 changed image"):
        assert finer_classes(images, images.split())[1] == "mine"
    images.file(1).write_text("damaged")
    assert finer_classes(images, images.split(skip_damaged=True))[1] is None
    Image.fromarray(pixels_of(51)).save(images.file(1))
    assert finer_classes(images, images.split())[1] == "mine"


def test_a_resized_copy_keeps_the_edits_and_other_images_of_some_of_those_names_do_not():
    images = started(Files)
    for number, path in images.paths().items():
        Path("small", path).parent.mkdir(parents=True, exist_ok=True)
        Image.open(images.file(number)).resize((4, 4)).save(Path("small", path))
    shutil.copytree("small", "others", ignore=shutil.ignore_patterns("1[0-5]-*"))
    with pytest.raises(FinetError, match="lists none of these images"):
        split_images("others", "split", features=np.eye(10))
    with pytest.warns(FinetWarning, match="16 changed images"):
        assert finer_classes(images, split_images("small", "split"))[1] == "mine"


def test_resized_arrays_keep_the_edits():
    images = started(Arrays)
    pixels, classes = images.images()
    assert (
        finer_classes(images, split_images((np.array(pixels)[:, ::2], classes), "split"))[1]
        == "mine"
    )


def test_an_image_relabelled_in_a_list_gets_its_edit_back_with_its_label():
    images = Files()

    def split(label):
        rows = [(f"photos/{path}", path[:3]) for path in images.paths().values()]
        rows[1] = (rows[1][0], label)
        pd.DataFrame(rows, columns=["path", "label"]).to_csv("list.csv", index=False)
        found = split_images("list.csv", "split", features=features_of(images.numbers))
        return found.to_frame().set_index("path").finer_class[rows[1][0]]

    split("odd")
    edit(f"photos/{images.paths()[1]}", "mine")
    assert split("eve").startswith("eve_") and split("odd") == "mine"


def test_named_features_and_predictions_follow_renamed_files():
    images = Files()
    paths = images.paths()
    np.savez("f.npz", features=features_of(paths), paths=list(paths.values()))
    right = [number != 1 for number in paths]
    pd.DataFrame({"path": paths.values(), "correct": right}).to_csv("p.csv", index=False)
    images.split(features="f.npz", predictions="p.csv")

    images.rename(1, "new name")
    found = images.split(features=None)
    assert [found.pack.names[row] for row in found.wrong] == ["odd/new name.png"]
    images.exchange(1, 3)
    with pytest.raises(FinetError, match="has the earlier predictions"):
        images.split(features=None, predictions="p.csv")
    with pytest.warns(FinetWarning, match="predictions are dropped"):
        found = images.split(features=None)
    assert found.features[found.pack.names.index("odd/new name.png")].tolist() == [27, 0.03]
    assert Path("split/earlier/subgroups-1.csv").exists()


def typed_for_training(images, sheet=SHEET):
    setting = {"source": "mine", "methods": ["SpeNet"], "split": {"labels": str(sheet.absolute())}}
    study = Study({"settings": {"main": setting}}, datasets={"mine": images.images()})
    return [path for path, text in edited_labels(study.pipeline()).typed.items() if text == "mine"]


@pytest.mark.parametrize("kind", [Arrays, Files])
def test_training_follows_the_edits_too(kind):
    images = started(kind)
    images.move(random.Random(0))
    if kind is Files:
        images.rename(1, "new name")
    assert typed_for_training(images) == [images.paths()[1]]


def test_training_reads_kept_and_copied_sheets_and_refuses_another_sample():
    images = started(Arrays)
    shuffle_within_classes(images)
    images.split()
    shutil.copy(SHEET, "copy.csv")
    shuffle_within_classes(images)
    for sheet in ("split/earlier/labels-1.csv", "copy.csv"):
        assert typed_for_training(images, Path(sheet)) == [images.paths()[1]]
    images.numbers = list(range(20, 36))
    with pytest.raises(FinetError, match="lists none of these images"):
        typed_for_training(images)
