"""The home, long work, the chooser and pages of a list."""

import json
import threading
from typing import ClassVar

import pytest
from playwright.sync_api import expect

from app.visiting import Visitor, words
from ocufed.app.paging import Page
from ocufed.app.workshop import Work
from ocufed.errors import OcufedError
from site_data_prep.progress import Step


class Counting(Work):
    """Reports that it is at 1 of 4 until it may end."""

    kind = "counting"
    may_end: ClassVar = threading.Event()
    problem: str = ""

    def subject(self):
        return "sheep"

    def title(self):
        return "Counting <b>sheep</b>"

    def run(self, home, progress):
        while not self.may_end.wait(0.01):
            progress(Step("Sheep", 1, 4))
        if self.problem:
            raise OcufedError(self.problem)
        (home.path / "counted").touch()

    def result_url(self):
        return "/?counted"


@pytest.fixture(autouse=True)
def unfinished():
    Counting.may_end.clear()


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_home_finds_the_demos_sites_and_final_models_and_remembers_others(home, tmp_path):
    touch(home.path, "prepared/north/site.json", "sites/Half/UNFINISHED.txt", "photographs/north/a.jpg")
    touch(home.path, "run/models/fedavg/final.safetensors", "run/models/fedavg/fold-0.safetensors")
    touch(tmp_path, "far/site.json", "gone.safetensors")
    home.add_site(tmp_path / "far")
    home.add_model(tmp_path / "gone.safetensors").path.unlink()
    assert [site.name for site in home.sites()] == ["far", "Half", "north"]
    assert [model.name for model in home.models()] == ["run/models/fedavg/final.safetensors"]
    assert home.records.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("text", "said"), [('{"format_version": 2}', "newer Ocufed"), ("{", "is damaged")])
def test_a_record_that_cannot_be_read_is_named_and_left_alone(visitor, home, text, said):
    (home.records / "home.json").write_text(text)
    assert said in words(visitor.get("/")) and (home.records / "home.json").read_text() == text


def test_work_runs_once_for_two_tabs_and_can_be_cancelled_and_continued(visitor, home):
    status, address = visitor.workshop.start(Counting()), f"/work/{Counting().key()}"
    assert visitor.workshop.start(Counting()) is status
    with pytest.raises(OcufedError, match="is under way"):
        visitor.workshop.start(Counting(problem="other settings"))
    assert "stopped before it was finished" in words(visitor.post(f"{address}/cancel"))
    assert not (home.path / "counted").exists()
    Counting.may_end.set()
    assert visitor.post(f"{address}/continue").request.query_string == b"counted"
    assert (home.path / "counted").exists() and not Visitor(home).workshop.unfinished()


def test_the_next_start_offers_the_work_of_a_killed_process(visitor, home):
    visitor.workshop.start(Counting())
    (stored,) = home.folder("work").iterdir()
    assert json.loads(stored.read_text())["format_version"] == 1
    later = Visitor(home)
    assert "Counting <b>sheep</b> This stopped before it was finished" in words(later.get("/"))
    assert "Counting" not in words(later.post(f"/work/{Counting().key()}/dismiss")) and not stored.exists()


def test_failed_work_shows_its_cause(visitor):
    Counting.may_end.set()
    visitor.workshop.start(Counting(problem="The gate is open."))
    visitor.workshop.wait()
    assert "The gate is open. Try again" in words(visitor.get(f"/work/{Counting().key()}"))


@pytest.mark.browser
def test_progress_survives_a_reload_and_leads_to_the_result(page, visitor):
    visitor.workshop.start(Counting())
    page.goto(f"/work/{Counting().key()}")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Sheep: 1 of 4")
    Counting.may_end.set()
    page.wait_for_url("**/?counted")


def test_the_chooser_lists_folders_and_the_files_of_its_kind_as_text(visitor, tmp_path):
    touch(tmp_path / "in", "<b>day/a.jpg", "Labels.XLSX", "~$Labels.xlsx", ".hidden/a.csv", "a.jpg")
    listing = words(visitor.get("/choose", kind="sheet", path=f'"{tmp_path}/in/not yet"'))
    assert listing.endswith("<b>day Labels.XLSX 1 other file in this folder. Cancel")


@pytest.mark.parametrize(
    ("asked", "total", "rows"),
    [("2", 120, (50, 100)), ("9", 120, (100, 120)), ("x", 7, (0, 7)), ("-1", 0, (0, 0))],
)
def test_a_page_that_does_not_exist_gives_the_nearest(visitor, asked, total, rows):
    with visitor.app.test_request_context(query_string={"page": asked}):
        assert Page.asked_for(total).rows == slice(*rows)
