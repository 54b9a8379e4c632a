"""A run's copy on Drive, with a local folder as Drive."""

import os
import shutil
import sys
import threading
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pytest
from conftest import ROOT
from IPython.core.interactiveshell import InteractiveShell
from miniatures import write

from finet import FinetError, FinetWarning
from finet.study import runner as module
from finet.study.runner import copying, restore, save_copy

OUT, DRIVE = Path("run"), Path("drive")
CHECKPOINT = "stages/network/a/checkpoint.safetensors"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_saving_goes_on_after_a_failed_copy(monkeypatch):
    faults, copy, saved = (
        [OSError("Transport endpoint is not connected")],
        module._copy,
        threading.Event(),
    )

    def flaky(source, destination):
        if faults:
            raise faults.pop()
        copy(source, destination)
        saved.set()

    monkeypatch.setattr(module, "_copy", flaky)
    with pytest.warns(FinetWarning, match="will try again"), copying(OUT, DRIVE, seconds=0.01):
        write(OUT / "results.csv", ["scores"])
        assert saved.wait(60)
    assert (DRIVE / "results.csv").read_text() == "scores\n"


def test_a_failed_last_copy_is_an_error_and_the_same_command_mends_it(monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(OSError, match="The run itself is safe"):
        patched.setattr(module, "_copy", Mock(side_effect=OSError("Drive is full")))
        with copying(OUT, DRIVE):
            write(OUT / "results.csv", ["scores"])
    with copying(OUT, DRIVE):
        pass
    assert (DRIVE / "results.csv").exists()


def test_no_checkpoint_reaches_the_bin():
    """A second link to the file stands for the bin: it keeps whatever is deleted or replaced."""
    restore(OUT, DRIVE)
    write(OUT / CHECKPOINT, ["first"])
    save_copy(OUT, DRIVE)
    os.link(DRIVE / CHECKPOINT, "bin")
    write(OUT / CHECKPOINT, ["the second"])
    save_copy(OUT, DRIVE)
    assert Path("bin").samefile(DRIVE / CHECKPOINT) and Path("bin").read_text() == "the second\n"
    (OUT / CHECKPOINT).unlink()
    save_copy(OUT, DRIVE)
    assert not (DRIVE / CHECKPOINT).exists() and Path("bin").stat().st_size == 0


def test_nothing_of_the_users_is_mixed_up_or_lost():
    with copying(OUT, DRIVE):
        write(OUT / "results.csv", ["scores"])
    write(DRIVE / "notes.txt", ["mine"])
    with copying(OUT, DRIVE):
        pass
    assert (DRIVE / "notes.txt").exists()
    write(Path("other/results.csv"), ["other scores"])
    for out, kept, message in [
        ("other", DRIVE, "each hold a run"),
        ("new", "other", "no copy of a run"),
        (OUT, OUT / "copy", "apart"),
    ]:
        with pytest.raises(FinetError, match=message):
            restore(Path(out), Path(kept))
    shutil.rmtree(DRIVE)
    with copying(OUT, DRIVE):
        pass
    assert (DRIVE / "results.csv").exists()


@pytest.mark.slow
def test_the_colab_notebook_carries_on_from_drive(tiny, tmp_path, monkeypatch, capsys):
    """Its cells run as they are, with stand-ins for Colab and for pip. Only Drive outlives it."""
    cells = nbformat.read(ROOT / "nbs/guides/colab/tiny.ipynb", 4).cells
    write(Path("bin/pip"), ["#!/bin/sh", 'test -d "$3" || { echo "No folder $3"; exit 1; }'])
    Path("bin/pip").chmod(0o755)
    folders = [tmp_path / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    colab = Mock()
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    shell = InteractiveShell()
    shell.system = shell.system_piped

    def networks(machine):
        """A manifest differs each time that its stage is built, as it holds the files' times."""
        return {path.read_text() for path in Path(machine).glob("stages/network/*/stage.json")}

    def connect(machine, package="."):
        shell.user_ns.update(package=package, profile=tiny, device="cpu", kept=DRIVE, local=machine)
        for cell in [cell for cell in cells if cell.cell_type == "code"][1:]:
            shell.run_cell(cell.source).raise_error()
        return capsys.readouterr().out

    assert "No folder absent" in connect("first", "absent") and not colab.files.download.called
    connect("first")
    first = networks("first")
    assert first and not (DRIVE / "stages/pack").exists()
    connect("second")
    assert networks("second") == first and (DRIVE / "report.html").exists()
    assert colab.drive.flush_and_unmount.call_count == 3 and colab.files.download.call_count == 2
