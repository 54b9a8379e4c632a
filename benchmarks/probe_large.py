"""The probe at the size of Caltech-256 with fused AlexNet features, and at a tenth of it."""

from benchmarks.common import Lines
from benchmarks.probe import compare


def run(device: str) -> Lines:
    yield compare((26, 60, 8192), device)
    yield compare((257, 60, 8192), device, sample=6)
