"""Augmented 227-pixel batches from 500-pixel JPEGs, beside ImageFolder and DataLoader."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from scipy.stats import chi2_contingency
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.common import Lines, isolated, timed
from finet.core.arrays import RowFiles
from finet.core.devices import cores
from finet.datasets.folders import read_class_folders
from finet.datasets.images import Square
from finet.datasets.packed import IMAGES, pack
from finet.nets.architectures import Architecture
from finet.nets.batches import normalise, random_crops, stream

ALEXNET, BATCH = Architecture(name="alexnet", size=256, crop=227), 64


def usual_transforms(network: Architecture, train: bool = True) -> transforms.Compose:
    crop = (
        [transforms.RandomCrop(network.crop), transforms.RandomHorizontalFlip()]
        if train
        else [transforms.CenterCrop(network.crop)]
    )
    resize = transforms.Resize((network.size, network.size), transforms.InterpolationMode.BICUBIC)
    return transforms.Compose(
        [resize, *crop, transforms.ToTensor(), transforms.Normalize(network.mean, network.std)]
    )


def _ours(root: Path, device: str) -> tuple[float, float]:
    packing = timed(
        lambda: pack(read_class_folders(root / "images"), root / "pack", Square(ALEXNET.size))
    )[0]
    images, rng = RowFiles(root / "pack" / IMAGES), np.random.default_rng(0)

    def epoch() -> None:
        for _, pixels in stream(
            images, rng.permutation(len(images)).reshape(-1, BATCH), torch.device(device)
        ):
            normalise(random_crops(pixels, ALEXNET.crop, True, rng), ALEXNET)

    return timed(epoch, 3)[0], packing


def _peer(root: Path, device: str) -> float:
    dataset = ImageFolder(root / "images", usual_transforms(ALEXNET))
    loader = DataLoader(
        dataset,
        BATCH,
        True,
        num_workers=cores(),
        persistent_workers=True,
        pin_memory=device != "cpu",
    )
    return timed(lambda: [len(batch.to(device)) for batch, _ in loader], 2)[0]


def _same_crops() -> float:
    """The p-value that both draw (top, left, flip) from one distribution.

    Each pixel holds its own position.
    """
    small = Architecture(size=8, crop=5)
    positions, rng = (
        np.arange(64, dtype=np.uint8).reshape(8, 8, 1).repeat(3, 2),
        np.random.default_rng(0),
    )
    ours = random_crops(torch.tensor(positions).repeat(4000, 1, 1, 1), 5, True, rng).numpy()
    torch.manual_seed(0)
    steps = transforms.Compose(usual_transforms(small).transforms[:3])
    theirs = np.stack([steps(Image.fromarray(positions)) for _ in range(4000)])
    kinds = np.unique(np.vstack([ours, theirs]).reshape(8000, -1), axis=0, return_inverse=True)[
        1
    ].reshape(2, -1)
    return chi2_contingency([np.bincount(row, minlength=kinds.max() + 1) for row in kinds]).pvalue


def run(device: str) -> Lines:
    rng, agreement = np.random.default_rng(0), _same_crops()
    for count in (128, 1280):
        with TemporaryDirectory() as folder:
            (images := Path(folder, "images/class")).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8)).resize(
                    (500, 375)
                ).save(images / f"{number}.jpg", quality=90)
            (seconds, packing), memory = isolated(_ours, Path(folder), device)
            theirs = _peer(Path(folder), device)
        line = (
            f"{count:,} images: {count / seconds:,.0f} a second, "
            f"{theirs / seconds:.1f}x DataLoader; "
        )
        line += f"packing costs {packing / theirs:.1f} "
        yield (
            line + f"of its epochs; same crops, p = {agreement:.2f}; peak {memory:.1f} GB",
            agreement > 0.01,
        )
