"""Real classes as the hidden subclasses of made-up coarse classes, with their features."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from finet.datasets.catalog import data_folder, read_dataset
from finet.datasets.imageset import ImageSet, class_ranks
from finet.nets.hub import DEFAULT_BACKBONE
from finet.split_folder.cache import contents_of, open_cache
from finet.subgroups.backbones import Backbone
from finet.subgroups.embedding import embed, feature_blocks


@dataclass(frozen=True)
class Photographs:
    """The first `each` images of the first `classes` classes of a dataset."""

    dataset: str
    classes: int
    each: int

    def __str__(self) -> str:
        return f"{self.dataset}, {self.each} a subclass"

    def images(self) -> ImageSet:
        images = read_dataset(self.dataset, data_folder()).train
        images = images.only(images.classes[: self.classes])
        return images.rows(class_ranks(images) < self.each)

    def features(self, device: str, name: str = DEFAULT_BACKBONE) -> tuple[np.ndarray, np.ndarray]:
        """Each image's features and class. They are cached under $FINET_RUNS."""
        images = self.images()
        return embedded(images, device, name), images.labels


OBJECTS = Photographs("TINY", 24, 60)
BIRDS = Photographs("CUB", 16, 30)


def embedded(images: ImageSet, device: str, name: str = DEFAULT_BACKBONE) -> np.ndarray:
    folder = Path(os.environ.get("FINET_RUNS", "runs"))
    folder.mkdir(exist_ok=True)
    backbone = Backbone(name)
    with open_cache(folder / "subclasses.sqlite") as cache:
        contents = contents_of(images, cache)
        rows = embed(cache, images, contents, backbone, torch.device(device))
        return np.vstack(list(feature_blocks(cache, contents, backbone, rows)))


def pool(classes: int, seed: int) -> np.ndarray:
    """A coarse class for each of `classes` classes, with 2 to 8 in each."""
    rng, sizes = np.random.RandomState(seed), []
    while sum(sizes) != classes:
        sizes = [*sizes, rng.randint(2, 9)] if sum(sizes) < classes else []
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
