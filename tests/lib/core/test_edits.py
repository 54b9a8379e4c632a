"""An edit to finet's own code reaches the results that depend on it, and no others."""

import ast
import json
import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from sklearn.linear_model import RidgeClassifier
from torch import nn

from finet import Bucbam, FinetError, FinetWarning, Results, Study, evaluate, fuse, list_runs
from finet.core import edits
from finet.core.code_fingerprint import code_fingerprint
from finet.core.files import read_json
from finet.core.store import Stage, Store, walk
from finet.models.loading import Embedder
from finet.nets.architectures import Architecture
from finet.nets.backbone import Backbone, LoadedBackbone
from finet.results.results import join
from finet.split.registry import SPLITTERS
from finet.study.collect import collapse_stages, sensitivity_stage, statistics_stages

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
ROWS = "SpeNet,Ensemble,SpeFiNet Kmeans-K2,SpeFiNet BUCBAM-SS"
RULE = "(np.maximum(M, M.T) > high_score) & (np.minimum(M, M.T) > needed)"


def test_the_digests_are_those_of_this_code():
    released, now = read_json(edits.DIGESTS), edits.module_digests()
    differing = sorted({name for name, _ in released.items() ^ now.items()})
    assert not differing, (
        f"{differing} differ from the release. If that alters the results of a stage, raise the "
        "stage's version. Then run `make digests`."
    )


def test_a_digest_is_pinned_and_ignores_what_changes_nothing():
    code = b"class A:\n    def f(x, *, y=1):\n        return f'{x!r:>{y}} \\u00e9' '''\n'''\n"
    assert edits.source_digest(code) == "fcf1840343622368ba08"  # on every Python
    assert edits.source_digest(code.replace(b"\n", b"\r\n")) == edits.source_digest(code)
    explained = code.replace(b"A:\n", b"A:  # why\n    'What.'\n")
    assert edits.source_digest(explained) == edits.source_digest(code)
    for old, new in [(b"y=1", b"y=True"), (b"y=1", b"y=1.0"), (b"!r", b""), (b"*, ", b"")]:
        assert edits.source_digest(code.replace(old, new)) != edits.source_digest(code)


@pytest.fixture
def edit(monkeypatch):
    """Makes it seem that a module was imported with one more line."""

    def add(module, line="EDITED = 1"):
        source = edits.IMPORTED.get(module, b"") + f"\n{line}\n".encode()
        monkeypatch.setitem(edits.IMPORTED, module, source)

    return add


def keys(profile):
    stages = walk(Study(profile, methods=ROWS).stages())
    return {(stage.kind, stage.title): stage.key for stage in stages}


@pytest.mark.parametrize(
    ("module", "retrained", "probes"),
    [
        ("split.bucbam", {"FiNet BUCBAM-SS"}, 1),
        ("split.logistic", {"FiNet BUCBAM-SS"}, 1),
        ("split.kmeans", {"FiNet BUCBAM-SS", "FiNet Kmeans-K2"}, 2),
        ("transfer.fusion", set(), 4),
        ("nets.batches", {"SpeNet", "second SpeNet", "FiNet BUCBAM-SS", "FiNet Kmeans-K2"}, 4),
        ("nets.features", {"FiNet BUCBAM-SS", "FiNet Kmeans-K2"}, 4),
        ("split.tree", set(), 0),
        ("split.registry", set(), 0),
        ("methods.baselines", set(), 0),
        ("report.style", set(), 0),
    ],
)
def test_an_edit_changes_the_keys_that_depend_on_it(tiny, edit, module, retrained, probes):
    before = keys(tiny)
    edit(module)
    changed = [place for place, _ in keys(tiny).items() - before.items()]
    assert {title.split(" (")[0] for kind, title in changed if kind == "network"} == retrained
    assert sum(kind == "probe" for kind, _ in changed) == probes


def test_a_new_module_counts_once_an_edit_imports_it(tiny, edit):
    before = keys(tiny)
    edit("split.mine", "LIMIT = 1")
    assert keys(tiny) == before
    edit("transfer.fusion", "from ..split import mine")
    imported = keys(tiny)
    edit("split.mine", "LIMIT = 2")
    assert before != imported != keys(tiny)


