"""The gallery, in a real browser."""

import io
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniatures import pets, picture
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from finet import FinetWarning, split_images
from finet.datasets.imageset import ImageSet
from finet.split_folder.folder import Record
from finet.split_folder.table import ImageTable, SplitImages, rows_of
from finet.subgroups.gallery import MOST_PICTURES, Findings, gallery_page
from finet.subgroups.suspects import COLUMNS, Suspects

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
    expect(page.locator("#viewer .path")).to_have_text(AWKWARD)
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 300)


def test_a_copy_alone_works_by_keyboard(visit, found, tmp_path):
    page = visit(Path(shutil.copy(found.out / "gallery.html", tmp_path)))
    tiles = page.locator(".finer").first.locator(".tile")
    tiles.first.press("Enter")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer .path")).to_have_text(
        tiles.nth(1).locator("img").get_attribute("alt")
    )
    expect(page.locator("#viewer img")).not_to_have_js_property("naturalWidth", 0)
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(tiles.first).to_be_focused()


def test_a_dot_of_the_map_shows_its_image(visit, found):
    page = visit(found.out / "gallery.html")
    row = found.pack.names.index("cat/small-900.png")
    rows, dots = page.evaluate(f"data().groups[{found.labels[row]}]")
    x, y = (
        np.array(dots[rows.index(row)]) * page.locator(".map").first.bounding_box()["width"] / 200
    )
    page.locator(".map").first.tap(position={"x": x, "y": y})
    expect(page.locator("#viewer .path")).to_have_text("cat/small-900.png")


