"""Exact and approximate features, which a folder never mixes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from miniatures import pets, picture
from PIL import Image
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

from finet import FinetError, embed_images, export_model, fit_classifier, split_images
from finet.core import errors
from finet.datasets.images import read_image
from finet.nets.architectures import Architecture
from finet.nets.building import build_network, seeded
from finet.nets.embedder import embedder


@pytest.fixture(autouse=True)
def dinov2(tmp_path, monkeypatch):
    """A very small DINOv2 in the folder `dino`, which has as many patches as the real one."""
    monkeypatch.chdir(tmp_path)
    pets(Path("photos"), range(4))
    config = Dinov2Config(
        hidden_size=64, num_attention_heads=1, num_hidden_layers=4, patch_size=2, image_size=32
    )
    with seeded(0):
        Dinov2Model(config).save_pretrained("dino")
    BitImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained("dino")


def embedded(run):
    embed_images("photos", run, "features.npz")
    return np.load("features.npz")["features"]


def test_a_new_split_is_approximate_and_a_backbone_by_name_is_exact():
    quick = split_images("photos", "quick", backbone="dino").features
    exact = split_images("photos", "exact", backbone="dino", exact=True).features
    assert np.allclose(embedded("dino"), exact, atol=1e-6)
    assert np.array_equal(embedded("quick"), quick)
    assert not np.allclose(quick, exact, atol=1e-6) and (quick * exact).sum(1).min() > 0.95


def test_a_record_that_does_not_say_stays_exact_even_if_its_backbone_is_named_again():
    exact = split_images("photos", "split", backbone="dino", exact=True).features
    record = json.loads(Path("split/split.json").read_text())
    del record["features"]["exact"], record["architecture"]
    Path("split/split.json").write_text(json.dumps(record))
    Path("split/stages/images.sqlite").unlink()
    assert np.array_equal(split_images("photos", "split", backbone="dino").features, exact)
    assert not np.allclose(split_images("photos", "split", exact=False).features, exact, atol=1e-6)


def test_edited_groups_keep_the_precision_that_made_them():
    split_images("photos", "split", backbone="dino")
    sheet = Path("split/labels.csv")
    sheet.write_text(sheet.read_text().replace("_1\n", "_mine\n"))
    with pytest.raises(FinetError, match="was edited"):
        split_images("photos", "split", exact=True)


def test_a_changed_processor_is_noticed_despite_the_record():
    before = split_images("photos", "split", backbone="dino").features
    BitImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained("dino")
    after = split_images("photos", "split").features
    assert np.array_equal(after, split_images("photos", "fresh", backbone="dino").features)
    assert not np.allclose(after, before)


@pytest.mark.parametrize("pooling", ["usual", "class", "mean"])
def test_the_exact_shortcut_keeps_the_networks_pooling(pooling):
    network = build_network(
        Architecture(name=str(Path("dino").absolute()), crop=32, pooling=pooling), 2
    ).eval()
    images = torch.randn(2, 3, 32, 32)
    expected = torch.nn.functional.normalize(network.backbone(images))
    assert torch.allclose(embedder(network, "penultimate", True)(images), expected, atol=1e-5)


@pytest.mark.slow
def test_merged_patches_survive_an_export():
    split_images("photos", "split", backbone="dino")
    fit_classifier("split", "model")
    assert export_model("model", "shipped") < 0.001


def test_a_large_jpeg_is_reduced_upright_and_no_further_than_asked():
    picture(Path("large.png"), "day", size=(2100, 1100))
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.open("large.png").save("large.jpg", exif=turned)
    assert read_image("large.jpg", least_side=512).size == (550, 1050)
    assert read_image("large.jpg").size == (1100, 2100)
    assert read_image("large.png", least_side=512).size == (2100, 1100)


def test_embedding_has_one_bar_which_counts_images(monkeypatch):
    bars, make = [], errors.tqdm
    monkeypatch.delenv("FINET_QUIET", raising=False)
    monkeypatch.setattr(errors, "tqdm", lambda *a, **k: bars.append(make(*a, **k)) or bars[-1])
    count = len(split_images("photos", "split", backbone="dino").features)
    (bar,) = [bar for bar in bars if bar.desc not in ("fingerprinting", "splitting")]
    assert (bar.desc, bar.n, bar.total, bar.unit) == ("embedding", count, count, " images")
