"""The researcher's own splitters, methods, networks and data."""

import json
import subprocess
import sys
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import leave_a_network_to_the_helper
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.utils.data import TensorDataset
from torchvision import transforms

import finet
from finet import FinetError, FinetWarning, PerClass, Study
from finet.nets.training import Learner
from finet.study.runner import experiment_notebooks, run_notebook

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
QUICK = {"epochs": 4, "batch_size": 8, "learning_rate": 0.02, "device": "cpu"}
PLUGIN = """
import numpy as np
import torch
from sklearn.base import BaseEstimator

PARTS = 2


def parts_of(count):
    return np.arange(count) % PARTS


class Alternate(BaseEstimator):
    def fit(self, X, y):
        self.labels_ = parts_of(len(y))
        return self


def doubled(logits, labels):
    return 2 * torch.nn.functional.cross_entropy(logits, labels)


def two_losses(pipeline):
    return [pipeline.spenet, pipeline.train("doubled", pipeline.classes, loss=doubled)]


SPLITTERS = {"Alternate": Alternate()}
METHODS = {"Two losses": two_losses}
"""


class Net(nn.Module):
    def __init__(self, classes, width=5):
        super().__init__()
        self.head = nn.Linear(width * 6 * 6, classes)  # declared first, but run last
        self.convolution = nn.Conv2d(3, width, 3)

    def forward(self, images):
        return self.head(self.convolution(images).relu().view(len(images), -1))


class Cosine(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 11))
        self.centres = nn.Parameter(torch.randn(11, classes))

    def forward(self, images):
        return nn.functional.normalize(self.body(images)) @ self.centres


def arrays(count=48, seed=0):
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(100, size=(count, 8, 8, 3))
    return (noise + 150 * np.eye(3)[labels][:, None, None]).astype(np.uint8), labels


def study(profile, **more):
    return Study(profile, **{"out": profile.parent / "run", "device": "cpu", "workers": 1} | more)


@pytest.fixture
def plugged(tiny):
    (tiny.parent / "mine.py").write_text(PLUGIN)
    tiny.write_text('plugins = ["mine.py"]\n' + tiny.read_text())
    return tiny


def test_a_clusterer_becomes_rows_of_the_tables(tiny, tmp_path, trained):
    def gmm(components):
        return {"GMM": PerClass(make_pipeline(PCA(3), GaussianMixture(components)))}

    results = study(tiny, splitters=gmm(2)).run()
    assert list(results.table().index[-2:]) == ["FiNet GMM", "SpeFiNet GMM"]
    assert "SpeFiNet GMM" in results._repr_html_() and "SpeFiNet GMM" in repr(results)
    finet.write_report(results, tmp_path / "report")
    assert "SpeFiNet GMM" in (tmp_path / "report/tables/table1.md").read_text("utf-8")
    assert finet.load_classifier(tmp_path / "run", "finet gmm").classes[:3] == ["a_1", "a_2", "b_1"]

    trained()
    study(tiny, splitters=gmm(2)).run()
    assert trained() == []
    study(tiny, splitters=gmm(3)).run()
    assert trained() == ["FiNet GMM"]


def test_own_methods_choose_labels_networks_and_what_is_fused(tiny, tmp_path):
    def twice_split(pipeline):
        first = pipeline.train("first", pipeline.split(finet.KMeansSplit(2), layer="conv2"))
        return [
            first,
            pipeline.train("second", pipeline.split(finet.KMeansSplit(3), network=first)),
        ]

    def across_classes(features, classes):
        return np.where(classes == 3, -1, KMeans(5, random_state=0).fit_predict(features))

    methods = {
        "Twice": twice_split,
        "Pairs": lambda p: [p.train("pairs", p.group({"a": "x", "b": "x", "c": "y", "d": "y"}))],
        "Across": lambda p: [p.train("across", p.relabel(across_classes), epochs=2)],
        "Mixed": lambda p: [p.spenet, p.train("own", p.classes, network=Net)],
    }
    results = study(tiny, own_methods=methods, methods=list(methods)).run()
    networks = {row["network"].partition(" (")[0]: row for row in results.run["networks"]}
    assert [networks[name]["outputs"] for name in ("first", "second", "pairs")] == [8, 12, 2]
    assert len(networks["across"]["curve"]["loss"]) == 2 and results.table().avg.notna().all()
    assert finet.load_classifier(tmp_path / "run", "Pairs").classes == ["a+b", "c+d"]
    mixed = finet.load_model(tmp_path / "run", "Mixed", network=Net)
    assert mixed(mixed.preprocess(tmp_path / "shapes/test/a/000.png")[None]).shape == (1, 24 + 180)


