"""What the manual does in a browser. Each function takes a page's folder and one for pictures."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FRAME = """
html::after { content: ''; position: fixed; inset: 0; border: 2px solid #999; }
html { scroll-padding-top: 0 !important; }
#bar { position: static !important; }
"""


@contextmanager
def _opened(file: Path, height: int) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1000, "height": height}, offline=True)
        page.goto(file.absolute().as_uri())
        yield page


def _picture(page: Page, selector: str, file: Path) -> None:
    page.add_style_tag(content=FRAME)
    for _ in range(3):  # the page grows as its groups come into view
        page.locator(selector).first.evaluate("e => { e.scrollIntoView(); scrollBy(0, -12); }")
        page.wait_for_timeout(300)
    page.screenshot(path=file)


def report(folder: Path, pictures: Path) -> None:
    with _opened(folder / "runs/demo/report.html", 475) as page:
        _picture(page, "h1", pictures / "report.png")


def gallery(folder: Path, pictures: Path) -> None:
    with _opened(folder / "split/gallery.html", 620) as page:
        _picture(page, "#class-2", pictures / "gallery.png")


def weak_subgroup(folder: Path, pictures: Path) -> None:
    with _opened(folder / "split/gallery.html", 380) as page:
        _picture(page, "#worst", pictures / "gallery-worst.png")


def suspects(folder: Path, pictures: Path) -> None:
    with _opened(folder / "split/gallery.html", 455) as page:
        _picture(page, "#label", pictures / "gallery-suspects.png")


def review(folder: Path, _: Path) -> None:
    """Name the weak group, accept the first suspected label, and save the review."""
    with _opened(folder / "split/gallery.html", 800) as page:
        page.locator('.finer[data-name="even_2"] .actions input').fill("fours")
        page.locator("#label").get_by_role("button", name="Relabel").first.click()
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(folder / "review.json")


def scores(folder: Path, pictures: Path) -> None:
    shutil.copy(folder / "scores/figures/subgroups.png", pictures / "subgroups.png")