def test_an_edit_reaches_the_users_code_and_a_backbones_features(edit, small_backbone):
    class Mine(Bucbam):
        pass

    def found():
        backbone = LoadedBackbone(
            Backbone(name="test_vit", weights=str(small_backbone[3]), image_size=32)
        )
        return (
            code_fingerprint(Mine(), "it"),
            code_fingerprint(lambda x: fuse(x), "it"),
            backbone.key,
        )

    for place, module in enumerate(["split.logistic", "transfer.fusion", "nets.embedder"]):
        before = found()
        edit(module)
        assert [a != b for a, b in zip(before, found(), strict=True)] == [
            n == place for n in range(3)
        ]


def test_a_loaded_model_fuses_as_the_edited_library_does(edit, monkeypatch):
    edit("transfer.fusion")
    monkeypatch.setattr("finet.transfer.fusion.normalised", lambda rows, _: rows + 1)
    assert Embedder([nn.Flatten()], Architecture())(torch.ones(1, 2)).tolist() == [[2, 2]]


def modules_run(calls):
    """The modules of the functions that were called, and of the constants that those read."""
    found = set()
    for code, name in calls:
        if name.startswith("finet."):
            found.add(name.removeprefix("finet."))
            for node in ast.parse(edits.IMPORTED.get(name.removeprefix("finet."), b"")).body:
                if isinstance(node, ast.ImportFrom) and node.level:
                    package = name.split(".")[1 : -node.level]
                    read = {alias.name for alias in node.names} & set(code.co_names)
                    if any(each.isupper() and each not in FILE_NAMES for each in read):
                        found.add(".".join([*package, node.module]))
    return set(filter(edits.decides_results, found))


FILE_NAMES = {"IMAGES", "LABELS", "WEIGHTS", "FEATURES"}


def subclasses(kind):
    direct = [each for each in kind.__subclasses__() if each.__module__.startswith("finet.")]
    return {*direct, *(inner for each in direct for inner in subclasses(each))}


def test_no_stage_runs_a_module_that_is_not_on_its_list(
    tiny, tmp_path, monkeypatch, small_backbone
):
    built, unlisted = set(), set()

    def traced(stage, store, build):
        calls = set()

        def note(frame, event, _):
            calls.add((frame.f_code, frame.f_globals.get("__name__", "")))

        threading.settrace(note)
        sys.settrace(note)
        try:
            return build(stage, store)
        finally:
            sys.settrace(None)
            threading.settrace(None)
            built.add(type(stage))
            known = {name for each in walk([stage]) for name in each.modules()}
            unlisted.update((type(stage).__name__, name) for name in modules_run(calls) - known)

    for kind in [kind for kind in subclasses(Stage) if "build" in vars(kind)]:
        monkeypatch.setattr(kind, "build", lambda *args, build=kind.build: traced(*args, build))

    def own(pipeline):
        return [pipeline.train("own", pipeline.relabel(lambda _, classes: classes % 2))]

    text = tiny.read_text().replace(
        'path = "shapes"', 'path = "shapes"\npools = { ab = ["a", "b"] }'
    )
    baselines = 'baselines = { amecon_groups = 2, added_from = "others", added_classes = 1 }'
    tiny.write_text(f'{text}{baselines}\n[report]\nregimes = ["main"]')
    rows = ["Untrained", "AMECON", "SPV-specific", "FSFT", "FiNet True", "SpeFiNet", "Own"]
    options = {"out": tmp_path / "run", "workers": 1, "epochs": 1, "device": "cpu"}
    study = Study(tiny, methods=rows, own_methods={"Own": own}, **options).check()
    stages = [*study.stages(), sensitivity_stage(study), *collapse_stages(study).values()]
    stages += [*statistics_stages(study).values(), *map(study.pipeline().split, SPLITTERS.values())]
    study.compute(stages)
    Study(tiny, methods="SpeFiNet", probe=RidgeClassifier(), fusion=np.add, **options).run()
    targets = [tmp_path / "others"]
    evaluate([f"test_vit={small_backbone[3]}"], targets, tmp_path / "e", image_size=32)

    assert unlisted == set()
    never_built = {kind.__name__ for kind in subclasses(Stage) - built}
    assert never_built == {"Labels", "FeatureLabels", "FeatureStage", "UnitLengthLabels"}


