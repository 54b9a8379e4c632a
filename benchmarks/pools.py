"""Real classes as the hidden subclasses of made-up coarse classes, with their features."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from finet.datasets.catalog import data_folder, read_dataset
from finet.datasets.imageset import ImageSet, class_ranks
from finet.nets.architectures import DEFAULT_BACKBONE
from finet.nets.backbone import Backbone, LoadedBackbone
from finet.split_folder.cache import contents_of, open_cache
from finet.subgroups.embedding import Embedding


@dataclass(frozen=True)
class Photographs:
    """The first `each` images of a dataset's first `classes` classes, as `backbone` sees them."""

    dataset: str
    classes: int
    each: int
    image_size: int | None = None
    backbone: str = DEFAULT_BACKBONE
    part: str = "train"
    exact: bool = True

    def __str__(self) -> str:
        size = f" at {self.image_size} px" if self.image_size else ""
        return f"{self.classes} classes of {self.dataset}, {self.backbone}{size}"

    def images(self) -> ImageSet:
        images = getattr(read_dataset(self.dataset, data_folder()), self.part)
        images = images.only(images.classes[: self.classes])
        return images.rows(class_ranks(images) < self.each)

    def embedded(self, images: ImageSet, device: str) -> np.ndarray:
        """The features of any images. They are cached under $FINET_RUNS."""
        folder = Path(os.environ.get("FINET_RUNS", "runs"))
        folder.mkdir(exist_ok=True)
        backbone = Backbone(name=self.backbone, image_size=self.image_size, exact=self.exact)
        with open_cache(folder / "subclasses.sqlite", is_writable=True) as cache:
            contents = contents_of(images, cache)
            blocks = Embedding(images, LoadedBackbone(backbone), device, False, cache, contents)
            return np.vstack(list(blocks))

    def features(self, device: str) -> tuple[np.ndarray, np.ndarray]:
        """Each image's features and class."""
        images = self.images()
        return self.embedded(images, device), images.labels


OBJECTS = Photographs("TINY", 24, 60)
BIRDS = Photographs("CUB", 16, 30)
MANY = Photographs("TINY", 8, 300)
SMALL_OBJECTS = Photographs("TINY", 24, 300, image_size=112)
SMALL_BIRDS = Photographs("CUB", 50, 30, image_size=112)


def pool(classes: int, seed: int) -> np.ndarray:
    """A coarse class for each of `classes` classes, with 2 to 8 in each."""
    rng, sizes = np.random.RandomState(seed), []
    while sum(sizes) != classes:
        sizes = [*sizes, rng.randint(2, 9)] if sum(sizes) < classes else []
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes))


def families(classes: Sequence[str]) -> np.ndarray:
    """A coarse class for each bird: the last word of its name, such as Albatross or Grebe."""
    return np.unique([name.rpartition("_")[2] for name in classes], return_inverse=True)[1]


def first(truth: np.ndarray, counts: int | np.ndarray) -> np.ndarray:
    """The rows of each real class's first images."""
    counts = np.broadcast_to(counts, truth.max() + 1)
    return np.hstack([np.flatnonzero(truth == label)[:n] for label, n in enumerate(counts)])


def is_found(group: np.ndarray, is_rare: np.ndarray) -> bool:
    """Whether the images `group` hold most of a rare subgroup, and mostly that."""
    return bool(group[is_rare].mean() > 0.5 and is_rare[group].mean() > 0.5)
