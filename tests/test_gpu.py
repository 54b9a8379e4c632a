"""The GPU against the CPU. Each test with a `gpu` runs on real GPUs and on simulated ones."""

import threading

import numpy as np
import pytest
import timm
import torch
from conftest import leave_a_network_to_the_helper
from miniatures import planted
from simulated_gpu import Simulation
from sklearn.cluster import AffinityPropagation
from sklearn.datasets import load_digits
from torch import nn

from finet import (
    AffinitySplit,
    Bucbam,
    FinetError,
    KMeansSplit,
    LinearProbe,
    MeanShiftSplit,
    SpectralSplit,
    Study,
    embed_images,
)
from finet.core.devices import limit_threads
from finet.nets import batches
from finet.nets.architectures import Architecture
from finet.nets.batches import feed
from finet.nets.building import CPU, build_network, seeded
from finet.nets.embedder import embed_squares, embedder
from finet.nets.recipe import Recipe
from finet.nets.training import Learner, OwnCode, Training, synchronise_batch_norm
from finet.split import bucbam
from finet.study.doctor import CHECKS
from finet.transfer import probe

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
CUDA = torch.device("cuda")
SMALL = Architecture(size=10, crop=8, channels=(4, 4, 4), hidden=(8, 8))
IMAGES = np.random.default_rng(0).integers(256, size=(64, 10, 10, 3), dtype=np.uint8)
LABELS = np.arange(64) % 2


def small_network():
    with seeded(0):
        return build_network(SMALL, 2)


def train(network, device, **recipe):
    return Training(SMALL, Recipe(batch_size=16, **recipe)).run(network, IMAGES, LABELS, device)


@pytest.mark.parametrize("name", CHECKS)
def test_the_doctors_checks_pass(gpu, name):
    assert CHECKS[name].measure(gpu) <= CHECKS[name].limit


def test_every_splitter_agrees(gpu):
    features, classes, _ = planted([3] * 3, size=20)
    for splitter in (
        KMeansSplit(3),
        KMeansSplit("silhouette"),
        SpectralSplit(3),
        AffinitySplit(),
        MeanShiftSplit(),
    ):
        splitter.set_params(random_state=0)
        expected = splitter.set_params(device="cpu").fit_predict(features, classes)
        assert np.array_equal(
            splitter.set_params(device=str(gpu)).fit_predict(features, classes), expected
        )


def test_the_probes_double_precision_fallback_agrees(gpu, monkeypatch):
    minimise, types = probe._minimise, set()

    def failing_in_single_precision(ridge, signs, C, start, rounds):
        types.add(signs.dtype)
        return minimise(ridge, signs, C, start, rounds if signs.dtype == torch.float64 else 1)

    x, y = load_digits(n_class=4, return_X_y=True)
    expected = LinearProbe(1, device="cpu").fit(x[:200] / 16, y[:200]).predict(x / 16)
    monkeypatch.setattr(probe, "_minimise", failing_in_single_precision)
    found = LinearProbe(1, device=str(gpu)).fit(x[:200] / 16, y[:200]).predict(x / 16)
    assert torch.float64 in types and (found == expected).mean() > 0.99


def test_a_study_follows_the_cpus_losses(gpu, tiny, tmp_path):
    """From the same weights and batches, SpeNet's losses differ only by rounding."""
    same = {"methods": "SpeNet,SpeFiNet,GrowBrain-WA,Untrained@conv1", "workers": 1}
    same |= {"epochs": 3, "learning_rate": 0.01, "image_size": 14, "crop": 14}
    expected = Study(tiny, out=tmp_path / "cpu", device="cpu", **same).run()
    study = Study(tiny, out=tmp_path / "gpu", device=str(gpu), **same)
    assert study.plan().seconds > 0
    found = study.run()
    spenets = [results.run["networks"][0] for results in (expected, found)]
    assert spenets[1]["environment"]["device"] != "CPU"
    assert spenets[1]["curve"]["loss"] == pytest.approx(spenets[0]["curve"]["loss"], abs=0.05)
    assert found.scores.score.notna().all() and len(found.scores) == 4

    for device in ("cpu", str(gpu)):
        embed_images(tmp_path / "others", study.out, tmp_path / f"{device}.npz", device=device)
    on_cpu, on_gpu = (np.load(tmp_path / f"{device}.npz")["features"] for device in ("cpu", gpu))
    assert np.allclose(on_cpu, on_gpu, atol=0.02)


def test_an_own_transform_and_loss_and_a_checkpoint_work(gpu, tmp_path):
    own = OwnCode(
        transform=lambda image: (image + 0.01 * torch.randn(image.shape)).flip(2),
        loss=nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2.0])),
    )
    recipe = Recipe(steps=6, batch_size=16, optimizer="adamw", learning_rate=1e-3)
    training = Training(
        SMALL, recipe, own=own, checkpoint=tmp_path / "checkpoint", checkpoint_seconds=0
    )
    trained, resumed = small_network(), small_network()
    curve = training.run(trained, IMAGES, LABELS, gpu)
    assert training.run(resumed, IMAGES, LABELS, gpu) == curve  # all from the checkpoint
    assert all(map(torch.equal, trained.parameters(), resumed.parameters()))


