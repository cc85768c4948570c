"""Withdrawing a patient in the app."""

import re

import pytest
from playwright.sync_api import expect

from app.visiting import words
from ocufed.screenings.experience import experience_with
from ocufed.screenings.site import make_site
from ocufed.withdrawal.screenings import Screened
from prep.commands import prepare, run
from prep.drawings import fundus, photographs, save
from site_data_prep import uses
from site_data_prep.digests import content_mark

NAMES = [f"{patient}_{eye}.jpg" for patient in ("00731", "731", "905") for eye in ("left", "right")]


@pytest.fixture
def sites(home, tmp_path):
    """Two sites that number their patients alike."""
    images = photographs(tmp_path / "photographs", NAMES)
    return [prepare(images, "--size", 64, out=home.path / "sites" / name) for name in ("north", "south")]


def holders(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def confirmation(visitor, patient):
    """The form that confirms all that the page shows."""
    page = visitor.post("/withdraw/patient", patient=patient).text
    shown, ticked = (re.findall(rf'name="{name}" value="(\w+)"', page) for name in ("shown", "ticked"))
    return {"patient": patient, "shown": shown, "ticked": ticked, "understood": "yes", "confirm": ""}


@pytest.mark.browser
def test_a_patient_is_found_shown_and_withdrawn_from_the_ticked_site_alone(page, sites):
    north, south = sites
    visited = []
    page.on("request", lambda request: visited.append(request.url.split("/", 3)[3]))
    page.goto("/withdraw/")
    page.get_by_label("The patient's id").fill("731")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="See what will go of 00731").click()
    expect(page.get_by_text("also has a patient 731, who stays")).to_have_count(2)
    expect(page.get_by_role("img", name="The photograph")).to_have_count(4)
    page.get_by_label("The site north").check()
    page.get_by_role("button", name="Withdraw this patient").click()
    expect(page.get_by_role("alert")).to_have_text("Tick this box to go on.")
    assert "00731_left.jpg" in north.kept
    page.get_by_label("this is the right patient").check()
    page.get_by_role("button", name="Withdraw this patient").click()
    expect(page.get_by_role("heading", name="Withdrawal 1 from")).to_be_visible()
    expect(page.get_by_text("Nothing was removed from 1 other place")).to_be_visible()
    assert not re.search("--|`|command", page.locator("main").inner_text().replace(str(north.folder), ""))
    assert not holders("00731", north.folder) and "00731" not in page.content() + "".join(visited)
    assert list(north.kept) == NAMES[2:] and list(south.kept) == NAMES


def test_the_site_that_verdicts_made_is_ticked_and_a_namesakes_is_not(visitor, home, sites, clinic):
    clinic.patients(**{"905": "", "906": ""}).begin().screen()
    for patient in clinic.worklist:
        clinic.judge(patient, "no referral")
    made = make_site(home, experience_with(home, clinic.day.model.identity))
    page = visitor.post("/withdraw/patient", patient="905").text
    ticked = re.findall(r'name="ticked" value="(\w+)" checked', page)
    assert ticked == [made.key, f"screened{clinic.worklist['905'].number}"]


def test_nothing_goes_that_the_page_did_not_show(visitor, sites, tmp_path):
    form = confirmation(visitor, "905")
    save(tmp_path / "photographs/later/905_left.jpg", fundus(50))
    north = prepare(tmp_path / "photographs", "--folders", "ignore", out=sites[0].folder)
    assert "has changed, so nothing was removed" in words(visitor.post("/withdraw/patient", form))
    assert len(north.kept) == 7


def test_a_run_that_is_gone_is_settled_without_a_terminal(visitor, home, sites, tmp_path):
    north = sites[0]
    image = north.image("905_left.jpg").name
    uses.record(north.folder, "run", tmp_path / "deleted", identity="1", study="old", images=[image])
    said = words(visitor.post("/withdraw/patient", patient="905"))
    assert "is no longer there" in said and "It was deleted" in said and "--" not in said
    receipt = words(visitor.post("/withdraw/patient", confirmation(visitor, "905")))
    assert "is not complete" in receipt and "where it is now" in receipt and "--" not in receipt

    deleted = {f"deleted-{home.sites()[0].key}": str(tmp_path / "deleted")}
    receipt = words(visitor.post("/withdraw/patient", confirmation(visitor, "905") | deleted))
    assert "is not complete" not in receipt and "which was deleted" in receipt
    assert "Withdrawal 1 north" in words(visitor.get("/withdraw/"))


def test_a_site_that_cannot_be_searched_is_named(visitor, sites):
    (sites[0].folder / "UNFINISHED.txt").touch()
    assert "north was not searched" in words(visitor.post("/withdraw/", typed="905"))
    assert "The site north cannot be searched" in words(visitor.post("/withdraw/patient", patient="905"))
    assert "Nobody was found" in words(visitor.post("/withdraw/", typed="<nobody>"))


@pytest.fixture
def screened(monkeypatch, home, tmp_path):
    """Stands in for the home's screenings: by id, the photograph of each patient that is still there."""
    left = {"905": "", "mistyped": "905_left.jpg", "never prepared": ""}

    def find(searched, ids, marks):
        return [
            Screened(patient[:3], patient, "Screening of 1 May", ["a.jpg"], 1, lambda p=patient: left.pop(p))
            for patient, name in left.items()
            if searched.path == home.path
            and (patient in ids or content_mark(tmp_path / "photographs" / name) in marks)
        ]

    monkeypatch.setattr("ocufed.withdrawal.homes.find_screenings", find)
    return left


@pytest.mark.parametrize("where", ["in the home", "listed", "named"])
def test_the_command_line_finds_the_homes_screenings_by_id_and_by_photograph(home, screened, tmp_path, where):
    out = home.path / "sites/north" if where == "in the home" else tmp_path / "far"
    prepare(photographs(tmp_path / "photographs", NAMES), "--size", 64, out=out)
    flags = ["--home", home.path] if where == "named" else []
    if where == "listed":
        home.add_site(out)
    assert "patient mistyped" in run("withdraw", out, "905", "--dry-run", *flags) and len(screened) == 3
    run("withdraw", out, "905", "--yes", *flags)
    assert list(screened) == ["never prepared"]
    assert (home.records / "receipts/withdrawal-1.txt").read_text().count("Screening of 1 May") == 2


def test_a_patient_who_was_only_screened_is_withdrawn_either_way(visitor, home, screened):
    assert "has no screening of '7'" in run("withdraw", home.path, "7", "--yes", exit_code=1)
    run("withdraw", home.path, "never prepared", "--yes")
    assert "905 Screening of 1 May" in words(visitor.post("/withdraw/", typed="905"))
    receipt = words(visitor.post("/withdraw/patient", confirmation(visitor, "905")))
    assert "Withdrawal 2 from the screenings" in receipt and list(screened) == ["mistyped"]
