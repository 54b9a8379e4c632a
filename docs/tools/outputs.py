"""Run the notebooks that show something, and keep their outputs in them, for readers on a code
host.

The experiments show the demo, which is run into $FINET_RUNS/demo. Progress messages are left out.
"""

import ast
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat

from finet.cli import main
from finet.core.edits import source_digest
from finet.core.files import digest, file_digest, write_json
from finet.study.runner import clear_variables, experiment_notebooks, run_notebook, started_kernel
from finet.study.study import Study

ROOT = Path(__file__).parents[2]
REPORT = "../../runs/demo/report.html"
PICTURE, ORIGIN = ROOT / "docs/img/demo.png", ROOT / "docs/img/demo.json"


def demo_origin() -> dict[str, str]:
    """Digests of all that decides what the experiments show, and of the README's picture."""
    cells = [cell for path in experiment_notebooks() for cell in nbformat.read(path, 4).cells]
    drawing = sorted([*ROOT.glob("finet/results/*.py"), *ROOT.glob("finet/report/*.py")])
    with TemporaryDirectory() as folder:
        stages = sorted(stage.key for stage in Study("demo", out=folder).stages())
    return {
        "stages": digest(stages),
        "experiments": digest([cell.source for cell in cells if cell.cell_type == "code"]),
        "tables and figures": digest([source_digest(path.read_bytes()) for path in drawing]),
        "picture": file_digest(PICTURE),
    }


def shows_something(path: Path) -> bool:
    if path.with_name(".notest").exists():
        return False
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    bodies = [ast.parse(source).body for source in cells if not source.startswith("#|")]
    return any(body and isinstance(body[-1], ast.Expr) for body in bodies)


def keep_outputs(source: Path, executed: Path, places: dict[str, str]) -> None:
    """`places` turns the paths in the outputs into those that a reader's own run would show."""
    notebook, ran = (
        nbformat.read(source, 4),
        {cell.id: cell for cell in nbformat.read(executed, 4).cells},
    )
    for cell in [cell for cell in notebook.cells if cell.cell_type == "code"]:
        cell.outputs = [output for output in ran[cell.id].outputs if output.get("name") != "stderr"]
        for output in [output for output in cell.outputs if "execution_count" in output]:
            output.execution_count = None
    text = nbformat.writes(notebook)
    for there, here in places.items():
        text = text.replace(there, here)
    source.write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    os.environ.pop("MPLBACKEND", None)
    os.environ["FINET_QUIET"] = "1"
    demo = Path(os.environ.get("FINET_RUNS", "runs"), "demo")
    wanted = [Path(name).resolve() for name in sys.argv[1:]] or sorted(
        ROOT.glob("nbs/**/[!.]*.ipynb")
    )
    experiments = [path for path in wanted if path in experiment_notebooks()]
    if experiments and main(["reproduce", "--out", str(demo)]):
        sys.exit(1)
    for path in experiments:
        keep_outputs(path, demo / "notebooks" / path.name, {"../report.html": REPORT})
    if len(experiments) == len(experiment_notebooks()):
        shutil.copy(demo / "figures/fig1.png", PICTURE)
        write_json(ORIGIN, demo_origin())
    with TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ["FINET_RUNS"] = folder
        shared = stack.enter_context(started_kernel())  # a guide gets a kernel of its own
        for path in [
            p
            for p in wanted
            if p not in experiments and ".ipynb_checkpoints" not in p.parts and shows_something(p)
        ]:
            print(path.relative_to(ROOT), flush=True)
            run_notebook(path, Path(folder, path.name), {}, shared if "lib" in path.parts else None)
            clear_variables(shared)
            keep_outputs(path, Path(folder, path.name), {os.path.relpath(folder): "../../runs"})
