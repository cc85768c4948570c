"""Adding photographs in the app gives the site that the command line gives."""

import json
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from app.visiting import Visitor, words
from ocufed.app.preparing import Preparing
from prep.browsing import card, press, type_box
from prep.commands import Site, prepare, run
from prep.drawings import fundus, photographs, save
from site_data_prep.lock import locked
from site_data_prep.progress import ignore

NAMES = [f"{patient}-{eye}.jpg" for patient in (11, 12, 13) for eye in "ab"]
VERDICTS = ["clear", "clear", "<b>bad", "clear", "blurred", "<b>bad"]
MEANINGS = {"clear": "0", "<b>bad": "3", "blurred": "ungradable"}


@pytest.fixture
def images(tmp_path):
    """Synthetic, with a sheet whose headings and labels are not the usual ones."""
    rows = [f"{name},{verdict},case{name[:2]}" for name, verdict in zip(NAMES, VERDICTS, strict=True)]
    (tmp_path / "sheet.csv").write_text("\n".join(["image,Verdict,Who", *rows]))
    return photographs(tmp_path / "photographs", NAMES)


@pytest.fixture
def site(home, images):
    prepare(images, "--size", 64, out=home.path / "sites/north")
    return home.sites()[0]


def begin(visitor, images, labels="", name="north"):
    return visitor.post("/photographs/new", images=str(images), labels=str(labels), name=name, kind="fundus")


def beside(response, control):
    """The error or the hint that describes a control."""
    return re.search(rf'(?s)<div id="{control}-about">(.*?)</div>', response.text)[1]


def decide(visitor, site, source, **decision):
    lines = (site.path / "review.jsonl").read_text().splitlines()[1:]
    marks = {item["source"]: item.get("mark") for item in map(json.loads, lines)}
    decision = {"time": "2030-01-01T00:00:00.000Z", "photograph": marks.get(source, "p0")} | decision
    return visitor.post(f"/review/{site.key}/decisions", decision=json.dumps([source, decision]))


@pytest.mark.browser
def test_from_a_folder_and_a_sheet_to_a_reviewed_site(page, home, images, tmp_path):
    page.get_by_role("navigation").get_by_role("link", name="Add photographs").click()
    page.get_by_role("link", name="Make a new site").click()
    page.get_by_label("Folder of photographs").fill(str(tmp_path))
    page.get_by_role("button", name="Browse").first.click()
    page.get_by_role("button", name="photographs", exact=True).last.click()
    expect(page.get_by_role("dialog")).to_contain_text("6 files in this folder")
    page.get_by_role("button", name="Use this folder").click()
    page.get_by_label("Sheet").fill(f'"{tmp_path / "sheet.csv"}"')
    page.get_by_label("Name of the site").fill("north")
    page.get_by_role("button", name="See how they are read").click()

    expect(page.get_by_label("Column of labels")).to_have_accessible_description(
        re.compile("Choose the column")
    )
    page.get_by_label("Column of labels").select_option("Verdict")
    page.get_by_label("Column of patients' ids").select_option("Who")
    page.get_by_role("button", name="Read again").click()
    for written, meaning in MEANINGS.items():
        page.get_by_label(f"What {written} means").select_option(value=meaning)
    expect(page.get_by_role("button", name="Crop the photographs")).to_be_disabled()
    page.get_by_role("button", name="Read again").click()
    expect(page.get_by_role("status")).to_contain_text("5 photographs of 3 patients")
    expect(page.locator(".samples > div", has_text="Patient case12").get_by_role("img")).to_have_count(2)
    assert not home.sites()
    page.get_by_role("button", name="Crop the photographs").click()
    page.get_by_role("link", name="Review the crops").click()

    flags = ["--label-column", "Verdict", "--patient-column", "Who"]
    flags += [f"--map={written}={meaning}" for written, meaning in MEANINGS.items()]
    site = Site(home.path / "sites/north", "")
    assert site.kept == prepare(images, "--labels", tmp_path / "sheet.csv", *flags).kept

    press(page, "11-a.jpg", "Exclude")
    type_box(page, "12-a.jpg", (70, 20, 200, 200))
    page.get_by_role("button", name="Use this box").click()
    expect(page.get_by_role("status")).to_have_text("Saved: 2")
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    page.close()
    expect(card(second_tab, "11-a.jpg")).to_contain_text("Excluded, not yet applied")
    second_tab.get_by_role("button", name="Apply").click()
    expect(second_tab.get_by_text("Excluded at review")).to_be_visible()
    assert "11-a.jpg" in site.excluded and site.box("12-a.jpg") == [70, 20, 200, 200]


@pytest.mark.browser
def test_a_long_list_comes_with_its_first_cards_and_can_then_be_searched(page, visitor, site):
    head, item, *_ = (site.path / "review.jsonl").read_text().splitlines()
    items = [json.dumps(json.loads(item) | {"source": f"eye {number}.jpg"}) for number in range(200)]
    (site.path / "review.jsonl").write_text("\n".join([head, *items, ""]))
    assert visitor.get(f"/review/{site.key}/").text.count("eye ") == 60
    page.goto(f"/review/{site.key}/")
    expect(page.locator("#pages")).to_have_text("of 4")
    page.get_by_label("Find").fill("eye 199")
    expect(page.locator("article h2")).to_have_text(["eye 199.jpg"])


