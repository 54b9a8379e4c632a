"""What Windows does otherwise, as far as it can be imitated elsewhere."""

import io
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from miniatures import pets, picture, table, write

from finet import Study, split_images
from finet.cli import main
from finet.nets import training
from finet.results.runs import is_in_use, working_in

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_imitation_refuses_open_and_mapped_files(like_windows):
    np.save("a.npy", np.ones(9))
    for opened in (lambda: Path("a.npy").open("rb"), lambda: np.load("a.npy", "r")):  # noqa: SIM115
        held = opened()
        with pytest.raises(PermissionError):
            Path("a.npy").unlink()
        getattr(held, "close", lambda: None)()
        del held
    Path("a.npy").unlink()


def test_the_demo_resumes_and_replaces_its_checkpoint(like_windows, monkeypatch, capsys):
    options = {"setting": "main", "methods": "SpeNet", "seeds": 1, "steps": 9, "targets": "UCI"}
    save, saved = training.save_checkpoint, []

    def stopping(learner, path, position):
        save(learner, path, position)
        saved.append(position["step"])
        if position["step"] in (3, 6):
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "save_checkpoint", stopping)
    study = Study("demo", out="run", checkpoint_seconds=0, workers=1, **options)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            study.run()
    assert len(study.run().scores) == 1 and saved == list(range(1, 10))
    assert "Carrying on from step 6" in capsys.readouterr().err


def test_a_training_outlasts_a_reader_of_its_checkpoint_and_its_curve(
    like_windows, monkeypatch, tiny
):
    save, readers = training.save_checkpoint, []

    def being_copied(learner, path, position):
        if not readers:
            save(learner, path, position)
            readers.extend(file.open("rb") for file in [path, *Path("run").glob("curves/*")])
        elif position["step"] < 6:
            save(learner, path, position)

    monkeypatch.setattr(training, "save_checkpoint", being_copied)
    monkeypatch.setattr("finet.core.files.time.sleep", lambda _: None)
    assert len(
        Study(tiny, out="run", methods="SpeNet", epochs=2, checkpoint_seconds=0).run().scores
    )
    for reader in readers:
        reader.close()


def test_a_stale_lock_is_cleared(like_windows):
    write(Path("run/.finet/working/stale"), [])
    with working_in(Path("run")):
        assert is_in_use(Path("run"))
    assert not is_in_use(Path("run")) and not Path("run/.finet/working/stale").exists()


def test_a_split_names_a_sheet_that_is_open_and_changes_nothing(
    like_windows, command, small_backbone
):
    command("split", pets(Path("photos"), range(3)), "--out", "split", *small_backbone)
    before = {file: file.read_bytes() for file in Path("split").glob("[!.]*.*")}
    picture(Path("photos/cat/new.png"), "day")
    with Path("split/labels.csv").open():
        printed = command("split", "photos", "--out", "split", status=2)
    assert "labels.csv is open in another program" in printed
    assert before == {file: file.read_bytes() for file in Path("split").glob("[!.]*.*")}
    command("split", "photos", "--out", "split")
    assert len(table("split/labels.csv")) == 13


def test_names_are_printed_whatever_they_hold_and_whatever_the_encoding(monkeypatch):
    for number, name in enumerate(["żaba"] * 3 + ["cat"] * 3):
        picture(Path("photos", name, f"{number}.png"), name)
    split_images("photos", "split", features=np.eye(6))
    np.save("f.npy", np.eye(6))
    write(
        Path("p.csv"), ["path,prediction", *(f"{n}.png,cat" for n in range(6)), "\x1b[31m.png,cat"]
    )
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    line = "score photos --split split --features f.npy --predictions p.csv --out s"
    with warnings.catch_warnings(action="always"):
        assert main(line.split()) == 0
    printed = sys.stdout.buffer.getvalue() + sys.stderr.buffer.getvalue()
    assert rb"\u017caba" in printed and rb"\x1b[31m.png" in printed and b"\x1b" not in printed


def test_a_suggested_command_is_quoted_for_cmd(command, monkeypatch):
    split_images(pets(Path("photos"), range(2)), "split", features=np.eye(8))
    monkeypatch.setattr("finet.cli.sys", type("Windows", (), vars(sys) | {"platform": "win32"}))
    assert '--model "my model" ' in command("fit", "split", "--out", "my model")
