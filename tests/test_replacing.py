"""Every command replaces its result whole: if killed, beside a rival, and among others' files."""

import hashlib
import multiprocessing
import os
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY_PROFILE
from miniatures import class_folders, pets, write

from finet import FinetError
from finet.cli import main
from finet.core.output import finish_switch, replacing

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
TRAIN = "train photos --out out --test test -p image_size 12 --finer-classes turned -p epochs"
STUDY = "--profile tiny.toml --out out --methods SpeNet"
COMMANDS = {  # two versions of each, and the files of the first that the second must not lose
    "split": (
        "split photos --out out --features f.npy --splitter Kmeans-K{}",
        "23",
        ["labels.csv"],
    ),
    "assign": ("assign {} --split two --out out/a.csv", ["photos", "test"], ["a.csv"]),
    "fit": (
        "fit {} --out out --test test",
        ["two", "three"],
        ["classifier.safetensors", "images.csv"],
    ),
    "predict": ("predict {} --model model --out out/p.csv", ["photos", "test"], ["p.csv"]),
    "score": (
        "score test --split {} --predictions p.csv --out out",
        ["two", "three"],
        ["subgroups.csv"],
    ),
    "embed": ("embed {} --run two --out out/f.npz", ["photos", "test"], []),
    "export": ("export run --out out --method {}", ["SpeNet", "FiNet"], ["model.onnx"]),
    "train": (TRAIN + " {}", "12", ["validation.csv"]),
    "evaluate": ("evaluate run --targets {} --out out", ["shapes", "others"], ["results.csv"]),
    "sweep": ("sweep probe_c 1 {} " + STUDY, "23", ["sweep.csv"]),
    "report": ("report {} --out out", ["backbones", "scores"], ["results.csv", "replicates.npy"]),
}
SLOW = {  # which draw whole reports
    "full report": ("report {} --out out", ["mini-unseen", "mini-larger"], ["claims.csv"]),
    "reproduce": ("reproduce -p epochs {} " + STUDY, "12", ["results.csv"]),
}


def cases(names):
    slow = {*SLOW, "export", "evaluate", "sweep"}
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


EACH = cases(COMMANDS | SLOW)
NO_RESULTS = {".finet", "earlier", "variants", "stages", "curves", "models.json", "notebooks"}
HISTORIES = {"run.json", "report.html", "split.json", "gallery.html"}  # of times and earlier tables


def run(line):
    return main(line.split())


@pytest.fixture(scope="session")
def project(tmp_path_factory, small_backbone):
    """All that the commands start from."""
    with chdir(folder := tmp_path_factory.mktemp("project")):
        pets(Path("photos"), range(4))
        test = pets(Path("test"), range(4, 6))
        write(
            Path("p.csv"),
            ["path,prediction", *(f"{f.relative_to(test)},cat" for f in test.glob("*/*"))],
        )
        np.save("f.npy", np.random.default_rng(0).random((16, 4)))
        for name, classes in [("shapes", "ab"), ("others", "xy")]:
            class_folders(Path(name, "train"), classes, 8)
            class_folders(Path(name, "test"), classes, 2)
        Path("tiny.toml").write_text(TINY_PROFILE)
        for name, count in [("two", 2), ("three", 3)]:
            flags = ["--out", name, "--splitter", f"Kmeans-K{count}", *map(str, small_backbone)]
            assert main(["split", "photos", *flags]) == 0
        assert run("fit two --out model") == run(TRAIN.replace("out out", "out run") + " 1") == 0
        assert run("evaluate run --targets shapes --out scores") == 0
    return folder


