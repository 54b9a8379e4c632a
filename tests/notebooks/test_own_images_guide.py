"""The guide to your own images, under papermill."""

import csv

import pytest

from finet.core.errors import Unavailable
from finet.nets.backbone import Backbone, LoadedBackbone
from finet.study.runner import run_notebook

pytestmark = pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")


def rows(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


def test_the_guide_works_on_a_users_folder_and_writes_nothing_into_it(images, tmp_path, request):
    try:
        assert LoadedBackbone(Backbone()).model
    except Unavailable as error:
        pytest.skip(str(error))
    before = sorted(images.rglob("*"))
    guide = request.config.rootpath / "nbs/guides/own_images.ipynb"
    run_notebook(
        guide, tmp_path / "run.ipynb", {"images": str(images), "work": str(tmp_path / "work")}
    )
    assert (
        sorted(images.rglob("*")) == before and len(rows(tmp_path / "work/split/labels.csv")) == 25
    )
    assert "<iframe" in (tmp_path / "run.ipynb").read_text("utf-8")
    assert len(rows(tmp_path / "work/split/subgroups.csv")) > 1
    assert "hard " not in (tmp_path / "work/split/labels.csv").read_text("utf-8")
