"""review.html in Chromium, opened from disk, and the corrections that it saves."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from prep.commands import prepare
from prep.drawings import fundus, photographs, save
from site_data_prep.labels.entries import Entry
from site_data_prep.manifest import Kept
from site_data_prep.outcome import Outcome
from site_data_prep.review.page import write_review
from site_data_prep.site import read_site

HEADER = "source,action,crop_x,crop_y,crop_w,crop_h,turn\n"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """The test fails if the page's script does, or if the page asks for anything but a file."""
    with browser.new_context(viewport={"width": 1300, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not faults


def card(page, source):
    return page.locator("article", has=page.get_by_role("heading", name=source, exact=True))


def save_corrections(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections").click()
    download.value.save_as(path)
    return path


@pytest.mark.browser
def test_a_box_an_exclusion_and_an_acceptance_are_applied_from_then_on(page, images, tmp_path):
    awkward = '=é, "b".jpg'
    photographs(images, ["a.jpg", awkward, "c.jpg"])
    save(images / "z dark.jpg", fundus(5) // 5)
    site = prepare(images)
    page.goto((site.folder / "review.html").as_uri())
    expect(page.locator("article h2").first).to_have_text("z dark.jpg")
    expect(card(page, "a.jpg").get_by_alt_text("Crop")).to_have_js_property("naturalWidth", 512)
    expect(card(page, "a.jpg").get_by_alt_text("Source")).to_have_js_property("naturalWidth", 320)

    card(page, "a.jpg").get_by_role("button", name="Draw box").click()
    frame = page.locator("#canvas").bounding_box()
    page.mouse.move(frame["x"] + 0.75 * frame["width"], frame["y"] + 0.75 * frame["height"])
    page.mouse.down()
    page.mouse.move(frame["x"] + 0.25 * frame["width"], frame["y"] + 0.25 * frame["height"])
    page.mouse.up()
    page.get_by_role("button", name="Use this box").click()
    card(page, awkward).get_by_role("button", name="Exclude").click()
    card(page, "z dark.jpg").get_by_role("button", name="Accept").click()
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Changes: 3, not saved yet")

    prepare(images, "--corrections", save_corrections(page, tmp_path / "saved.csv"))
    site = prepare(images, "--exclude-poor-quality")
    assert site.box("a.jpg") == pytest.approx([80, 60, 160, 120], abs=1)
    assert list(site.excluded) == [f"'{awkward}"]
    assert site.kept["z dark.jpg"]["review"] == ""

    page.reload()
    expect(page.get_by_role("status")).to_have_text("")
    card(page, awkward).get_by_role("button", name="Undo").click()
    save_corrections(page, site.folder / "corrections.csv")
    site = prepare(images)
    assert not site.excluded
    assert site.box("a.jpg") == pytest.approx([80, 60, 160, 120], abs=1)


@pytest.mark.browser
def test_markup_in_names_and_cells_stays_text(page, images, tmp_path):
    photographs(images, ["<b>.jpg"])
    (tmp_path / "l.csv").write_text("image,label,patient\n<b>,</script><b>,=1+1\n<!--<b>,x,\n")
    site = prepare(images, "--labels", tmp_path / "l.csv", out=tmp_path / "<b>")
    page.goto((site.folder / "review.html").as_uri())
    expect(page.locator("article h2")).to_have_text(["<b>.jpg", "<!--<b>"])
    expect(page.locator(".facts").first).to_have_text("Label: </script><b> · Patient: =1+1")
    expect(page.locator("b")).to_have_count(0)


@pytest.mark.browser
def test_35000_photographs_are_drawn_a_page_at_a_time(page, images):
    site = prepare(photographs(images, ["a.jpg"]))
    preview = f"previews/{next((site.folder / 'previews').iterdir()).name}"
    outcome = Outcome(site.kept["a.jpg"]["image"], preview, 320, 240, (60, 10, 220, 220))
    kept = [Kept(Entry(f"{n}.jpg"), outcome, f"P{n}", ("Too dark",) * (n == 34_000)) for n in range(35_000)]
    write_review(site.folder, read_site(site.folder)[0], kept, [], {}, {})
    page.goto((site.folder / "review.html").as_uri())
    titles = page.locator("article h2")
    expect(titles).to_have_count(60)
    expect(titles.first).to_have_text("34000.jpg")
    page.get_by_role("button", name="Next").click()
    expect(titles.first).to_have_text("59.jpg")
    page.get_by_label("Find").fill("p34999")
    expect(titles).to_have_text(["34999.jpg"])
    card(page, "34999.jpg").get_by_role("button", name="Exclude").click()
    page.get_by_label("Find").fill("")
    page.get_by_label("Show").select_option("Corrected")
    expect(titles).to_have_text(["34999.jpg"])


def test_corrections_that_went_through_excel_are_read(images, tmp_path):
    photographs(images, [" a.jpg", "b.jpg"])
    text = (HEADER.title() + '" a.jpg",Crop,10.0,20,100,50,\n\nb.jpg,exclude,,,,,\n').replace(",", ";")
    (tmp_path / "c.csv").write_text(text, encoding="utf-8-sig")
    prepare(images, "--corrections", tmp_path / "c.csv")
    site = prepare(images)
    assert (site.box(" a.jpg"), list(site.excluded)) == ([10, 20, 100, 50], ["b.jpg"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label\na.jpg,1\n", "not a corrections file"),
        (HEADER + "a.jpg,delete\n", "row 2: the action 'delete'"),
        (HEADER + "a.jpg,crop,1,2,,4\n", "row 2: a crop needs a number"),
        (HEADER + "a.jpg,crop,1,2,30,40,45\n", "a turn of 0, 90, 180 or 270"),
        (HEADER + "z.jpg,exclude\n", "another site"),
        (HEADER + "a.jpg,crop,900,900,50,50\n", "lies outside this 320 x 240"),
    ],
)
def test_wrong_corrections_get_a_message(images, tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    site = prepare(photographs(images, ["a.jpg"]), "--corrections", tmp_path / "c.csv", exit_code=1)
    assert message in site.output
