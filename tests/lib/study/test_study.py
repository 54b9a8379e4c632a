import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from miniatures import class_folders, picture
from pydantic import create_model

from finet import FinetError, FinetWarning, load_classifier, load_model, write_report
from finet.core.store import among
from finet.methods.names import ROWS
from finet.nets.recipe import Recipe
from finet.pipeline.keys import LEFT_OUT, schema_key, splitter_key
from finet.pipeline.networks import TrainedNetwork
from finet.report.cluster_figures import examples_figure
from finet.split.kmeans import KMeansSplit
from finet.study import plan as planning
from finet.study import runner
from finet.study.collect import collect, train_networks
from finet.study.plan import plan
from finet.study.study import Study


def opened(profile, out="run", **parameters):
    return Study(profile, out=profile.parent / out, device="cpu", workers=1, **parameters)


def run(profile, out="run", **parameters):
    return collect(opened(profile, out, **parameters).check())


def test_only_what_depends_on_a_change_is_recomputed(tiny, trained):
    first = run(tiny)
    assert trained() == ["SpeNet", "second SpeNet", "FiNet BUCBAM-SS"]
    assert run(tiny).scores.equals(first.scores) and trained() == []
    run(tiny, high_score=0.95)
    assert trained() == ["FiNet BUCBAM-SS"]
    run(tiny, probe_c=5)
    assert trained() == []


def test_the_same_seed_gives_the_same_scores_and_another_does_not(tiny):
    first, again, other = run(tiny, "a"), run(tiny, "b"), run(tiny, "b", seed=1)
    assert first.scores.equals(again.scores) and np.array_equal(first.replicates, again.replicates)
    curves = [
        [network["curve"] for network in results.run["networks"]]
        for results in (first, again, other)
    ]
    assert curves[0] == curves[1] != curves[2]
    assert all(network["validation_accuracy"] > 25 for network in first.run["networks"])


def test_changed_images_invalidate_but_moved_ones_do_not(tiny, tmp_path, trained):
    before = run(tiny, methods="SpeNet")
    shutil.copytree(tmp_path / "shapes", tmp_path / "moved", copy_function=shutil.copy)
    tiny.write_text(tiny.read_text().replace('path = "shapes"', 'path = "moved"'))
    trained()
    run(tiny, methods="SpeNet")
    assert trained() == []
    for number in range(6):
        picture(tmp_path / f"others/test/x/{number:03d}.png", "y")
    assert run(tiny, methods="SpeNet").scores.score[0] < before.scores.score[0] and trained() == []
    picture(tmp_path / "moved/train/a/000.png", "b")
    run(tiny, methods="SpeNet")
    assert trained() == ["SpeNet"]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]],
    ids=["cut", "flip"],
)
@pytest.mark.parametrize("manifests", [False, True])
def test_every_damaged_file_is_rebuilt(tiny, tmp_path, damage, manifests):
    expected = run(tiny)
    for path in [
        *(tmp_path / "run/stages").glob("*/*/*"),
        *(tmp_path / "run/.finet/fingerprints").iterdir(),
    ]:
        if (path.name == "stage.json") == manifests:
            times = path.stat()
            path.write_bytes(damage(path.read_bytes()))
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    again = run(tiny)
    assert again.scores.equals(expected.scores) and np.array_equal(
        again.replicates, expected.replicates
    )


