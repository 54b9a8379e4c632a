"""Build the site into `_site/`, and check its pages. The arguments are the command for Quarto.

The pages are laid out in `_proc/` as they are in the repository, so that the same relative links
work on a code host, in JupyterLab and on the site. No notebook is run: its stored outputs show.
"""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from fastcore.nbio import mk_cell, read_nb, write_nb
from IPython.core.inputtransformer2 import TransformerManager
from layout import layout_faults
from links import broken_links
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor
from nbdev.processors import strip_ansi

from finet import Results, write_report

ROOT = Path(__file__).parents[2]
STAGED, SITE = ROOT / "_proc", ROOT / "_site"

# Quarto loads jQuery and require.js from a CDN for any HTML output, in case it is a widget.
_FOR_WIDGETS = re.compile(
    r"""<script src="https://[^"]*(?:jquery|require)[^>]*></script>"""
    r"""|<script[^>]*>define\('jquery'.*?</script>"""
)
_INTO_A_RUN = re.compile(r"""<a href="\.\./\.\./runs/[^"]*">(.*?)</a>""")  # which only a clone has
_TRANSCRIPT = re.compile(r'(?<=<pre class="console"><code>).*?(?=</code>)', re.DOTALL)
_WAY_BACK = '<p><a href="../docs/findings.html">Back to the findings and the manual</a></p>'


def _is_long_list_of_imports(source: str) -> bool:
    lines = ast.parse(TransformerManager().transform_cell(source)).body  # which may run a command
    imports = [isinstance(line, ast.Import | ast.ImportFrom) for line in lines]
    return len(imports) > 3 and all(imports)


def stage_notebook(source: Path, staged: Path) -> None:
    """nbdev's own pages hide exported code. Ours keep it, since it is what they teach."""
    notebook = read_nb(source)
    title, _, introduction = notebook.cells[0].source.partition("\n")
    description, rest = re.match(r"\s*(?:> (.*))?((?s:.*))", introduction).groups()
    notebook.cells[0].source = f"{title}\n\n> {description}" if description else title
    notebook.cells.insert(1, mk_cell(rest, "markdown"))

    NBProcessor(nb=notebook, procs=[FrontmatterProc, strip_ansi]).process()
    for cell in notebook.cells:
        cell.pop("id", None)
        if cell.cell_type == "code" and _is_long_list_of_imports(cell.source):
            cell.metadata.update({"code-fold": True, "code-summary": "Imports"})
    notebook.nbformat_minor = 4
    write_nb(notebook, staged)


def stage_page(source: Path, staged: Path) -> None:
    title, _, text = source.read_text("utf-8").partition("\n")
    front = yaml.safe_dump({"title": title.removeprefix("# ")})
    staged.write_text(f"---\n{front}---\n{text}", "utf-8")


def stage(folder: Path) -> None:
    """Write the Quarto project into `folder`."""
    shutil.copytree(ROOT / "docs/site", folder)
    for name in ("docs/img", "data/profiles"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("LICENSE", "CITATION.cff"):
        shutil.copy(ROOT / name, folder)
    (folder / "data/measured").mkdir()
    for file in ROOT.glob("data/measured/*.*"):
        shutil.copy(file, folder / "data/measured")

    stage_page(ROOT / "README.md", folder / "index.md")
    stage_page(ROOT / "CONTRIBUTING.md", folder / "CONTRIBUTING.md")
    for page in ROOT.glob("docs/*.md"):
        stage_page(page, folder / "docs" / page.name)
    for notebook in ROOT.glob("nbs/**/*.ipynb"):
        if ".ipynb_checkpoints" not in notebook.parts:
            staged = folder / notebook.relative_to(ROOT)
            staged.parent.mkdir(parents=True, exist_ok=True)
            stage_notebook(notebook, staged)


def polish(site: Path) -> None:
    """Mend what Quarto and the report cannot know."""
    for path in site.rglob("*.html"):
        page = path.read_text("utf-8")
        page = _FOR_WIDGETS.sub("", page)
        page = _INTO_A_RUN.sub(r"\1", page)
        page = _TRANSCRIPT.sub(lambda found: re.sub(r"(?m)^\$ .*", r"<b>\g<0></b>", found[0]), page)
        if path.name == "report.html":
            page = page.replace("<body>", f"<body>\n{_WAY_BACK}", 1)
        path.write_text(page, "utf-8")


if __name__ == "__main__":
    for folder in (STAGED, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    stage(STAGED)
    write_report(Results.load("mini"), STAGED / "mini")
    subprocess.run([*(sys.argv[1:] or ["quarto"]), "render", STAGED, "--quiet"], check=True)
    (STAGED / "_site").rename(SITE)
    polish(SITE)
    if broken := broken_links(SITE):
        sys.exit("\n".join(["Broken links:", *broken]))
    if faults := layout_faults(SITE):
        sys.exit("\n".join(faults))
    print(f"Open {SITE / 'index.html'}. For search, serve it: python -m http.server -d _site")