def test_the_gallery_works_inside_a_notebooks_frame(visit, found, tmp_path):
    (tmp_path / "notebook.html").write_text(found._repr_html_(), "utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    frame.get_by_role("link", name=EDITED).tap()
    frame.locator(".finer", has_text=EDITED).locator(".tile").first.tap()
    expect(frame.locator("#viewer .path")).to_contain_text("cat/night")


def test_of_20_000_images_few_are_drawn_and_all_can_be_reached(visit, tmp_path):
    labels = np.arange(20_000) // 500
    images = ImageSet.of(Path(), [(f"{row:05d}.jpg", str(row // 2000)) for row in range(20_000)])
    features = np.random.default_rng(0).normal(size=(20_000, 2)) + 9 * labels[:, None]
    rows = rows_of(images, images.names)
    for row, label in zip(rows, labels, strict=True):
        row.finer = f"group {label}"
    record = Record(method="", labels=[], versions=["1"], table=ImageTable(rows))
    suspects = Suspects(pd.DataFrame(columns=COLUMNS), np.zeros(0), {})
    found = Findings(record, SplitImages(images, features, rows), suspects)
    Image.new("RGB", (8, 8)).save(thumbnail := io.BytesIO(), "webp")
    text = gallery_page(found, lambda row: thumbnail.getvalue(), MOST_PICTURES)
    (tmp_path / "gallery.html").write_text(text, "utf-8")

    page = visit(tmp_path / "gallery.html")
    assert page.locator("*").count() < 2500
    last = page.locator(".finer").last
    last.get_by_text("Show all").tap()
    last.get_by_text("Show more").tap()
    expect(last.locator(".all img")).to_have_count(500)
    page.get_by_role("searchbox").fill("1234")
    expect(page.locator("#results img")).to_have_count(12)


def test_back_closes_the_viewer_and_stays_on_the_page(visit, found):
    page = visit(found.out / "gallery.html")
    page.locator(".finer .tile").first.tap()
    expect(page.locator("#viewer")).to_be_visible()
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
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
    assert after["class"]["cat/small-900.png"] == "dog"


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

    page.locator("#alike").get_by_role("button", name="Relabel as 1").first.tap()
    field = page.locator("h3.alike", has_text="4 images of 0").get_by_role("combobox")
    for text in ("r", "", "rare"):  # which must leave the relabelled one alone
        field.fill(text)
        field.press("Enter")
    review = saved_review(page, tmp_path / "review.json")
    after = split_images(images, tmp_path, features=points, review=review)
    rare = set(after.to_frame().query("finer_class == 'rare'").path)
    relabelled = set(after.suspects.query("decision == 'accepted'").path)
    assert len(relabelled) == 1 and rare == set(found.pack.names[:4]) - relabelled
    assert not len(after.suspects.query("decision == '' and kind == 'label' and path in @rare"))


def found_by_name(page, name):
    page.get_by_role("searchbox").fill(name)
    return page.locator("#results .tile")


def move_selection(page, class_name, finer=""):
    page.locator("#bar").get_by_role("button", name="Move…").tap()
    if class_name in page.locator("#mover option").all_text_contents():
        page.locator("#mover select").select_option(class_name)
    else:
        page.locator("#mover select").select_option(label="A new class…")
        page.get_by_label("Name of the new class").fill(class_name)
    page.locator("#mover").get_by_label("Finer class").fill(finer)
    page.locator("#mover").get_by_role("button", name="Move").tap()


@pytest.mark.parametrize("width", [390, 1280])
def test_a_whole_review_with_a_reload_and_then_a_second_that_undoes_a_decision(
    visit, tmp_path, width
):
    picture(tmp_path / "photos/cat/a misfiled copy.png", "large", spread=20)
    (tmp_path / "photos/dog").mkdir()
    shutil.copy(tmp_path / "photos/cat/a misfiled copy.png", tmp_path / "photos/dog/large-901.png")
    with pytest.warns(FinetWarning):
        found = make_split(tmp_path)
    photos, page = tmp_path / "photos", visit(found.out / "gallery.html")
    page.set_viewport_size({"width": width, "height": 800})

    def applied(name):
        review = saved_review(page, tmp_path / name)
        with warnings.catch_warnings(action="ignore"):
            return split_images(photos, found.out, review=review).to_frame().set_index("path")

    suspect = page.locator(".lead", has_text="cat/small-900.png It is labelled")
    suspect.get_by_role("button", name="Relabel as dog").tap()
    page.locator(".copy", has_text="dog/large-901.png").get_by_role(
        "button", name="Keep only"
    ).tap()
    saved_review(page, tmp_path / "never applied.json")
    field = page.locator(".finer", has_text=EDITED).get_by_label("Rename or merge as")
    field.fill("<i>dark</i>")
    page.reload()
    expect(field).to_have_value("<i>dark</i>")
    expect(suspect.get_by_role("button", name="Relabel as dog", pressed=True)).to_be_visible()

    page.get_by_role("button", name="Select images").tap()
    for tile in found_by_name(page, "DAY-01").all()[:3]:
        tile.tap()
    move_selection(page, "<b>lynx", "wild")
    found_by_name(page, "night-019").tap()
    page.locator("#bar").get_by_role("button", name="Leave out").tap()
    found_by_name(page, "large-000").tap()
    move_selection(page, "cat")
    page.locator("#bar").get_by_role("button", name="Undo").tap()
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    rows = applied("first.json")
    assert (
        rows["class"][["cat/small-900.png", "dog/large-000.png", "dog/large-901.png"]]
        .eq("dog")
        .all()
    )
    assert rows.query("finer_class == 'wild'")["class"].tolist() == ["<b>lynx"] * 3
    assert (rows.finer_class == "<i>dark</i>").sum() == 19
    assert not {"cat/night-019.png", "cat/a misfiled copy.png"} & set(rows.index)

    page.reload()
    expect(page.get_by_role("button", name="Save review")).to_be_disabled()
    expect(page.locator(".finer", has_text="<i>dark</i>")).to_contain_text("19 images")
    expect(page.locator("h2", has_text="<b>lynx")).to_contain_text("3 images")
    page.get_by_text("Your decisions").tap()
    lynxes = page.locator(
        ".decision", has_text="3 images relabelled from “cat” to “<b>lynx” (applied)"
    )
    returning = lynxes.locator("img").first.get_attribute("alt")
    lynxes.locator(".near").first.get_by_role("button", name="Undo").tap()
    page.locator(".decision", has_text="2 images left out").get_by_role(
        "button", name="Undo all"
    ).tap()
    again = applied("second.json")
    assert again.finer_class[returning] == again.finer_class["cat/day-000.png"]
    assert again.finer_class["cat/night-019.png"] == "<i>dark</i>" and len(again) == len(rows) + 2
    assert again["class"]["cat/small-900.png"] == "dog" and (again["class"] == "<b>lynx").sum() == 2


def test_a_draft_is_for_its_own_split_alone(visit, found, tmp_path):
    page = visit(found.out / "gallery.html")
    page.get_by_role("button", name="Relabel as dog").tap()
    page = visit(make_split(tmp_path).out / "gallery.html")
    expect(page.get_by_role("button", name="Relabel as dog", pressed=False)).to_be_visible()
    page = visit(found.out / "gallery.html")
    expect(page.get_by_role("button", name="Relabel as dog", pressed=True)).to_be_visible()


def test_the_page_says_if_the_browser_keeps_no_draft(visit, found, tmp_path):
    page = visit(found.out / "gallery.html")
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("keeps no draft")
    page.get_by_role("button", name="Relabel as dog").tap()
    assert "dog" in saved_review(page, tmp_path / "review.json").read_text()


def test_the_page_says_why_its_controls_are_dead_without_scripts(browser, found):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((found.out / "gallery.html").as_uri())
        assert "Trust HTML" in page.locator("body").inner_text()


def test_save_is_near_and_parts_open_beside_their_button(visit, found):
    page = visit(found.out / "gallery.html")
    group = page.locator(".finer", has_text=EDITED)
    for name in ("Show all", "Parts", "Mistakes"):
        group.get_by_role("button", name=name).tap()
    below = group.locator(".mistakes").bounding_box()["y"] - group.bounding_box()["y"]
    assert below < 200
    assert group.locator(".parts").bounding_box()["y"] < group.locator(".all").bounding_box()["y"]
    expect(page.get_by_role("button", name="Save review")).to_be_in_viewport()
    assert page.locator("button, input, a").nth(3).text_content() == "Save review"
    fits = "cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)"
    assert page.locator(".near").evaluate_all(fits)


def test_a_groups_preview_covers_its_parts(visit, tmp_path):
    rng, is_white = np.random.default_rng(0), np.arange(45) >= 36
    points = (
        rng.normal(size=(45, 20)) * np.where(is_white, 0.2, 1)[:, None] + 0.9 * is_white[:, None]
    )
    images = (rng.integers(256, size=(45, 4, 4, 3), dtype=np.uint8), ["flower"] * 45)
    split_images(images, tmp_path, features=points, splitter="Kmeans-K1")
    shown = visit(tmp_path / "gallery.html").locator(".strips figure").first.locator("img").all()
    assert {is_white[int(image.get_attribute("alt"))] for image in shown} == {True, False}
