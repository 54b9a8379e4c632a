"""Predictions as other people's programs write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniatures import write

from finet import FinetError, FinetWarning
from finet.datasets.imageset import ImageSet
from finet.subgroups.predictions import read_predictions


def verdicts(*arguments):
    return {path: outcome.is_right for path, outcome in read_predictions(*arguments).items()}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classes_of(images):
    return [images.classes[label] for label in images.labels]


def folders(*classes, each=1, root="photos"):
    return ImageSet.of(Path(root), [(f"{c}/{c}-{n}.jpg", c) for c in classes for n in range(each)])


def test_an_answer_that_could_be_either_of_two_classes_is_refused():
    with pytest.raises(FinetError, match="could be any of"):
        read_predictions({"Cat/Cat-0.jpg": "CAT"}, folders("Cat", "cat"))


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
@pytest.mark.parametrize("classes", [range(12), range(1, 6), "ab"])
def test_indices_do_not_pass_for_names(classes):
    images = folders(*map(str, classes), each=2)
    with pytest.raises(FinetError, match=r"dataset\.classes\[index\]"):
        read_predictions(dict(zip(images.names, images.labels, strict=True)), images)
    assert all(
        read_predictions(dict(zip(images.names, classes_of(images), strict=True)), images).values()
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["path,prediction", "data/photos/cat/cat-0.jpg,dog", "data/photos/dog/dog-0.jpg,dog"],
        ["path,pred", r"C:\me\pets\cat\cat-0.jpg,dog", r"C:\me\pets\dog\dog-0.jpg,dog"],
        ["image_id,prediction", "cat/cat-0.jpg,dog", "dog/dog-0.jpg,dog"],
        ["image_id,correct", "cat-0,no", "dog-0,yes"],
        ["path,dog,cat", "cat/cat-0.jpg,0.6,0.4", "dog/dog-0.jpg,1e0,0"],
        ["id;prob_cat;prob_dog", "cat-0.jpg;0,1;0,9", "dog-0.jpg;0,2;0,8"],
    ],
)
def test_predictions_as_programs_write_them(lines):
    write(Path("p.csv"), lines)
    expected = {"cat/cat-0.jpg": False, "dog/dog-0.jpg": True}
    for given in ["p.csv", pd.read_csv("p.csv", sep=None, engine="python")]:
        assert verdicts(given, folders("cat", "dog")) == expected


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_probabilities_of_other_classes_count_and_missing_ones_do_not():
    images = folders("cat", "dog", each=2)
    scores = [[0.8, 0.1, 0.1], [0.06, 0.04, 0.9], [np.nan] * 3, [0.1, 0.8, 0.1]]
    guesses = pd.DataFrame(scores, columns=["cat", "dog", "fox"]).assign(path=images.names)
    assert list(verdicts(guesses, images).values()) == [True, False, True]
    with pytest.raises(FinetError, match="fox may be other classes"):
        read_predictions(guesses.assign(fox=7), images)


def test_one_parts_predictions_do_not_pass_for_anothers():
    images = folders("cat", root="pets/train")
    both = {"/there/train/cat/cat-0.jpg": "cat", "/there/test/cat/cat-0.jpg": "dog"}
    with pytest.warns(FinetWarning, match="1 predictions are for no image"):
        assert verdicts(both, images) == {"cat/cat-0.jpg": True}
    with pytest.raises(FinetError, match="those of /there/test/"):
        read_predictions({"/there/test/cat/cat-0.jpg": "cat"}, images)
    with pytest.raises(FinetError, match="could be those under"):
        read_predictions(both, folders("cat"))