def test_rows_that_need_no_training(tiny, tmp_path, trained):
    pixels = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    own = {"Frozen pixels": lambda pipeline: [pipeline.frozen(pixels)]}
    results = study(tiny, methods="Untrained,Frozen pixels", own_methods=own, seeds=2).run()
    assert trained() == [] and results.table().seeds.tolist() == [2, 2]
    assert results.table().avg["Frozen pixels"] > 90  # each class has its own four colours
    page = finet.write_report(results, tmp_path / "run").read_text("utf-8")
    assert "Untrained" in page and "Frozen pixels" in page
    model = finet.load_model(tmp_path / "run", "Frozen pixels", network=pixels)
    assert model(torch.ones(1, 3, 8, 8)).shape == (1, 12)


def test_a_frozen_pretrained_network_is_a_row(tiny, tmp_path, resnet18):
    name = "Frozen resnet18.a1_in1k 32px"
    study(tiny, methods=[name], probe_layer="conv3").run()
    assert pd.read_csv(tmp_path / "run/results.csv").method.tolist() == [name]
    images = torch.randn(2, 3, 32, 32)
    expected = finet.fuse(resnet18.forward_head(resnet18.forward_features(images), pre_logits=True))
    assert np.allclose(
        finet.load_model(tmp_path / "run", name)(images).detach(), expected, atol=1e-5
    )


def test_without_its_weights_a_frozen_row_is_absent_and_the_rest_runs(tiny, monkeypatch):
    import timm

    create = timm.create_model

    def offline(name, pretrained, **options):
        if pretrained:
            raise ConnectionError("no network")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    name = "Frozen resnet18.a1_in1k 32px"
    with pytest.warns(FinetWarning, match="left out.*no network"):
        results = study(tiny, methods=[name, "Untrained"], seeds=2).run()
    assert results.methods("main") == ["Untrained"]
    assert "no network" in results.why_absent("main", name)


def test_an_edit_to_own_code_is_never_answered_from_the_cache(plugged, tmp_path, trained):
    def outputs_after(old="", new=""):
        (tmp_path / "mine.py").write_text(PLUGIN.replace(old, new))
        return (
            study(plugged, methods="FiNet Alternate,Two losses").run().run["networks"][1]["outputs"]
        )

    assert outputs_after() == 8 and len(trained()) == 3
    assert outputs_after("PARTS = 2", "# a comment\n\nPARTS = 2") == 8 and trained() == []
    assert outputs_after("PARTS = 2", "PARTS = 3") == 12 and trained() == ["FiNet Alternate"]
    assert outputs_after("return 2 *", "return 3 *") == 8 and trained() == ["doubled"]
    with pytest.raises(ZeroDivisionError):
        outputs_after("self.labels_ =", "1 / 0; self.labels_ =")


def test_a_change_between_two_runs_of_one_study_counts(tiny):
    parts = [2]

    class Alternate:
        def fit_predict(self, features, classes):
            return np.arange(len(classes)) % parts[0]

    same = study(tiny, splitters={"Mine": Alternate()}, methods="FiNet Mine")
    assert same.run().run["networks"][1]["outputs"] == 8
    parts[0] = 3
    assert same.run().run["networks"][1]["outputs"] == 12


