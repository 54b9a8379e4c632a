"""The commands in the manual and in `finet --help`. The slow tests run them all."""

import re
import shlex
import shutil

import pytest
from conftest import ROOT

from finet import cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

# What would install packages, download datasets or train for hours is cut down.
AFFORDABLE = {
    r"--index-url \S+": "--no-index",
    r"PIP_EXTRA_INDEX_URL=\S+ ": "",
    r"pip install (.*)": rf"(cd {ROOT} && pip install --dry-run --no-deps \1)",
    r"(?m)^make ": f"make --dry-run -C {ROOT} ",
    r"\$\(scontrol .*\)": "localhost",
    r"/shared/": "",
    r"(?m)^finet reproduce$": "finet reproduce --dry-run",  # which the first tutorial runs in full
    r"reproduce (--profile (?:pictures|headline|mini|tiny|paper))": r"reproduce --dry-run \1",
    r"--profile mini --layers": "--profile few.toml --layers",
    r"papermill nbs": f"papermill {ROOT}/nbs",
}
FEW_IMAGES = 'base = "mini"\n' + "".join(
    f"[datasets.{name}]\nclasses = 3\ntrain_per_class = 5\ntest_per_class = 3\n"
    for name in ("CA101", "FLO", "CUB", "FOOD")
)


def affordable(code):
    for pattern, replacement in AFFORDABLE.items():
        code = re.sub(pattern, replacement, code)
    return code


def finet_commands(page):
    text = page.read_text("utf-8").replace("\\\n", "")
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = scripts.splitlines() + re.findall(r"^\$ (.*)", text, re.MULTILINE)
    commands = [re.match(r"finet (?!-)([^|#]*)", line) for line in lines]
    return [shlex.split(found[1]) for found in commands if found]


def test_the_manual_shows_every_command_with_options_that_exist():
    commands = [words for page in PAGES for words in finet_commands(page)]
    for words in commands:
        cli._parser().parse_args(words)
    listed = re.findall(r"^  ([a-z]+) ", cli._parser().format_help(), re.MULTILINE)
    assert {words[0] for words in commands} == set(listed)


def test_the_help_has_an_example_for_every_command():
    parser = cli._parser()
    examples = re.findall(r"^ +finet (.*)", parser.format_help(), re.MULTILINE)
    calls = [parser.parse_args(example.split()).call for example in examples]
    assert len(set(calls)) == len(parser._subparsers._group_actions[0].choices)


def test_a_transcript_is_rewritten_and_a_failing_command_is_noticed(tools, tmp_path):
    from transcripts import run_page

    page = tmp_path / "page.md"
    page.write_text("<!-- file: a.txt -->\n```text\nnew\n```\n```console\n$ cat a.txt\nold\n```")
    assert run_page(page, tmp_path, tmp_path).endswith("$ cat a.txt\nnew\n```")
    page.write_text("```console\n$ cat absent.txt | head\n```")
    with pytest.raises(RuntimeError, match="absent"):
        run_page(page, tmp_path, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_of_a_page_run(tools, photographs, tmp_path, page):
    from transcripts import COMMAND, run_page

    text = page.read_text("utf-8")
    if "<!-- browser:" in text and not shutil.which("chromium"):
        pytest.skip("needs Chromium on the PATH")
    if page.stem in ("comparing", "full-scale"):  # so that nothing is downloaded
        photographs("caltech101", "flowers-102", "CUB_200_2011", "food-101")
    (tmp_path / "few.toml").write_text(FEW_IMAGES)

    fresh = run_page(page, tmp_path, tmp_path, affordable)
    printing = [[bool(output) for _, output in COMMAND.findall(each)] for each in (fresh, text)]
    assert printing[0] == printing[1]
