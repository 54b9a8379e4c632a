"""The user's own weights, and published ones."""

from argparse import Namespace
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from miniatures import class_folders, picture
from PIL import Image

from finet.nets.backbone import Backbone, LoadedBackbone

pytestmark = pytest.mark.filterwarnings("always::finet.core.errors.FinetWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Trap:
    """Writes a file if it is ever unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("executed").absolute(),)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def zeroed(state):
    return {name: 0 * value for name, value in state.items()}


CHECKPOINTS = {
    "Lightning": lambda s: {"state_dict": prefixed("model.", s), "hparams": {"data": Path("x")}},
    "timm": lambda s: {"state_dict_ema": zeroed(s), "state_dict": s, "args": Namespace(lr=0.1)},
    "DataParallel": lambda s: {"model_state_dict": prefixed("module.", s), "top1": np.float64(3)},
    "compiled": lambda s: prefixed("_orig_mod.", s),
    "with an optimiser": lambda s: {
        "model": s,
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
    },
    "with a history": lambda s: {"model": s, "losses": deque([0.5, 0.4], maxlen=9)},
    "with code": lambda s: {"state_dict": s, "callback": Trap()},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_training_scripts_checkpoint_loads_and_runs_no_code(command, kind):
    state = timm.create_model("test_vit", num_classes=7).state_dict()
    torch.save(state, "plain.pt")
    torch.save(CHECKPOINTS[kind](state), "last.ckpt")
    class_folders(Path("photos"), "ab", 1)
    features = []
    for name in ("plain.pt", "last.ckpt"):
        flags = ["--backbone", "test_vit", "--weights", name, "-p", "image_size", 48]
        command("split", "photos", "--out", "split", *flags)
        features += [np.load(file) for file in Path("split/stages").glob("*.npy")]
    assert np.array_equal(*features) and not Path("executed").exists()


def test_a_checkpoint_in_the_format_before_torch_1_6_loads():
    state = timm.create_model("test_vit").state_dict()
    torch.save(
        {"model": state, "top1": np.float64(3)}, "old.pt", _use_new_zipfile_serialization=False
    )
    loaded = LoadedBackbone(Backbone(name="test_vit", weights="old.pt")).model.state_dict()
    assert any(torch.equal(weights, state["cls_token"]) for weights in loaded.values())


def test_a_deeper_networks_checkpoint_is_not_cut_down(command):
    torch.save(timm.create_model("test_vit", depth=7).state_dict(), "deep.pt")
    flags = ["--backbone", "test_vit", "--weights", "deep.pt"]
    photos = class_folders(Path("photos"), "a", 1)
    assert "deeper network" in command("split", photos, "--out", "s", *flags, status=2)


def test_two_networks_in_one_checkpoint_are_ambiguous(command):
    state = timm.create_model("test_vit").state_dict()
    torch.save({"student": state, "teacher": state}, "dino.pt")
    flags = ["--backbone", "test_vit", "--weights", "dino.pt"]
    photos = class_folders(Path("photos"), "a", 1)
    assert "student., teacher." in command("split", photos, "--out", "s", *flags, status=2)


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "hf_hub:timm/resnet18.a1_in1k"])
def test_timms_names_on_the_hub_mean_the_same_network(resnet18, name):
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
    cpu = torch.device("cpu")
    expected = LoadedBackbone(Backbone(name="resnet18.a1_in1k", image_size=32)).embed(pixels, cpu)
    assert np.array_equal(
        LoadedBackbone(Backbone(name=name, image_size=32)).embed(pixels, cpu), expected
    )


def test_the_default_backbone_gives_what_transformers_does(command):
    from transformers import AutoImageProcessor, AutoModel

    try:
        model = AutoModel.from_pretrained("facebook/dinov2-small")
    except OSError as error:
        pytest.skip(f"cannot download facebook/dinov2-small: {type(error).__name__}")
    picture(Path("photos/a/wide.png"), "a", size=(400, 300))
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    inputs = processor(Image.open("photos/a/wide.png"), return_tensors="pt")
    expected = torch.nn.functional.normalize(model(**inputs).pooler_output).detach().numpy()
    command("split", "photos", "--out", "split")
    (stored,) = Path("split/stages").glob("*.npy")
    assert (np.load(stored) * expected).sum() > 0.995
