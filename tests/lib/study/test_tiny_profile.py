"""The profile for one ordinary GPU, and the notebook that runs it on Colab."""

import subprocess
import sys

import pytest
import torch
from simulated_gpu import Simulation
from torch.utils.flop_counter import FlopCounterMode

from finet import Results, Study
from finet.methods.names import ROWS
from finet.nets.building import build_network

SHORTER = """
base = "tiny"
threads = 1
[datasets.TINY]
train_per_class = 34
test_per_class = 2
[datasets.CA101]
classes = 10
train_per_class = 3
test_per_class = 1
[datasets.CUB]
classes = 10
train_per_class = 3
test_per_class = 1
[datasets.FLO]
classes = 10
train_per_class = 3
test_per_class = 1
[settings.main]
seeds = 1
recipe = { steps = 6, batch_size = 32 }
split = { n_clusters = 6, min_size = 3 }
probe = { C = [0.1, 1] }
[settings.deep]
seeds = 1
[settings.epochs-10]
recipe = { steps = 2 }
"""


def test_the_operations_in_the_manuals_budget():
    """docs/gpu.md works out the time on a T4 from these."""
    settings = Study("tiny").profile.settings
    for name, billions in [("main", 0.80), ("deep", 0.60)]:
        architecture = settings[name].network
        network = build_network(architecture, 200)
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(2, 3, architecture.crop, architecture.crop)).sum().backward()
        assert counter.get_total_flops() / 2e9 == pytest.approx(billions, abs=0.01)
    assert any(
        isinstance(part, torch.nn.Dropout)
        for part in build_network(settings["main"].network, 2).modules()
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_shortened_tiny_goes_from_photographs_to_the_report(
    photographs, tmp_path, monkeypatch, device
):
    data = photographs(
        "tiny-imagenet-200", "caltech101", "CUB_200_2011", "flowers-102", "basic_levels.txt"
    )
    (tmp_path / "shorter.toml").write_text(SHORTER)
    command = [sys.executable, "-m", "finet", "reproduce", "--profile", tmp_path / "shorter.toml"]
    command += ["--data", data, "--out", tmp_path / "run", "--device", device]
    if device == "cuda":
        for name, value in Simulation(count=2, precision="float16").environment().items():
            monkeypatch.setenv(name, value)
    subprocess.run(command, check=True)

    results = Results.load(tmp_path / "run")
    absent = set(results.run["absent"]["main"])
    assert absent - {"WhatMakes"} == {"SPV-specific", "SPV-generic"}  # WhatMakes needs WordNet
    assert set(results.methods("main")) >= {*ROWS["table1"], *ROWS["table_s2"]} - absent
    assert results.methods("deep") == ROWS["table2"] and results.scores.score.notna().all()
    devices = {network["environment"]["device"] for network in results.run["networks"]}
    assert devices == {"CPU" if device == "cpu" else "Simulated GPU"}
    assert (tmp_path / "run/report.html").read_text("utf-8").count("<figure id") == 13


def test_dropout_reaches_the_alexnet_and_passes_the_darknet_by():
    settings = Study("tiny", dropout=0.3).profile.settings
    assert (settings["main"].network.dropout, settings["deep"].network.dropout) == (0.3, None)
