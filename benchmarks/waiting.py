"""The demo's notebooks in one kernel, beside a kernel for each, as a loop over papermill has."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import Lines, timed
from finet import Results
from finet.results.runs import NOTEBOOKS
from finet.study.runner import experiment_notebooks, run_notebook, run_notebooks


def _parameters(out: Path, device: str) -> dict[str, str]:
    return {"profile": "demo-styles", "out": str(out), "device": device}


def _ours(out: Path, device: str) -> None:
    run_notebooks(_parameters(out, device), out / NOTEBOOKS)


def _usual(out: Path, device: str) -> None:
    for notebook in experiment_notebooks():
        run_notebook(notebook, out / NOTEBOOKS / notebook.name, _parameters(out, device))


def run(device: str) -> Lines:
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        for title in ("The first run of demo-styles", "A rerun with nothing to compute"):
            ours = timed(lambda: _ours(Path(first), device))[0]
            theirs = timed(lambda: _usual(Path(second), device))[0]
            same = Results.load(first).scores.equals(Results.load(second).scores)
            line = f"{title}: {ours:.0f} s, {ours / theirs:.0%} of the peer's time"
            yield line, same or device != "cpu"
