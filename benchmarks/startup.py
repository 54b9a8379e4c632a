"""Commands that run no network, each in a new process, beside `import torch`."""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.common import Lines, timed
from finet.datasets.targets import read_mnist

ROUNDS = 5


def _write_images(folder: Path) -> None:
    digits = read_mnist().train
    for row in np.linspace(0, len(digits) - 1, 384).astype(int):
        path = folder / str(digits.labels[row] % 2) / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.pixels[row]).save(path)


def run(device: str) -> Lines:
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with TemporaryDirectory() as folder:
        numbers = count()

        def python(arguments: list[str]) -> None:
            command = [sys.executable, *(word.format(next(numbers)) for word in arguments)]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        _write_images(Path(folder, "images"))
        split = ["-m", "finet", "split", "images", "--out", "split", "-p", "image_size", "56"]
        commands = {
            "import torch": ["-c", "import torch"],
            "finet split of 384 images, with nothing new": split,
            "finet report mini, into a new folder": ["-m", "finet", "report", "mini", "--out={}"],
        }
        rounds = [
            [timed(lambda each=each: python(each))[0] for each in commands.values()]
            for _ in range(1 + ROUNDS)
        ]
        seconds = np.median(rounds[1:], axis=0)  # the first round makes the split
        for name, time in zip(commands, seconds, strict=True):
            yield f"{name}: {time:.1f} s, {time / seconds[0]:.1f} times `import torch`", True
