"""Notebooks in one kernel that is never reset, as in JupyterLab."""

import ast
import csv
import sys
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup
from conftest import ROOT
from IPython.core.interactiveshell import InteractiveShell
from miniatures import class_folders, own_files

import finet
from finet.config.parameters import PARAMETERS
from finet.study.runner import experiment_notebooks

GUIDES = ROOT / "nbs/guides"
EXPERIMENTS = {path.stem[3:]: path for path in experiment_notebooks()}


class Kernel:
    def __init__(self, shell):
        self.shell, self.names = shell, shell.user_ns

    def run(self, source):
        result = self.shell.run_cell(source, store_history=True)
        result.raise_error()
        return result.result

    def run_all(self, notebook, typed="", injected=None, until=None):
        """Run it with lines `typed` into its parameters cell, and return the last cell's value."""
        for cell in nbformat.read(notebook, 4).cells:
            if "parameters" in cell.metadata.get("tags", []):
                self.run(f"{cell.source}\n{typed}")
                if injected:
                    self.run(f"# Parameters\n{injected}\n")
            elif cell.cell_type == "code":
                last = self.run(cell.source)
                if until and until in cell.source:
                    break
        return last

    def open_study(self, typed="", injected=None):
        self.run_all(EXPERIMENTS["split"], typed, injected, until="from_notebook")
        return self.names["study"]


@pytest.fixture
def kernel(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    monkeypatch.setenv("FINET_RUNS", str(tmp_path / "runs"))
    monkeypatch.setattr("finet.pipeline.workers.cores", lambda: 1)  # a helper is slow to start
    monkeypatch.chdir(tmp_path)
    return Kernel(InteractiveShell(ipython_dir=str(tmp_path / "ipython")))


@pytest.fixture
def typed(tiny):
    return f"profile = {str(tiny)!r}\nworkers = 1\n"


@pytest.mark.parametrize("notebook", EXPERIMENTS.values(), ids=EXPERIMENTS)
def test_an_experiment_gives_the_same_files_when_it_is_run_again(kernel, typed, notebook, capsys):
    kernel.run_all(notebook, typed)
    study = kernel.names["study"]
    first = own_files(study.out)
    kernel.run_all(notebook, typed)
    assert kernel.names["study"].profile == study.profile and own_files(study.out) == first
    printed = capsys.readouterr().out
    assert not (study.out / "variants").exists() and "Warning: " not in printed
    assert "differs" not in printed  # a notebook's copy of a rule, from the library's


@pytest.mark.parametrize(
    ("name", "function", "edited", "last"),
    [
        ("split", "split.bucbam.alike", lambda M, *_: M >= 0, "ShownClasses.of"),
        ("transfer", "transfer.fusion.normalised", lambda rows, _: rows + 1, "stored_score"),
    ],
)
def test_an_experiment_goes_on_with_an_edited_library(
    kernel, typed, capsys, monkeypatch, name, function, edited, last
):
    monkeypatch.setattr(f"finet.{function}", edited)
    kernel.run_all(EXPERIMENTS[name], typed + "high_score = 0.999", until=last)
    assert "differs from the one above" in capsys.readouterr().out


@pytest.mark.parametrize("notebook", EXPERIMENTS.values(), ids=EXPERIMENTS)
def test_an_experiment_keeps_the_parameters_names_for_parameters(notebook):
    cells = nbformat.read(notebook, 4).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    names = [
        node for node in ast.walk(ast.parse("\n".join(code[1:]))) if isinstance(node, ast.Name)
    ]
    assert not {name.id for name in names if isinstance(name.ctx, ast.Store)} & set(PARAMETERS)


def test_a_deleted_line_is_no_longer_in_force(kernel, typed, capsys):
    assert (
        kernel.open_study(typed + "linkage = 'complete'").pipeline().setting.split.linkage
        == "complete"
    )
    assert "Changed: linkage = complete (the profile has single)" in capsys.readouterr().out
    assert kernel.open_study(typed).pipeline().setting.split.linkage == "single"
    assert "Changed" not in capsys.readouterr().out


def test_only_the_parameters_cell_sets_parameters(kernel, typed, capsys):
    first = kernel.open_study(typed + "high_score = 0.6")
    kernel.run("high_score, targets, source, steps, profile = 0.1, ['x'], 5, object(), None")
    again = kernel.run("Study.from_notebook(globals())")
    assert again.profile == first.profile
    assert "ignores what other cells set: high_score, profile" in capsys.readouterr().out


def test_papermills_cell_counts_only_while_it_is_there(kernel, typed):
    assert kernel.open_study(typed, "seeds = 2").profile.settings["main"].seeds == 2
    assert kernel.open_study(typed).profile.settings["main"].seeds == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("high_scor = 0.5", "Did you mean 'high_score'"),
        ("HIGH_SCORE = 0.6", "Did you mean 'high_score'"),
        ("S_H = 0.6", "Did you mean 'high_score'"),
        ("K: int = 4", "Did you mean 'n_clusters'"),
        ("min_size, epoch = 3, 4", "Did you mean 'epochs'"),
        ("high_score = 5", "Invalid parameter"),
    ],
)
def test_a_mistake_in_the_parameters_cell_is_one_line(kernel, typed, line, message):
    with pytest.raises(finet.FinetError, match=message) as caught:
        kernel.open_study(typed + line)
    (shown,) = caught.value._render_traceback_()
    assert "\n" not in shown


