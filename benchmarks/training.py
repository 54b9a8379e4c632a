"""The network of `mini`, beside the usual torchvision loop and beside itself with no data loading.

Needs Tiny-ImageNet in the data folder. On a GPU, AlexNet is also compared with itself with no data
loading.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from benchmarks.common import Lines, isolated, on_every_core, timed
from benchmarks.pipeline import ALEXNET, usual_transforms
from finet.core.arrays import RowFiles, open_array
from finet.core.devices import cores, limit_threads
from finet.core.errors import MissingData
from finet.datasets.images import Square
from finet.datasets.packed import pack
from finet.nets.architectures import Architecture
from finet.nets.building import build_network
from finet.nets.features import extract
from finet.nets.recipe import Recipe
from finet.nets.training import Learner, Training, fastest_convolutions, mixed_precision
from finet.study.study import Study

NETWORK, RECIPE = Architecture(), Recipe(epochs=2, weight_decay=3e-3)


def _accuracy(model: torch.nn.Module, root: Path, device: str) -> float:
    logits = np.vstack(
        list(extract(model, open_array(root / "test/images.npy"), NETWORK, torch.device(device)))
    )
    return 100 * (logits.argmax(1) == np.load(root / "test/labels.npy")).mean()


def _ours(root: Path, device: str, seed: int, recipe: Recipe = RECIPE) -> tuple[float, float]:
    torch.manual_seed(seed)
    model = build_network(NETWORK, 20)
    images, labels = RowFiles(root / "train/images.npy"), np.load(root / "train/labels.npy")
    training = Training(NETWORK, recipe, seed)
    seconds, _ = timed(lambda: training.run(model, images, labels, torch.device(device)))
    rate = recipe.total_steps(len(labels)) * recipe.batch_size / seconds
    return rate, _accuracy(model, root, device)


def _unloaded(
    network: Architecture, recipe: Recipe, device: str, steps: int, fused: bool = False
) -> float:
    learner, size = (
        Learner(build_network(network, 20), recipe, torch.device(device)),
        recipe.batch_size,
    )
    for group in learner.optimizer.param_groups:
        group.update(fused=fused, foreach=not fused)
    inputs = torch.randn(size, network.crop, network.crop, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(20, (size,), device=device)
    with fastest_convolutions():
        learner.step(inputs, labels, 1e-3)
        return (
            steps
            * size
            / timed(lambda: [learner.step(inputs, labels, 1e-3) for _ in range(steps)])[0]
        )


def _usual(
    root: Path, device: str, seed: int, workers: int = 0, recipe: Recipe = RECIPE
) -> tuple[float, float]:
    torch.manual_seed(seed)
    model, dataset = (
        build_network(NETWORK, 20).to(device),
        ImageFolder(root / "folders", usual_transforms(NETWORK)),
    )
    loader = DataLoader(
        dataset,
        recipe.batch_size,
        True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    optimizer = torch.optim.SGD(
        model.parameters(), momentum=recipe.momentum, weight_decay=recipe.weight_decay
    )
    total = recipe.total_steps(len(dataset))

    def loop() -> None:
        for step, (inputs, labels) in zip(
            range(total), (batch for _ in range(total) for batch in loader), strict=False
        ):
            optimizer.param_groups[0]["lr"] = recipe.rate(step, total)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                model(inputs.to(device)), labels.to(device)
            ).backward()
            optimizer.step()

    return total * recipe.batch_size / timed(loop)[0], _accuracy(model, root, device)


def _prepare(root: Path) -> None:
    dataset = Study("mini").data["TINY20"]
    for part in ("train", "test"):
        pack(getattr(dataset, part), root / part, Square(NETWORK.size))
    for row, label in enumerate(dataset.train.labels):
        (root / f"folders/{label:02d}").mkdir(parents=True, exist_ok=True)
        (root / f"folders/{label:02d}/{row}.jpg").symlink_to(dataset.train.path(row))


def _mini(root: Path, device: str) -> tuple[str, bool]:
    """On the CPU, a study trains one network on each core.

    The peer gets that too, or one network on all of them.
    """
    side_by_side, brief = cores() if device == "cpu" else 1, RECIPE.changed(steps=60)
    together = (
        on_every_core if device == "cpu" else lambda work, tasks: [work(*task) for task in tasks]
    )
    seeds = [(root, device, seed) for seed in range(max(4, side_by_side))]
    together(_ours, [(root, device, 0, brief)] * side_by_side)  # warm up
    ours = np.array(together(_ours, seeds))
    free = np.mean(together(_unloaded, [(NETWORK, RECIPE, device, 156)] * side_by_side))
    usual = np.array(together(_usual, seeds))
    rates = [side_by_side * usual[:, 0].mean(), _usual(root, device, 0, cores(), brief)[0]]
    with limit_threads(max(1, cores() // 2)):
        rates.append(_usual(root, device, 0, max(1, cores() // 2), brief)[0])
    rate, memory = side_by_side * ours[:, 0].mean(), isolated(_ours, root, device, 0, brief)[1]
    line = f"mini: {rate:,.0f} images a second, {rate / max(rates):.2f}x the usual loop, "
    line += f"{100 * ours[:, 0].mean() / free:.0f}% of the rate with no loading; "
    line += "accuracy after 2 epochs " + " against ".join(
        f"{r[:, 1].mean():.1f} ± {r[:, 1].std(ddof=1):.1f}" for r in (ours, usual)
    )
    noise = np.sqrt((ours[:, 1].var(ddof=1) + usual[:, 1].var(ddof=1)) / len(seeds))
    return f"{line}; peak {memory:.1f} GB", abs(
        ours[:, 1].mean() - usual[:, 1].mean()
    ) < 2.5 * noise


def _options(root: Path) -> tuple[str, bool]:
    """What bfloat16 and a fused optimiser gain, with one training on each core."""

    def rate(recipe: Recipe, fused: bool = False) -> float:
        tasks = [(NETWORK, recipe, "cpu", 156, fused)] * cores()
        return max(np.mean(on_every_core(_unloaded, tasks)) for _ in range(2))

    plain, short = rate(RECIPE), RECIPE.changed(bfloat16=True)
    line = f"A fused optimiser: {rate(RECIPE, fused=True) / plain:.2f}x the rate. bfloat16: "
    if mixed_precision(torch.device("cpu"), Recipe(bfloat16=True)) is None:
        return f"{line}not measured, as this processor lacks it", True
    runs = np.array(on_every_core(_ours, [(root, "cpu", seed, short) for seed in range(4)]))
    accuracy = f"{runs[:, 1].mean():.1f} ± {runs[:, 1].std(ddof=1):.1f}"
    return f"{line}{rate(short) / plain:.2f}x, accuracy {accuracy}", True


def _alexnet(device: str) -> tuple[str, bool]:
    recipe, rng = Recipe(steps=200, batch_size=256, learning_rate=1e-3), np.random.default_rng(0)
    images, labels = (
        rng.integers(256, size=(5120, 256, 256, 3), dtype=np.uint8),
        np.arange(5120) % 20,
    )
    model = build_network(ALEXNET, 20)
    training = Training(ALEXNET, recipe)
    seconds, _ = timed(lambda: training.run(model, images, labels, torch.device(device)), 2)
    rate, free = 200 * 256 / seconds, _unloaded(ALEXNET, recipe, device, 200)
    return (
        f"AlexNet: {rate:,.0f} images a second, "
        f"{100 * rate / free:.0f}% of the rate with no loading",
        True,
    )


def run(device: str) -> Lines:
    with TemporaryDirectory() as folder:
        try:
            _prepare(Path(folder))
        except MissingData as error:
            yield f"mini: not measured. {error}", True
        else:
            yield _mini(Path(folder), device)
            if device == "cpu":
                yield _options(Path(folder))
    yield (
        _alexnet(device)
        if device != "cpu"
        else ("AlexNet on a GPU: not measured, as this is the CPU", True)
    )
