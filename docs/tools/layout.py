"""Open every page of the site in Chromium, as wide as a desktop's window and as a phone."""

from pathlib import Path

from playwright.sync_api import sync_playwright
from screenshots import CHROMIUM

WIDTHS = (1280, 390)
_CHECKS = {
    "scrolls sideways": "document.documentElement.scrollWidth > innerWidth",
    "has code that runs out of its column": """
        [...document.querySelectorAll('main :is(p, li) > code')].some(code =>
            code.getBoundingClientRect().right >
            document.querySelector('main').getBoundingClientRect().right + 1)""",
    "has a figure that cannot be enlarged": """
        [...document.querySelectorAll('main .img-fluid')].some(image => !image.closest('a'))""",
    "is not in the sidebar": """
        !!document.querySelector('#quarto-sidebar') &&
        ![...document.querySelectorAll('#quarto-sidebar a')].some(a => a.href == location.href)""",
}


def layout_faults(site: Path) -> list[str]:
    """A sentence for each fault of each page."""
    if not CHROMIUM:
        print("Chromium is not installed, so the pages' layout was not checked.")
        return []
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        for file in sorted(site.resolve().rglob("*.html")):
            page.goto(file.as_uri())
            for width in WIDTHS:
                page.set_viewport_size({"width": width, "height": 800})
                found = [fault for fault, check in _CHECKS.items() if page.evaluate(check)]
                faults += [f"At {width} px, {file.relative_to(site)} {fault}." for fault in found]
    return faults
