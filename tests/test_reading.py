"""What a reader meets in the notebooks, the report and the site."""

import io
import json
import re
import subprocess
from pathlib import Path

import nbformat
import numpy as np
import pytest
import yaml
from bs4 import BeautifulSoup
from papermill import inspect_notebook
from PIL import Image

import finet
from finet.report.claim_figure import claims_figure
from finet.report.cluster_figures import sample_clusters_figure
from finet.report.report import headline
from finet.report.shown import ShownClasses
from finet.results.claims import comparisons, judge
from finet.study.runner import experiment_notebooks

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if "checkpoint" not in str(path))


def links_of(notebook):
    cells = nbformat.read(notebook, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.findall(r"\]\((?!https?:)([^)#]+)", text)


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/tools")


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
    dry_run = ["make", "--dry-run", "--no-print-directory", "--old-file=.venv/installed", "lab"]
    command = subprocess.check_output(dry_run, cwd=ROOT)
    arguments = command.decode().partition("jupyter lab")[2].replace("\\", "").split()
    assert all(argument.startswith("--") for argument in arguments)  # so, no other root
    settings = ROOT / dict(each.split("=") for each in arguments)["--LabApp.app_settings_dir"]
    assert "Markdown Preview" in json.dumps(json.loads((settings / "overrides.json").read_text()))


def test_the_report_can_be_found_around_and_explains_its_words(tools, tiny, tmp_path):
    from links import broken_links

    results = finet.Study(tiny, out=tmp_path / "run", workers=1).run()
    report = finet.write_report(results, tmp_path / "report")
    page = BeautifulSoup(report.read_text("utf-8"), "html.parser")
    assert len(page.select("nav a")) > 5 and broken_links(report.parent) == []
    assert not re.search(r"\bfig_?s?\d", page.get_text())
    assert all(figure.select("input[type=checkbox]") for figure in page.select("figure"))
    assert "position: sticky" in page.style.string
    terms = " ".join(term.get_text() for term in page.select("dt"))
    assert all(word in terms for word in ("RG", "aNRG", "mNRG", "VDC", "Borda"))
    summary = page.select_one(".answers").get_text()
    assert "(one seed)" in summary and not re.search(r"\[[+-]\d", summary)


def test_a_report_with_no_scores_has_no_empty_verdicts(tools, tiny, tmp_path):
    from links import broken_links

    profile = {"base": str(tiny), "settings": {"main": {"targets": [], "methods": ["SpeNet"]}}}
    results = finet.Study(profile, out=tmp_path / "run", workers=1).run()
    page = finet.write_report(results, tmp_path / "report").read_text("utf-8")
    assert not list(tmp_path.glob("report/*/fig3.*")) + list(tmp_path.glob("report/*/table1.*"))
    assert "not run" not in page.partition('id="provenance"')[0].lower()
    assert "Table S1" in page and broken_links(tmp_path / "report") == []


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


@pytest.mark.full_figures
def test_a_saved_figure_is_not_clipped_at_a_notebooks_resolution(tmp_path):
    drawn = claims_figure(finet.Results.load("mini")).save(tmp_path)
    pixels = np.asarray(Image.open(io.BytesIO(drawn._repr_png_())).convert("L"))
    assert pixels[:, [0, -1]].min() == 255


def test_claims_with_one_seed_get_no_verdict(tiny, tmp_path):
    seeds = {"SpeNet": 2, "SpeFiNet BUCBAM-SS": 2}
    results = finet.Study(tiny, out=tmp_path / "run", workers=1, seeds=seeds).run()
    page = BeautifulSoup(finet.write_report(results, tmp_path / "run").read_bytes(), "html.parser")
    (verdict,) = page.select(".verdict")
    assert "SpeFiNet-BUCBAM beats SpeNet" in verdict.parent.get_text()
    assert "one seed" in page.select_one("details#unjudged:not([open])").get_text()
    assert "one seed" not in page.select_one(".answers").get_text()
    assert "the paper's numbers" not in page.get_text()
    assert "10 not judged" in headline(results) and "inconclusive" not in headline(results)


def test_the_terminal_ends_with_this_runs_answers_and_then_the_shipped_studys(tiny, tmp_path):
    profile = {"base": str(tiny), "report": {"beside": "mini"}}
    text = headline(finet.Study(profile, out=tmp_path / "run", workers=1).run())
    *_, here, shipped = text.split("\n\n")
    assert here.startswith("What this run shows") and "better than SpeNet alone?" in here
    assert "on photographs" in shipped and "with 8 seeds" in shipped


def test_the_plot_has_every_claim_that_the_summary_counts():
    mini = finet.Results.load("mini")
    labels = claims_figure(mini).figure.axes[0].get_yticklabels()
    plotted = [label.get_text().replace("-\n", "-").replace("\n", " ") for label in labels]
    assert plotted == judge(comparisons(mini)).claim.tolist()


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
    assert pages[1 : len(wanted) + 1] == wanted and site["format"]["html"]["lightbox"] is True


def test_the_pictures_of_clusters_explain_their_rows(tiny, tmp_path):
    shown = ShownClasses.of(finet.Study(tiny, out=tmp_path / "run", workers=1))
    figure = sample_clusters_figure(shown).figure
    assert "largest clusters: its size" in figure.get_suptitle()
    assert all(label.get_text().endswith("images") for label in figure.axes[0].get_yticklabels())