def test_each_mistake_in_the_first_form_stands_beside_its_field(visitor, images, site):
    response = begin(visitor, images / "11-a.jpg", images / "none.csv", "../up")
    assert "This is a file" in beside(response, "images") and "no such file" in beside(response, "labels")
    assert "letters and digits" in beside(response, "name")
    assert "There is a site with this name" in beside(begin(visitor, images), "name")


@pytest.mark.parametrize(
    ("sheet", "answers", "control", "said"),
    [
        ("image,grade,level\n11-a,0,1", {}, "label_column", "could be the label"),
        ("image,grade\nother,0", {}, "image_column", "choose the column of file names"),
        ("image,grade\n11-a,0", {"name_pattern": "x{patient}"}, "name_pattern", "does not fit 6"),
        ("image,grade\n11-a,0", {"folders": "labels"}, "folders", "Ignore the folders"),
        ("image,grade\n11-a,0", {"images": "/"}, "images", "must lie apart"),
        ("image,grade\n11-a,\0", {}, "labels", "zero byte"),
    ],
)
def test_a_question_stands_beside_its_control_without_a_flag(visitor, images, sheet, answers, control, said):
    (path := images.with_name("other.csv")).write_text(sheet)
    address = begin(visitor, images, path).request.path
    response = visitor.post(address, {"images": str(images), "labels": str(path)} | answers)
    assert said in beside(response, control)
    assert "--" not in words(response) and "Crop the photographs" not in words(response)


def test_a_workbook_offers_its_worksheets(visitor, images, tmp_path):
    book = openpyxl.Workbook()
    for tab, grade in (("May", 0), ("June", 2)):
        for row in (["image", "grade"], ["11-a", grade]):
            (book[tab] if tab in book else book.create_sheet(tab)).append(row)
    book.save(path := tmp_path / "book.xlsx")
    response = begin(visitor, images, path)
    assert "Several worksheets" in beside(response, "worksheet") and '<option value="June">' in response.text
    response = visitor.post(response.request.path, images=str(images), labels=str(path), worksheet="June")
    assert "1 photograph. 5 more left out" in words(response)


def test_nothing_is_cropped_with_settings_that_were_not_shown_and_a_draft_survives(visitor, home, images):
    address = begin(visitor, images).request.path
    answers = {"images": str(images), "labels": "", "size": "32", "crop": ""}
    assert "nothing was cropped yet" in words(visitor.post(address, answers)) and not home.sites()
    assert visitor.post(address, answers | {"size": "1"}).status_code == 400
    later = Visitor(home)
    assert "north Not cropped yet" in words(later.get("/photographs/"))
    assert "6 photographs" in words(later.post(address, answers))
    assert not list(home.folder("drafts").iterdir())


def test_more_photographs_join_a_site_with_its_options(visitor, site, images):
    save(images / "new.jpg", fundus(99))
    assert "7 photographs" in words(visitor.get(f"/photographs/{site.key}/sheet"))
    visitor.post(f"/photographs/{site.key}/apply")
    assert "new.jpg" in Site(site.path, "").kept and Preparing.again(site.path).options.size == 64
    images.rename(images.with_name("moved"))
    assert "Choose it again" in beside(visitor.get(f"/photographs/{site.key}/sheet"), "images")


def test_the_command_line_applies_what_the_app_has_saved(visitor, site, images):
    (site.path / "review.jsonl").unlink()  # As an earlier release left it.
    assert "11-a.jpg" in visitor.get(f"/review/{site.key}/").text
    decide(visitor, site, "11-a.jpg", action="exclude")
    decide(visitor, site, "11-b.jpg", action="exclude")
    decide(visitor, site, "11-b.jpg", action="reset")
    assert "1 change not yet applied" in words(visitor.get("/photographs/"))
    assert list(prepare(images, out=site.path).excluded) == ["11-a.jpg"]
    assert "not yet applied" not in words(visitor.get("/photographs/"))
    assert "11-a.jpg Excluded by hand" in words(visitor.get(f"/photographs/{site.key}/left-out"))


def test_a_decision_that_cannot_hold_is_refused_and_not_written(visitor, site):
    assert "taken out" in decide(visitor, site, "gone.jpg", action="exclude").json["problem"]
    assert "needs a number" in decide(visitor, site, "11-a.jpg", action="crop").json["problem"]
    with locked(site.path, ignore):
        assert "being changed" in decide(visitor, site, "11-a.jpg", action="exclude").json["problem"]
    assert not (site.path / "corrections.csv").exists()


def test_a_site_elsewhere_is_shown_only_once_it_is_chosen(visitor, images):
    far = prepare(images, "--size", 64)
    assert "holds no finished site" in beside(
        visitor.post("/photographs/existing", folder=str(images)), "folder"
    )
    key = visitor.post("/photographs/existing", folder=str(far.folder)).request.path.split("/")[2]
    with visitor.get(f"/review/{key}/{far.kept['11-a.jpg']['image']}") as picture:
        assert picture.data == far.image("11-a.jpg").read_bytes()
    assert visitor.get(f"/review/{key}/images/..%2Fmanifest.csv").status_code == 404


def test_a_dry_run_shows_the_reading_and_writes_nothing(images, tmp_path):
    flags = ["--labels", tmp_path / "sheet.csv", "--label-column", "Verdict", "--patient-column", "Who"]
    said = run("prepare", "fundus", images, "--out", tmp_path / "site", *flags, "--map=clear=0", "--dry-run")
    assert "Patients: 3" in said and re.search(r"clear +0 +3 +2", said) and not (tmp_path / "site").exists()
