import gc
import os
import re
import sys
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from glob import escape, glob
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure
from miniatures import class_folders, picture, table
from simulated_gpu import Simulation, simulate

from finet import Study
from finet.cli import main
from finet.core.files import read_json
from finet.core.store import walk
from finet.nets.batches import _row_constants
from finet.nets.building import seeded
from finet.pipeline.networks import TrainedNetwork, _loaded
from finet.study.collect import collapse_stages, sensitivity_stage, statistics_stages

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.pop("FINET_RUNS", None)  # no test may write among the user's runs

ROOT = Path(__file__).parent.parent
TINY_PROFILE = """
threads = 1
[datasets.shapes]
path = "shapes"
[datasets.others]
path = "others"
[settings.main]
source = "shapes"
targets = ["others"]
network = { size = 12, crop = 8, channels = [4, 8, 8], hidden = [24, 24] }
recipe = { epochs = 8, batch_size = 16 }
split = { n_clusters = 3, min_size = 2 }
probe = { C = [0.1, 1] }
"""


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that torch and timm imported
    gc.set_threshold(50_000)  # as the command does


@pytest.fixture(autouse=True)
def draft_figures(request, monkeypatch):
    """Save figures small, and as PNG alone. The test of the wheel saves them in full."""
    savefig = Figure.savefig

    def draft(figure, file, **options):
        if options.get("format") == "pdf":
            Path(file).touch()
        else:
            savefig(figure, file, **options | {"dpi": 40})

    if not request.node.get_closest_marker("full_figures"):
        monkeypatch.setattr(Figure, "savefig", draft)


