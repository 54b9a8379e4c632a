"""Real processes, really killed."""

import errno
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from finet import Results, load_model
from finet.cli import main
from finet.nets.architectures import Architecture
from finet.nets.building import build_network, seeded
from finet.nets.recipe import Recipe
from finet.nets.training import Learner, Training
from finet.study.collect import collect
from finet.study.study import Study

FINET = [sys.executable, "-m", "finet"]
STUDY = """
import sys
from finet import Study
Study(sys.argv[1], out=sys.argv[2], **eval(sys.argv[3])).run()
"""


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def weights(run, method):
    return torch.cat([value.flatten() for value in load_model(run, method).state_dict().values()])


def start_study(profile, out, **parameters):
    command = [
        sys.executable,
        "-c",
        STUDY,
        profile,
        out,
        repr({"device": "cpu", "workers": 1} | parameters),
    ]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "stop",
    [signal.SIGKILL, signal.SIGINT],
    ids=["kill -9", "Ctrl-C"],
)
@pytest.mark.slow
def test_a_stopped_run_carries_on_to_the_same_scores(tiny, tmp_path, stop, capsys):
    flags = [
        "--profile",
        tiny,
        "--out",
        tmp_path / "run",
        "--device",
        "cpu",
        "--seeds",
        "2",
        "--methods",
        "SpeNet",
    ]
    flags += ["-p", "epochs", "150", "-p", "checkpoint_seconds", "0", "-p", "workers", "2"]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        [*FINET, "reproduce", *flags], stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        wait_for(lambda: list(tmp_path.glob("run/stages/network/*/checkpoint.safetensors")))
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        messages = process.communicate()[1]
    wait_for(
        lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family), 30
    )
    if stop == signal.SIGINT:
        assert process.returncode == 130 and "Traceback" not in messages
        assert [path.name for path in tmp_path.glob("run/notebooks/*.ipynb*")] == ["00_data.ipynb"]

    same = {"device": "cpu", "seeds": 2, "methods": "SpeNet", "epochs": 150, "workers": 1}
    resumed, unbroken = (
        collect(Study(tiny, out=tmp_path / out, **same)) for out in ("run", "unbroken")
    )
    assert "Carrying on from step" in capsys.readouterr().err
    assert resumed.scores.equals(unbroken.scores)
    assert [n["curve"] for n in resumed.run["networks"]] == [
        n["curve"] for n in unbroken.run["networks"]
    ]
    assert torch.equal(
        weights(tmp_path / "run", "SpeNet"), weights(tmp_path / "unbroken", "SpeNet")
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("corrupt", [False, True])
def test_resuming_restores_the_optimiser_and_dropout(tmp_path, monkeypatch, optimizer, corrupt):
    architecture, cpu = (
        Architecture(name="alexnet", size=70, crop=67, hidden=(8, 8)),
        torch.device("cpu"),
    )
    images, labels = (
        torch.randint(256, (8, 70, 70, 3), dtype=torch.uint8).numpy(),
        torch.arange(8).numpy() % 2,
    )
    recipe, step = (
        Recipe(steps=4, batch_size=2, learning_rate=1e-3, optimizer=optimizer),
        Learner.step,
    )

    def fit(checkpoint=None):
        with seeded(0):
            network = build_network(architecture, 2)
        training = Training(architecture, recipe, checkpoint=checkpoint, checkpoint_seconds=0)
        curve = training.run(network, images, labels, cpu)
        return curve, torch.cat([value.flatten() for value in network.parameters()])

    expected, calls = fit(), iter([step, step])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Learner, "step", lambda *args: next(calls)(*args))
        fit(tmp_path / "checkpoint")
    if corrupt:
        (tmp_path / "checkpoint").write_bytes((tmp_path / "checkpoint").read_bytes()[:-100])
    curve, found = fit(tmp_path / "checkpoint")
    assert curve == expected[0] and torch.equal(found, expected[1])


def test_a_full_disk_loses_nothing(tiny, tmp_path, monkeypatch, capsys):
    def command(out):
        return [
            "train",
            str(tmp_path / "shapes"),
            "--out",
            str(tmp_path / out),
            "--device",
            "cpu",
            "-p",
            "epochs",
            "5",
            "-p",
            "checkpoint_seconds",
            "0",
        ]

    write, room = Path.write_bytes, iter(range(2))

    def filling(path, content):
        if path.suffix == ".safetensors" and next(room, None) is None:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        assert main(command("run")) == 1
    assert "Free some space" in capsys.readouterr().err and not list(tmp_path.rglob(".partial-*"))
    assert main(command("run")) == 0 and "Carrying on from step 2" in capsys.readouterr().err
    assert main(command("unbroken")) == 0
    assert torch.equal(
        weights(tmp_path / "run", "SpeFiNet"), weights(tmp_path / "unbroken", "SpeFiNet")
    )


@pytest.mark.slow
def test_two_processes_train_one_network(tiny, tmp_path):
    same = {"device": "cpu", "methods": "SpeNet", "epochs": 10}
    alone, shared = (
        collect(Study(tiny, out=tmp_path / str(n), processes=n, **same)).run["networks"][0]
        for n in (1, 2)
    )
    assert shared["environment"]["processes"] == 2 and len(shared["curve"]["loss"]) == 10
    assert shared["curve"] != alone["curve"]  # batch norm sees half a batch
    assert (
        shared["validation_accuracy"] > 50
        and shared["curve"]["loss"][-1] < shared["curve"]["loss"][0]
    )


@pytest.mark.slow
def test_workers_sharing_a_folder_train_nothing_twice(tiny, tmp_path, trained):
    workers = [start_study(tiny, tmp_path / "run", seeds=2, epochs=30) for _ in range(2)]
    built = []
    while any(worker.poll() is None for worker in workers):
        built += trained()
        time.sleep(0.05)
    assert [worker.wait() for worker in workers] == [0, 0]
    assert len(built + trained()) == 6
    assert len(Results.load(tmp_path / "run").scores) == 8
