"""What the paper leaves open: seeds, levels, the normalisation, the fusion and the probe."""

import random

import numpy as np
import pytest
import torch
from miniatures import picture, write
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

import finet
from finet import FinetError, KMeansSplit, Study, fuse
from finet.report.report import headline
from finet.report.score_figures import averages_figure
from finet.results.results import join

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")


@pytest.fixture
def study(tiny, tmp_path):
    usual = {"out": tmp_path / "run", "workers": 1, "device": "cpu", "epochs": 2}
    return lambda **parameters: Study(tiny, **usual | parameters)


def built(study, kind):
    return len(list(study.out.glob(f"stages/{kind}/*/stage.json")))


def test_an_ensemble_of_three_needs_another_seed(study):
    def three(seed):
        return lambda p: [p.spenet, p.train("b", p.classes), p.train("c", p.classes, seed=seed)]

    with pytest.raises(FinetError, match=r"Three would fuse a network with itself: b .* and c "):
        study(own_methods={"Three": three(0)}).check()
    with pytest.raises(FinetError, match="whole number"):
        study(own_methods={"Three": three(-1)}).check()
    own = study(own_methods={"Three": three(1)}, methods="SpeNet,Ensemble,Three", seeds=2)
    results = own.run()
    parts = own.example("Three").features()
    assert built(own, "network") == 6 and len({part.tobytes() for part in parts}) == 3

    labels = [text.get_text() for text in averages_figure(results).figure.axes[0].get_yticklabels()]
    assert [label.split()[0] for label in labels] == ["Ensemble", "Three"]
    table = results.table(against="Ensemble")
    assert table.margin["Three"] == pytest.approx(table.avg["Three"] - table.avg["Ensemble"])
    assert table.low["Three"] <= table.margin["Three"] and np.isnan(table.margin["Ensemble"])
    assert "Over Ensemble" in results.latex(against="Ensemble") and "Over SpeNet" in results.latex()
    with pytest.raises(FinetError, match="Did you mean 'Ensemble'"):
        results.table(against="Ensembel")


def test_the_terminal_shows_every_row_that_was_asked_for(study, tiny):
    tiny.write_text(tiny.read_text() + '[report]\nregimes = ["main"]')
    rows = ["SpeNet", "SpeNet@conv3", "FiNet Random-K2", "FiNet Random-K4"]
    text = headline(study(methods=rows).run())
    assert all(f"\n{row} " in text for row in rows)


def test_any_level_can_be_divided(study):
    own = study()
    pipeline = own.pipeline()

    def read(labels):
        own.compute([labels])
        return labels.read(own.store)

    finer = pipeline.split(KMeansSplit(2))
    finest = pipeline.split(KMeansSplit(2), within=finer)
    assert len({*zip(read(finest), read(finer), strict=True)}) == read(finest).max() + 1 > 8
    assert np.array_equal(
        np.array(finest.groups(own.store).outputs)[read(finest)], read(pipeline.classes)
    )
    assert pipeline.split(KMeansSplit(2), within=pipeline.classes).key == finer.key

    coarse = pipeline.group({"a": "ab", "b": "ab", "c": "cd", "d": "cd"})
    thirds = pipeline.split(KMeansSplit(3), within=coarse)
    assert read(thirds).max() == 5 and thirds.parent_names(own.store) == ["a+b"] * 3 + ["c+d"] * 3

    some = pipeline.relabel(lambda _, classes: np.where(classes < 2, -1, classes))
    assert np.array_equal(read(pipeline.split(KMeansSplit(2), within=some)) < 0, read(some) < 0)
    assert np.array_equal(read(pipeline.relabel(lambda _, given: given, within=some)), read(some))
    with pytest.raises(FinetError, match="`within` needs labels"):
        pipeline.split(KMeansSplit(2), within=read(finer))


@pytest.mark.parametrize("normalisation", ["l2", "none"])
def test_a_normalisation_reaches_the_probe_the_model_and_the_report(study, normalisation):
    usual = study(methods="Ensemble").run()
    own = study(methods="Ensemble", normalisation=normalisation)
    results = own.run()
    assert (built(own, "network"), built(own, "probe")) == (2, 2)
    parts = own.example("Ensemble").features()
    expected = np.hstack([normalize(part) if normalisation == "l2" else part for part in parts])
    assert np.allclose(fuse(*parts, normalisation=normalisation), expected, atol=1e-6)
    with torch.no_grad():
        loaded = finet.load_model(own.out, "Ensemble")(own.example().batch([0, 1]))
    assert np.allclose(loaded, expected[:2], atol=1e-4)
    sentence = f"The normalisation is {normalisation}, and not the paper's."
    assert sentence in headline(results) and sentence in repr(results)
    assert "not the paper's" not in headline(usual)


