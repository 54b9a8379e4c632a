"""`finet sweep`."""

import itertools
import re
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import finet
from finet import FinetError, Results, Study, sweep
from finet.cli import _parser
from finet.compare.sweep import Sweep

METHODS = "SpeNet,Ensemble,SpeFiNet Kmeans-K2"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tiny, command):
    flags = ["--profile", tiny, "--out", "out", "--methods", METHODS, "-p", "workers", 1]
    return lambda *words, **options: command("sweep", *words, *flags, **options)


def test_a_sweep_shares_its_stages_and_gives_each_studys_scores(run, tiny, trained):
    plan = run("split_layer", "fc1", "fc2", "--dry-run")
    assert len(re.findall("to do +network", plan)) == 4 and not Path("out").exists()
    run("split_layer", "fc1", "fc2")
    assert len(trained()) == 4
    first = Path("out/sweep.csv").read_bytes()
    run("split_layer", "fc1", "fc2")
    assert trained() == [] and not Path("out/earlier").exists()
    run("split_layer", "fc1", "conv3", "fc2")
    assert len(trained()) == 1
    assert Path("out/earlier/sweep-1.csv").read_bytes() == first
    assert Path("out/figures/sweep.png").exists() and Path("out/earlier/sweep-1.png").exists()

    rows = pd.read_csv("out/sweep.csv").query("split_layer == 'conv3'")
    Study(tiny, out="out", methods=METHODS, split_layer="conv3").run()
    alone = pd.read_csv("out/results.csv")
    assert list(rows)[:7] == ["split_layer", *alone] and rows.score.tolist() == alone.score.tolist()


def test_a_grid_leaves_the_folders_run_as_it_is(run, tiny):
    Study(tiny, out="out", methods="Untrained").run()
    before = Path("out/results.csv").read_bytes()
    run("probe_layer", "fc1", "fc2", "--by", "epochs", "8", "9")
    assert len(pd.read_csv("out/sweep.csv").groupby(["probe_layer", "epochs"])) == 4
    assert Path("out/results.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["S_H", 0.5, 0.7], "Did you mean 'high_score'"),
        (["epochs", 2, "many"], "Invalid parameter epochs"),
        (["probe_layer", "fc1", "fc9"], "Unknown layer"),
        (["epochs", 2], "from 2 to"),
        (["epochs", 2, "2.0"], "give the same"),
        (["high_score", 0.5, 0.7], "give the same"),
        (["epochs", 1, 2, "-p", "steps", 3], "takes the place of epochs"),
        (["seeds", 1, 2], "cannot be swept"),
        (["epochs", 2, 3, "-p", "epochs", 4], "both swept and fixed"),
        (["epochs", 2, 3, "--by", "flip"], "from 2 to"),
    ],
)
def test_a_wrong_name_or_value_is_refused_before_any_work(run, words, message):
    assert message in run(*words, status=2) and not list(Path().glob("out/stages/*"))


def test_a_value_that_fails_is_named_and_the_others_get_their_table(run):
    printed = run("learning_rate", 1e30, 0.1)
    assert "no result with learning_rate = 1e+30. The loss became NaN" in printed
    assert set(pd.read_csv("out/sweep.csv").learning_rate) == {0.1}
    assert "No value gave a result" in run("learning_rate", 1e30, 1e31, status=2)


@pytest.mark.parametrize(
    "line",
    [
        "sweep epochs 1 2 --by flip true false --by dropout 0 0.5",
        "sweep epochs 1 2 -p seed 1 -p seed 2",
        "reproduce --seeds 2 -p seeds 3",
        "reproduce --methods SpeNet --methods FiNet",
        "split photos --out s --predictions a.csv --predictions b.csv",
    ],
)
def test_no_second_value_silently_replaces_the_first(command, line):
    assert "given twice" in command(*line.split(), status=2)


def test_repeated_targets_add_up():
    assert _parser().parse_args(
        ["evaluate", "a", "--targets", "b", "--targets", "c", "d"]
    ).targets == list("bcd")


def test_a_huge_grid_is_refused_before_it_is_laid_out(monkeypatch):
    monkeypatch.delattr(sys.modules[sweep.__module__], "product")
    with pytest.raises(FinetError, match="not 9,000,000"):
        sweep({"epochs": range(3000), "batch_size": range(3000)})
    with pytest.raises(FinetError, match="not that many"):
        sweep("epochs", itertools.count())


def test_the_best_value_is_chosen_without_the_test_images():
    shipped = Results.load("mini")

    def results(score, held_out):
        rows = shipped.scores.query("setting == 'main' and method == 'SpeNet'")
        changed = rows.assign(score=score, validation=held_out)
        return Results(changed, shipped.replicates_of(rows), shipped.run)

    swept = Sweep([{"epochs": 1}, {"epochs": 2}], [results(90, 40), results(10, 41)])
    assert swept.best == {"SpeNet": {"epochs": 2}}
    tied = Sweep([{"epochs": n} for n in (1, 2, 3)], [results(50, held) for held in (41, 40, 41)])
    assert not tied.best and "tie between epochs = 1; epochs = 3" in repr(tied)


def test_a_large_profile_is_narrowed_to_its_main_rows():
    stages = sweep("high_score", [0.5, 0.7], seeds=1, dry_run=True).stages
    assert (stages.kind == "network").sum() == 4
    with pytest.raises(FinetError, match="must be a list"):
        sweep("high_score", 0.5)


@pytest.mark.slow
def test_the_guides_papermill_loop_gives_the_sweeps_scores(request, tmp_path, monkeypatch, capsys):
    guides = request.config.rootpath / "nbs/guides"
    monkeypatch.setenv("FINET_RUNS", str(tmp_path))
    monkeypatch.chdir(guides)
    cells, names = nbformat.read(guides / "sweep.ipynb", 4).cells, {"finet": finet}
    exec(cells[1].source, names)
    exec(re.search(r"```python(.*)```", cells[-1].source, re.DOTALL)[1], names)
    printed = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[-3:]]
    expected = names["swept"].table().query("method == 'SpeFiNet BUCBAM-SS'").score
    assert printed == pytest.approx(expected.tolist(), abs=1e-3)
