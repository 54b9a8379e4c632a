"""Other people's models give the features that their own families define."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from miniatures import class_folders, picture
from PIL import Image
from torch import nn

from finet import FinetError, FinetWarning, Study, split_images, train_images
from finet.nets.backbone import Backbone, LoadedBackbone
from finet.nets.batches import normalise
from finet.nets.building import seeded

SMALL = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "intermediate_size": 8}
SMALL |= {"num_hidden_layers": 1, "num_attention_heads": 2}
PIXELS = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(kind, processor=True, **config):
    """A small model of this class with random weights, and its folder."""
    folder, kind = Path(kind).absolute(), getattr(transformers, kind)
    with seeded(0):
        model = kind(kind.config_class(**config)).eval()
    model.save_pretrained(folder)
    if processor:
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return model, str(folder)


def embedded(folder):
    backbone = LoadedBackbone(Backbone(name=str(folder)))
    inputs = normalise(torch.tensor(PIXELS), backbone.architecture)
    with torch.no_grad():
        return backbone.model(inputs), inputs


def test_vit_mae_sees_every_patch():
    model, folder = saved("ViTMAEModel", **SMALL)
    features, inputs = embedded(folder)
    model.config.mask_ratio = 0.0
    expected = model(inputs).last_hidden_state[:, 0]
    assert torch.allclose(features, nn.functional.normalize(expected), atol=1e-5)
    assert torch.equal(features, embedded(folder)[0])


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("ViTForImageClassification", SMALL),
        ("IJepaForImageClassification", SMALL),
        ("Data2VecVisionForImageClassification", SMALL),
        ("BeitForImageClassification", SMALL),
        ("CvtForImageClassification", {"embed_dim": [4, 6, 12], "depth": [1, 2, 3]}),
    ],
)
def test_pooling_is_that_of_the_familys_own_classifier(kind, config):
    model, folder = saved(kind, **config)
    features, inputs = embedded(folder)
    model.classifier = model.layernorm = nn.Identity()
    expected = nn.functional.normalize(model(inputs).logits)
    assert torch.allclose(features, expected, atol=1e-5)


def test_a_backbone_whose_passes_differ_is_refused(tiny, small_backbone, monkeypatch):
    monkeypatch.setattr(nn.Dropout, "forward", lambda _, values: nn.functional.dropout(values))
    photos = class_folders(Path("photos"), "a", 2)
    with pytest.raises(FinetError, match="other features each time"):
        split_images(photos, "split", backbone="test_vit", weights=small_backbone[3], image_size=32)
    noisy = {"Noisy": lambda pipeline: pipeline.frozen(nn.Sequential(nn.Flatten(), nn.Dropout()))}
    with pytest.raises(FinetError, match="other features each time"):
        Study(tiny, own_methods=noisy, methods="Noisy").check()


def test_a_folder_without_a_processor_needs_only_an_image_size():
    _, folder = saved("ViTForImageClassification", processor=False, **SMALL)
    photos = class_folders(Path("photos"), "a", 2)
    with pytest.raises(FinetError, match=r"no preprocessor_config\.json.*give image_size"):
        split_images(photos, "split", backbone=folder)
    with pytest.warns(FinetWarning, match="ImageNet's mean"):
        found = split_images(photos, "split", backbone=folder, image_size=32)
    assert found.features.shape == (2, 16)


def test_naflex_is_refused_with_a_model_that_works():
    _, folder = saved("ViTModel", processor=False, **SMALL)
    transformers.Siglip2ImageProcessor().save_pretrained(folder)
    with pytest.raises(FinetError, match="siglip2-base-patch16-224"):
        LoadedBackbone(Backbone(name=str(folder)))


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
@pytest.mark.slow
def test_two_processes_train_a_model_with_weights_that_get_no_gradient():
    _, folder = saved("Dinov2Model", **SMALL)
    photos = class_folders(Path("photos"), "ab", 4)
    options = {"steps": 3, "batch_size": 4, "processes": 2, "device": "cpu", "methods": "SpeNet"}
    assert train_images(photos, "run", network=folder, **options).outputs.tolist() == [2]


def test_wide_images_are_pointed_out_and_can_be_seen_whole():
    _, folder = saved("ViTModel", processor=False, **SMALL)
    crop = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    transformers.BitImageProcessor(**crop).save_pretrained(folder)
    for path in class_folders(Path("photos"), "ab", 3).glob("*/*"):
        picture(path, path.parent.name, size=(32, 32))
        strip = Image.new("RGB", (160, 32), "white")
        strip.paste(Image.open(path))
        strip.save(path)
    with pytest.warns(FinetWarning) as caught:
        split_images("photos", "split", backbone=folder)
    said = " ".join(str(warning.message) for warning in caught)
    assert (
        "-p whole_image true" in said and "5 pairs, different images have the same features" in said
    )
    assert split_images("photos", "split", whole_image=True).warnings == []
    with pytest.warns(FinetWarning, match="whole_image"):
        train_images("photos", "run", network=folder, steps=1, methods="SpeNet")
    network = Study("mini", whole_image="true").profile.settings["main"].network
    assert network.border and network.size == network.crop


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_weights_that_were_saved_over_are_trained_from_anew():
    model, folder = saved("ViTModel", **SMALL)
    class_folders(Path("images"), "ab", 4)

    def networks():
        train_images("images", "run", finer_classes="turned", network=folder, epochs=1, workers=1)
        return len(list(Path("run").glob("stages/network/*/stage.json")))

    assert networks() == 2
    model.save_pretrained(folder)
    assert networks() == 2
    nn.init.zeros_(model.embeddings.cls_token)
    model.save_pretrained(folder)
    assert networks() == 4
