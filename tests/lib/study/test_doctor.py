"""Nobody gets the CPU by accident."""

import os
import sys

import pytest
import torch
from simulated_gpu import Simulation

from finet import FinetError, FinetWarning, Study
from finet.cli import main
from finet.core.devices import describe_device, pick_device
from finet.study import doctor


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Installs an nvidia-smi that reports one card, which torch does not see."""

    def install(name, version, capability, built_for):
        answers = {"name": name, "driver_version": version, "compute_cap": capability}
        script = tmp_path / "nvidia-smi"
        script.write_text(f"#!{sys.executable}\nimport sys\nprint({answers}[sys.argv[1][12:]])")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", built_for)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)

    return install


@pytest.mark.parametrize(
    ("card", "advice"),
    [
        (
            ("Tesla T4", "550.54.15", "7.5", "13.0"),
            "needs driver 580. Install torch and torchvision built for CUDA 12.6",
        ),
        (("Tesla V100", "580.65", "7.0", "13.0"), "dropped the Tesla V100"),
        (
            ("RTX 4060", "581.15", "8.9", None),
            "has no CUDA. Install torch and torchvision built for CUDA 13",
        ),
        (("Tesla P100", "470.82", "[N/A]", "12.6"), "Driver 470.82 is too old"),
    ],
)
def test_an_unusable_gpu_is_named_with_its_remedy(driver, capsys, card, advice):
    driver(*card)
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert f"{card[0]}, driver {card[1]}" in report and advice in report and "on: CPU" in report
    assert main(["doctor", "--device", "cuda"]) == 2
    assert f"cannot use this machine's {card[0]}" in describe_device(pick_device())


def test_a_gpu_that_is_counted_but_cannot_compute_is_not_picked(monkeypatch):
    ones = torch.ones

    def failing_on_the_gpu(*shape, device=None):
        if device is not None and device.type == "cuda":
            raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")
        return ones(*shape, device=device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", failing_on_the_gpu)
    with pytest.warns(FinetWarning, match="Using the CPU.*too old"):
        assert pick_device().type == "cpu"
    with pytest.raises(FinetError, match=r"too old\. Run `finet doctor`"):
        pick_device("cuda")


def test_a_gpu_is_checked_and_a_wrong_answer_fails(simulated, monkeypatch, capsys):
    simulated(Simulation(precision="float16"))
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert report.count("agrees") == len(doctor.CHECKS) and "trains in float16" in report

    for name in set(doctor.CHECKS) - {"features"}:
        monkeypatch.delitem(doctor.CHECKS, name)
    convolve = torch.nn.Conv2d.forward
    monkeypatch.setattr(
        torch.nn.Conv2d, "forward", lambda self, x: convolve(self, x) + 0.1 * x.is_cuda
    )
    assert main(["doctor"]) == 1 and "features   DISAGREES" in capsys.readouterr().out


def test_apples_gpu_is_offered_but_not_taken(simulated, capsys):
    simulated(Simulation("mps"))
    assert pick_device().type == "cpu" and "finet doctor" in describe_device(pick_device())
    assert main(["doctor"]) == 0
    assert "add --device mps" in capsys.readouterr().out


def test_every_run_and_dry_run_names_its_device(tiny, tmp_path, capsys):
    images, run = str(tmp_path / "shapes"), str(tmp_path / "run")
    for command in (
        ["reproduce", "--profile", str(tiny), "--out", run, "--dry-run"],
        ["train", images, "--out", run, "-p", "steps", "1"],
        ["split", images, "--out", str(tmp_path / "split"), "--backbone", run],
        ["embed", images, "--run", run, "--out", f"{run}.npz"],
    ):
        assert main([*command, "--device", "cpu"]) == 0
        assert "Device: CPU" in "".join(capsys.readouterr())
    Study(tiny, out=run, methods="Untrained", device="cpu").run()
    assert "Device: CPU" in capsys.readouterr().err
