"""From image files to a score with ResNet-18, beside a DataLoader and LinearSVC."""

import warnings
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import LinearSVC
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.common import Lines, timed
from benchmarks.probe import GRID
from finet import evaluate, fuse
from finet.core.devices import cores
from finet.datasets.catalog import data_folder, read_dataset
from finet.datasets.imageset import ImageSet
from finet.transfer.probe import hold_out

BACKBONE, TARGET, SIZE = "resnet18.a1_in1k", "CA101", 112
STEPS = transforms.Compose(
    [
        transforms.Resize(SIZE, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(SIZE),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


class _Files(Dataset):
    def __init__(self, images: ImageSet):
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> torch.Tensor:
        return STEPS(Image.open(self.images.path(row)).convert("RGB"))


@torch.inference_mode()
def _features(model: torch.nn.Module, images: ImageSet, device: str) -> np.ndarray:
    batches = DataLoader(_Files(images), batch_size=64, num_workers=cores())
    return fuse(torch.cat([model(batch.to(device)).cpu() for batch in batches]).numpy())


def _peer(device: str) -> float:
    """The same features, scaling, hold-out and grid as ours, with the search on every core."""
    dataset = read_dataset(TARGET, data_folder())
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval().to(device)
    train, test = (_features(model, part, device) for part in (dataset.train, dataset.test))
    held = hold_out(dataset.train.labels, np.random.RandomState(0))
    search = GridSearchCV(LinearSVC(), {"C": GRID}, cv=PredefinedSplit(held - 1), n_jobs=cores())
    with warnings.catch_warnings(action="ignore"):
        return 100 * search.fit(train, dataset.train.labels).score(test, dataset.test.labels)


def run(device: str) -> Lines:
    timm.create_model(BACKBONE, pretrained=True)  # so that neither side pays for the download
    with TemporaryDirectory() as out:

        def ours() -> float:
            found = evaluate(BACKBONE, TARGET, out, image_size=SIZE, device=device)
            return found.table().avg.iloc[0]

        (seconds, score), (again, _) = timed(ours), timed(ours)
    peer_seconds, peer_score = timed(lambda: _peer(device))
    speed = f"{seconds:.0f} s, {peer_seconds / seconds:.2f}x the peer; again {again:.1f} s"
    line = f"{BACKBONE} on {TARGET} at {SIZE} px: {speed}; {score:.2f} and {peer_score:.2f}"
    yield line, abs(score - peer_score) <= 0.3
