"""Networks from timm and torchvision, and the images that they are given."""

import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from miniatures import class_folders
from PIL import Image

from finet import FinetError
from finet.config.parameters import configure
from finet.core.arrays import RowFiles, save_array
from finet.models.loading import Preprocess
from finet.nets.architectures import Architecture
from finet.nets.building import build_network
from finet.nets.features import Features
from finet.pipeline.features import features_version


def test_a_strided_pointwise_stem_trains_on_the_cpu(tmp_path):
    """In channels-last layout this one ends the process with a segmentation fault."""
    code = """
import numpy as np, torch
from finet.nets.architectures import Architecture
from finet.nets.building import Layers
from finet.nets.recipe import Recipe
from finet.nets.training import Training
nn = torch.nn
torch.set_num_threads(2)
network = Layers(nn.Conv2d(3, 48, 1, 2, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
training = Training(Architecture(size=224, crop=224), Recipe(steps=3, batch_size=4))
training.run(network, np.ones((4, 224, 224, 3), np.uint8), np.arange(4), torch.device("cpu"))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.slow
def test_mobileone_trains_on_the_cpu(tmp_path):
    command = [sys.executable, "-m", "finet", "train", class_folders(tmp_path / "photos", "ab", 4)]
    command += ["--out", tmp_path / "run", "--network", "mobileone_s0", "--device", "cpu"]
    assert subprocess.run([*command, "-p", "epochs", "1", "-p", "batch_size", "4"]).returncode == 0


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("swin_tiny_patch4_window7_224", "backbone.layers.2"),
        ("torchvision/swin_t", "backbone.features.5"),
    ],
)
def test_swins_inner_maps_are_pooled_over_space(name, layer):
    architecture = Architecture(name=name, size=224, crop=224)
    model = Features(build_network(architecture, 2), layer).eval()
    with torch.no_grad():
        assert model(torch.zeros(1, 3, 224, 224)).shape == (1, 384 * 4 * 4)
    assert features_version(architecture, layer) == 2  # so a cache of the wrong ones is not used


def test_a_layer_that_mixes_up_the_images_is_refused():
    network = build_network(Architecture(name="swin_tiny_patch4_window7_224", size=64, crop=64), 2)
    with pytest.raises(FinetError, match="one array for each image"):
        Features(network, "backbone.layers.0.blocks.0.attn")(torch.zeros(1, 3, 64, 64))


@pytest.mark.parametrize(
    ("interpolation", "crop_mode"),
    [("bicubic", "center"), ("bilinear", "center"), ("bicubic", "squash"), ("bicubic", "border")],
)
def test_a_pretrained_network_gets_the_images_that_timm_gives_it(interpolation, crop_mode):
    configs = {name: timm.get_pretrained_cfg(name) for name in timm.list_pretrained()}
    name, config = next(
        (name, config)
        for name, config in configs.items()
        if (config.interpolation, config.crop_mode) == (interpolation, crop_mode) and "." in name
    )
    architecture = configure("demo", network=name)[0].settings["main"].network
    noise = np.random.default_rng(0).integers(256, size=(40, 80, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize((4 * architecture.size, 2 * architecture.size))
    theirs = timm.data.create_transform(**timm.data.resolve_data_config(config.to_dict()))(image)

    def gap(architecture):
        return (Preprocess(architecture)(image) - theirs).abs().mean()

    other = "bilinear" if interpolation == "bicubic" else "bicubic"
    assert gap(architecture) < 0.002 < gap(architecture.changed(interpolation=other))


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.data())
def test_rows_read_from_files_are_the_rows_of_the_joined_array(tmp_path_factory, lengths, data):
    folder = tmp_path_factory.mktemp("rows")
    whole = np.arange(sum(lengths) * 6, dtype=np.int16).reshape(-1, 2, 3)
    paths = [folder / f"{number}.npy" for number in range(len(lengths))]
    for path, part in zip(paths, np.split(whole, np.cumsum(lengths)[:-1]), strict=True):
        save_array(path, part)
    rows = np.array(data.draw(st.lists(st.integers(0, len(whole) - 1), min_size=1)))
    found = np.empty((len(rows), 2, 3), np.int16)
    RowFiles(*paths).read(rows, found)
    assert np.array_equal(found, whole[rows])
