"""What the fingerprint of the user's code must notice, and what it must not."""

import importlib
import subprocess
import sys
import time

import pytest
import torch
from torch import nn

from finet import FinetWarning
from finet.core.code_fingerprint import code_fingerprint

# Each defines `thing`, and behaves differently once EDIT is replaced.
SOURCES = {
    "submodule": "def thing():\n    from mine import helper\n    return helper.VALUE",
    "attribute": "def thing():\n    return thing.scale\nthing.scale = EDIT",
    "decorated": "import torch\n@torch.no_grad()\ndef thing():\n    return EDIT",
    "made by a package": "import numpy.ma\nthing = numpy.ma.core._arraymethod('sum', EDIT == 1)",
    "available_if": "from sklearn.utils.metaestimators import available_if\n"
    "class thing:\n    @available_if(bool)\n    def fit(self):\n        return EDIT",
    "same name": "from torchvision import transforms\nfrom torchvision.transforms import v2\n"
    "thing = [None, transforms.RandomCrop, v2.RandomCrop][EDIT]",
    "sparse": "import torch\nthing = (EDIT * torch.eye(2)).to_sparse()",
    "pydantic": "import pydantic\nclass Values(pydantic.BaseModel):\n    scale: int = EDIT\n"
    "def thing():\n    return Values().scale",
}


@pytest.mark.parametrize("kind", SOURCES)
def test_an_edit_changes_the_fingerprint_and_a_new_import_does_not(kind, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").touch()  # or another test's mine.py would come first

    def fingerprint(value):
        (tmp_path / "mine/helper.py").write_text(f"VALUE = {value}")
        (tmp_path / "mine/main.py").write_text(SOURCES[kind].replace("EDIT", str(value)))
        importlib.invalidate_caches()
        try:
            return code_fingerprint(importlib.import_module("mine.main").thing, "it")
        finally:
            for name in ("mine", "mine.main", "mine.helper"):
                sys.modules.pop(name, None)

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_an_import_by_a_computed_name_cannot_be_followed():
    def thing(name):
        return importlib.import_module(name)

    with pytest.warns(FinetWarning, match="calls import_module"):
        code_fingerprint(thing, "it")


def test_tensors_without_values():
    assert code_fingerprint(nn.LazyLinear(2), "it") != code_fingerprint(nn.LazyLinear(3), "it")
    with pytest.warns(FinetWarning, match="cannot be read"):
        code_fingerprint(torch.empty(2, device="meta"), "it")


def test_another_process_finds_the_same_fingerprint():
    script = """
import pydantic, sklearn.base, torch
from finet.core.code_fingerprint import code_fingerprint
class Values(pydantic.BaseModel):
    scale: int = 1
class Mine(sklearn.base.BaseEstimator):
    @torch.no_grad()
    def fit(self, X, y, sample_weight=None):
        return Values().scale in {"a", "b"}
print(code_fingerprint([Mine(), Values()], "it"))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second


def test_a_helper_in_another_module_of_an_installed_package_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("finet.core.code_fingerprint._package_folders", lambda: (str(tmp_path),))
    monkeypatch.setattr("finet.core.code_fingerprint._started", lambda: time.time() + 1)
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").write_text(
        "from .helper import VALUE\ndef loss():\n return VALUE"
    )

    def fingerprint(value):
        (tmp_path / "lab/helper.py").write_text(f"VALUE = {value}")
        monkeypatch.delitem(sys.modules, "lab", raising=False)  # as in a new process
        return code_fingerprint(importlib.import_module("lab").loss, "it")

    assert fingerprint(1) == fingerprint(1) != fingerprint(22)
    monkeypatch.setattr("finet.core.code_fingerprint._started", lambda: 0)
    with pytest.warns(FinetWarning, match="changed after this Python started"):
        code_fingerprint(sys.modules["lab"].loss, "it")