IN_THE_EDITED_COPY = """
import pathlib, sys, finet
profile, old, fresh, module = sys.argv[1:]
for out in (old, fresh):
    finet.Study(profile, methods="{rows}", out=out, workers=1, device="cpu").run()
pathlib.Path(module).write_text(pathlib.Path(module).read_text() + "\\nEXPORTED_AGAIN = 1")
finet.Study(profile, methods="{rows}", out=old).run()
"""


@pytest.mark.slow
def test_an_old_folder_gives_what_a_fresh_one_gives_and_keeps_both(tiny, tmp_path, run_study):
    old, fresh, copy = tmp_path / "old", tmp_path / "fresh", tmp_path / "copy"
    first = run_study(tiny, methods=ROWS, out=old, workers=1)
    networks = set(old.glob("stages/network/*/stage.json"))

    shutil.copytree(ROOT / "finet", copy / "finet")
    module = copy / "finet/split/bucbam.py"
    assert RULE in module.read_text("utf-8")
    module.write_text(module.read_text("utf-8").replace(RULE, "M >= 0"), "utf-8")
    script = [sys.executable, "-c", IN_THE_EDITED_COPY.format(rows=ROWS), tiny, old, fresh, module]
    environment = os.environ | {"FINET_QUIET": ""}
    done = subprocess.run(script, cwd=copy, env=environment, capture_output=True, text=True)
    assert "This code differs from the release: split.bucbam." in done.stderr
    assert "has changed since it was imported: split.bucbam. Restart the kernel" in done.stderr

    (new,) = set(old.glob("stages/network/*/stage.json")) - networks
    assert json.loads(new.read_text())["facts"]["outputs"] == 4  # every class stays whole
    second = Results.load(old)
    assert second.scores.equals(Results.load(fresh).scores) and list(second.edits) == [
        "split.bucbam"
    ]
    assert [text[:12] for text in list_runs(old).edited] == ["split.bucbam", ""]
    with pytest.raises(FinetError, match=r"different code: split\.bucbam"):
        join([first, second])

    stages = set(old.glob("stages/*/*/stage.json"))
    again = run_study(tiny, methods=ROWS, out=old, workers=1)
    assert again.scores.equals(first.scores) and again.edits == {}
    assert set(old.glob("stages/*/*/stage.json")) == stages
    assert [text[:12] for text in list_runs(old).edited] == ["", "split.bucbam"]


def test_nothing_is_built_once_the_code_on_disk_is_other_code(tiny, tmp_path, monkeypatch):
    stage = Study(tiny).pipeline().classes
    monkeypatch.setitem(edits._WRITTEN, "report.style", 0)
    Store(tmp_path / "harmless").finish(stage)
    monkeypatch.setitem(edits._WRITTEN, "split.bucbam", 0)  # even if it was edited and restored
    with pytest.raises(FinetError, match="Restart the kernel"):
        Store(tmp_path / "mixed").finish(stage)


@pytest.mark.parametrize(
    ("is_imported", "message"),
    [(True, "Saved but not exported.*split/bucbam"), (False, "is not that of the clone")],
)
def test_an_edit_that_has_not_arrived_is_pointed_out(tmp_path, monkeypatch, is_imported, message):
    shutil.copytree(ROOT / "nbs/lib", tmp_path / "nbs/lib")
    if is_imported:
        shutil.copytree(ROOT / "finet", tmp_path / "finet")
        monkeypatch.setattr(edits, "PACKAGE", tmp_path / "finet")
    monkeypatch.chdir(tmp_path / "nbs")
    notebook = Path("lib/split/bucbam.ipynb")
    notebook.write_text(notebook.read_text("utf-8").replace("toy class", "class"), "utf-8")
    with warnings.catch_warnings(action="error"):
        edits.warn_of_unexported()
    notebook.write_text(notebook.read_text("utf-8").replace(RULE, "M >= 0"), "utf-8")
    with pytest.warns(FinetWarning, match=message):
        Study().check_inputs()


def test_make_export_shows_a_syntax_error_and_exports_nothing(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    notebook = (ROOT / "nbs/lib/split/bucbam.ipynb").read_text("utf-8")
    (tmp_path / "bucbam.ipynb").write_text(notebook.replace(RULE, "M >="), "utf-8")
    command = ["make", "export", "--old-file=.venv/has-docs", f"BIN={Path(sys.executable).parent}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "bucbam.ipynb" in done.stderr and "export.py" not in done.stdout
