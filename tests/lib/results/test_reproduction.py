"""A run that repeats the shipped one agrees with it, and a broken one does not."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from finet import Results, Study, write_report
from finet.config.parameters import configure
from finet.nets.batches import augment
from finet.report.report import headline
from finet.results.reproduction import FALSE_ALARMS, agreement, tolerance
from finet.study.collect import collect

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")


def like_mini(run=None, **parameters):
    """The shipped scores of `headline`'s rows, as if a run with these parameters had given them."""
    mini, profile = Results.load("mini"), configure("headline", **parameters)[0]
    main = profile.settings["main"]
    kept = mini.scores.method.isin(main.methods) & mini.scores.target.isin(main.targets)
    scores = mini.scores[kept & (mini.scores.setting == "main") & (mini.scores.seed < main.seeds)]
    record = (
        deepcopy(mini.run)
        | {"profile": profile.model_dump(mode="json"), "regimes": []}
        | (run or {})
    )
    return Results(scores.reset_index(drop=True), mini.replicates_of(scores), record)


def test_the_same_scores_agree_in_the_terminal_the_report_and_the_table(tmp_path):
    results = like_mini(seeds=2)
    assert headline(results).endswith("agree with 5 of 5 rows compared.")
    page = BeautifulSoup(write_report(results, tmp_path).read_bytes(), "html.parser")
    assert page.select_one("#agreement + p").get_text().startswith("Reproduced")
    rows = pd.read_csv(tmp_path / "agreement.csv")
    assert ",".join(rows.columns).startswith("setting,method,seeds,yours,shipped,tolerance,agrees")
    assert rows.agrees.all() and rows.yours.equals(rows.shipped) and set(rows.seeds) == {2}
    assert (rows.tolerance > agreement(like_mini()).rows.tolerance).all()
    assert agreement(Results.load("mini")) is None  # which is no replication of itself


def test_another_parameter_leaves_out_the_rows_that_it_can_change():
    found = agreement(like_mini(high_score=0.5))
    assert found.rows.method[found.rows.agrees.notna()].tolist() == [
        "SpeNet",
        "Ensemble",
        "SpeNet@conv3",
    ]
    assert "Not compared, as it has another high_score" in found.notes[0]
    assert agreement(like_mini(epochs=2)).verdict.startswith("No row could be compared")
    own = {"protocol": {"probe": {"name": "SVC", "code": "0"}}}
    assert "it has another probe" in agreement(like_mini(own)).notes[0]
    rows = agreement(like_mini(targets="FLO,CUB")).rows
    assert rows.agrees.all() and rows.yours.equals(rows.shipped)


def test_other_images_and_other_code_are_named():
    results = like_mini({"code": {"edited": {"nets.batches": "0"}}})
    flowers = next(each for each in results.run["datasets"] if each["name"] == "FLO")
    flowers["fingerprints"] = {}
    found = agreement(results)
    assert found.rows.agrees.all() and "files of the shipped run: FLO." in found.notes[0]
    assert "differs from the release in nets.batches" in found.notes[1]
    other = like_mini()
    other.run["profile"]["datasets"]["TINY20"]["classes"][0] = "n02791270"
    assert "chooses other images of TINY20" in agreement(other).notes[0]
    flowers["test"] -= 1
    assert agreement(results).rows.agrees.isna().all()


@pytest.mark.parametrize("rows", [1, 5, 60])
def test_sound_runs_rarely_have_a_row_outside_the_tolerance(rows):
    yours, shipped = np.random.default_rng(0).normal(size=(2, 20_000, rows, 3))
    deviations = np.sqrt(shipped.var(2, ddof=1).mean(1))
    allowed = deviations * tolerance(1, 2 * rows, (3, 3), rows)
    alarms = (np.abs(yours.mean(2) - shipped.mean(2)) > allowed[:, None]).any(1)
    assert FALSE_ALARMS / 2 < alarms.mean() < FALSE_ALARMS * 1.2


@pytest.mark.slow
def test_the_demo_agrees_on_this_machine_until_its_augmentation_is_broken(tmp_path, monkeypatch):
    def verdict(out):
        study = Study(setting="main", methods="SpeNet", seeds=2, workers=1, out=tmp_path / out)
        return agreement(collect(study.check())).verdict

    def out_of_step(pixels, *rest):
        return augment(pixels.roll(1, 0), *rest)  # each image meets its neighbour's label

    assert verdict("sound").startswith("Reproduced")
    monkeypatch.setattr("finet.nets.training.augment", out_of_step)
    assert verdict("broken").startswith("NOT reproduced")


def test_the_profile_headline_has_the_rows_of_the_readme(tools):
    from findings import HEADLINE

    own, whole = (configure(name)[0].settings["main"] for name in ("headline", "mini"))
    assert own.methods == list(HEADLINE) and {whole.seeds[row] for row in own.methods} == {
        own.seeds
    }
    assert own.changed(methods=whole.methods, seeds=whole.seeds) == whole
