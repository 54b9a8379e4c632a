import shutil
from pathlib import Path

import miniatures
import numpy as np
import pytest

from finet import FinetError, Results, Study
from finet.cli import main
from finet.config.profile import DataSpec
from finet.datasets.catalog import read_dataset
from finet.datasets.hierarchy import read_wordnet
from finet.datasets.targets import imagenet_hierarchy, read_grouping
from finet.pipeline.data import select


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return miniatures.all_datasets(tmp_path_factory.mktemp("data"))


def counts(dataset):
    return len(dataset.train.classes), len(dataset.train), len(dataset.test)


@pytest.mark.parametrize(
    ("name", "expected", "first_class", "metric"),
    [
        ("ILSVRC", (8, 48, 8), "n01443537", "accuracy"),
        ("ILSVRC*", (8, 48, 8), "n01443537", "accuracy"),
        ("VOC07", (3, 12, 6), "cat", "mAP11"),
        ("CA101", (2, 60, 4), "BACKGROUND_Google", "accuracy"),
        ("CA256", (2, 120, 4), "056.dog", "accuracy"),
        ("NWO", (3, 12, 6), "bear", "mAP"),
        ("MIT67", (3, 12, 6), "room0", "accuracy"),
        ("stACT", (3, 12, 6), "riding_a_bike", "accuracy"),
        ("CUB", (3, 12, 6), "001.Bird", "accuracy"),
        ("FLO", (3, 6, 6), "001", "accuracy"),
        ("AIRC", (3, 12, 6), "DC 9-00", "accuracy"),
        ("FOOD", (3, 12, 6), "pie0", "accuracy"),
    ],
)
def test_official_layouts(data, name, expected, first_class, metric):
    dataset = select(name, read_dataset(name, data), DataSpec(), data)
    assert (counts(dataset), dataset.train.classes[0], dataset.metric) == (
        expected,
        first_class,
        metric,
    )
    assert not set(map(dataset.train.path, range(expected[1]))) & set(
        map(dataset.test.path, range(expected[2]))
    )


def test_devkit_ids_are_not_taken_as_the_sorted_order(data):
    test = read_dataset("ILSVRC", data).test
    found = {name: test.classes[label] for name, label in zip(test.names, test.labels, strict=True)}
    assert [found[name] for name in sorted(found)] == miniatures.WNIDS != sorted(miniatures.WNIDS)


def test_the_devkit_supplies_the_hierarchy_without_wordnet(data, monkeypatch):
    monkeypatch.setattr(Path, "is_file", lambda _: False)
    assert imagenet_hierarchy(data).children("n00000010") == ["n02787622", "n03447447"]


def test_the_aircraft_banner_is_cut_off(data):
    assert read_dataset("AIRC", data).test.image(0).size == (40, 30)


def test_a_missing_list_or_image_is_named(tmp_path):
    miniatures.cub(tmp_path)
    (tmp_path / "CUB_200_2011/images/002.Bird/7.jpg").unlink()
    with pytest.raises(FinetError, match=r"002\.Bird/7\.jpg"):
        select("CUB", read_dataset("CUB", tmp_path), DataSpec(), tmp_path)
    (tmp_path / "CUB_200_2011/images.txt").unlink()
    with pytest.raises(FinetError, match=r"incomplete.*images\.txt"):
        read_dataset("CUB", tmp_path)


@pytest.mark.parametrize("profile", ["mini", "mini-unseen"])
def test_the_targets_are_the_images_that_made_the_shipped_scores(photographs, profile, tmp_path):
    folders = ("caltech101", "flowers-102", "CUB_200_2011", "food-101", "scene15", "corel5k")
    data = photographs(*folders, "tiny-imagenet-200")
    if len(list((data / "food-101/images").iterdir())) > 10:
        pytest.skip("these are the originals, and the scores are from reduced copies")
    study = Study(profile, data=data, out=tmp_path)
    for shipped in Results.load(profile).run["datasets"]:
        if shipped["role"] == "target":
            pack = study.data.pack(shipped["name"], "train", study.pipeline().setting.network)
            assert pack.content == shipped["fingerprints"]["train"], shipped["name"]


def test_data_check_on_real_photographs(photographs, capsys):
    assert main(["data", "check", "--data", str(photographs("caltech101", "flowers-102"))]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "CA101 102 (102) 3060 (3060) 2995 (3022) ok" in lines
    assert "FLO 102 (102) 1020 (1020) 6149 (6149) ok" in lines


@pytest.mark.parametrize(
    ("name", "folder", "spec", "expected"),
    [
        ("TINY", "tiny-imagenet-200", {"classes": 20}, (20, 10_000, 1000)),
        ("CUB", "CUB_200_2011", {"classes": 50}, (50, 1500, 1389)),
        (
            "FOOD",
            "food-101",
            {"classes": 10, "train_per_class": 50, "test_per_class": 50},
            (10, 500, 500),
        ),
    ],
)
def test_real_subsets(photographs, name, folder, spec, expected):
    data = photographs(folder)
    assert counts(select(name, read_dataset(name, data), DataSpec(**spec), data)) == expected


def test_real_split_lists(photographs, tmp_path):
    lists = photographs("split-lists") / "split-lists"
    for source, place in [
        ("voc2007", "VOCdevkit/VOC2007"),
        ("mit67", "mit67"),
        ("food101", "food-101/meta"),
    ]:
        shutil.copytree(lists / source, tmp_path / place)
    voc = read_dataset("VOC07", tmp_path)
    assert counts(voc) == (20, 5011, 4952) and set(np.unique(voc.test.labels)) == {-1, 0, 1}
    assert (voc.test.labels[:, voc.test.classes.index("person")] == 1).sum() == 2007
    assert counts(read_dataset("MIT67", tmp_path)) == (67, 5360, 1340)
    assert counts(read_dataset("FOOD", tmp_path)) == (101, 75_750, 25_250)


def test_the_authors_grouping_and_wordnet(photographs):
    groups = read_grouping(photographs("basic_levels.txt") / "basic_levels.txt")
    assert (len(groups), len(set(groups.values())), len(set(list(groups.values())[:483]))) == (
        1000,
        480,
        198,
    )
    if not (path := Path("/usr/share/wordnet/data.noun")).exists():
        pytest.skip("WordNet is not installed")
    graph = read_wordnet(path).over(groups).graph
    assert len(graph) == 1860 and sum(graph.in_degree[name] > 1 for name in groups) == 38