def test_code_that_cannot_be_followed_says_so_and_is_not_cached(tiny, trained):
    lock = threading.Lock()

    def loss(logits, labels):
        with lock:
            return nn.functional.cross_entropy(logits, labels)

    for _ in range(2):
        with pytest.warns(FinetWarning, match="your loss has changed, as it uses a lock"):
            study(tiny, loss=loss, methods="Ensemble", workers=2).run()
        assert trained() == ["SpeNet", "second SpeNet"]


def test_a_helper_runs_code_that_exists_only_in_this_process(tiny, monkeypatch):
    def loss(logits, labels):
        return 100 + nn.functional.cross_entropy(logits, labels)

    shared = study(tiny, loss=loss, network=Net, image_size=8, methods="Ensemble", workers=2)
    leave_a_network_to_the_helper(shared, monkeypatch)
    assert all(100 < row["curve"]["loss"][0] < 110 for row in shared.run().run["networks"])


@pytest.mark.slow
def test_papermill_and_torchrun_see_a_plugin_and_a_report_does_not_run_it(plugged, tmp_path):
    parameters = {"profile": str(plugged), "out": str(tmp_path / "run"), "device": "cpu"}
    study(plugged, methods="FiNet Alternate").run()
    parameters |= {"methods": "FiNet Alternate,Two losses", "processes": 2}
    run_notebook(experiment_notebooks()[8], tmp_path / "executed.ipynb", parameters)

    (tmp_path / "mine.py").write_text("raise SystemExit")
    results = finet.Results.load(tmp_path / "run")
    spenet, _, doubled = results.run["networks"]  # the first two came from this process's cache
    assert [row["environment"]["processes"] for row in results.run["networks"]] == [1, 1, 2]
    assert doubled["curve"]["loss"][0] > 1.5 * spenet["curve"]["loss"][0]
    assert "Two losses" in finet.write_report(results, tmp_path / "again").read_text("utf-8")
    assert {path.suffix for path in tmp_path.glob("run/stages/*/*/*")} == {
        ".json",
        ".npy",
        ".safetensors",
    }


def test_an_own_module_trains_on_a_dataset_with_an_own_loss_and_transform(tmp_path):
    images, labels = arrays()
    dataset = TensorDataset(
        torch.from_numpy(images).permute(0, 3, 1, 2) / 255, torch.tensor(labels)
    )
    dataset.classes = ["red", "green", "blue"]
    table = finet.train_images(
        dataset,
        tmp_path / "run",
        network=Net,
        transform=transforms.RandomVerticalFlip(),
        loss=lambda logits, labels: 7 + nn.functional.cross_entropy(logits, labels),
        **QUICK,
    )
    assert table.train_accuracy[0] == 100
    assert all(pd.read_csv(path).loss.min() > 7 for path in tmp_path.glob("run/curves/*.csv"))

    spenet = finet.load_classifier(tmp_path / "run", "SpeNet", network=Net)
    batch = torch.stack([spenet.preprocess(Image.fromarray(image)) for image in images[:3]])
    assert [spenet.classes[best] for best in spenet(batch).argmax(1)] == dataset.classes
    features = finet.load_model(tmp_path / "run", "SpeNet", network=Net)(batch)
    assert np.allclose(
        features.detach(), finet.fuse(spenet.network.convolution(batch).relu().flatten(1))
    )

    assert finet.embed_images(dataset, tmp_path / "run", tmp_path / "x.npz", network=Net) == (
        48,
        360,
    )
    assert np.load(tmp_path / "x.npz")["labels"][:3].tolist() == dataset.classes
    found = finet.split_images(dataset, tmp_path / "split", backbone=tmp_path / "run", network=Net)
    assert found.features.shape == (48, 180)
    with pytest.raises(FinetError, match="pass the function"):
        finet.load_model(tmp_path / "run")
    with pytest.raises(FinetError, match="belong to another network"):
        finet.load_model(tmp_path / "run", network=lambda classes: Net(classes, width=6))


def test_the_transform_is_what_the_network_trains_on(tmp_path):
    table = finet.train_images(arrays(), tmp_path, network=Net, transform=torch.zeros_like, **QUICK)
    assert table.train_accuracy[0] < 50