def test_the_simulation_catches_planted_slips(simulated, monkeypatch):
    simulated(Simulation(count=2))
    with pytest.raises(TypeError, match=r"use \.cpu"):
        torch.ones(2, device="cuda").numpy()

    constants = batches._row_constants
    for slip in (CPU, torch.device("cuda:1")):
        monkeypatch.setattr(
            batches, "_row_constants", lambda *given, slip=slip: constants(*given[:3], slip)
        )
        with pytest.raises(RuntimeError, match=f"both cuda:0 and {slip}"):
            CHECKS["training"].work(CUDA)


def test_the_simulation_catches_float64_on_apples_gpu(simulated, monkeypatch):
    simulated(Simulation("mps"))
    monkeypatch.setattr("finet.split.kmeans.to_double", lambda tensor: tensor.double())
    with pytest.raises(TypeError, match="float64"):
        CHECKS["splitting"].work(torch.device("mps"))


def test_two_gpus_each_train_their_own_networks(simulated, tiny, tmp_path, monkeypatch):
    simulated(Simulation(count=2, precision="float16", numbered_names=True))
    study = Study(tiny, out=tmp_path / "run", methods="Ensemble", epochs=1)
    assert list(map(str, study.devices)) == ["cuda:0", "cuda:1"]
    leave_a_network_to_the_helper(study, monkeypatch)
    networks = study.run().run["networks"]
    used = sorted(network["environment"]["device"] for network in networks)
    assert used == ["Simulated GPU 0", "Simulated GPU 1"]


@pytest.mark.parametrize("room", [True, False])
def test_a_source_that_fits_is_sent_to_the_gpu_once(simulated, room):
    simulation = simulated(Simulation(free_bytes=IMAGES.nbytes * (3 if room else 1)))
    order = list(np.random.default_rng(0).integers(64, size=(40, 16)))
    for rows, pixels in feed(IMAGES, order, CUDA):
        assert pixels.is_cuda and np.array_equal(pixels.cpu(), IMAGES[rows])
    assert simulation.bytes_sent / IMAGES.nbytes == pytest.approx(1.5 if room else 10, abs=0.1)


@pytest.mark.parametrize(("activations", "is_kept"), [(5, False), (0.5, True)])
def test_a_source_is_kept_on_the_card_only_beside_the_activations(simulated, activations, is_kept):
    unit = IMAGES.nbytes / 3.5
    simulation = simulated(Simulation(memory=int(8 * unit)))
    torch.empty(int(7 * unit), dtype=torch.uint8, device=CUDA)  # of an earlier training
    for _ in feed(IMAGES, [np.arange(2)] * 3, CUDA):
        torch.empty(int(activations * unit), dtype=torch.uint8, device=CUDA)
    assert (simulation.bytes_sent > IMAGES.nbytes) == is_kept


@pytest.mark.parametrize(("memory", "is_on_cpu"), [(4_000_000, False), (100_000, True)])
def test_the_probe_takes_only_what_the_card_has(simulated, capsys, memory, is_on_cpu):
    rng, labels = np.random.default_rng(0), np.arange(800) % 10
    features = rng.normal(size=(800, 100)) + rng.normal(size=(10, 100))[labels] / 4
    expected = LinearProbe(C=1, device="cpu").fit(features, labels).coef_
    simulated(Simulation(memory=memory))
    assert np.allclose(LinearProbe(C=1).fit(features, labels).coef_, expected, atol=1e-2)
    assert ("fitted on the CPU" in capsys.readouterr().err) == is_on_cpu


def test_loss_scaling_takes_a_network_with_channels_last_buffers():
    network = timm.create_model("swinv2_tiny_window8_256", img_size=32, depths=(1,), num_heads=(1,))
    learner = Learner(network, Recipe(), torch.device("cpu"))
    learner.scaler = torch.amp.GradScaler("cpu")
    assert not all(buffer.is_contiguous() for buffer in network.buffers())
    assert learner.step(torch.rand(2, 3, 32, 32), torch.tensor([0, 1]), 0.01)[0] > 0


def test_mixed_precision_can_be_turned_off_and_is_named_if_the_loss_diverges(simulated, tiny):
    simulated(Simulation(precision="float16"))
    options = {"out": tiny.parent / "run", "methods": "SpeNet"}
    with pytest.raises(FinetError, match="set precision to float32"):
        Study(tiny, learning_rate=1e30, **options).run()
    (network,) = Study(tiny, precision="float32", **options).run().run["networks"]
    assert network["environment"]["precision"] == "float32"


@pytest.mark.slow
def test_the_demo_runs_on_a_small_card(simulated, tmp_path):
    simulation = simulated(Simulation(memory=2**27))
    results = Study("demo", out=tmp_path, workers=1, seeds=1).run()
    assert results.run["environment"]["device"] == "Simulated GPU" and simulation.reserved > 0
    assert results.table().loc["SpeNet", "avg"] > 65