def test_a_script_without_cells_passes_its_variables(tiny, tmp_path):
    study = finet.Study.from_notebook(
        {"profile": tiny, "out": tmp_path / "run", "seeds": 2, "x": 1}
    )
    assert study.profile.settings["main"].seeds == 2


def test_other_parameters_by_hand_leave_a_finished_run_as_it_was(kernel, typed, tiny):
    study = finet.Study(tiny, workers=1)
    study.run()
    before = own_files(study.out)
    for name in ("data", "claims"):
        link = kernel.run_all(EXPERIMENTS[name], typed + "high_score = 0.5")
    assert own_files(study.out) == before

    (variant,) = (study.out / "variants").iterdir()
    address = BeautifulSoup(link._repr_html_(), "html.parser").a["href"]
    assert Path(unquote(address)).samefile(variant / "report.html")
    assert 'id="fig_s1"' in (variant / "report.html").read_text("utf-8")


def test_figures_drawn_before_any_score_are_kept_too(kernel, typed):
    kernel.run_all(EXPERIMENTS["sensitivity"], typed)
    out = kernel.names["study"].out
    first = own_files(out)
    kernel.run_all(EXPERIMENTS["sensitivity"], typed + "high_score = 0.5")
    (variant,) = (out / "variants").iterdir()
    assert own_files(variant) == first != own_files(out)


def test_papermill_moves_the_finished_run_aside_before_it_draws(kernel, typed, tiny):
    study = finet.Study(tiny, workers=1)
    finet.write_report(study.run(), study.out)
    before = own_files(study.out)
    kernel.run_all(EXPERIMENTS["transfer"], typed, injected="methods = 'SpeNet'")
    (variant,) = (study.out / "variants").iterdir()
    assert own_files(variant) == before and not (study.out / "report.html").exists()
    assert finet.Results.load(study.out).methods("main") == ["SpeNet"]


@pytest.mark.parametrize(
    "name",
    [
        "examples",
        pytest.param("own_methods", marks=pytest.mark.slow),
        pytest.param("sweep", marks=pytest.mark.slow),
        pytest.param("evaluate", marks=pytest.mark.slow),
    ],
)
def test_a_guide_can_be_run_again(kernel, name, request):
    if name in ("own_methods", "evaluate"):
        request.getfixturevalue("resnet18")
    first = kernel.run_all(GUIDES / f"{name}.ipynb")
    assert repr(kernel.run_all(GUIDES / f"{name}.ipynb")) == repr(first)


