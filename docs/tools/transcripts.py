"""Run the manual's examples, and write what they print, and their screenshots, into the manual.

Each page runs from top to bottom in a folder of its own under work/. Name pages to run only those.

- In a `console` block, each line that starts with `$` is run, and the rest is its output.
- A block after `<!-- file: NAME -->` is saved as that file. Any other `python` block is run.
- `<!-- browser: NAME -->` calls that function of `screenshots.py`.
- An `sh` block shows no output. Only the tests run those, with `prepare` to make them affordable.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import screenshots

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
STEP = re.compile(
    r"<!-- browser: (?P<browser>\w+) -->"
    r"|<!-- generated: .*?<!-- end -->"  # whose examples run in their own notebook
    r"|(?:<!-- file: (?P<file>\S+) -->\n)?```(?P<language>\w+)\n(?P<code>.*?)```",
    re.DOTALL,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SHELL = ["bash", "-e", "-o", "pipefail", "-c"]


def _output(command: list[str], folder: Path, should_fail: bool = False) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "FINET_QUIET": "1", "FINET_RUNS": f"{folder}/runs"}
    variables.pop("PYTHONUNBUFFERED", None)  # or `head` could close the pipe too soon
    done = subprocess.run(
        command,
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if bool(done.returncode) != should_fail:
        raise RuntimeError(f"{command[-1]}\nended with status {done.returncode}:\n{done.stdout}")
    lines = done.stdout.replace(f"{folder}/", "").strip("\n").splitlines()
    return "".join(line.rstrip() + "\n" for line in lines)


def run_page(
    page: Path, folder: Path, pictures: Path, prepare: Callable[[str], str] | None = None
) -> str:
    """Run the examples of `page` in `folder`, and return the page with their new output."""

    def transcript(found: re.Match) -> str:
        shows_error = bool(re.search(r"^finet: ", found[2], re.MULTILINE))
        return f"$ {found[1]}\n" + _output([*SHELL, found[1]], folder, shows_error)

    def step(found: re.Match) -> str:
        language, code = found["language"], found["code"]
        if found["browser"]:
            getattr(screenshots, found["browser"])(folder, pictures)
        elif found["file"]:
            (folder / found["file"]).write_text(code, "utf-8")
        elif language == "console":
            return f"```console\n{COMMAND.sub(transcript, code)}```"
        elif language == "python":
            _output([sys.executable, "-c", code], folder)
        elif language == "sh" and prepare:
            _output([*SHELL, prepare(code)], folder)
        return found[0]

    return STEP.sub(step, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in [Path(name) for name in sys.argv[1:]] or PAGES:
        print(page.name, flush=True)
        folder = ROOT / "work/manual" / page.stem
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        page.write_text(run_page(page, folder, ROOT / "docs/img"), "utf-8")
