"""review.html in Chromium, opened from disk, and the corrections that it saves."""

import shutil

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image
from playwright.sync_api import expect

from prep.browsing import card, drag, opened, painted, press, save_corrections, type_box
from prep.commands import prepare
from prep.drawings import difference, fundus, photographs, save
from site_data_prep.image_record import ImageRecord
from site_data_prep.labels.entries import Entry
from site_data_prep.manifest import Kept, Tables, manifest_table
from site_data_prep.review.page import write_review
from site_data_prep.site import read_site

HEADER = "source,action,crop_x,crop_y,crop_w,crop_h,turn\n"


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
    record = ImageRecord(site.kept["a.jpg"]["image"], preview, 320, 240, (60, 10, 220, 220))
    kept = [Kept(Entry(f"{n}.jpg"), record, f"P{n}", ("Too dark",) * (n == 34_000)) for n in range(35_000)]
    tables = Tables.read(site.folder, manifest_table(kept))
    records = {each.entry.source: record for each in kept}
    write_review(site.folder, read_site(site.folder)[0], tables, records, {})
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


@pytest.mark.browser
def test_a_double_click_accepts_and_what_is_left_is_counted_and_found(page, images):
    photographs(images, ["fine.jpg"])
    for seed in (1, 2):
        save(images / f"dark{seed}.jpg", fundus(seed) // 5)
    opened(page, prepare(images))
    expect(page.locator("#left")).to_have_text("Left to check: 2")
    buttons = card(page, "dark1.jpg").get_by_role("button")
    places = [button.bounding_box() for button in buttons.all()]
    buttons.get_by_text("Accept").dblclick()
    expect(card(page, "dark1.jpg").locator(".decision")).to_contain_text("Accepted")
    assert [button.bounding_box() for button in buttons.all()] == places
    expect(page.locator("#left")).to_have_text("Left to check: 1")
    page.get_by_label("Show").select_option("Left to check")
    expect(page.locator("article h2")).to_have_text(["dark2.jpg"])
    page.get_by_label("Find").fill("fine")
    expect(page.locator("article h2")).to_have_text(["fine.jpg"])


@pytest.mark.browser
def test_a_box_is_moved_resized_and_turned_and_its_picture_is_the_crop(page, images):
    site = prepare(photographs(images, ["a.jpg"]))
    type_box(opened(page, site), "a.jpg", [100, 60, 100, 80])
    drag(page, "move", 60, 20)
    drag(page, "1 1", 20, 20)
    place = [float(each.input_value()) for each in page.locator("#editor [type=number]").all()]
    assert place == pytest.approx([160, 80, 120, 100, 0], abs=1)
    drag(page, "turn", 60, 2)
    angle = float(page.get_by_label("Angle").input_value())
    assert 40 < angle < 50
    picture = painted(page)
    page.get_by_role("button", name="Use this box").click()
    expect(card(page, "a.jpg").get_by_label("New crop")).to_be_visible()
    save_corrections(page, site.folder / "corrections.csv")

    site = prepare(images)
    assert float(site.kept["a.jpg"]["crop_angle"]) == angle
    crop = Image.open(site.image("a.jpg")).resize((64, 64))
    assert difference(picture, crop) < 6 < difference(picture.rotate(180), crop) / 2
    page.reload()
    press(page, "a.jpg", "Draw box")
    assert float(page.get_by_label("Angle").input_value()) == angle


@pytest.mark.browser
def test_a_new_box_on_a_sideways_tilted_face_keeps_the_automatic_turn(page, images):
    portrait = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    save(images / "a.png", np.asarray(portrait.rotate(105, Image.Resampling.BICUBIC)))
    site = prepare(images, kind="face")
    automatic = Image.open(site.image("a.png")).resize((64, 64))
    press(opened(page, site), "a.png", "Draw box")
    drag(page, "1 1", 2, -2)
    page.get_by_role("button", name="Use this box").click()
    save_corrections(page, site.folder / "corrections.csv")
    site = prepare(images, kind="face")
    assert float(site.kept["a.png"]["crop_angle"]) == pytest.approx(-105, abs=5)
    drawn = Image.open(site.image("a.png")).resize((64, 64))
    assert 0 < difference(drawn, automatic) < difference(drawn.rotate(90), automatic) / 3


@pytest.mark.browser
def test_a_burned_in_name_stays_blanked_under_a_drawn_box(page, images):
    for seed, name in enumerate(["rim.png", "oval.png"]):
        pixels = fundus(seed)
        pixels[14:24, 62:85] = 255
        save(images / name, pixels)
    site = prepare(images)
    type_box(opened(page, site), "rim.png", [0, 0, 320, 240])
    assert np.asarray(painted(page))[4:16, 4:20].max() < 128
    page.get_by_role("button", name="Use this box").click()
    type_box(page, "oval.png", [60, 10, 220, 220])
    page.get_by_label("blank all outside the oval").check()
    page.get_by_role("button", name="Use this box").click()
    save_corrections(page, site.folder / "corrections.csv")
    site = prepare(images)
    assert site.box("rim.png") == [0, 0, 320, 240]
    for name in site.kept:
        assert 150 < np.asarray(Image.open(site.image(name)).convert("L")).max() < 230


@pytest.mark.browser
def test_two_tabs_share_their_changes_and_every_saved_file_counts(page, images):
    site = prepare(photographs(images, ["a.jpg", "b.jpg", "c.jpg"]))
    other = opened(opened(page, site).context.new_page(), site)
    press(page, "a.jpg", "Exclude")
    press(page, "c.jpg", "Exclude")
    older = save_corrections(page, images.with_name("older.csv"))
    expect(other.get_by_role("status")).to_have_text("Changes: 2, download requested")
    press(other, "b.jpg", "Exclude")
    press(other, "c.jpg", "Undo")
    save_corrections(other, site.folder / "corrections (1).csv")
    # The older file arrives last.
    shutil.copyfile(older, site.folder / "corrections.csv")
    assert list(prepare(images).kept) == ["c.jpg"]
    assert not (site.folder / "corrections (1).csv").exists()

    images.with_name("undo.csv").write_text("source,action\na.jpg,reset\n")
    assert list(prepare(images, "--corrections", images.with_name("undo.csv")).kept) == ["a.jpg", "c.jpg"]
    page.reload()
    expect(page.get_by_role("status")).to_have_text("")
    expect(card(page, "a.jpg").locator(".decision")).to_have_text("")
    assert list(prepare(images, "--corrections", older).kept) == ["a.jpg", "c.jpg"]


@pytest.mark.browser
def test_another_sites_file_is_refused_though_the_names_are_the_same(page, images, tmp_path):
    site = prepare(photographs(images, ["a.jpg", "b.jpg"]))
    press(opened(page, site), "a.jpg", "Exclude")
    save_corrections(page, tmp_path / "corrections.csv")
    press(page, "a.jpg", "Undo")
    press(page, "b.jpg", "Exclude")
    save_corrections(page, tmp_path / "corrections (1).csv")
    assert list(prepare(images, "--corrections", tmp_path / "corrections.csv").kept) == ["a.jpg"]

    for seed, name in enumerate(["a.jpg", "b.jpg"], 7):
        save(tmp_path / "other/photographs" / name, fundus(seed))
    press(opened(page, prepare(tmp_path / "other/photographs")), "a.jpg", "Exclude")
    foreign = save_corrections(page, site.folder / "corrections.csv")
    assert "another site" in prepare(images, exit_code=1).output
    foreign.unlink()
    assert list(prepare(images).kept) == ["a.jpg"]


@pytest.mark.browser
def test_undo_takes_back_one_thing_and_a_box_clears_no_other_doubt(page, images):
    photographs(images, ["fine.jpg"])
    save(images / "dark.jpg", fundus(1) // 5)
    site = prepare(images)
    press(opened(page, site), "fine.jpg", "Exclude")
    save_corrections(page, site.folder / "corrections.csv")
    press(page, "fine.jpg", "Undo")
    expect(page.get_by_role("status")).to_have_text("Changes: 1, not saved yet")

    type_box(page, "dark.jpg", [50, 0, 240, 240])
    page.get_by_role("button", name="Use this box").click()
    expect(page.locator("#left")).to_have_text("Left to check: 1")
    press(page, "dark.jpg", "Exclude")
    save_corrections(page, site.folder / "corrections.csv")
    assert list(prepare(images).kept) == ["fine.jpg"]
    assert len(list(site.folder.glob("*/*.jpg"))) == 2, "an excluded photograph leaves no picture"

    page.reload()
    press(page, "dark.jpg", "Undo")
    save_corrections(page, site.folder / "corrections.csv")
    site = prepare(images)
    assert site.box("dark.jpg") == [50, 0, 240, 240]
    assert "Too dark" in site.kept["dark.jpg"]["review"]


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
