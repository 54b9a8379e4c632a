"""`finet report A B`: parts of a study, run apart."""

import pytest
from miniatures import picture
from sklearn.cluster import KMeans
from torch import nn

from finet import FinetError, PerClass, Results, Study
from finet.cli import main
from finet.results.claims import comparisons
from finet.results.results import join


@pytest.fixture
def run(tiny):
    def start(out, **parameters):
        parameters = {
            "methods": "SpeNet,Ensemble",
            "epochs": 2,
            "device": "cpu",
            "workers": 1,
        } | parameters
        Study(tiny, out=tiny.parent / out, **parameters).run()
        return str(tiny.parent / out)

    return start


def test_seeds_and_methods_run_apart_equal_one_whole_run(run, tmp_path):
    parts = [run("a"), run("b", seed=1, methods="SpeNet"), run("c", seed=1)]
    assert main(["report", *parts, "--out", str(tmp_path / "joined")]) == 0
    joined, whole = Results.load(tmp_path / "joined"), Results.load(run("whole", seeds=2))
    assert repr(joined) == repr(whole) and "[" in repr(whole)  # with the interval of a margin
    assert len(joined.run["networks"]) == 4 and (tmp_path / "joined/report.html").exists()
    assert (
        main(["report", *parts, "--out", parts[0]]) == 2 and len(Results.load(parts[0]).scores) == 2
    )


def test_runs_that_disagree_are_refused_with_the_place(run, tmp_path, capsys):
    first, longer = run("a", methods="Untrained"), run("b", methods="Untrained", epochs=3)
    assert main(["report", first, longer, "--out", str(tmp_path / "joined")]) == 2
    assert "settings.main.recipe.epochs: 2.0 in one, 3.0 in another" in capsys.readouterr().err

    picture(tmp_path / "others/test/x/000.png", "y")
    assert (
        main(
            [
                "report",
                first,
                run("c", methods="Untrained", seed=1),
                "--out",
                str(tmp_path / "joined"),
            ]
        )
        == 2
    )
    assert "datasets.others.fingerprints.test" in capsys.readouterr().err
    assert not (tmp_path / "joined").exists()


def test_rows_from_different_machines_are_not_paired(run):
    def margin(*runs):
        parts = comparisons(join(runs))
        return parts[parts.comparison == "FiNet Kmeans-K2 - SpeNet"].iloc[0]

    here = Results.load(run("a", methods="SpeNet", seeds=2))
    there = Results.load(run("b", methods="FiNet Kmeans-K2", seeds=2))
    assert margin(here, there).note == ""

    del there.run["machines"]  # as an earlier release left it
    there.run["environment"]["cpu"] = "another processor"
    assert "not paired" in margin(here, there).note


def test_the_finished_part_of_a_study_is_saved_without_training(tiny, run, command, tmp_path):
    flags = ["--profile", tiny, "--out", tmp_path / "a", "--methods", "SpeNet,Ensemble"]
    flags += ["--seeds", 2, "-p", "epochs", 2, "--save-finished"]
    assert "no finished score" in command("reproduce", *flags, tmp_path / "part", status=2)

    first = Results.load(run("a", methods="SpeNet"))
    command("reproduce", *flags, tmp_path / "part")
    part = Results.load(tmp_path / "part")
    assert (
        part.scores.equals(first.scores) and part.why_absent("main", "Ensemble") == "not finished"
    )
    assert "1 of its 4 rows" in (tmp_path / "part/report.html").read_text("utf-8")
    assert len(list(tmp_path.glob("a/stages/network/*/stage.json"))) == 1
    assert Results.load(tmp_path / "a").run == first.run
    assert "apart" in command("reproduce", *flags, tmp_path / "a", status=2)


def test_two_splitters_of_one_name_are_not_pooled(run):
    def mine(out, count, seed):
        splitters = {"Mine": PerClass(KMeans(count, n_init=1))}
        return Results.load(run(out, splitters=splitters, methods="FiNet Mine", seed=seed))

    first = mine("a", 3, seed=0)
    joined = join([first, mine("b", 3, seed=1)])
    assert joined.table().seeds["FiNet Mine"] == 2
    with pytest.raises(FinetError, match=r"FiNet Mine .* stands for different splitters"):
        join([joined, mine("c", 6, seed=2)])


def test_a_loss_of_your_own_is_not_pooled_with_the_usual_one(run):
    own = run("b", methods="SpeNet", seed=1, loss=nn.MultiMarginLoss())
    with pytest.raises(FinetError, match="code of your own"):
        join([Results.load(run("a", methods="SpeNet")), Results.load(own)])
