"""Oversized jobs, in real processes whose memory is capped."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from miniatures import class_folders, write
from PIL import Image

from finet import LinearProbe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")

CAPPED = """
import json, psutil, resource, sys, timm, finet.subgroups.split
from finet.cli import main
cap = psutil.Process().memory_info().data + 1_500_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for arguments in json.loads(sys.argv[1]):
    print("status", main(arguments), file=sys.stderr)
"""
# Replaces a step by one that says it has begun, and then never ends.
STUCK = """
import signal, sys, threading, finet.{module} as module
from finet.cli import main
def stuck(*arguments):
    print("stuck", flush=True)
    threading.Event().wait()
module.{step} = stuck
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def capped(*commands):
    """What each command says, with 1.5 GB beyond what the libraries take."""
    words = json.dumps([[str(word) for word in command] for command in commands])
    done = subprocess.run([sys.executable, "-c", CAPPED, words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def stuck_in(module, step, *arguments):
    code = STUCK.format(module=module, step=step)
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "stuck\n"
    return process


@pytest.mark.slow
def test_oversized_jobs_are_refused_before_any_image_is_decoded(small_backbone):
    """These files are no images, so decoding one would give another message."""
    for label, count in [("few", 3), ("many", 15_001)]:
        Path("photos", label).mkdir(parents=True)
        for number in range(count):
            Path("photos", label, f"{number}.png").touch()
    for name in ("a/1", "a/2", "b/1", "b/2"):
        write(Path(f"small/{name}.png"), [name])
    split = ["split", "photos", "--out", "split", *small_backbone]
    refusals = {
        "is 4,096": [*split[:-3], "-p", "image_size", 22_400],
        "22,400 pixels": ["train", "small", "--out", "run", "-p", "image_size", 22_400],
        "takes 6,666": [*split, "--splitter", "kmeans", "-p", "n_clusters", 10**6],
        "takes 2,000": [*split, "-p", "n_clusters", 5000],
        "7,500": [*split, "--splitter", "affinity"],
        "15,000": [*split, "--splitter", "spectral"],
    }
    *messages, rest = capped(*refusals.values()).split("status 2\n")
    assert not rest
    for limit, message in zip(refusals, messages, strict=True):
        assert limit in message


@pytest.mark.slow
def test_the_largest_legal_images_fit_and_larger_ones_are_refused(small_backbone):
    for name in ("photos/scans", "posters/wall"):
        Path(name).mkdir(parents=True)
    ramp = np.linspace(0, 4095, 9900).astype(np.uint16)
    Image.fromarray(ramp[:, None].repeat(9900, 1)).save("photos/scans/0.png", compress_level=1)
    scan = Path("photos/scans/0.png").read_bytes()
    Path("photos/scans/1.png").write_bytes(scan + b"\0")  # the same picture, in other bytes
    Image.new("1", (10_001, 10_000)).save("posters/wall/0.png")
    printed = capped(
        ["split", "photos", "--out", "split", *small_backbone],
        ["split", "posters", "--out", "other", *small_backbone],
    )
    fitted, _, refused = printed.partition("status 0\n")
    assert (
        "2 images with a high bit depth" in fitted
        and "100,000,000" in refused
        and "status 2" in refused
    )


def test_the_probe_gives_the_same_answer_a_block_of_classes_at_a_time(monkeypatch):
    labels = np.arange(200) % 20
    features = np.random.default_rng(0).normal(size=(200, 20)) + 2 * np.eye(20)[labels]
    for y in (labels, np.eye(20, dtype=int)[labels]):
        whole = LinearProbe().fit(features, y)
        with monkeypatch.context() as patched:
            patched.setattr("finet.transfer.probe._MOST_SIGNS", 1)
            in_blocks = LinearProbe().fit(features, y)
        assert in_blocks.C_ == whole.C_ and np.allclose(in_blocks.coef_, whole.coef_, atol=1e-3)


def test_ctrl_c_does_not_wait_for_a_class():
    class_folders(Path("photos"), "a", 4)
    np.save("ready.npy", np.eye(4))
    flags = ["--out", "split", "--features", "ready.npy", "--splitter", "kmeans"]
    with stuck_in("split.kmeans", "kmeans", "split", "photos", *flags) as process:
        process.send_signal(signal.SIGINT)
        try:
            assert "Interrupted" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130


def test_a_killed_embed_leaves_no_file(command, small_backbone):
    command("split", class_folders(Path("photos"), "a", 4), "--out", "split", *small_backbone)
    before = {path for path in Path().rglob("*") if path.is_file()}
    flags = ["--run", "split", "--out", "out/features.npz"]
    with stuck_in("models.predict", "atomic", "embed", "photos", *flags) as process:
        process.kill()
    assert {path for path in Path().rglob("*") if path.is_file()} == before
    assert not list(Path("out").iterdir())