def test_a_dry_run_asks_no_more_of_the_gpu_than_the_run_would(simulated, tiny, monkeypatch):
    simulated(Simulation(count=2))
    step, batches = Learner.step, set()
    monkeypatch.setattr(Learner, "step", lambda *args: batches.add(len(args[1])) or step(*args))
    assert Study(tiny, out=tiny.parent / "run", methods="Untrained").plan().seconds and not batches
    Study(tiny, out=tiny.parent / "run", methods="Untrained,SpeNet", processes=2).plan()
    assert batches == {8}


def overflow_at(network, steps):
    """Make the first convolution overflow float16 in these forward passes."""
    calls = iter(range(10**6))
    network.conv1[0].register_forward_hook(
        lambda _, __, out: out * 1e9 if next(calls) in steps else out
    )
    return network


@pytest.mark.parametrize("step", [0, 5, 11])
def test_one_float16_overflow_only_skips_its_step(simulated, step):
    simulated(Simulation(precision="float16"))
    network = overflow_at(small_network(), [step])
    curve = train(network, CUDA, epochs=3)
    assert len(curve) == 3 and np.isfinite([epoch["loss"] for epoch in curve]).all()
    assert all(values.isfinite().all() for values in network.state_dict().values())


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_no_training_step_waits_for_the_gpu(simulated, precision, optimizer):
    simulation, waits = simulated(Simulation(precision=precision)), []
    images, labels = np.tile(IMAGES, (3, 1, 1, 1)), np.tile(LABELS, 3)
    for steps in (4, 4, 12):  # within one epoch; the first also fills the caches
        before = simulation.waits
        recipe = Recipe(steps=steps, batch_size=16, optimizer=optimizer)
        Training(SMALL, recipe).run(small_network(), images, labels, CUDA)
        waits.append(simulation.waits - before)
    assert waits[1] == waits[2] > 0


def test_an_approximate_backbone_uses_half_precision_unless_it_overflows(gpu):
    if gpu.type != "cuda":
        pytest.skip("half precision is for CUDA")
    network = small_network()
    model = embedder(network, "penultimate", exact=False)
    exact, half = (embed_squares(model, IMAGES, SMALL, gpu, exact) for exact in (True, False))
    assert not np.array_equal(half, exact) and np.allclose(half, exact, atol=0.01)
    overflow_at(network, [0])
    assert np.allclose(embed_squares(model, IMAGES, SMALL, gpu, exact=False), exact, atol=1e-6)


def test_a_training_that_keeps_overflowing_is_stopped(simulated):
    simulated(Simulation(precision="float16"))
    with pytest.raises(FinetError, match="NaN by step 28"):
        train(overflow_at(small_network(), range(5, 100)), CUDA, epochs=20)


def test_synchronised_batch_norm_keeps_timms_activations():
    network = nn.Sequential(timm.create_model("test_efficientnet")).eval()
    images, names = torch.randn(2, 3, 32, 32), list(network.state_dict())
    expected = network(images)
    synchronise_batch_norm(network)
    assert any(isinstance(part, nn.SyncBatchNorm) for part in network.modules())
    assert torch.equal(network(images), expected) and list(network.state_dict()) == names


@pytest.fixture
def torch_settings():
    """Puts back the global settings that a test changes."""
    yield torch.backends
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.deterministic = False


def test_training_keeps_the_users_cudnn_settings(torch_settings, monkeypatch):
    cudnn, step, seen = torch_settings.cudnn, Learner.step, set()

    def watched(*args):
        seen.add((cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision))
        return step(*args)

    monkeypatch.setattr(Learner, "step", watched)
    train(small_network(), CPU, steps=1)
    cudnn.deterministic, cudnn.conv.fp32_precision = True, "ieee"
    train(small_network(), CPU, steps=1)
    assert seen == {(False, True, "tf32"), (True, False, "ieee")}
    assert cudnn.deterministic and not cudnn.benchmark


@pytest.mark.parametrize(("switch", "on"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_the_solvers_never_run_in_tf32(torch_settings, monkeypatch, switch, on):
    products, seen = torch_settings.cuda.matmul, []
    setattr(products, switch, on)
    for module in (probe, bucbam):
        monkeypatch.setattr(
            module, "matmul", lambda a, b: seen.append(products.allow_tf32) or a @ b
        )
    features, classes, _ = planted([2, 2])
    for solver in (Bucbam(), LinearProbe(1)):
        seen.clear()
        solver.fit(features, classes)
        assert seen and not any(seen)
        assert getattr(products, switch) == on


def test_scikit_learns_splitters_keep_their_threads_beside_a_gpu(simulated, monkeypatch):
    simulated(Simulation())
    fit, both_running = AffinityPropagation.fit, threading.Barrier(2, timeout=60)
    monkeypatch.setattr(
        AffinityPropagation, "fit", lambda *args: (both_running.wait(), fit(*args))[1]
    )
    features, classes, truth = planted([2, 2], size=20)
    with limit_threads(2):
        labels = AffinitySplit(random_state=0, device="cuda").fit_predict(features, classes)
    assert np.array_equal(labels, truth)
