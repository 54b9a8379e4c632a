import re
import subprocess
import sys

import pytest
from conftest import ROOT

from finet import Results
from finet.config.parameters import PARAMETERS, configure
from finet.study.study import Study

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_figures_in_the_docs_match_the_committed_scores():
    assert all(
        "<!-- generated: " in (ROOT / page).read_text("utf-8")
        for page in ("README.md", "docs/findings.md")
    )
    done = subprocess.run(
        [sys.executable, ROOT / "docs/tools/pages.py", "--check"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["mini", "mini-unseen", "mini-larger", "mini-ceiling"])
def test_each_row_of_a_shipped_study_has_all_its_seeds_or_says_why_it_is_absent(name):
    results, study = Results.load(name), Study(name)
    assert results.profile == study.profile
    expected = {
        (key, method, target, seed)
        for key, setting in study.profile.settings.items()
        for method in map(str, study.methods[key])
        if method not in results.run["absent"].get(key, {})
        for target in setting.targets
        for seed in study.seeds(key, method)
    }
    assert set(results.scores.iloc[:, :4].itertuples(index=False, name=None)) == expected
    assert (
        abs(results.replicates.mean(1) - results.scores.score) < 2 * results.replicates.std(1)
    ).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_example_profiles(page, tmp_path):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
    for name, content in re.findall(r"<!-- file: (\S+) -->\n```\w+\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    for example in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        (tmp_path / "example.toml").write_text(example)
        assert configure(tmp_path / "example.toml")[0].settings


def test_every_parameter_is_documented():
    text = (ROOT / "docs/parameters.md").read_text("utf-8")
    assert [name for name in PARAMETERS if f"`{name}`" not in text] == []
