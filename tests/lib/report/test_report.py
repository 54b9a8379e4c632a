"""What a reader meets in the report and its figures."""

import io
import re
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import finet
from finet.report.claim_figure import claims_figure
from finet.report.cluster_figures import sample_clusters_figure
from finet.report.layers import layer_table
from finet.report.regimes import regime_table
from finet.report.report import headline
from finet.report.shown import ShownClasses
from finet.report.tables import score_table
from finet.results.claims import comparisons, judge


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
    assert "14 of the paper's" in page.select_one("#unjudged summary").get_text()
    for caption in page.select("caption, figcaption"):
        assert caption.get_text()[0].isalpha() and "?." not in caption.get_text()
    assert "14 not judged" in headline(results) and "inconclusive" not in headline(results)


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


def test_the_pictures_of_clusters_explain_their_rows(tiny, tmp_path):
    shown = ShownClasses.of(finet.Study(tiny, out=tmp_path / "run", workers=1))
    figure = sample_clusters_figure(shown).figure
    assert "largest clusters: its size" in figure.get_suptitle()
    assert all(label.get_text().endswith("images") for label in figure.axes[0].get_yticklabels())


def test_rows_with_the_same_networks_get_a_footnote_and_the_chosen_score_is_reported(
    tiny, tmp_path
):
    tiny.write_text(
        tiny.read_text() + 'baselines = { groups = { x = ["a", "b"], y = ["c", "d"] } }'
    )
    rows = "SpeNet,MuCaLe-Net,MulDiP-Net,GenNet,SpeFiNet BUCBAM-Matched"
    results = finet.Study(tiny, out=tmp_path / "run", workers=1, methods=rows, epochs=2).run()
    identical, matched = score_table(results, "table1").notes
    assert identical.startswith("MuCaLe-Net and MulDiP-Net are identical by construction")
    assert f"S_H = {results.run['clusters']['BUCBAM-Matched']['0']['high_score']:.2f}" in matched
    assert {each["environment"]["precision"] for each in results.run["networks"]} == {"float32"}


def test_a_score_says_so_when_it_has_other_seeds_than_its_row_or_column():
    mini = finet.Results.load("mini")
    few = mini.scores.method.eq("SpeNet@conv3") & mini.scores.seed.gt(0)
    results = replace(mini, scores=mini.scores[~few])
    targets = mini.profile.table("table1")[1]
    first_seed = results.average("main", "SpeNet", targets).by_seed[0][0]

    spenet = layer_table(results).frame.set_index("Method").loc["SpeNet"]
    assert spenet.Seeds == "1" and spenet.penultimate == f"{first_seed:.1f}"
    assert re.search(r"SpeNet@conv3 \|.* \d+\.\d \(one seed\)", regime_table(results).markdown())
