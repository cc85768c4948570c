"""A decision belongs to a photograph's content and to the doubts that were shown, and the page says so."""

import io
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from prep.browsing import card, drag, opened, press, save_corrections, type_box
from prep.commands import prepare
from prep.drawings import difference, fundus, photographs, save
from site_data_prep.digests import content_mark

AUTOMATIC = [60, 10, 220, 220]
HEADER = "source,action,crop_x,crop_y,crop_w,crop_h"


def correct(images, *rows, flags=()):
    """Prepare the site with these typed corrections."""
    images.with_name("typed.csv").write_text("\n".join([HEADER, *rows]), encoding="utf-8")
    return prepare(images, "--corrections", images.with_name("typed.csv"), *flags)


def label(images, *rows):
    images.with_name("l.csv").write_text("\n".join(["image,grade,patient", *rows]))
    return "--labels", images.with_name("l.csv")


def apply(page, images):
    save_corrections(page, images.with_name("site") / "corrections.csv")
    site = prepare(images)
    page.reload()
    return site


def use_box(page, source, box):
    type_box(page, source, box)
    page.get_by_role("button", name="Use this box").click()


def test_a_replaced_photograph_inherits_nothing_and_the_old_one_gets_its_decision_back(images, tmp_path):
    photographs(images, ["box.jpg", "out.jpg"])
    save(images / "dark.jpg", fundus(2) // 5)
    correct(images, "box.jpg,crop,80,60,160,120", "out.jpg,exclude", "dark.jpg,accept")
    shutil.copytree(images, tmp_path / "old")
    for seed, name in enumerate(["box.jpg", "out.jpg", "dark.jpg"], 5):
        save(images / name, fundus(seed) // (5 if name == "dark.jpg" else 1))
    site = prepare(images)
    assert site.box("box.jpg") == pytest.approx(AUTOMATIC, abs=1) and not site.excluded
    assert "Too dark" in site.kept["dark.jpg"]["review"] and "replaced after their review: 3" in site.output

    shutil.copytree(tmp_path / "old", images, dirs_exist_ok=True)
    site = prepare(images)
    assert site.box("box.jpg") == [80, 60, 160, 120] and list(site.excluded) == ["out.jpg"]
    assert site.kept["dark.jpg"]["review"] == ""


def test_a_decision_follows_a_file_that_is_moved_or_swapped_but_not_to_its_copy(images):
    photographs(images, ["box.jpg", "out.jpg", "plain.jpg", "original.jpg"])
    shutil.copy(images / "original.jpg", images / "copy.jpg")
    correct(images, "box.jpg,crop,80,60,160,120", "out.jpg,exclude", "copy.jpg,exclude")
    (images / "copy.jpg").unlink()
    (images / "out.jpg").rename(images / "renamed.jpg")
    for old, new in (("box", "spare"), ("plain", "box"), ("spare", "plain")):
        (images / f"{old}.jpg").rename(images / f"{new}.jpg")
    for site in (prepare(images), prepare(images)):
        assert list(site.excluded) == ["renamed.jpg"]
        assert site.box("plain.jpg") == [80, 60, 160, 120]
        assert site.box("box.jpg") == pytest.approx(AUTOMATIC, abs=1)


@pytest.mark.browser
def test_a_download_about_a_photograph_that_was_since_replaced_is_not_another_sites(page, images, tmp_path):
    site = prepare(photographs(images, ["a.jpg", "b.jpg"]))
    press(opened(page, site), "a.jpg", "Exclude")
    stale = save_corrections(page, tmp_path / "stale.csv")
    save(images / "a.jpg", fundus(7))
    prepare(images)
    assert not prepare(images, "--corrections", stale).excluded
    page.reload()
    expect(card(page, "a.jpg").locator(".decision")).to_have_text("")
    press(page, "a.jpg", "Exclude")
    assert list(apply(page, images).excluded) == ["a.jpg"]
    press(page, "a.jpg", "Undo")
    expect(card(page, "a.jpg").locator(".notes")).to_have_text("The next prepare will crop it again.")
    assert not apply(page, images).excluded


def test_a_drawn_crop_is_measured_itself(images):
    pixels = fundus(0)
    pixels[:, :170] //= 6
    for name in ("automatic", "loose", "dark-half", "lit-half"):
        save(images / f"{name}.png", pixels)
    save(images / "black.png", fundus(1))
    boxes = {
        "black": "0,0,50,50",
        "loose": "0,0,320,240",
        "dark-half": "90,70,70,100",
        "lit-half": "180,70,70,100",
    }
    site = correct(images, *(f"{name}.png,crop,{box}" for name, box in boxes.items()))
    brightness = {source[:-4]: float(cell) for source, cell in site.column("brightness").items()}
    for name in ("black", "dark-half", "lit-half"):
        x, y, w, h = map(int, boxes[name].split(","))
        grey = np.asarray(Image.open(images / f"{name}.png").convert("L"))[y : y + h, x : x + w]
        assert brightness[name] == pytest.approx(grey.mean() / 255, abs=0.02)
    assert brightness["loose"] == brightness["automatic"]
    black = site.kept["black.png"]
    assert float(black["coverage"]) == 0 and "Too dark" in black["review"]
    assert "holds none of the field of view" in black["review"]
    assert {"black.png", "dark-half.png"} <= set(prepare(images, "--exclude-poor-quality").excluded)


@pytest.mark.browser
def test_accept_covers_only_the_doubts_on_the_card(page, images):
    photographs(images, ["fine.jpg"])
    save(images / "dark.jpg", fundus(1) // 4)
    site = prepare(images, *label(images, "fine,0,P1", "dark,0,P2"))
    press(opened(page, site), "dark.jpg", "Accept")
    assert apply(page, images).kept["dark.jpg"]["review"] == ""

    shutil.copy(images / "dark.jpg", images / "copy; 2.jpg")
    site = prepare(images, *label(images, "fine,0,P1", "dark,0,P2", "copy; 2,3,P2"))
    assert site.kept["dark.jpg"]["review"] == "Identical to copy, 2.jpg, which has the label 3"
    page.reload()
    expect(card(page, "dark.jpg").locator(".decision")).to_have_text("Accepted in part")
    expect(card(page, "dark.jpg").locator(".accepted")).to_have_text(["Too dark"])
    expect(page.locator("#left")).to_have_text("Left to check: 2")
    press(page, "dark.jpg", "Accept")
    assert apply(page, images).kept["dark.jpg"]["review"] == ""

    press(page, "dark.jpg", "Undo")
    expect(card(page, "dark.jpg").locator("li:not(.accepted)")).to_have_count(2)


@pytest.mark.parametrize("stored_by_0_2_0", [False, True])
@pytest.mark.parametrize("copy_came_first", [False, True])
def test_an_acceptance_that_lists_no_doubts_covers_those_that_the_site_had(
    images, stored_by_0_2_0, copy_came_first
):
    save(images / "dark.jpg", fundus(1) // 4)
    flags = label(images, "dark,0,P1", "copy,3,P1")
    if copy_came_first:
        shutil.copy(images / "dark.jpg", images / "copy.jpg")
    folder = prepare(images, *flags).folder
    shutil.copy(images / "dark.jpg", images / "copy.jpg")
    stamp = f"2026-01-05T10:00:00.000Z,{content_mark(images / 'dark.jpg')}" if stored_by_0_2_0 else ","
    given = images.with_name("given.csv")
    given.write_text(f"source,action,time,photograph\ndark.jpg,accept,{stamp}\n")
    if stored_by_0_2_0:
        shutil.copy(given, folder / "applied-corrections.csv")
    expected = "" if copy_came_first else "Identical to copy.jpg, which has the label 3"
    # To give the same file again accepts nothing more.
    for _ in range(3):
        assert prepare(images, "--corrections", given).kept["dark.jpg"]["review"] == expected


def test_accepting_one_fault_does_not_keep_a_crop_that_has_another(images):
    save(images / "dark.jpg", fundus(1) // 4)
    photographs(images, ["fine.jpg"])
    site = correct(images, "dark.jpg,accept", flags=["--exclude-poor-quality"])
    saved = site.folder / "corrections.csv"
    assert not site.excluded
    saved.write_text(saved.read_text().replace("accept,,,,", "accept,0,0,50,50"))
    assert prepare(images).excluded["dark.jpg"]["category"] == "poor image quality"


@pytest.mark.browser
def test_after_undo_the_card_shows_and_accepts_the_automatic_crop(page, images):
    pixels = fundus(0)
    pixels[:, :200] //= 4
    pixels //= 2
    save(images / "a.png", pixels)
    site = prepare(images)
    doubts, automatic = site.kept["a.png"]["review"], Image.open(site.image("a.png")).resize((64, 64))
    box = site.box("a.png")
    assert doubts
    use_box(opened(page, site), "a.png", [205, 80, 60, 80])
    drawn = Image.open(apply(page, images).image("a.png")).resize((64, 64))

    press(page, "a.png", "Undo")
    expect(card(page, "a.png").get_by_alt_text("Crop")).to_be_hidden()
    shown = card(page, "a.png").get_by_label("New crop").screenshot()
    shown = Image.open(io.BytesIO(shown)).convert("RGB").resize((64, 64))
    assert difference(shown, automatic) < 6 < difference(shown, drawn) / 3
    expect(card(page, "a.png").locator("li")).to_have_text(doubts.split("; "))
    press(page, "a.png", "Draw box")
    assert [int(each.input_value()) for each in page.locator("#editor [type=number]").all()] == [*box, 0]
    page.get_by_role("button", name="Cancel").click()
    press(page, "a.png", "Accept")
    site = apply(page, images)
    assert (site.box("a.png"), site.kept["a.png"]["review"]) == (box, "")


@pytest.mark.browser
def test_after_undo_the_card_says_that_a_photograph_will_be_left_out(page, images):
    save(images / "blank.png", np.full((240, 320, 3), 120, np.uint8))
    save(images / "dark.jpg", fundus(1) // 4)
    site = correct(images, "blank.png,crop,0,0,99,99", "dark.jpg,accept", flags=["--exclude-poor-quality"])
    opened(page, site)
    for source, reason in (("blank.png", "The picture is blank"), ("dark.jpg", "left out for its quality")):
        press(page, source, "Undo")
        expect(card(page, source).locator(".no-crop")).to_be_visible()
        expect(card(page, source).locator(".notes")).to_contain_text(reason)
    expect(card(page, "blank.png").get_by_role("button", name="Accept")).to_be_disabled()


@pytest.mark.browser
def test_the_second_half_of_a_double_click_does_nothing_in_the_editor_or_under_it(page, images):
    opened(page, prepare(photographs(images, ["a.jpg"])))
    cancel, quarter = (page.get_by_role("button", name=name) for name in ("Cancel", "Turn a quarter"))

    def click(target, count, slip=0):
        place = target.bounding_box()
        x, y = place["x"] + place["width"] / 3, place["y"] + place["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down(click_count=count)
        page.mouse.move(x + slip, y + slip)
        page.mouse.up(click_count=count)

    press(page, "a.jpg", "Draw box")
    fields = page.locator("#editor [type=number]").all()
    before = [each.input_value() for each in fields]
    for target in (quarter, cancel, page.get_by_role("button", name="Use this box")):
        click(target, 2)
    click(page.locator("#canvas"), 2, slip=6)
    expect(page.get_by_role("dialog")).to_be_visible()
    assert [each.input_value() for each in fields] == before

    quarter.dblclick()
    assert abs(float(fields[-1].input_value())) == 180
    cancel.click()
    click(page.get_by_role("button", name="Exclude"), 2)
    expect(page.get_by_role("status")).to_have_text("")


@pytest.mark.browser
def test_a_turned_box_cannot_leave_the_photograph(page, images):
    type_box(opened(page, prepare(photographs(images, ["a.jpg"]))), "a.jpg", [300, 200, 100, 80])
    page.get_by_label("Angle").fill("30")
    expect(page.get_by_role("alert")).to_contain_text("outside the photograph")
    page.get_by_role("button", name="Use this box").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    for name in ("Left", "Top"):
        page.get_by_role("dialog").get_by_label(name, exact=True).fill("100")
    drag(page, "move", 250, 150)
    page.get_by_role("button", name="Use this box").click()
    site = apply(page, images)
    x, y, w, h = site.box("a.jpg")
    assert (x + w, y + h, site.kept["a.jpg"]["crop_angle"]) == (320, 240, "30.0")


@pytest.mark.browser
@pytest.mark.parametrize("size", [(320, 240), (240, 480)])
def test_the_editor_fits_a_small_laptop(page, images, size):
    save(images / "a.jpg", fundus(size=size, field=(10, 10, 230, 230)))
    page.set_viewport_size({"width": 1366, "height": 625})
    opened(page, prepare(images))
    for button in card(page, "a.jpg").get_by_role("button").all():
        expect(button).to_be_in_viewport(ratio=1)
    press(page, "a.jpg", "Draw box")
    for part in page.locator("#editor :is(button, input, canvas, #canvas, [data-grip])").all():
        expect(part).to_be_in_viewport(ratio=0.99)


@pytest.mark.browser
def test_a_refused_download_is_not_called_saved_and_its_text_can_be_copied(browser, images):
    site = prepare(photographs(images, ["a.jpg", "b.jpg"]))
    with browser.new_context(accept_downloads=False) as context:
        page = opened(context.new_page(), site)
        press(page, "a.jpg", "Exclude")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save corrections").click()
        assert download.value.failure()
        page.reload()
        expect(page.get_by_role("status")).to_have_text("Changes: 1, download requested")
        page.get_by_text("No file came?").click()
        (site.folder / "corrections.csv").write_text(page.get_by_label("Copy this text").input_value())
    assert list(prepare(images).excluded) == ["a.jpg"]


NAMES = ["Clinic A/IMG_1.jpg", unicodedata.normalize("NFD", "Gómez.jpg"), "Núñez.jpg"]


@pytest.mark.browser
def test_find_takes_names_as_people_type_and_paste_them(page, images):
    opened(page, prepare(photographs(images, NAMES), "--folders", "ignore"))
    for typed, found in {
        "Clinic A\\IMG_1": 0,
        '"D:\\photographs\\clinic a\\IMG_1.jpg"': 0,
        "Gómez": 1,
        "gomez": 1,
        unicodedata.normalize("NFD", "Núñez"): 2,
    }.items():
        page.get_by_label("Find").fill(typed)
        expect(page.locator("article h2")).to_have_text([NAMES[found]])


def test_typed_corrections_take_such_names_too(images):
    rows = ("Clinic A\\IMG_1.jpg,exclude", "Gómez.jpg,exclude")
    assert list(correct(photographs(images, NAMES), *rows, flags=["--folders", "ignore"]).kept) == NAMES[2:]