def test_a_run_holds_nothing_that_can_execute_and_later_formats_are_left_alone(tiny, tmp_path):
    run(tiny, methods="SpeNet")
    assert {path.suffix for path in (tmp_path / "run/stages").glob("*/*/*")} == {
        ".json",
        ".npy",
        ".safetensors",
    }
    manifest = next((tmp_path / "run/stages/network").glob("*/stage.json"))
    manifest.write_text(later := json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(FinetError, match="Upgrade finet"):
        run(tiny, methods="SpeNet")
    assert manifest.read_text() == later


def test_a_changed_default_changes_the_key_and_a_new_option_does_not(monkeypatch):
    later_recipe = create_model("Recipe", __base__=Recipe, epochs=(float, 90.0))
    assert schema_key(later_recipe()) == {"epochs": 90} != schema_key(Recipe())

    splitter = KMeansSplit(4, random_state=0)
    before, values = splitter_key(splitter, "k-means"), splitter.get_params()
    monkeypatch.setitem(LEFT_OUT, "KMeansSplit", {"restarts": 1})
    for restarts in (1, 5):
        later = values | {"restarts": restarts}
        monkeypatch.setattr(splitter, "get_params", lambda deep, later=later: dict(later))
        assert (splitter_key(splitter, "k-means") == before) == (restarts == 1)


def test_every_baseline_trains_what_it_says(tiny, tmp_path):
    class_folders(tmp_path / "more", "abcdefg", 10)
    extra = (
        "[datasets.more]\npath = 'more'\n[settings.main.baselines]\ngroups "
        "= 'parents'\nlevels_up = 2\namecon_groups = 2\n"
    )
    extra += "added_from = 'more'\nadded_classes = 2\nadded_images = 12\n"
    tiny.write_text(
        tiny.read_text()
        + extra
        + "hierarchy = { p = ['a'], q = ['b'], r = ['c', 'd'], s = ['e', 'f'], top = ['p', 'q'] }"
    )
    study = opened(tiny, methods="table1").check()
    outputs = {
        row["network"].partition(" (")[0]: row["outputs"]
        for row in train_networks(study, study.trials)
    }
    assert not study.absent and {str(trial.method) for trial in study.trials} == set(ROWS["table1"])
    expected = {
        "SPV-specific": 6,
        "SPV-generic": 5,
        "AMECON": 2,
        "WhatMakes": 2,
        "ISM half 1": 2,
        "ISM half 2": 2,
        "GenNet": 3,
    }
    assert (
        outputs.items()
        >= (expected | {"FSFT": 4, "GenNet after FSFT": 3, "FiNet Random-K16": 64}).items()
    )
    widths = {
        "SpeNet": 24,
        "GrowBrain-WA": 36,
        "GrowBrain-RWA": 36,
        "ISM": 48,
        "MuCaLe-Net": 48,
        "MulDiP+FSFT": 48,
    }
    assert {
        name: load_model(study.out, name)(torch.zeros(1, 3, 8, 8)).shape[1] for name in widths
    } == widths

    def weights(method, name):
        return load_classifier(study.out, method).network.state_dict()[name].flatten()

    kept, fresh = (
        torch.cosine_similarity(weights("SpeNet", n), weights("FSFT", n), 0)
        for n in ("fc1.0.weight", "fc2.0.weight")
    )
    assert kept > 0.95 and abs(fresh) < 0.5


def test_a_dry_run_knows_what_is_cached_and_writes_nothing(tiny, tmp_path):
    assert not plan(opened(tiny)).stages.cached.any() and not (tmp_path / "run").exists()
    run(tiny)
    stages = plan(opened(tiny, high_score=0.95)).stages.query("kind == 'network'")
    assert stages.cached.tolist() == [True, True, False] and (stages.seconds > 0).tolist() == [
        False,
        False,
        True,
    ]


def test_a_nan_loss_stops_the_run_and_stores_no_network(tiny, tmp_path):
    with pytest.raises(FinetError, match=r"NaN.*SpeNet.*learning_rate"):
        run(tiny, learning_rate=1e30)
    assert not list((tmp_path / "run/stages/network").glob("*/*"))


def test_damaged_images_are_listed_together_before_training_or_skipped(tiny, tmp_path, trained):
    (tmp_path / "shapes/train/a/000.png").write_text("no image")
    (tmp_path / "others/test/y/003.png").write_bytes(b"")
    with pytest.raises(FinetError, match=r"(?s)a/000\.png.*y/003\.png"):
        run(tiny)
    assert trained() == []
    datasets = run(tiny, skip_damaged=True, methods="SpeNet").run["datasets"]
    assert [(d["skipped"], d["train"], d["test"]) for d in datasets] == [
        (["a/000.png"], 63, 24),
        (["y/003.png"], 48, 17),
    ]


def test_a_target_can_be_added_to_a_shipped_profile(tiny, tmp_path):
    study = Study(
        "demo", add_target=f"{tmp_path / 'others'},mine={tmp_path / 'shapes'}", out=tmp_path / "run"
    ).check()
    assert study.profile.table("table2")[1] == ["UNSEEN", "UCI", "PAIRS", "others", "mine"]


def test_no_network_of_the_demo_trains_on_an_unseen_digit():
    study = Study("demo")
    packs = [
        pack for network in among(study.stages(), TrainedNetwork) for pack in network.labels.packs()
    ]
    seen = {digit for pack in packs for name in pack.images.classes for digit in name.split("+")}
    assert (
        seen == set("0123456")
        and study.data["UNSEEN"].train.classes == ["7", "8", "9"]
        and not study.absent
    )


def test_planning_leaves_the_study_as_it_was(tmp_path):
    study = Study("mini", data=tmp_path, out=tmp_path / "run", methods="SpeNet", seeds=1)
    assert "CUB is missing" in str(study.plan())
    with pytest.raises(FinetError, match="CUB is missing"):
        study.run()


def test_a_dry_run_counts_reading_what_memory_cannot_hold(tiny, monkeypatch):
    cached = opened(tiny, methods="SpeNet").plan()
    assert cached.stages.reading.sum() == 0
    source = 64 * 12 * 12 * 3
    memory = SimpleNamespace(total=source / 4 / planning.CACHED_SHARE)
    monkeypatch.setattr(planning.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(planning.Disk, "measured_rate", source / 100)  # 100 seconds for a pass
    slow = opened(tiny, methods="SpeNet").plan()
    assert slow.stages.query("kind == 'network'").reading.item() == pytest.approx(8 * 75)
    assert slow.seconds > 600 and "75% of it is read again on every pass" in str(slow)


def test_no_split_runs_that_no_method_asked_for(tiny, tmp_path, capsys):
    results = run(tiny, methods="SpeNet")
    assert (
        "Split " not in capsys.readouterr().err
        and not (tmp_path / "run/stages/sensitivity").exists()
    )
    assert write_report(results, tmp_path / "run").exists()
    assert list(run(tiny, methods="FiNet Kmeans-K16").run["clusters"]) == ["Kmeans-K16"]


def test_a_report_takes_in_only_its_own_runs_figures(tiny, tmp_path):
    study = opened(tiny, methods="Untrained")
    results = study.run()
    examples_figure(study).save(study.out, study.figure_stamp())
    assert 'id="fig_s1"' in write_report(results, study.out).read_text("utf-8")
    other = run(tiny, "other", methods="Untrained", source="others")
    assert 'id="fig_s1"' not in write_report(other, study.out).read_text("utf-8")


def test_regimes_that_a_parameter_makes_identical_are_not_compared():
    with pytest.warns(FinetWarning, match="epochs-2 is now the same as main"):
        study = Study("demo", epochs=10)
    assert study.profile.report.regimes == ["main", "decay-low"]


def test_the_time_left_does_not_judge_probes_by_the_pace_of_training(tiny, monkeypatch):
    study, clock = opened(tiny, steps=1, methods="SpeNet,Ensemble"), SimpleNamespace(now=0)
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shown = runner.Status(study, notebooks=9)
    spenet, ensemble = study.trials

    def after(seconds, stages):
        study.compute(stages)
        clock.now += seconds
        return shown.time_left(0)

    assert after(600, spenet.networks) == "10 min to train"
    assert after(600, ensemble.networks) is None
    assert after(20, spenet.probes.values()) == "about 20 s left"


def test_one_setting_of_a_profile_can_be_chosen():
    study = Study("demo", setting="deep", methods="SpeNet")
    assert {trial.pipeline.name for trial in study.trials} == {"deep"}
    assert Study("demo", setting="main,decay-low").profile.report.regimes == ["main", "decay-low"]


def test_a_pool_can_be_shown_by_the_name_of_a_class_that_it_holds():
    assert Study("demo", figure_classes="2,digit 4,0+3").figure_classes() == [2, 1, 0]
