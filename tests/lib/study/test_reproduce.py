"""The whole job, from a wheel installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from conftest import ROOT, TINY_PROFILE
from miniatures import class_folders

from finet import Hierarchy, Results
from finet.cli import main
from finet.config.parameters import PARAMETERS, configure
from finet.study.runner import experiment_notebooks

AWKWARD = ["<b>bold", "R&D_$5$", "=1+1", "ñ 100%"]
TARGET = "<i>a_b&$c$ 犬"
FIGURES = ["fig1", "fig2", "fig3", "fig8", "fig_s1", "fig_s2", "fig_s3", "fig_s4", "fig_s5"]
TABLES = ["table1", "table2", "table_s1", "table_s2"]


def install(source, folder):
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--target",
            folder / "site",
            source,
        ],
        check=True,
    )
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    where = (
        "import finet, finet_data, finet_experiments as e; "
        "print(finet.__file__, finet_data.__file__, e.__file__)"
    )
    assert (
        subprocess.check_output(
            [sys.executable, "-c", where], env=environment, cwd=folder, text=True
        ).count("/site/")
        == 3
    )
    return lambda *args: subprocess.run(
        [folder / "site/bin/finet", *args],
        env=environment,
        cwd=folder,
        capture_output=True,
        text=True,
    )


def data_files(folder):
    """The profiles, templates and scores under `folder`, with their contents."""
    paths = [path for path in folder.glob("*/**/[!.]*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_reproduce_from_a_wheel(tmp_path):
    shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "_site", "_proc", "runs", "build", "*.egg-info"),
    )
    subprocess.run(
        [sys.executable, "-m", "build", "-o", tmp_path / "dist", tmp_path / "source"],
        check=True,
        capture_output=True,
    )
    finet = install(next(tmp_path.glob("dist/*.whl")), tmp_path)
    assert data_files(tmp_path / "site/finet_data") == data_files(ROOT / "data")
    for name, part, count in [
        ("shapes", "train", 16),
        ("others", "train", 8),
        ("others", "test", 4),
    ]:
        class_folders(tmp_path / name / part, AWKWARD if name == "shapes" else "xyz", count)
    profile = TINY_PROFILE.replace("[datasets.others]", f'[datasets."{TARGET}"]').replace(
        '["others"]', f'["{TARGET}"]'
    )
    (tmp_path / "own.toml").write_text(profile, encoding="utf-8")

    done = finet(
        "reproduce",
        "--profile",
        "own.toml",
        "--methods",
        "SpeNet,GenNet,SpeFiNet,FiNet Kmeans-K2",
        "--device",
        "cpu",
    )
    out = tmp_path / "runs/own"
    assert done.returncode == 0, done.stderr
    assert (
        "SpeFiNet BUCBAM-SS" in done.stdout
        and str(out / "report.html") in done.stdout
        and "Training SpeNet" in (out / "notebooks/log.txt").read_text("utf-8")
    )
    progress = [line for line in done.stderr.splitlines() if line.startswith("[")]
    assert [line[:5] for line in progress] == [f"[{number}/9]" for number in range(1, 10)]
    assert "Training" not in done.stderr and "IProgress" not in done.stderr
    assert done.stdout.splitlines()[-1].endswith("report.html")
    expected = [f"figures/{stem}.{kind}" for stem in FIGURES for kind in ("png", "pdf")]
    expected += [f"tables/{stem}.{kind}" for stem in TABLES for kind in ("csv", "md", "tex")]
    assert all(
        (out / name).stat().st_size
        for name in [*expected, *(f"notebooks/{n.name}" for n in experiment_notebooks())]
    )
    results = pd.read_csv(out / "results.csv")
    assert list(results) == ["setting", "method", "target", "seed", "metric", "score"] and set(
        results.target
    ) == {TARGET}
    assert set(pd.read_csv(out / "claims.csv").verdict) == {"inconclusive"}
    assert "<b>bold/1" in Hierarchy.load(out / "hierarchy.json").children("<b>bold")
    page = (out / "report.html").read_text(encoding="utf-8")
    assert (
        "&lt;i&gt;a_b&amp;$c$ 犬" in page
        and "<i>a_b" not in page
        and "http" not in page.replace("base64", "").split("<figure")[0]
    )
    assert "the profile gives no generic groups: GenNet" in page and page.count(
        "data:image/png"
    ) >= len(FIGURES)
    assert "Device: CPU" in done.stdout
    rows = (out / "tables/rows.tex").read_text("utf-8")
    assert rows.count(r"\\") == 4 and "GenNet" not in rows  # a header, and the rows that were run
    (out / "tables/rows.tex").rename(tmp_path / "rows.tex")
    paper = r"\documentclass{article}\begin{document}\input{rows}\end{document}"
    (out / "tables/paper.tex").write_text(paper)
    for table in (out / "tables").glob("*.tex") if shutil.which("pdflatex") else ():
        subprocess.run(
            ["pdflatex", "-halt-on-error", table], cwd=tmp_path, check=True, capture_output=True
        )


@pytest.mark.slow
def test_the_demo_from_a_git_url(tmp_path, trained):
    finet = install(f"git+{ROOT.as_uri()}", tmp_path)
    first = finet("reproduce")
    assert first.returncode == 0 and trained()
    assert finet("reproduce").stdout == first.stdout and trained() == []
    assert finet("report", "mini", "--out", "shipped").returncode == 0


@pytest.mark.parametrize("path", experiment_notebooks(), ids=lambda path: path.stem)
def test_a_notebook_declares_only_real_parameters(path):
    (cell,) = [
        cell
        for cell in nbformat.read(path, 4).cells
        if "parameters" in cell.metadata.get("tags", [])
    ]
    exec(cell.source, {}, declared := {})
    assert {"profile", "out"} <= set(declared) <= set(PARAMETERS)
    assert configure(**declared) == configure()


@pytest.mark.slow
def test_a_notebook_runs_alone_under_plain_papermill(tiny, tmp_path):
    def papermill(*more):
        command = [
            sys.executable,
            "-m",
            "papermill",
            experiment_notebooks()[5],
            tmp_path / "out.ipynb",
        ]
        command += [
            "-p",
            "profile",
            tiny,
            "-p",
            "out",
            tmp_path / "run",
            "-p",
            "workers",
            "1",
            *more,
        ]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )

    assert (
        "Did you mean 'epochs'" in papermill("-p", "epocs", "1").stderr
        and not (tmp_path / "run").exists()
    )
    assert papermill("-p", "epochs", "1").returncode == 0  # which this notebook does not declare
    networks = Results.load(tmp_path / "run").run["networks"]
    assert [network["curve"]["epoch"] for network in networks] == [[1]] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-p", "high_scor", "0.9"], "Did you mean 'high_score'"),
        (["-p", "high_score", "9"], "Invalid parameter high_score"),
        (["-p", "n_clusters", "many"], "Invalid parameter n_clusters"),
        (["-p", "workers", "0"], "workers"),
        (["-p", "probe_layer", "fc9"], "Unknown layer 'fc9'"),
        (["-p", "figure_classes", "9"], "figure_classes"),
        (["-p", "image_size", "4"], "cannot take crops"),
        (["-p", "epochs"], "expected 2 arguments"),
        (["--methods", "SpeNet,FiNet BUCBAM-S"], "Did you mean 'FiNet BUCBAM-SS'"),
        (["--profile", "mimi"], "Did you mean 'mini'"),
        (["--profile", "gone.toml"], "no profile file"),
        (["--profile", "mini", "--data", "nowhere"], "finet data fetch 'FOOD'"),
        (["--device", "gpu"], "Unknown device"),
        (["--seeds", "0"], "seeds"),
        (["-p", "targets", "UCI,UCI"], "listed twice"),
        (["-p", "add_target", "avg=somewhere"], "cannot be called 'avg'"),
        (["-p", "loss", "hinge"], "not a parameter"),
        (["-p", "seed", "20261225124400"], "Invalid parameter seed"),
        (["-p", "processes", "2", "-p", "workers", "2"], "processes"),
    ],
)
def test_a_mistake_exits_2_before_any_work(flags, message, tmp_path, capsys):
    assert main(["reproduce", "--out", str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.glob("stages/network"))


def test_a_file_that_finet_did_not_make_is_kept(tmp_path, capsys):
    (tmp_path / "results.csv").write_text("mine")
    assert main(["reproduce", "--out", str(tmp_path)]) == 2
    assert (
        "results.csv" in capsys.readouterr().err
        and (tmp_path / "results.csv").read_text() == "mine"
    )