def add_notes(sheet):
    """Edit it as a person would: rename a finer class, and add a column."""
    header, *rows = csv.reader(sheet.read_text("utf-8").splitlines())
    rows = [[*row[:3], "mine" if row[3] == rows[0][3] else row[3], "seen"] for row in rows]
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "notes"], *rows])
    return sheet.read_bytes()


@pytest.mark.slow
def test_the_guides_example_lies_among_the_runs_and_keeps_a_persons_edits(kernel, tmp_path):
    kernel.run_all(GUIDES / "own_images.ipynb")
    sheet = kernel.names["sheet"]
    assert sheet.is_relative_to(tmp_path / "runs") and "hard " in sheet.read_text()
    edited = add_notes(sheet)
    kernel.run_all(GUIDES / "own_images.ipynb")
    assert sheet.read_bytes() == edited


@pytest.mark.slow
def test_photographs_with_a_rare_subgroup_end_as_an_exported_model(kernel, photographs):
    photographs("caltech101")
    kernel.run_all(GUIDES / "mend.ipynb")
    assert kernel.names["accuracy"]["mended"] > kernel.names["accuracy"]["old"] + 0.2
    assert "clearly better on scorpions (land)" in repr(kernel.names["fitted"])
    assert (kernel.names["out"] / "shipped/model.onnx").exists()

    sheet = kernel.names["out"] / "split/labels.csv"
    edited = add_notes(sheet)
    kernel.run_all(GUIDES / "mend.ipynb", until="fit_classifier")
    assert sheet.read_bytes() == edited


@pytest.mark.filterwarnings("ignore::finet.core.errors.FinetWarning")
def test_the_guide_writes_no_example_into_real_data(kernel, tmp_path, command, small_backbone):
    class_folders(tmp_path / "photos", "ab", 12)
    rows = [f"{path.parent.name}/{path.name},a" for path in tmp_path.glob("photos/*/*")]
    (tmp_path / "mine.csv").write_text("\n".join(["path,prediction", *rows]))
    command("split", "photos", "--out", "work/split", "--predictions", "mine.csv", *small_backbone)
    sheet, subgroups = tmp_path / "work/split/labels.csv", tmp_path / "work/split/subgroups.csv"
    typed = "images = 'photos'\nwork = 'work'"

    before = sheet.read_bytes(), subgroups.read_bytes()
    kernel.run_all(GUIDES / "own_images.ipynb", typed, until="assign_images")
    assert (sheet.read_bytes(), subgroups.read_bytes()) == before

    edited = add_notes(sheet)
    kernel.run_all(GUIDES / "own_images.ipynb", typed)
    assert sheet.read_bytes() == edited and "mine" in kernel.names["found"].names


@pytest.mark.parametrize(
    "cell",
    [
        "{opening}\n{typed}methods = ['SpeNet']\nmethods.append('Ensemble')",
        "# Parameters\n{opening}\n{typed}methods = 'SpeNet,Ensemble'",
        "%%time\n{opening}\n{typed}methods = 'SpeNet,Ensemble'",
    ],
)
def test_a_parameters_cell_may_be_written_in_other_ways(kernel, typed, cell):
    kernel.open_study(typed + "seeds = 2")
    kernel.run(cell.format(opening="# None keeps the profile's value", typed=typed))
    main = kernel.run("Study.from_notebook(globals())").profile.settings["main"]
    assert main.methods == ["SpeNet", "Ensemble"] and main.seeds == 1


def test_a_value_that_may_be_left_over_gets_a_warning(kernel, typed, capsys):
    kernel.open_study(typed + "if False:\n    linkage = 'complete'")
    assert "Put linkage = None above it" in capsys.readouterr().out


def test_values_laid_over_the_globals_count(kernel, typed):
    kernel.open_study(typed)
    study = kernel.run("Study.from_notebook(globals() | {'seeds': 3, 'epochs': 2})")
    assert (study.pipeline().setting.seeds, study.pipeline().setting.recipe.epochs) == (3, 2)