@pytest.mark.slow
def test_own_code_is_cached_across_processes(tmp_path, trained):
    script = """
import numpy as np, torch, finet
class Net(torch.nn.Sequential):
    def __init__(self, classes):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(48, 4), torch.nn.Linear(4, classes))
def loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels) * ("a" in {"a", "b", "c"})
images = np.random.default_rng(0).random((8, 4, 4, 3))
finet.train_images((images, [0, 1] * 4), "run", network=Net, loss=loss, steps=1, device="cpu")
"""
    for networks in (2, 0):
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
        assert len(trained()) == networks


def forms(images, labels, folder):
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    first = images.transpose(0, 3, 1, 2)
    return [
        (images, labels),
        [images / 255, labels.astype(float)],
        (first.astype(np.float32), labels[:, None]),
        (torch.tensor(first), torch.tensor(labels)),
        (images.astype(np.uint16) * 257, pd.Series(labels, index=labels + 9)),
        [(Image.fromarray(image), int(label)) for image, label in zip(images, labels, strict=True)],
        ([folder / f"{number}.png" for number in range(len(images))], list(map(str, labels))),
        {"train": TensorDataset(torch.tensor(first) / 255, torch.tensor(labels))},
        (pd.Series(list(images), index=np.arange(len(images))[::-1]), labels),
    ]


def test_every_form_of_images_gives_the_same_pack(tmp_path):
    images, labels = arrays(6)
    packs = [
        finet.split_images(
            given, tmp_path / "out", features=np.eye(6), splitter=PerClass(KMeans(2))
        ).pack
        for given in forms(images, labels, tmp_path)
    ]
    for pack in packs:
        assert np.array_equal(pack.images, packs[0].images)
        assert pack.classes == ["0", "1", "2"] and np.array_equal(pack.labels, labels)


def test_a_study_takes_datasets_from_memory(tiny, tmp_path):
    test_images, test_labels = arrays(12, seed=1)
    tags = {
        "train": (arrays()[0], np.eye(3)[arrays()[1]]),
        "test": (test_images, np.eye(3)[test_labels]),
    }
    datasets = {"colours": arrays(), "tags": tags, "folder": tmp_path / "others"}
    datasets["held"] = {
        "train": arrays(),
        "test": (test_images[test_labels > 0], test_labels[test_labels > 0]),
    }
    results = study(
        tiny, datasets=datasets, source="colours", targets="held,tags,folder", methods="SpeNet"
    ).run()
    assert results.scores.metric.tolist() == ["accuracy", "mAP", "accuracy"]
    assert results.run["networks"][0]["outputs"] == 3 and results.scores.score[0] == 100


def test_a_dataset_that_augments_is_warned_about(tmp_path):
    class Noisy(TensorDataset):
        def __getitem__(self, number):
            return torch.rand(3, 8, 8), number % 2

    with pytest.warns(FinetWarning, match="another image each time"):
        finet.split_images(Noisy(torch.zeros(4)), tmp_path, features=np.eye(4))


