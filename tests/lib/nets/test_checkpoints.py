"""The user's own weights, and published ones."""

from argparse import Namespace
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from miniatures import class_folders, picture
from PIL import Image
from safetensors.torch import save_file

from finet import FinetError, FinetWarning, evaluate
from finet.nets.backbone import Backbone, LoadedBackbone
from finet.nets.building import zoo_backbone
from finet.nets.checkpoints import load_own_weights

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
    assert "no place for blocks.6" in command("split", photos, "--out", "s", *flags, status=2)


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


def small_stem():
    network = torchvision.models.resnet18()
    network.conv1 = torch.nn.Conv2d(3, 64, 3, bias=False)
    return network


@pytest.mark.parametrize(
    ("saved", "backbone", "message"),
    [
        (
            lambda: timm.create_model("test_vit", init_values=1),
            "test_vit",
            "no place for blocks.0.ls1",
        ),
        (lambda: timm.create_model("test_vit", pre_norm=True), "test_vit", "no place for norm_pre"),
        (lambda: timm.create_model("test_vit", reg_tokens=4), "test_vit", "no place for reg_token"),
        (small_stem, "resnet18", r"conv1.weight \(\(64, 3, 3, 3\) in place of \(64, 3, 7, 7\)"),
        (torchvision.models.resnet18, "resnet26", "other shapes for layer1.*It lacks layer1"),
        (lambda: timm.create_model("test_vit"), "resnet18", "names its tensors otherwise"),
    ],
)
def test_a_checkpoint_of_another_architecture_is_refused_with_what_differs(
    saved, backbone, message
):
    network = timm.create_model(backbone, num_classes=0)
    state = saved().state_dict()
    state |= {name: value for name, value in network.state_dict().items() if "vit" in backbone}
    torch.save(state, "mine.pt")
    with pytest.raises(FinetError, match=message):
        load_own_weights(network, Path("mine.pt"))


def test_every_tensor_is_loaded_known_or_reported(capsys):
    state = zoo_backbone("test_vit", 160, pretrained=False).state_dict()
    extras = dict.fromkeys(
        ["head.weight", "mask_token", "decoder_embed.bias", "queue"], torch.ones(1)
    )
    optimiser = {"state": {0: {"step": torch.ones(1)}}}
    torch.save({"model": state | extras, "model_ema": state, "optimizer": optimiser}, "mine.pt")
    with pytest.warns(FinetWarning, match="mine.pt has queue beside"):
        LoadedBackbone(Backbone(name="test_vit", weights="mine.pt")).network()
    printed = capsys.readouterr().err
    assert f"Loaded {len(state)} of the {2 * len(state) + 5} tensors" in printed
    assert "its part model." in printed and "not used: model_ema." in printed
    assert "mean 0.5,0.5,0.5 and std 0.5,0.5,0.5" in printed


def test_a_checkpoints_normalisation_can_be_set_and_is_remembered(command, small_backbone):
    split = ["split", class_folders(Path("photos"), "ab", 1), "--out", "split"]
    command(*split, *small_backbone)
    printed = command(*split, "-p", "mean", "0.4,0.3,0.2", "-p", "std", 0.25)
    assert "mean 0.4,0.3,0.2 and std 0.25,0.25,0.25" in printed and "Embedding 2" in printed
    assert "Embedding" not in command(*split)
    assert "std" in command(*split, "-p", "std", "0,1,1", status=2)


def test_evaluate_scores_real_weights_in_other_tools_layouts_as_it_does_by_name(resnet18):
    state = resnet18.state_dict()
    cut = torch.nn.Sequential(*list(resnet18.children())[:-1]).state_dict()
    torch.save(cut, "tutorial.pt")
    lightly = prefixed("backbone.", cut) | prefixed("backbone_momentum.", zeroed(cut))
    lightly |= {"projection_head.layers.0.weight": torch.ones(2, 2)}
    torch.save({"state_dict": lightly, "hyper_parameters": Namespace(lr=1)}, "lightly.ckpt")
    moco = prefixed("module.encoder_q.", state) | prefixed("module.encoder_k.", zeroed(state))
    torch.save({"state_dict": moco | {"module.queue": torch.ones(2, 2)}}, "moco.pth.tar")
    save_file(prefixed("_orig_mod.", state), "accelerate.safetensors")
    files = ["tutorial.pt", "lightly.ckpt", "moco.pth.tar", "accelerate.safetensors"]
    for part, count in [("train", 6), ("test", 12)]:
        class_folders(Path("photos", part), "abcdef", count)
    names = ["resnet18.a1_in1k", *(f"resnet18.a1_in1k={file}" for file in files)]
    results = evaluate(names, ["photos"], "out", image_size=32, probe_c=1).results
    assert results.scores.score.nunique() == 1 and 30 < results.scores.score[0] < 100
    assert (results.replicates == results.replicates[0]).all()