def leave_a_network_to_the_helper(study, monkeypatch):
    """Make this process wait in its first training until a helper has finished a network."""
    build = TrainedNetwork.build

    def waiting(stage, store):
        deadline = time.monotonic() + 240
        while not list(study.out.glob("stages/network/*/stage.json")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return build(stage, store)

    monkeypatch.setattr(TrainedNetwork, "build", waiting)


def forget_cached_tensors():
    _row_constants.cache_clear()
    _loaded.cache_clear()


@pytest.fixture
def simulated(monkeypatch):
    """Starts a simulation that lasts for the test, and reaches the processes that it starts."""
    with ExitStack() as stack:

        def start(simulation):
            for name, value in simulation.environment().items():
                monkeypatch.setenv(name, value)
            forget_cached_tensors()
            stack.callback(forget_cached_tensors)
            return stack.enter_context(simulate(simulation))

        yield start


REAL_GPUS = [
    pytest.param(kind, marks=pytest.mark.gpu, id=f"real-{kind}") for kind in ("cuda", "mps")
]
# Every run has each count and each precision; the slow tests add the other two pairs.
SIMULATIONS = [
    Simulation("cuda", 1, "bfloat16"),
    Simulation("cuda", 2, "float16"),
    Simulation("mps"),
    pytest.param(Simulation("cuda", 1, "float16"), marks=pytest.mark.slow),
    pytest.param(Simulation("cuda", 2, "bfloat16"), marks=pytest.mark.slow),
]


@pytest.fixture(params=[*REAL_GPUS, *SIMULATIONS], ids=lambda simulation: f"simulated-{simulation}")
def gpu(request, simulated):
    """Each real and simulated GPU. Of two, the second is current, so a slip to the first shows."""
    if isinstance(request.param, str):
        if not getattr(torch, request.param).is_available():
            pytest.skip(f"needs a real {request.param} GPU")
        yield torch.device(request.param)
        return
    simulation = simulated(replace(request.param))
    with torch.cuda.device(simulation.count - 1) if simulation.kind == "cuda" else nullcontext():
        yield torch.device(simulation.kind)


def _files_in_use():
    mapped = re.findall(r" (/.*)", Path("/proc/self/maps").read_text())
    return {*mapped, *(os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())}


@pytest.fixture
def like_windows(monkeypatch):
    """A file that this process has open or mapped cannot be moved, replaced or deleted."""
    if sys.platform == "darwin":
        pytest.skip("macOS does not list a process's mapped files")
    if sys.platform == "win32":
        return

    def refusing(function):
        def checked(*paths, **options):
            in_use = set() if options.get("dir_fd") else _files_in_use()
            for path in map(os.path.realpath, paths):
                if any(file == path or file.startswith(path + os.sep) for file in in_use):
                    raise PermissionError(13, "Access is denied", path)
            return function(*paths, **options)

        return checked

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


@pytest.fixture
def tools(monkeypatch):
    """Lets a test import the scripts that build the manual."""
    monkeypatch.syspath_prepend(ROOT / "docs/tools")


@pytest.fixture
def photographs():
    """The data folder, for a test that needs the named real datasets."""

    def having(*names):
        if not os.environ.get("FINET_DATA"):
            pytest.skip("FINET_DATA is not set, and this test needs real datasets")
        folder = Path(os.environ["FINET_DATA"])
        if absent := [name for name in names if not (folder / name).exists()]:
            pytest.skip(f"FINET_DATA has no {absent[0]}")
        return folder

    return having


@pytest.fixture
def resnet18():
    """timm's pretrained ResNet-18, for a test that needs its weights."""
    import timm

    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except Exception as error:
        pytest.skip(f"cannot download resnet18.a1_in1k: {type(error).__name__}")


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """The flags for a tiny network with random weights, which still tells colours apart."""
    import timm

    path = tmp_path_factory.mktemp("backbone") / "vit.pt"
    with seeded(0):
        torch.save(timm.create_model("test_vit").state_dict(), path)
    return ["--backbone", "test_vit", "--weights", path, "-p", "image_size", 32]


@pytest.fixture
def command(capsys):
    """Runs `finet`, checks its exit status, and returns all that it printed."""

    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


@pytest.fixture
def classes_read(command, small_backbone):
    """The class of each image, as `finet split` reads it."""

    def read(images, *flags):
        command("split", images, "--out", "split", *small_backbone, *flags)
        return table("split/labels.csv").set_index("path")["class"].to_dict()

    return read


@pytest.fixture
def images(tmp_path):
    """Two classes, each hiding two kinds of picture."""
    for label in ("=cat", "<b>犬"):
        for number in range(12):
            picture(tmp_path / "images" / label / f"{number:02d}.png", f"{label}{number % 2}")
    return tmp_path / "images"


@pytest.fixture
def ready(tmp_path):
    """The options that split `images` by precomputed features."""
    np.save(tmp_path / "ready.npy", np.eye(2)[np.arange(24) % 2])
    return {"features": tmp_path / "ready.npy", "splitter": "kmeans", "n_clusters": 2}


@pytest.fixture
def tiny(tmp_path):
    """A profile that trains in a moment, on generated images."""
    for name, classes in [("shapes", "abcd"), ("others", "xyz")]:
        for part, count in [("train", 16), ("test", 6)]:
            class_folders(tmp_path / name / part, classes, count)
    (tmp_path / "tiny.toml").write_text(TINY_PROFILE)
    return tmp_path / "tiny.toml"


@pytest.fixture
def trained(tmp_path):
    """The titles of the networks that any process has trained since the last call, in order."""
    seen = set()

    def since_last_call():
        manifests = map(
            Path, glob(f"{escape(str(tmp_path))}/**/network/*/stage.json", recursive=True)
        )
        new = {(path.stat().st_mtime_ns, path) for path in manifests} - seen
        seen.update(new)
        records = [read_json(path) for _, path in sorted(new)]
        return [each["title"].partition(" (")[0] for each in records if "curve" in each["facts"]]

    return since_last_call


@pytest.fixture
def run_study():
    return lambda profile, **parameters: Study(profile, device="cpu", **parameters).run()


@pytest.fixture
def demo_stage_keys():
    """Every stage that the first release's demo lays out, as kind/key."""
    study = Study("demo-styles")
    stages = [*study.stages(), sensitivity_stage(study)]
    stages += [*collapse_stages(study).values(), *statistics_stages(study).values()]
    return {f"{stage.kind}/{stage.key}" for stage in walk(stages)}
