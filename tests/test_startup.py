"""A command that runs no network does not wait for the libraries that would run one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from miniatures import pets, table

IN_A_NEW_PROCESS = """
import sys
from finet.cli import main

for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
    assert not {"torch", "timm", "transformers"} & set(sys.modules), line
"""


def test_importing_and_help_load_neither_torch_nor_numpy():
    code = (
        "import sys, finet, finet.cli as c; c._parser().format_help(); "
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_commands_with_nothing_to_embed_import_no_torch(
    command, small_backbone, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pets(Path("photos"), range(10))
    command("split", "photos", "--out", "split", *small_backbone)
    sheet = Path("split/labels.csv").read_bytes()
    rows = table(Path("split/labels.csv"))
    rows.assign(prediction=rows["class"])[["path", "prediction"]].to_csv("p.csv", index=False)
    np.savez("f.npz", features=np.random.default_rng(0).random((len(rows), 5)), paths=[*rows.path])

    lines = [
        "split photos --out split",
        "split photos --out split --predictions p.csv",
        "assign photos --split split --out placed.csv",
        "score photos --split split --predictions p.csv --out scores",
        "split photos --out ready --features f.npz",
        "report backbones --out report",
        "runs report",
        f"data check --data {tmp_path}",
    ]
    done = subprocess.run(
        [sys.executable, "-c", IN_A_NEW_PROCESS, *lines], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert Path("split/labels.csv").read_bytes() == sheet
