import ast
import re
import sys
from configparser import ConfigParser
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path

import networkx as nx
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from finet import Results

ROOT = Path(__file__).parent.parent
FLOORS = [  # from the bottom up; packages on one floor do not know each other
    ["core"],
    ["datasets", "split", "transfer"],
    ["nets"],
    ["config", "split_folder"],
    ["pipeline"],
    ["methods"],
    ["results"],
    ["study"],
    ["report"],
    ["subgroups"],
    ["models", "compare"],
    ["cli"],
    ["__init__", "__main__", "_modidx"],
]
FLOOR = {package: number for number, packages in enumerate(FLOORS) for package in packages}


def imports():
    """An edge from each module to each that it imports, even in a function or in a string."""
    graph = nx.DiGraph()
    for path in (ROOT / "finet").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        text = path.read_text("utf-8")
        used = re.findall(r"^\s*(?:from|import) (finet\.[\w.]+)", text, re.MULTILINE)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.level:
                used.append(
                    resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                )
        graph.add_edges_from((name, other) for other in used)
    return graph


def test_imports_point_down_and_form_no_cycle():
    graph = imports()
    assert graph.has_edge("finet.study.study", "finet.results.results")
    for importer, imported in graph.edges:
        upper, lower = importer.split(".")[1], imported.split(".")[1]
        assert upper == lower or FLOOR[upper] > FLOOR[lower], f"{importer} imports {imported}"
    assert list(nx.simple_cycles(graph)) == []


def test_every_module_has_a_small_notebook_with_no_local_path():
    skipped = {".ipynb_checkpoints", "runs"}
    notebooks = [
        path
        for path in (ROOT / "nbs").rglob("*.ipynb")
        if not skipped & set(path.relative_to(ROOT).parts)
    ]
    for module in (ROOT / "finet").glob("*/[!_]*.py"):
        assert ROOT / "nbs/lib" / module.parent.name / f"{module.stem}.ipynb" in notebooks
    for path in notebooks:
        text = path.read_text("utf-8")
        assert len(text) < 1_000_000 and f"{Path.home()}/" not in text and "/tmp/tmp" not in text, (
            path
        )


def test_the_requirements_admit_colab_and_no_pandas_that_predates_numpy_2():
    settings = ConfigParser()
    settings.read(ROOT / "settings.ini")
    requirements = map(Requirement, settings["DEFAULT"]["requirements"].split())
    allowed = {requirement.name: requirement.specifier for requirement in requirements}
    assert "6.17.1" in allowed["ipykernel"] and "2.11.0" in allowed["torch"]
    assert "2.2.1" not in allowed["pandas"]


def test_the_constraints_pin_every_requirement_and_can_be_installed_together():
    lines = (ROOT / "data/measured/constraints.txt").read_text("utf-8").splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    settings = ConfigParser()
    settings.read(ROOT / "settings.ini")
    wanted = settings["DEFAULT"]["requirements"].split()
    if sys.platform == "linux" and sys.version_info[:2] == (3, 11):  # which they were made for
        installed = {canonicalize_name(each.name): each for each in distributions()}
        as_pinned = [each for name, each in installed.items() if pinned.get(name) == each.version]
        wanted += [text for each in as_pinned for text in each.requires or []]
    for requirement in map(Requirement, wanted):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            version = pinned.get(canonicalize_name(requirement.name))
            assert version and version in requirement.specifier, requirement
    for name in ("demo", "mini"):
        versions = Results.load(name).run["environment"]["versions"]
        assert all(pinned[each] == versions[each] for each in versions.keys() - {"python", "finet"})
