"""What a reader meets in the notebooks and on the site."""

import inspect
import json
import re
import subprocess
from pathlib import Path

import docstring_parser
import nbformat
import pytest
import yaml
from bs4 import BeautifulSoup
from conftest import ROOT
from papermill import inspect_notebook

import finet
from finet.study.runner import experiment_notebooks

NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if "checkpoint" not in str(path))


def links_of(notebook):
    cells = nbformat.read(notebook, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.findall(r"\]\((?!https?:)([^)#]+)", text)


def test_links_in_notebooks_lead_somewhere():
    links = [path.parent / link for path in NOTEBOOKS for link in links_of(path)]
    assert len(links) > 40
    assert [link for link in links if not link.is_file()] == []


def test_each_experiment_links_to_the_library_and_to_the_next():
    notebooks = experiment_notebooks()
    for notebook, following in zip(notebooks, [*notebooks[1:], Path("findings.md")], strict=True):
        links = links_of(notebook)
        assert any(link.startswith("../lib/") for link in links), notebook
        assert any(link.endswith(following.name) for link in links), notebook


def test_jupyterlab_serves_the_whole_checkout_and_renders_the_manual():
    dry_run = ["make", "--dry-run", "--no-print-directory", "--old-file=.venv/has-lab", "lab"]
    command = subprocess.check_output(dry_run, cwd=ROOT)
    arguments = command.decode().partition("jupyter lab")[2].replace("\\", "").split()
    assert all(argument.startswith("--") for argument in arguments)  # so, no other root
    settings = ROOT / dict(each.split("=") for each in arguments)["--LabApp.app_settings_dir"]
    assert "Markdown Preview" in json.dumps(json.loads((settings / "overrides.json").read_text()))


def test_the_link_check_finds_missing_files_and_anchors(tools, tmp_path):
    from links import broken_links

    links = ["#here", "a.html#here", "https://example.org", "a.html#gone", "b.html"]
    page = "".join(f'<a id="here" href="{link}"></a>' for link in links)
    (tmp_path / "a.html").write_text(page)
    assert broken_links(tmp_path) == ["a.html: a.html#gone", "a.html: b.html"]


def test_the_site_keeps_a_notebooks_words_and_code(tools, tmp_path):
    from website import stage_notebook

    stage_notebook(ROOT / "nbs/lib/transfer/fusion.ipynb", tmp_path / "fusion.ipynb")
    text = "\n".join(cell.source for cell in nbformat.read(tmp_path / "fusion.ipynb", 4).cells)
    assert "title: Fusion" in text and "SpeFiNet's representation" in text
    assert "def fuse" in text and "#|" not in text


def test_every_notebook_can_be_staged_for_the_site(tools, tmp_path):
    from website import stage

    stage(tmp_path / "site")
    assert (tmp_path / "site/nbs/guides/colab/tiny.ipynb").exists()


def test_every_public_name_has_an_example_that_uses_it(tools):
    from api import examples

    code = examples()
    assert [name for name in finet.__all__ if f"finet.{name}" not in code.get(name, "")] == []


@pytest.mark.parametrize("name", finet.__all__)
def test_each_public_argument_and_result_is_documented_with_its_type(name):
    public = getattr(finet, name)
    parsed = docstring_parser.parse(public.__doc__, docstring_parser.DocstringStyle.GOOGLE)
    typed = [each for each in parsed.params if each.args[0] == "param" and each.type_name]
    if name not in ("Example", "Pipeline", "Results", "FinetError", "FinetWarning"):
        arguments = list(inspect.signature(public).parameters)
        assert [each.arg_name.lstrip("*") for each in typed] == arguments
    assert inspect.isclass(public) or parsed.returns.type_name


def test_the_manuals_papermill_examples_pass_only_declared_parameters():
    pages = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    examples = re.findall(r"^papermill (\S+\.ipynb) (.*)", pages, re.MULTILINE)
    assert examples
    for notebook, flags in examples:
        assert set(re.findall(r"-p (\w+)", flags)) <= set(inspect_notebook(ROOT / notebook))


def test_the_stored_gallery_shows_pictures_where_frames_and_styles_are_stripped():
    cells = nbformat.read(ROOT / "nbs/guides/own_images.ipynb", 4).cells
    (shown,) = [cell.outputs[-1].data["text/html"] for cell in cells if cell.source == "found"]
    page = BeautifulSoup(shown, "html.parser")
    for tag in page.select("iframe, style"):
        tag.decompose()
    assert len(page.select("img")) > 20


def test_the_site_needs_no_cdn_and_its_report_leads_back(tools, tmp_path):
    from website import polish

    scripts = [
        '<script src="https://cdn.example.org/requirejs@2.3.6/require.min.js" x="y"></script>',
        '<script src="https://cdn.example.org/jquery@3.5.1/jquery.min.js"></script>',
        "<script type=\"application/javascript\">define('jquery', [], function() {})</script>",
    ]
    link = '<a href="../../runs/demo/report.html">the report</a>'
    (tmp_path / "a.html").write_text("".join([*scripts, link, '<script src="own.js"></script>']))
    (tmp_path / "report.html").write_text("<body>")
    polish(tmp_path)
    assert (tmp_path / "a.html").read_text() == 'the report<script src="own.js"></script>'
    assert "../docs/findings.html" in (tmp_path / "report.html").read_text()


def test_the_sites_next_links_follow_the_reading_order():
    site = yaml.safe_load((ROOT / "docs/site/_quarto.yml").read_text())
    order = (ROOT / "README.md").read_text("utf-8").split("## Reading order")[1].split("## ")[0]
    sidebar = json.dumps(site["website"]["sidebar"]).replace("*.ipynb", "00_data.ipynb")
    pages = re.findall(r"[\w/]+\.(?:md|ipynb)", sidebar)
    wanted = re.findall(r"\]\((.*?)\)", order)
    start = pages.index(wanted[0])
    assert pages[start : start + len(wanted)] == wanted
    assert site["format"]["html"]["lightbox"] is True


def test_the_layout_check_finds_each_kind_of_fault(tools, tmp_path):
    from layout import CHROMIUM, layout_faults

    if not CHROMIUM:
        pytest.skip("needs Chromium")
    sidebar = '<nav id="quarto-sidebar"><a href="good.html">Good</a></nav>'
    (tmp_path / "good.html").write_text(f"{sidebar}<main><p><code>short</code></p></main>")
    wide = f'<p><code>{"x" * 90}</code></p><img class="img-fluid">'
    (tmp_path / "bad.html").write_text(f"{sidebar}<main>{wide}</main>")
    faults = layout_faults(tmp_path)
    assert all("bad.html" in fault for fault in faults)
    assert [fault[3:7] for fault in faults] == ["1280"] * 2 + ["390 "] * 4


def test_each_library_notebook_opens_with_a_question_and_shows_a_result():
    for path in ROOT.glob("nbs/lib/*/*.ipynb"):
        cells = nbformat.read(path, 4).cells
        assert re.match(r"# .+\n\n> .+\?(\n|$)", cells[0].source), path
        assert any(cell.get("outputs") for cell in cells), f"Run `make outputs` for {path}"


def test_the_stored_experiments_and_the_readmes_picture_are_of_todays_demo(tools):
    from outputs import ORIGIN, demo_origin

    stored = json.loads(ORIGIN.read_text())
    assert demo_origin().items() <= stored.items(), "Run `make outputs`"