@pytest.fixture
def versions(request, project, tmp_path, monkeypatch):
    shutil.copytree(project, tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    line, values, precious = (COMMANDS | SLOW)[request.param]
    return *(line.format(value) for value in values), precious


def checksum(file):
    content = file.read_bytes()
    if file.suffix == ".safetensors":  # whose header comes in any order
        content = bytes(sorted(content))
    return "" if file.name in HISTORIES else hashlib.sha256(content).hexdigest()


def result_in(folder):
    files = [
        file
        for file in Path(folder).rglob("[!.]*")
        if file.is_file() and not file.match("?-[0-9].csv")
    ]
    names = {file.relative_to(folder): file for file in files}
    return {
        name.as_posix(): checksum(file)
        for name, file in names.items()
        if name.parts[0] not in NO_RESULTS
    }


def assert_kept(result, names):
    anywhere = {
        checksum(file)
        for file in Path("out").rglob("*.*")
        if ".finet" not in file.parts and file.is_file()
    }
    assert all(result[name] in anywhere for name in names)


def states_while_running(line, monkeypatch):
    """Copies of the folder as a kill would leave it, before each rename of a result."""
    replace, states = os.replace, []

    def copying(source, destination):
        if not {"stages", "new", "curves"} & set(Path(destination).parts):
            states.append(Path(f"state-{len(states)}"))
            shutil.copytree("out", states[-1])
        replace(source, destination)

    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", copying)
        assert run(line) == 0
    return states


def restore(state):
    shutil.rmtree("out")
    shutil.copytree(state, "out")


@pytest.mark.parametrize("versions", EACH, indirect=True)
def test_a_kill_before_any_rename_leaves_one_whole_result(versions, monkeypatch, request):
    first, second, precious = versions
    assert run(first) == 0
    new = result_in("out")
    has_runs = Path("out/run.json").exists()
    for line in [second, first] if has_runs else [second]:  # a run then comes back from variants/
        old, states = new, states_while_running(line, monkeypatch)
        new, repeated = result_in("out"), []
        assert states and old != new
        for state in states:
            restore(state)
            as_left = result_in("out").items()
            assert as_left <= old.items() or as_left <= new.items()
            is_switching = Path("out/.finet/switch.json").exists()
            finish_switch(Path("out"))
            found = result_in("out")
            is_set_aside = old in map(result_in, Path("out").glob("variants/*"))
            is_under_way = line.startswith("reproduce") and found.items() <= new.items()
            assert found in (old, new) or (is_set_aside and (not found or is_under_way))
            assert_kept(old, precious)
            if (kind := (found == old, found == new, is_switching)) not in repeated:
                repeated.append(kind)
                restore(state)
                assert run(line) == 0 and result_in("out") == new
                assert_kept(old, precious)
        restore(states[-1])
        finish_switch(Path("out"))
        if result_in("out") != new:
            assert run(line) == 0
        for state in states:
            shutil.rmtree(state)


def run_at(barrier, line):
    barrier.wait()
    os._exit(run(line))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("versions", cases(COMMANDS), indirect=True)
def test_of_two_commands_at_once_one_result_is_whole_and_the_other_is_kept(versions):
    *lines, precious = versions
    results = []
    for line in lines:
        assert run(line) == 0
        results.append(result_in("out"))
        shutil.rmtree("out")
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    rivals = [context.Process(target=run_at, args=(barrier, line), daemon=True) for line in lines]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join(120)
    assert [rival.exitcode for rival in rivals] == [0, 0] and result_in("out") in results
    for result in results:
        assert_kept(result, precious)


@pytest.mark.parametrize("versions", EACH, indirect=True)
def test_someone_elses_file_of_any_name_that_a_command_writes_is_spared(versions):
    line = versions[0]
    assert run(line) == 0
    for name in {name.partition("/")[0]: name for name in result_in("out")}.values():
        shutil.rmtree("out")
        write(Path("out", name), ["mine"])
        assert run(line) == 2, name
        assert Path("out", name).read_text() == "mine\n" and len(result_in("out")) == 1


def test_the_example_is_whole_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states, whole = states_while_running("example out", monkeypatch), result_in("out")
    for state in states[:3]:
        restore(state)
        run("example out")
        assert result_in("out") == whole


def test_a_plan_from_elsewhere_moves_nothing_outside_its_folder(tmp_path):
    write(tmp_path / "private.txt", ["mine"])
    plan = '{"format": 1, "moves": [["../private.txt", "taken"]], "files": {}}'
    write(tmp_path / "run/.finet/switch.json", [plan])
    with pytest.raises(FinetError, match="outside its folder"), replacing(tmp_path / "run"):
        pass
    assert (tmp_path / "private.txt").exists()