@pytest.mark.parametrize(
    ("images", "more", "message"),
    [
        (arrays()[0], {}, "have no labels"),
        ((arrays()[0], [0, 1]), {}, "48 images, but 2 labels"),
        ((arrays()[0] / 50 - 2, arrays()[1]), {}, "without Normalize"),
        ((arrays()[0] / 100, arrays()[1]), {}, "values from 0 to 2.49"),
        ((arrays()[0] * 16.0, arrays()[1]), {}, "from 0 to 1 or"),
        (pd.DataFrame({"path": ["a.png"], "label": ["a"]}), {}, "no image file a.png"),
        (
            {
                "train": (arrays()[0] / 255, arrays()[1]),
                "test": (arrays(seed=1)[0] / 1, arrays()[1]),
            },
            {},
            "run to 1, and the test images to 255",
        ),
        (arrays(), {"loss": nn.CrossEntropyLoss(torch.ones(2))}, "any number of classes"),
        (arrays(), {"network": Cosine}, "name the layer"),
        ((arrays()[0] * np.nan, arrays()[1]), {}, "NaN"),
        ((arrays()[0].reshape(48, -1), arrays()[1]), {}, "2-D or 3-D"),
        ((arrays()[0], arrays()[1] / 2), {}, "fractional"),
        (iter([]), {}, "has a length"),
        ({"train": arrays(), "test": arrays(3)}, {}, "3 test images are also training"),
        ({"training": arrays()}, {}, "keys 'train' and 'test'"),
        (arrays(), {"labels": arrays()[1]}, "names a labels.csv"),
        (arrays(), {"network": Net(3)}, "must be a function from the number"),
        (arrays(), {"network": lambda classes: Net(7)}, "classifier with 2 outputs"),
        (arrays(), {"network": Net, "image_size": 12}, "cannot take crops of 12"),
        (arrays(), {"loss": nn.CrossEntropyLoss(reduction="none")}, "one number"),
        (arrays(), {"loss": nn.CrossEntropyLoss}, "Pass an instance"),
        (arrays(), {"loss": nn.CrossEntropyLoss(), "label_smoothing": 0.1}, "only one"),
        (arrays(), {"transform": transforms.Resize(5)}, r"returned \(3, 5, 5\)"),
        (arrays(), {"transform": transforms.Normalize(0, 1)}, "Take Normalize out"),
    ],
)
def test_a_mistake_in_own_parts_is_named(tmp_path, images, more, message):
    with pytest.raises(FinetError, match=message):
        finet.train_images(images, tmp_path / "run", **QUICK | more)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"splitters": {"Mine": KMeans(2)}}, "PerClass"),
        ({"splitters": {"Mine": PerClass(KMeans)}}, "takes a clusterer"),
        ({"splitters": [PerClass(KMeans())]}, "must be a dictionary"),
        ({"splitters": {"Early": PerClass(KMeans())}}, "taken"),
        ({"splitters": {"a@b": PerClass(KMeans())}}, "cannot be a name"),
        (
            {"splitters": {"GMM": PerClass(KMeans())}, "methods": "FiNet GM"},
            "Did you mean 'FiNet GMM'",
        ),
        ({"own_methods": {"spenet": print}}, "taken"),
        ({"own_methods": {"Mine": lambda pipeline: [Net(2)]}}, "list of the pipeline's networks"),
        ({"methods": "Frozen resnett18"}, "Did you mean 'resnet18'"),
        ({"methods": "Frozen convnet"}, "no pretrained weights"),
    ],
)
def test_a_mistake_in_a_study_is_named_before_any_work(tiny, tmp_path, more, message):
    with pytest.raises(FinetError, match=message):
        study(tiny, **more).run()
    assert not list(tmp_path.glob("run/stages/*"))


def test_a_warning_from_own_code_is_not_swallowed(tiny):
    class Wary:
        def fit_predict(self, features, classes):
            warnings.warn("mind the gap", RuntimeWarning, 2)
            return classes

    with pytest.warns(RuntimeWarning, match="mind the gap"):
        study(tiny, splitters={"Wary": Wary()}, methods="FiNet Wary").run()


def test_each_recipe_option_changes_the_training(tmp_path):
    options = [
        {},
        {"label_smoothing": 0.2},
        {"resized_crops": True},
        {"colour_jitter": 0.4},
        {"dropout": 0.3},
    ]
    for option in options:
        finet.train_images(arrays(), tmp_path, methods="SpeNet", image_size=10, **QUICK | option)
    losses = {pd.read_csv(path).loss.iloc[-1] for path in tmp_path.glob("curves/*.csv")}
    assert len(losses) == len(options)


def test_the_curve_is_written_as_the_training_goes(tmp_path, monkeypatch, capsys):
    step, rows_seen = Learner.step, []

    def watched(*args):
        rows_seen.append(sum(len(pd.read_csv(path)) for path in tmp_path.glob("curves/*.csv")))
        return step(*args)

    monkeypatch.setattr(Learner, "step", watched)
    data = {"train": arrays(16), "test": arrays(9, seed=1)}
    table = finet.train_images(data, tmp_path, methods="SpeNet", **QUICK)
    (curve,) = map(pd.read_csv, tmp_path.glob("curves/*.csv"))
    assert rows_seen == [0, 0, 1, 1, 2, 2, 3, 3]
    assert curve.validation_accuracy.iloc[-1] == pytest.approx(table.validation_accuracy[0])
    messages = capsys.readouterr().err
    assert f"loss {curve.loss.iloc[-1]:.3f}" in messages and "only 8 steps" in messages


