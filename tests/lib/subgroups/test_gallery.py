"""The gallery, in a real browser."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniatures import pets, picture, table
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from finet import split_images
from finet.datasets.imageset import ImageSet
from finet.subgroups.findings import Findings
from finet.subgroups.gallery import Gallery
from finet.subgroups.images import SplitImages

AWKWARD = "dog/large #1 & 100% 'ü'.png"
EDITED = "</script><b>night</b>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    programs = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, programs)), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return make_split(tmp_path_factory.mktemp("gallery"))


def make_split(folder):
    """A split with predictions, a wrong label, an edited name and an awkward file name."""
    photos = pets(folder / "photos")
    picture(photos / AWKWARD, "large", size=(300, 200))
    picture(photos / "cat/small-900.png", "small", spread=20)
    paths = sorted(path.relative_to(photos).as_posix() for path in photos.glob("*/*"))
    kinds = np.array([[k in path for k in ("day", "night", "large", "small")] for path in paths])
    features = 9 * kinds + np.random.default_rng(0).normal(size=kinds.shape)
    guesses = {path: "dog" if "night-00" in path else path[:3] for path in paths}

    rows = split_images(photos, folder / "split", features=features).to_frame()
    night = rows.set_index("path").finer_class["cat/night-000.png"]
    rows.replace(night, EDITED).to_csv(folder / "split/labels.csv", index=False)
    return split_images(photos, folder / "split", predictions=guesses)


@pytest.fixture
def visit(browser):
    """Opens a file on a phone's screen. It must raise no error, and ask no server for anything."""
    context = browser.new_context(has_touch=True, viewport={"width": 390, "height": 800})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda asked: asked.url.startswith("http") and faults.append(asked.url))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert not faults


def test_the_worst_subgroup_and_the_suspects_come_first(visit, found):
    page = visit(found.out / "gallery.html")
    expect(page.locator("tbody tr td").first).to_have_text(EDITED)
    expect(page.locator("tbody tr td").nth(1)).to_have_text("cat")
    suspect = page.locator(".lead").first
    expect(suspect).to_contain_text("cat/small-900.png It is labelled cat, and looks like dog.")
    expect(suspect.locator(".near")).to_have_text(["dog"] * 4)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_tap_shows_a_whole_group_and_then_the_original_image(visit, found):
    page = visit(found.out / "gallery.html")
    name = found.to_frame().set_index("path").finer_class[AWKWARD]
    group = page.locator(".finer", has_text=name)
    group.get_by_text("Show all").tap()
    expect(group.locator(".all img")).to_have_count(21)
    group.locator(".all").get_by_alt_text(AWKWARD).tap()
    expect(page.locator("dialog .path")).to_have_text(AWKWARD)
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 300)


def test_a_copy_alone_works_by_keyboard(visit, found, tmp_path):
    page = visit(Path(shutil.copy(found.out / "gallery.html", tmp_path)))
    tiles = page.locator(".finer").first.locator(".tile")
    tiles.first.press("Enter")
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog .path")).to_have_text(
        tiles.nth(1).locator("img").get_attribute("alt")
    )
    expect(page.locator("dialog img")).not_to_have_js_property("naturalWidth", 0)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(tiles.first).to_be_focused()


def test_a_dot_of_the_map_shows_its_image(visit, found):
    page = visit(found.out / "gallery.html")
    row = found.pack.names.index("cat/small-900.png")
    rows, dots = page.evaluate(f"data().groups[{found.labels[row]}]")
    x, y = (
        np.array(dots[rows.index(row)]) * page.locator(".map").first.bounding_box()["width"] / 200
    )
    page.locator(".map").first.tap(position={"x": x, "y": y})
    expect(page.locator("dialog .path")).to_have_text("cat/small-900.png")


