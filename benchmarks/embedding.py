"""From JPEG files to DINOv2's features, beside the plain loop of `transformers`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoImageProcessor, AutoModel

from benchmarks.common import Lines, timed
from finet.core.arrays import blocks
from finet.datasets.imageset import ImageSet
from finet.nets.architectures import DEFAULT_BACKBONE
from finet.nets.backbone import Backbone, LoadedBackbone
from finet.split_folder.cache import contents_of, open_cache
from finet.subgroups.embedding import Embedding

ROUNDS = 3


def _photographs(folder: Path, count: int, size: tuple[int, int]) -> ImageSet:
    """Different views of scikit-learn's two photographs. Large ones get a camera's noise."""
    rng, originals = np.random.default_rng(0), load_sample_images().images
    noise = rng.integers(-6, 7, (size[1], size[0], 3), np.int16) * (size[0] > 640)
    for number in range(count):
        left, top = rng.integers(140), rng.integers(52)
        view = Image.fromarray(originals[number % 2]).crop((left, top, left + 500, top + 375))
        pixels = (np.asarray(view.resize(size)) + noise).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return ImageSet.of(folder, [(f"{number}.jpg", "all") for number in range(count)])


def _ours(backbone: LoadedBackbone, images: ImageSet, device: str) -> np.ndarray:
    """All that `finet split` does for new images, with the checksums and the thumbnails."""
    with TemporaryDirectory() as folder, open_cache(Path(folder, "cache"), True) as cache:
        contents = contents_of(images, cache)
        return np.vstack(list(Embedding(images, backbone, device, False, cache, contents)))


class _Peer:
    def __init__(self, device: str):
        self.processor = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE)
        self.model = AutoModel.from_pretrained(DEFAULT_BACKBONE).to(device).eval()

    @torch.inference_mode()
    def __call__(self, images: ImageSet, batch_size: int) -> np.ndarray:
        parts = []
        for rows in blocks(len(images), batch_size):
            opened = [Image.open(images.path(row)).convert("RGB") for row in rows]
            inputs = self.processor(opened, return_tensors="pt").to(self.model.device)
            parts.append(self.model(**inputs).pooler_output.cpu())
        return torch.nn.functional.normalize(torch.cat(parts)).numpy()


def _compare(
    images: ImageSet, peer: _Peer, backbones: dict[str, LoadedBackbone], device: str
) -> Lines:
    ways = {
        "transformers, batches of 32": lambda: peer(images, 32),
        "transformers, batches of 4": lambda: peer(images, 4),
        **{name: lambda b=b: _ours(b, images, device) for name, b in backbones.items()},
    }
    rounds = [[timed(work) for work in ways.values()] for _ in range(ROUNDS)]
    seconds = np.median([[time for time, _ in each] for each in rounds], axis=0)
    for name, time, (_, features) in zip(ways, seconds, rounds[0], strict=True):
        cosine = (features * rounds[0][0][1]).sum(1).mean()
        ratios = f"{seconds[0] / time:.2f}x the first, {seconds[1] / time:.2f}x the second"
        rate = f"{len(images) / time:.1f} a second"
        yield f"  {name:28} {rate}, {ratios}; cosine {cosine:.3f}", cosine > 0.95


def run(device: str) -> Lines:
    peer = _Peer(device)
    backbones = {
        "finet, exact": LoadedBackbone(Backbone()),
        "finet, the default": LoadedBackbone(Backbone(exact=False)),
    }
    for backbone in backbones.values():
        backbone.embed(np.zeros((1, 256, 256, 3), np.uint8), torch.device(device))  # loads it
    for count, size in [(64, (500, 375)), (32, (4000, 3000))]:
        with TemporaryDirectory() as folder:
            yield f"{count} JPEG files of {size[0]} x {size[1]}", True
            yield from _compare(_photographs(Path(folder), count, size), peer, backbones, device)
