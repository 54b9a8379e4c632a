"""Finer classes by quarter-turns."""

import numpy as np
import pytest
import torch
from PIL import Image

from finet import FinetError, load_classifier, load_model, train_images
from finet.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
QUICK = {"epochs": 12, "batch_size": 16, "learning_rate": 0.02, "image_size": 12}


@pytest.fixture
def skies(tmp_path):
    """Noisy pictures with a red or a blue band at the top, so that each has an upright."""
    rng = np.random.default_rng(0)
    for name, channel in [("dawn", 0), ("noon", 2)]:
        (tmp_path / "skies" / name).mkdir(parents=True)
        for number in range(32):
            pixels = rng.integers(0, 60, (12, 12, 3), np.uint8)
            pixels[:5, :, channel] = 240
            Image.fromarray(pixels).save(tmp_path / "skies" / name / f"{number}.png")
    return tmp_path / "skies"


def assert_names_class_and_turn(run, skies):
    finet = load_classifier(run, "FiNet")
    for name in ("dawn", "noon"):
        image = Image.open(skies / name / "0.png")
        for degrees in (0, 90, 180, 270):
            output = finet(finet.preprocess(image.rotate(degrees))[None]).argmax()
            assert finet.classes[output] == f"{name}_{degrees}deg"
            assert finet.parents[output] == name


def test_the_command_trains_a_finet_that_tells_class_and_turn(skies, tmp_path):
    command = ["train", str(skies), "--out", str(tmp_path / "run"), "--finer-classes", "Turned"]
    for name, value in QUICK.items():
        command += ["-p", name, str(value)]
    assert main([*command, "--device", "cpu"]) == 0
    assert_names_class_and_turn(tmp_path / "run", skies)


def test_so_does_a_gpu(skies, tmp_path, gpu):
    train_images(
        skies, tmp_path / "run", finer_classes="turned", device=str(gpu), workers=1, **QUICK
    )
    assert_names_class_and_turn(tmp_path / "run", skies)


def test_it_shares_spenet_with_bucbam_and_becomes_the_default_model(skies, tmp_path, trained):
    run, quick = tmp_path / "run", QUICK | {"epochs": 1, "device": "cpu"}
    train_images(skies, run, **quick)
    assert "SpeNet" in trained()
    assert train_images(skies, run, finer_classes="turned", **quick).outputs.tolist() == [2, 8]
    assert trained() == ["FiNet Turned"]
    default, turned = load_model(run), load_model(run, "SpeFiNet Turned")
    assert all(map(torch.equal, default.parameters(), turned.parameters()))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"finer_classes": "turnd"}, "Did you mean 'turned'"),
        ({"finer_classes": "turned", "labels": "labels.csv"}, "both give finer classes"),
    ],
)
def test_an_unclear_choice_is_refused(skies, tmp_path, arguments, message):
    with pytest.raises(FinetError, match=message):
        train_images(skies, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()
