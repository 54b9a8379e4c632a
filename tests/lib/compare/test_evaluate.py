"""`finet evaluate`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from miniatures import class_folders
from torch import nn

from finet import FinetError, FinetWarning, Results, Study, evaluate, universality
from finet.compare import candidates as module
from finet.compare.evaluation import Evaluation


@pytest.fixture(autouse=True)
def here(tiny, monkeypatch):
    monkeypatch.chdir(tiny.parent)


@pytest.fixture
def vit(small_backbone):
    return f"test_vit={small_backbone[3]}"


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each pass of a network."""
    counts, extract = [], module.extract

    def counting(model, pixels, *arguments):
        counts.append(len(pixels))
        return extract(model, pixels, *arguments)

    monkeypatch.setattr(module, "extract", counting)
    return counts


def test_it_gives_a_studys_scores_for_its_networks_alone_and_fused(tiny):
    profile = {"base": str(tiny), "settings": {"main": {"targets": ["UCI"]}}}
    runs = [Study(profile, out=f"run{seed}", methods="SpeNet", seed=seed).run() for seed in (0, 1)]
    table = evaluate(["run0", "run1", "run0+run1"], ["UCI"], "out", probe_c="0.1,1").table()
    assert table.UCI[:2].tolist() == [run.scores.score[0] for run in runs]
    assert table.UCI["run0+run1"] not in table.UCI[:2].tolist()
    assert (table["rg low"] < table.rg)[1:].all() and table.rg["run0"] == 0


def test_a_second_target_or_backbone_repeats_no_work(command, vit, passes):
    flags = ["--out", "out", "-p", "image_size", 32, "--layers"]
    command("evaluate", vit, "--targets", "others", *flags)
    assert passes == [48, 18] and len(pd.read_csv("out/results.csv")) == 4
    twice = command("evaluate", f"{vit}+{vit}", "--targets", "others", *flags, status=2)
    assert "would fuse a network with itself" in twice
    weights = torch.load(vit.partition("=")[2])
    torch.save(weights | {"cls_token": weights["cls_token"] + 1}, "second.pt")
    command("evaluate", vit, f"{vit}+test_vit=second.pt", "--targets", "others", "shapes/", *flags)
    assert sorted(passes) == sorted([48, 18, 64, 24] * 2)  # each network, on each part once
    assert len(Results.load(next(Path("out/variants").iterdir())).scores) == 4
    assert Path("out/tables/rows.tex").read_text().startswith(r"\begin{tabular}")

    command("report", "out", "--out", "again")
    assert (
        Path("again/tables/backbones.md").read_text() == Path("out/tables/backbones.md").read_text()
    )
    assert Path("again/figures/radar.png").exists()


def test_a_module_is_known_by_its_weights_and_is_left_as_it_was(passes):
    mine = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten())
    pixels = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    target = {"noise": {"train": (pixels[:8], [0, 1] * 4), "test": (pixels[8:], [0, 1] * 2)}}
    for _ in range(2):
        evaluate(mine, target, "out", image_size=8)
    assert len(passes) == 2 and mine.training and mine[1].num_batches_tracked == 0
    nn.init.ones_(mine[0].weight)
    evaluate(mine, target, "out", image_size=8)
    assert len(passes) == 4


def test_a_layer_is_chosen_without_the_test_images(vit):
    results = evaluate([vit], ["others"], "out", layers=True, image_size=32).results
    results.scores["validation"], results.scores["score"] = [1, 2, 9, 3], [50, 99, 10, 50]
    assert Evaluation(results).table().avg.tolist() == [10]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["resnet81", "--targets", "others"], "Did you mean 'resnet18'"),
        (["resnet18=absent.pt", "--targets", "others"], "no weights file"),
        (["VIT+", "--targets", "others"], "lacks a backbone's name"),
        (["VIT", "VIT", "--targets", "others"], "same name"),
        (["VIT", "--targets", "CA10"], "Did you mean 'CA101'"),
        (["VIT", "--targets", "others", "others/train"], "no test images"),
        (["VIT", "--targets", "others", "-p", "epochs", 3], "Unknown parameter"),
        (["VIT", "--targets", "others", "-p", "image_size", "big"], "big"),
        (["VIT", "-p", "targets", "others"], "is not a parameter"),
        (["VIT"], "at least one target"),
    ],
)
def test_a_wrong_name_or_value_is_refused_before_any_work(command, vit, words, message):
    words = [str(word).replace("VIT", vit) for word in words]
    assert message in command("evaluate", *words, "--out", "out", status=2)
    assert not list(Path().glob("out/stages/*"))


def test_universality_takes_finets_own_tables():
    table = Results.load("mini").table()
    assert universality(table).avg.equals(table.avg)
    assert universality(table).equals(universality(table.drop(columns=["avg", "seeds"])))


def test_a_target_without_a_hold_out_leaves_the_choice_to_the_others(vit):
    for part in ("train", "test"):
        class_folders(Path("few", part), "ab", 1)
    results = evaluate([vit], ["others", "few"], "out", layers=True, image_size=32).results
    assert results.scores.validation[1::2].isna().all()
    results.scores.loc[::2, "validation"] = [1, 2, 9, 3]
    assert Evaluation(results).chosen[vit] == results.scores.method[4]


def test_a_module_that_gives_no_features_is_pointed_out():
    with pytest.raises(FinetError, match="one vector for each image"):
        evaluate(nn.Conv2d(3, 4, 3), ["others"], "out", image_size=8)
    with pytest.warns(FinetWarning, match="If it is a classifier"):
        evaluate(nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), ["others"], "out", image_size=8)


def test_a_report_keeps_the_evaluation_that_was_in_its_folder(command):
    evaluate({"mine ": nn.Flatten()}, ["others"], "out", image_size=4)
    command("report", "backbones", "--out", "out")
    assert Results.load(next(Path("out/variants").iterdir())).methods("evaluate") == ["mine"]
