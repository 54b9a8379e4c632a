"""No finished result is lost when another run comes into its folder."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from miniatures import own_files, picture

from finet import FinetError, KMeansSplit, Results, Study, list_runs, load_model, write_report
from finet.results import runs
from finet.results.runs import find_model
from finet.study.runner import needed_notebooks


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run(tiny, out):
    def running(**parameters):
        usual = {"methods": "Untrained", "workers": 1}
        return Study(tiny, out=out, **usual | parameters).run()

    return running


def only_variant(out):
    (variant,) = (out / "variants").iterdir()
    return variant


def test_the_earlier_run_moves_aside_whole_and_comes_back(run, out, capsys, command):
    write_report(run(methods="SpeNet,FiNet"), out)
    first = own_files(out)
    (out / "notes.txt").write_text("mine")

    run(methods="SpeNet", high_score=0.5)
    variant = only_variant(out)
    assert own_files(variant) == first and str(variant) in capsys.readouterr().err
    assert not {"report.html", "tables", "figures"} & {path.name for path in out.iterdir()}
    assert load_model(variant, "FiNet") and (out / "notes.txt").read_text() == "mine"

    top, other = command("runs", out).strip().split("\n\n")
    assert "high_score = 0.5" in top and "high_score = 0.8" in other and str(variant) in other
    assert "epochs" not in top

    (out / "notes.txt").unlink()
    run(methods="SpeNet,FiNet")
    assert own_files(out) == first
    assert Results.load(only_variant(out)).methods("main") == ["SpeNet"]


def test_the_same_run_moves_nothing_even_if_its_cache_is_gone(run, out):
    write_report(run(), out)
    shutil.rmtree(out / "stages")
    run()
    assert (out / "report.html").exists() and not (out / "variants").exists()


def test_other_images_under_the_same_parameters_are_another_run(run, out, tmp_path):
    first = run()
    for number in range(6):
        picture(tmp_path / f"others/test/x/{number:03d}.png", "y")
    assert not run().scores.equals(first.scores)
    assert Results.load(only_variant(out)).scores.equals(first.scores)


def test_other_code_under_the_same_name_is_another_run(run, out):
    def mine(count):
        return {"methods": "FiNet Mine", "splitters": {"Mine": KMeansSplit(count)}, "epochs": 1}

    first = run(**mine(2))
    assert run(**mine(4)).run["networks"][-1]["outputs"] == 16
    assert Results.load(only_variant(out)).run == first.run


@pytest.mark.parametrize("edit", [lambda text: text + "my,own,row\n", lambda text: "gone"])
@pytest.mark.parametrize("name", ["results.csv", "run.json"])
def test_edited_results_are_kept(run, out, name, edit):
    run()
    (out / name).write_text(edited := edit((out / name).read_text()))
    assert len(run().scores) == 1
    assert (only_variant(out) / name).read_text() == edited and len(list_runs(out)) == 2


@pytest.mark.parametrize("name", ["results.csv", "tables/table1.tex", "report.html", "claims.csv"])
def test_repeating_a_run_keeps_a_file_that_was_edited(run, out, name):
    write_report(run(), out)
    path = out / name
    edited = path.read_text("utf-8").replace("\n", ",note\n")
    path.write_text(edited, "utf-8")
    write_report(run(), out)
    (copy,) = (out / "earlier").iterdir()
    assert copy.read_text("utf-8") == edited != path.read_text("utf-8")


def test_a_run_that_is_still_working_keeps_its_place(run, out):
    first = run()
    before = own_files(out)
    with runs.working_in(out):
        second = run(probe_c=5)
        with pytest.raises(FinetError, match="still working"):
            second.save(out)
    assert own_files(out) == before and Results.load(only_variant(out)).run == second.run
    run(probe_c=5)
    assert Results.load(only_variant(out)).run == first.run


def test_a_run_that_comes_back_brings_its_models(run, out):
    first = run(methods="SpeNet", epochs=1)
    run(methods="SpeNet", epochs=2)
    first.save(out)
    assert find_model(out, "SpeNet").networks == [first.run["networks"][0]["key"]]


def test_a_report_of_some_rows_does_not_replace_the_whole_one(run, out):
    results = run(methods="Untrained,SpeNet")
    report = write_report(results, out).read_bytes()
    write_report(Results(results.scores[:1], results.replicates[:1], results.run), out)
    assert (only_variant(out) / "report.html").read_bytes() == report


def test_a_run_json_of_the_users_own_is_not_moved(run, out):
    out.mkdir()
    (out / "run.json").write_text("mine")
    with pytest.raises(FinetError, match="did not make"):
        run()
    assert (out / "run.json").read_text() == "mine"


def test_runs_that_differ_late_in_a_long_list_are_told_apart(run, out):
    for last in (8, 9):
        run(probe_c=[1, 2, 3, 4, 5, 6, 7, last])
    assert [text[-1] for text in list_runs(out).probe_c] == ["9", "8"]


def test_a_study_that_fails_leaves_the_results_where_they_were(run, out):
    run()
    before = own_files(out)
    with pytest.raises(FinetError, match="NaN"):
        run(methods="SpeNet", learning_rate=1e30)
    assert own_files(out) == before


def test_a_report_never_lies_beside_another_runs_scores(run, out, tmp_path):
    first = run()
    write_report(first, tmp_path / "elsewhere")
    second = run(probe_c=5)

    write_report(first, out)
    assert Results.load(out).run == first.run
    assert Results.load(only_variant(out)).run == second.run

    second.save(tmp_path / "elsewhere")
    assert not (tmp_path / "elsewhere/report.html").exists()
    assert (only_variant(tmp_path / "elsewhere") / "report.html").exists()


@pytest.mark.parametrize("is_coming_back", [False, True])
def test_an_interrupted_move_is_finished_by_the_next_command(run, out, monkeypatch, is_coming_back):
    write_report(run(), out)
    first, replace = own_files(out), os.replace
    if is_coming_back:
        run(probe_c=5)

    def interrupted(source, destination):
        if (
            Path(source).name == "results.csv"
            and ("variants" in Path(source).parts) == is_coming_back
        ):
            raise KeyboardInterrupt
        replace(source, destination)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(os, "replace", interrupted)
        run(**({} if is_coming_back else {"probe_c": 5}))
    list_runs(out)
    assert own_files(out if is_coming_back else only_variant(out)) == first


SHIPPED = Results.load("mini-larger")


def numbered(number):
    """Results that differ in their parameters, in their scores, or in both."""
    profile = SHIPPED.run["profile"] | {"seed": number // 2}
    scores = SHIPPED.scores.head(2).assign(score=float(number % 2))
    return Results(scores, SHIPPED.replicates[:2], {"profile": profile})


@settings(max_examples=10)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=6))
def test_a_folder_holds_each_run_once_with_the_latest_on_top(numbers):
    with TemporaryDirectory() as folder:
        for number in numbers:
            numbered(number).save(folder)
        stored = [Results.load(Path(path)) for path in list_runs(folder).folder]
    found = [2 * results.profile.seed + results.scores.score[0] for results in stored]
    assert found[0] == numbers[-1] and sorted(found) == sorted(set(numbers))


def test_a_folder_with_no_run_is_a_clear_mistake(command, tmp_path):
    assert "holds no run" in command("runs", tmp_path / "nothing", status=2)


def test_a_study_of_pictures_runs_no_notebook_on_training_or_transfer(tiny, out):
    profile = {"base": "pictures", "datasets": {"PHOTOS": {"dataset": "UCI", "classes": 3}}}
    study = Study(profile, out=out)
    stems = [path.stem for path in needed_notebooks(study.trains, study.transfers)]
    assert stems == ["00_data", "02_split", "07_sensitivity", "08_claims"]