def test_a_classifier_has_the_names_that_were_typed(tmp_path):
    sheet = tmp_path / "labels.csv"
    rows = [f"{number},{number % 3},{['dark', 'light'][number % 2]}" for number in range(48)]
    sheet.write_text("\n".join(["path,class,finer_class", *rows]))
    finet.train_images(arrays(), tmp_path / "run", sheet, **QUICK)
    model = finet.load_classifier(tmp_path / "run")
    assert list(zip(model.parents, model.classes, strict=True))[:2] == [
        ("0", "dark"),
        ("1", "light"),
    ]
    assert model(torch.zeros(1, 3, 28, 28)).shape == (1, 6)
    with pytest.raises(FinetError, match="fuses several"):
        finet.load_classifier(tmp_path / "run", "SpeFiNet")

    stored = json.loads((tmp_path / "run/models.json").read_text())
    del stored["outputs"]  # as format 1 was first written
    (tmp_path / "run/models.json").write_text(json.dumps(stored))
    with pytest.raises(FinetError, match="repeat the command"):
        finet.load_classifier(tmp_path / "run")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_networks_made_around_one_backbone_each_train_their_own(tmp_path):
    backbone = nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(3 * 8 * 8, 5)))
    before = backbone[1].bias.clone()
    finet.train_images(
        arrays(), tmp_path, network=lambda n: nn.Sequential(backbone, nn.Linear(5, n)), **QUICK
    )
    assert torch.equal(backbone[1].bias, before) and backbone.training


def test_a_head_that_is_a_bare_parameter_works_once_the_layer_is_named(tmp_path):
    layers = {"split_layer": "body", "probe_layer": "body"}
    finet.train_images(arrays(), tmp_path, network=Cosine, **layers, **QUICK)
    assert finet.load_model(tmp_path, network=Cosine)(torch.ones(1, 3, 8, 8)).shape == (1, 22)


def test_a_loss_with_parameters_is_warned_about(tiny):
    with pytest.warns(FinetWarning, match="parameters of `loss` are not trained"):
        study(tiny, loss=nn.Bilinear(2, 2, 1))


def test_one_image_or_two_are_embedded_as_such(tmp_path):
    images, _ = arrays()
    finet.train_images(arrays(), tmp_path / "run", methods="SpeNet", **QUICK)

    def embedded(given):
        finet.embed_images(given, tmp_path / "run", tmp_path / "x.npz", "SpeNet")
        return np.load(tmp_path / "x.npz")["features"]

    expected = embedded(images[:2])
    assert np.array_equal(embedded([images[0], images[1]]), expected)
    assert len(embedded([images[0, ..., 0], images[1, ..., 0]])) == 2
    for one in (images[0], Image.fromarray(images[0])):
        assert np.allclose(embedded(one), expected[:1], atol=1e-5)
    with pytest.raises(FinetError, match="one image or 3 grey"):
        embedded(torch.tensor(images[0]).permute(2, 0, 1))


def test_a_datasets_class_names_survive_a_subset_synonyms_and_repeats(tmp_path):
    dataset = TensorDataset(*map(torch.tensor, arrays()))
    dataset.classes = [("crane", "bird"), ("tench", "Tinca tinca"), ("crane", "machine")]
    part = torch.utils.data.Subset(dataset, range(6))
    found = finet.split_images(part, tmp_path, features=np.eye(6))
    assert found.pack.classes == ["crane (0)", "crane (2)", "tench"]


def test_floats_that_overshoot_white_are_not_turned_black(tmp_path):
    images, labels = arrays(6)
    found = finet.split_images((images / 210, labels), tmp_path, features=np.eye(6))
    assert found.pack.images.max() == 255