def test_the_gallery_works_inside_a_notebooks_frame(visit, found, tmp_path):
    (tmp_path / "notebook.html").write_text(found._repr_html_(), "utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    frame.get_by_role("link", name=EDITED).tap()
    frame.locator(".finer", has_text=EDITED).locator(".tile").first.tap()
    expect(frame.locator("dialog .path")).to_contain_text("cat/night")


def test_of_20_000_images_few_are_drawn_and_all_can_be_reached(visit, tmp_path):
    labels = np.arange(20_000) // 500
    images = ImageSet.of(Path(), [(f"{row:05d}.jpg", str(row // 2000)) for row in range(20_000)])
    features = np.random.default_rng(0).normal(size=(20_000, 2)) + 9 * labels[:, None]
    names = [f"group {label}" for label in range(40)]
    pack = SplitImages(images, features, images.names)
    Image.new("RGB", (8, 8)).save(thumbnail := io.BytesIO(), "webp")
    gallery = Gallery(Findings(pack, labels, names), lambda row: thumbnail.getvalue())
    (tmp_path / "gallery.html").write_text(gallery.page(), "utf-8")

    page = visit(tmp_path / "gallery.html")
    assert page.locator("*").count() < 2000
    last = page.locator(".finer").last
    last.get_by_text("Show all").tap()
    last.get_by_text("Show more").tap()
    expect(last.locator(".all img")).to_have_count(500)


def test_back_closes_the_viewer_and_stays_on_the_page(visit, found):
    page = visit(found.out / "gallery.html")
    page.locator(".finer .tile").first.tap()
    expect(page.locator("dialog")).to_be_visible()
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    assert page.url.endswith("gallery.html")


def test_a_group_shows_all_its_mistakes_and_what_was_predicted(visit, found):
    group = visit(found.out / "gallery.html").locator(".finer", has_text=EDITED)
    group.get_by_role("button", name="Mistakes").tap()
    expect(group.locator(".mistakes .near")).to_have_text(["→ dog"] * 10)


def test_the_pinned_names_lie_above_the_thumbnails(visit, found):
    name = visit(found.out / "gallery.html").locator("tbody td").first
    name.scroll_into_view_if_needed()
    assert name.evaluate("""cell => {
        cell.closest(".scroll").scrollLeft = 9999;
        const box = cell.getBoundingClientRect();
        return cell.contains(document.elementFromPoint(box.right - 5, box.top + box.height / 2));
    }""")


def saved_review(page, file):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save review").tap()
    download.value.save_as(file)
    return file


def test_a_review_renames_merges_divides_and_relabels(visit, tmp_path):
    found = make_split(tmp_path)
    names, page = found.to_frame().set_index("path").finer_class, visit(found.out / "gallery.html")

    def group_of(path):
        return page.locator(f"#finer-{found.labels[found.pack.names.index(path)]}")

    page.get_by_role("button", name="Relabel as dog").tap()
    group_of("cat/day-000.png").get_by_label("Rename or merge as").fill('=day, "bright"')
    group_of(AWKWARD).get_by_label("Rename or merge as").fill(names["dog/small-000.png"])
    group_of(AWKWARD).get_by_role("button", name="Parts").tap()
    part = group_of(AWKWARD).locator(".part").last
    part.get_by_label("Make it a finer class named").fill("huge")
    huge = {image.get_attribute("alt") for image in part.locator("img").all()}
    review = saved_review(page, tmp_path / "review.json")

    (tmp_path / "photos/cat/day-000.png").rename(tmp_path / "photos/cat/renamed.png")
    after = split_images(tmp_path / "photos", found.out, review=review).to_frame().set_index("path")
    assert after.finer_class["cat/renamed.png"] == '=day, "bright"'
    assert after.finer_class["cat/night-000.png"] == EDITED
    assert set(after.index[after.finer_class == "huge"]) == huge
    assert after.finer_class[after["class"] == "dog"].nunique() == 2
    corrected = table(found.out / "corrected.csv").set_index("path").label
    assert len(corrected) == len(after) and corrected["../photos/cat/small-900.png"] == "dog"

    page = visit(found.out / "gallery.html")
    page.get_by_role("button", name="Relabel as dog", pressed=True).wait_for()
    page.locator("#label").get_by_role("button", name="Keep as it is").first.tap()
    split_images(tmp_path / "photos", found.out, review=saved_review(page, tmp_path / "2.json"))
    corrected = table(found.out / "corrected.csv").set_index("path").label
    assert corrected["../photos/cat/small-900.png"] == "cat"


def test_alike_suspects_are_kept_as_a_finer_class_and_all_suspects_can_be_reached(visit, tmp_path):
    rng, classes = np.random.default_rng(0), np.repeat([0, 1], 400)
    points = rng.normal(size=(800, 30)) + 2 * classes[:, None]
    points[:4] = points[500] + 0.9 * rng.normal(size=(4, 30))
    points[400:440] -= 2
    images = (rng.integers(256, size=(800, 4, 4, 3), dtype=np.uint8), classes)
    found = split_images(images, tmp_path, features=points)
    page = visit(tmp_path / "gallery.html")
    while (more := page.locator(".more:visible")).count():
        more.first.tap()
    expect(page.locator(".lead")).to_have_count(len(found.suspects))
    assert len(found.suspects) > 24 and not page.locator(".lead img:not([src])").count()

    page.locator("h3.alike", has_text="4 images of 0").get_by_role("combobox").fill("rare")
    review = saved_review(page, tmp_path / "review.json")
    after = split_images(images, tmp_path, features=points, review=review)
    rare = after.to_frame().query("finer_class == 'rare'").path
    assert rare.tolist() == list(found.pack.names[:4])
    assert set(after.suspects.query("decision == 'rejected'").path) == set(rare)
