"""From a weak subgroup to a better classifier: the search, a review, fit, score and predict."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import picture, review_file, table, write

from finet import (
    FinetError,
    FinetWarning,
    fit_classifier,
    score_predictions,
    split_images,
)
from finet.models.fit import PARTS, PLAIN, choose_head
from finet.models.head import fit_division, head_of, load_fitted
from finet.subgroups.score import paired_difference
from finet.subgroups.weak import branches_of, find_weak

pytestmark = pytest.mark.filterwarnings("ignore:.*of the variance is in")

# Whales lie beyond the fish, as seen from the dogs, so no plain linear classifier gets them.
KINDS = {"dog": ("mammal", 0), "trout": ("fish", 6), "whale": ("mammal", 12)}
TEST = ["--features", "test.npy"]


def make_part(name, counts):
    """Images in the folder `name`, with ready features beside it."""
    rng, rows = np.random.default_rng(len(name)), {}
    for (kind, (label, place)), count in zip(KINDS.items(), counts, strict=True):
        for number in range(count):
            path = f"{label}/{kind}-{number:02d}.png"
            picture(Path(name, path), kind, size=(8, 8))
            rows[path] = rng.normal(size=3) * 0.6 + [place, 0, 0]
    np.save(f"{name}.npy", [rows[path] for path in sorted(rows)])


def old_predictions(part):
    paths = [path.relative_to(part).as_posix() for path in Path(part).glob("*/*")]
    rows = [f"{path},{'mammal' if 'dog' in path else 'fish'}" for path in paths]
    write(Path(f"old-{part}.csv"), ["path,prediction", *rows])
    return f"old-{part}.csv"


@pytest.fixture(autouse=True)
def split(tmp_path, monkeypatch, command):
    """A split that has missed the whales. It returns a way to run that command again."""
    monkeypatch.chdir(tmp_path)
    make_part("train", (60, 60, 6))
    make_part("test", (12, 12, 12))
    command(
        "split", "train", "--out", "split", "--features", "train.npy", "--splitter", "Kmeans-K1"
    )
    return lambda *flags, **options: command("split", "train", "--out", "split", *flags, **options)


def named_features(part, renamed):
    paths = [renamed.get(path, path) for path in table("split/labels.csv").path]
    np.savez("named.npz", features=np.load(f"{part}.npy"), paths=paths)
    return "named.npz"


def whales():
    rows = table("split/labels.csv")
    return set(rows.finer_class[rows.path.str.contains("whale")])


def test_a_weak_part_becomes_a_finer_class_and_is_mended(split, command):
    assert "Weak beyond what luck explains" in split("--predictions", old_predictions("train"))
    worst = table("split/subgroups.csv").iloc[0]
    assert whales() == {worst.finer_class} and (worst.images, worst.weak) == ("6", "True")
    sheet = Path("split/labels.csv")
    before = sheet.read_bytes()
    split()
    assert sheet.read_bytes() == before
    sheet.write_text(sheet.read_text().replace(worst.finer_class, "whales"))

    printed = command("fit", "split", "--out", "model", "--test", "test", *TEST)
    assert "clearly better on whales (mammal) by +100.0 points" in printed
    command("predict", "test", "--model", "model", "--out", "new.csv", *TEST)
    models = ["--predictions", old_predictions("test"), "--predictions", "new.csv"]
    command("score", "test", "--split", "split", "--out", "scores", *models, *TEST)
    scores = pd.read_csv("scores/subgroups.csv").set_index(["finer_class", "model"])
    assert scores.accuracy["whales"].to_dict() == {"old-test": 0, "new": 100}
    assert scores.difference_low["whales", "new"] > 50
    assert Path("scores/figures/subgroups.png").exists()


def test_the_search_leaves_an_edited_sheet_alone(split):
    sheet = Path("split/labels.csv")
    sheet.write_text(sheet.read_text().replace("mammal_1", "warm"))
    edited = sheet.read_bytes()
    assert "fails on 6 images of warm" in split("--predictions", old_predictions("train"))
    assert sheet.read_bytes() == edited


def test_fit_finds_a_group_that_the_split_missed(command):
    command("fit", "split", "--out", "model")
    command("predict", "test", "--model", "model", "--out", "new.csv", *TEST)
    rows = table("new.csv")
    assert (rows.path.str.split("/").str[0] == rows.prediction).all()


def test_the_test_images_play_no_part_in_the_choice(command):
    command("fit", "split", "--out", "blind")
    command("fit", "split", "--out", "tested", "--test", "test", *TEST)
    assert table("blind/candidates.csv").equals(table("tested/candidates.csv"))
    heads = [load_fitted(Path(name, "classifier.safetensors")).head for name in ("blind", "tested")]
    assert heads[0].weight.equal(heads[1].weight)


def test_another_fit_keeps_the_earlier_classifier_and_its_scores(split, command):
    for _ in range(2):
        command("fit", "split", "--out", "model", "--test", "test", *TEST)
    assert not Path("model/earlier").exists()
    first = {Path("model", name).read_bytes() for name in ("classifier.safetensors", "images.csv")}
    split("--splitter", "Kmeans-K3")
    command("fit", "split", "--out", "model")
    assert first <= {file.read_bytes() for file in Path("model/earlier").iterdir()}
    assert not Path("model/subgroups.csv").exists()


def test_a_classifier_outlives_its_split_and_keeps_edited_predictions(command):
    command("fit", "split", "--out", "model")
    shutil.rmtree("split")
    predict = ["predict", "test", "--model", "model", "--out", "new.csv", *TEST]
    command(*predict)
    command(*predict)
    edited = Path("new.csv").read_text().replace(",fish,", ",salmon,")
    Path("new.csv").write_text(edited)
    command(*predict)
    assert [file.read_text() for file in Path().glob("new-*.csv")] == [edited]
    assert not Path("split").exists()


def relabelling(path, class_name="fish"):
    return review_file("split", {path: {"class_name": class_name}})


def test_a_review_corrects_the_list_and_the_fit(split, command):
    review = relabelling("mammal/whale-00.png")
    split("--review", review)
    assert "taken in before" in split("--review", review)
    assert table("split/corrected.csv").label.value_counts().to_dict() == {"mammal": 65, "fish": 61}
    np.save("listed.npy", np.load("train.npy"))
    again = split_images("split/corrected.csv", "again", features="listed.npy")
    assert (again.to_frame()["class"] == "fish").sum() == 61


def test_decisions_follow_renamed_classes_and_stay_in_view(split):
    rows = table("split/labels.csv")
    np.savez("named.npz", features=np.load("train.npy"), paths=rows.path.tolist())
    found = split_images("train", "split", features="named.npz")
    assert "label" not in set(found.suspects.query("path == 'mammal/dog-00.png'").kind)
    split("--review", relabelling("mammal/dog-00.png"))
    Path("train/mammal").rename("train/beast")
    Path("train/fish").rename("train/swimmer")
    split()
    corrected = table("split/corrected.csv").set_index("path").label
    assert corrected["../train/beast/dog-00.png"] == "swimmer" and corrected.nunique() == 2
    accepted = table("split/suspects.csv").query("decision == 'accepted'")
    assert accepted[["path", "other"]].values.tolist() == [["beast/dog-00.png", "swimmer"]]


def test_a_dismissed_suspect_stays_dismissed(split):
    Path("train/fish/trout-00.png").rename("train/mammal/dog-trout.png")
    found = split_images(
        "train",
        "split",
        features=named_features("train", {"fish/trout-00.png": "mammal/dog-trout.png"}),
    )
    assert found.suspects.path[0] == "mammal/dog-trout.png"
    split(
        "--review",
        review_file("split", {"mammal/dog-trout.png": {"dismissed": ["label"]}}),
        "--features",
        "named.npz",
    )
    assert split_images("train", "split").suspects.decision[0] == "rejected"


def test_a_reviews_names_apply_again_to_a_new_sheet_but_undo_no_edit(split):
    review_file("split", {"fish/trout-00.png": {"finer": "odd one"}}, "names.json")
    sheet = Path("split/labels.csv")
    split("--review", "names.json")
    sheet.write_text(sheet.read_text().replace("odd one", "typed"))
    assert "taken in before" in split("--review", "names.json") and "typed" in sheet.read_text()
    sheet.unlink()
    split()
    split("--review", "names.json")
    assert "odd one" in sheet.read_text()


def test_the_corrected_list_takes_the_folders_predictions_and_features(split):
    found = split_images("train", "split")
    np.savez("named.npz", features=found.features, paths=found.pack.names)
    split("--review", relabelling("mammal/whale-00.png"))
    given = {"features": "named.npz", "predictions": old_predictions("train")}
    assert len(split_images("split/corrected.csv", "again", **given).wrong) == 5


def test_a_fit_says_that_it_passes_over_edits_of_the_corrected_list(split):
    split("--review", relabelling("mammal/whale-00.png"))
    write(Path("split/corrected.csv"), ["path,label"])
    with pytest.warns(FinetWarning, match="edits of corrected.csv"):
        fit_classifier("split", "model")


def test_outputs_keep_out_of_images_and_of_other_commands_folders(command):
    command("fit", "split", "--out", "model")
    score = ["score", "test", "--split", "split", "--predictions", old_predictions("test"), *TEST]
    assert "inside the image folder" in command(*score, "--out", "train/new", status=2)
    for line in [score, ["train", "train"], ["split", "train"]]:
        assert "belongs to `finet fit`" in command(*line, "--out", "model", status=2)


def test_cross_validation_finds_no_gain_in_noise():
    rng, classes, gains = np.random.default_rng(0), np.arange(160) % 2, []
    for _ in range(6):
        merits = choose_head(rng.normal(size=(160, 20)), classes, classes).table
        by_kind = merits.groupby("over").accuracy.mean()
        gains.append(by_kind[PARTS] - by_kind[PLAIN])
    assert np.mean(gains) < 3


def test_a_bad_review_changes_nothing(split):
    before = {file: file.read_bytes() for file in Path("split").glob("[!.]*.*")}
    decision = {"class_name": "fish", "image": "i0", "kind": "outlier", "decision": "accepted"}
    Path("other.json").write_text(json.dumps({"format": 1, "suspects": [decision]}))
    assert "review of other images" in split("--review", "other.json", status=2)
    damaged = dict.fromkeys(["{", "[]", '{"format": NaN}'], "damaged")
    for text, message in (damaged | {'{"format": 9}': "later release"}).items():
        Path("review.json").write_text(text)
        assert message in split("--review", "review.json", status=2)
    assert before == {file: file.read_bytes() for file in Path("split").glob("[!.]*.*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train --out model", "no folder of `finet split`"),
        ("fit split --out split", "belongs to another command"),
        ("fit split --out train/model", "train"),
        ("fit split --out model --test test", "Pass those of the new images"),
        ("predict test --model split --out p.csv", "holds no model"),
        ("predict test --model split --out split/labels.csv", "did not make it"),
        ("split train --out split --predictions elsewhere.csv", "finet score"),
        ("assign test --split split --out p.csv --false-alarms 5", "false_alarms"),
    ],
)
def test_mistakes_are_named(command, line, message):
    write(Path("elsewhere.csv"), ["path,prediction", "other.png,fish"])
    assert message in command(*line.split(), status=2)


def test_only_images_that_every_model_predicts_are_compared():
    whole = pd.read_csv(old_predictions("test"))
    with pytest.warns(match="prediction"):
        scores = score_predictions("test", "split", [whole, whole[:7]], features="test.npy")
    assert [len(right) for right in scores.right.values()] == [7, 7]
    with pytest.warns(), pytest.raises(FinetError, match="from every model"):
        score_predictions("test", "split", [whole[7:], whole[:7]], features="test.npy")


def test_predictions_without_paths_are_refused():
    with pytest.raises(FinetError, match="mapping from path to prediction"):
        score_predictions("test", "split", {"a": np.zeros(36)}, features="test.npy")


def test_random_mistakes_rarely_make_a_weak_group():
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    trials = [(rng.normal(size=(120, 8)), labels, rng.random(120) < 0.15) for _ in range(100)]
    assert sum(find_weak(*trial).is_weak.any() for trial in trials) <= 8


@given(st.integers(0, 999), st.integers(1, 60), st.floats(0, 1))
def test_the_search_only_divides_groups(seed, count, rate):
    rng = np.random.default_rng(seed)
    points = rng.integers(3, size=(count, 2)).astype(float)
    labels = np.unique(rng.integers(3, size=count), return_inverse=True)[1]
    weak = find_weak(points, labels, points[:, 0] + rng.random(count) < 3 * rate)
    assert (pd.Series(labels).groupby(weak.labels).nunique() == 1).all()
    assert set(weak.labels) == set(range(len(weak.is_weak)))
    assert sorted(branches_of(points).order) == list(range(count))


@given(st.integers(0, 999), st.integers(2, 5))
def test_a_heads_probabilities_add_up(seed, classes):
    points, groups = np.random.default_rng(seed).normal(size=(40, 3)), np.arange(40) % 10
    divisions = [fit_division(points, groups % classes, each, 10) for each in (None, groups)]
    assert np.allclose(head_of(divisions, classes).probabilities(points).sum(1), 1)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_a_paired_difference_is_mirrored_and_within_its_interval(pairs):
    first, second = np.array(pairs).T
    gain, loss = paired_difference(first, second), paired_difference(second, first)
    assert gain["difference_low"] <= gain["difference"] <= gain["difference_high"]
    assert gain["difference_low"] == -loss["difference_high"]