def test_a_fusion_replaces_the_concatenation(study):
    usual = study(methods="SpeNet,Ensemble").run()
    own = study(methods="SpeNet,Ensemble", fusion=lambda first, second: 0 * first)
    results = own.run()
    assert (built(own, "network"), built(own, "probe")) == (2, 3)  # SpeNet has nothing to fuse
    assert results.table().avg["Ensemble"] == pytest.approx(100 / 3, abs=0.01)
    assert "The fusion is &lt;lambda&gt;, and not" in finet.write_report(
        results, own.out
    ).read_text("utf-8")
    with pytest.raises(FinetError, match=r"protocol\.fusion"):
        join([usual, results])
    with pytest.raises(FinetError, match="Pass it to `load_model` as `fusion`"):
        finet.load_model(own.out, "Ensemble")
    model = finet.load_model(own.out, "Ensemble", fusion=np.maximum)
    assert model(own.example().batch([0, 1])).shape == (2, 24)
    with pytest.raises(FinetError, match="a row for each of the 48 images"):
        study(methods="Ensemble", fusion=lambda *parts: np.vstack(parts)).run()


def test_any_classifier_can_be_the_probe(study, tmp_path):
    for part, count in [("train", 24), ("test", 12)]:
        tags = ["x", "y", "x|y"] * (count // 3)
        for number in range(count):
            picture(tmp_path / f"tags/{part}{number}.png", tags[number], spread=250)
        lines = [f"{part}{number}.png,{tag}" for number, tag in enumerate(tags)]
        write(tmp_path / f"tags/{part}.csv", ["path,labels", *lines])
    options = {"methods": "SpeNet", "add_target": str(tmp_path / "tags")}
    own = study(probe=RidgeClassifier(30), **options)
    scores = own.run().scores.set_index("target")
    assert scores.C.isna().all() and scores.validation.notna().all()

    example = own.example()
    for target in ("others", "tags"):
        train, test = (fuse(*example.features(target, part)) for part in ("train", "test"))
        labels, truth = (example.images(target, part).labels for part in ("train", "test"))
        fitted = RidgeClassifier(30).fit(train, labels)
        expected = fitted.score(test, truth)
        if target == "tags":
            expected = average_precision_score(truth, fitted.decision_function(test))
        assert scores.score[target] == pytest.approx(100 * expected, abs=0.01)

    study(probe=fitted, probe_c=5, **options).run()  # neither a past fit nor C plays a part
    assert built(own, "probe") == 2
    own.protocol.probe.alpha = 1
    assert "The probe is RidgeClassifier" in headline(own.run()) and built(own, "probe") == 4
    with pytest.raises(FinetError, match="must be a classifier"):
        study(probe=LogisticRegression)
    with pytest.raises(FinetError, match="must predict classes"):
        study(probe=Ridge(), methods="SpeNet").run()


def test_the_users_code_may_draw_from_numpy_and_from_random(study, tmp_path):
    def noisy(image):
        return image * np.random.uniform(0.5, 1) * random.uniform(0.5, 1)  # noqa: NPY002

    def shuffled(p):
        labels = p.relabel(lambda _, classes: np.random.permutation(classes))  # noqa: NPY002
        return [p.train("shuffled", labels)]

    options = {"transform": noisy, "own_methods": {"Own": shuffled}, "methods": "Own"}
    state = random.getstate()
    first = study(**options).example("Own").features()
    assert random.getstate() == state
    random.random(), np.random.random()  # noqa: NPY002
    assert np.array_equal(first, study(**options, out=tmp_path / "b").example("Own").features())


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_second_run_sees_images_that_have_changed(study, tmp_path, in_memory):
    pixels = np.random.default_rng(0).integers(256, size=(32, 12, 12, 3), dtype=np.uint8)
    options = {"datasets": {"shapes": (pixels, np.arange(32) % 2)}} if in_memory else {}
    own = study(methods="SpeNet", **options)
    first = own.run()
    pixels[0] = 0
    picture(next((tmp_path / "shapes/train/a").iterdir()), "something else")
    second, fresh = own.run(), study(methods="SpeNet", out=tmp_path / "fresh", **options).run()
    curves = [each.run["networks"][0]["curve"] for each in (first, second, fresh)]
    assert curves[0] != curves[1] == curves[2] and len(finet.list_runs(own.out)) == 2
