"""Screening in the app."""

import re
import threading

import pytest
from playwright.sync_api import expect

from app.visiting import Visitor, words
from ocufed.app.screening import Screening
from ocufed.demo.run import write_day
from ocufed.screenings.folder import state_of

CLEARED = "no referral"


def begin(visitor, clinic, model="one", **more):
    clinic.number = 1
    return visitor.post("/screen/", folder=str(clinic.folder), model_file=str(clinic.models[model]), **more)


def beside(response, control):
    """The error that stands by a control."""
    found = re.search(rf'id="{control}-about">\s*<p class="error"[^>]*>([^<]*)', response.text)
    assert response.status_code == 422 and "--" not in found[1]
    return found[1]


@pytest.mark.browser
def test_a_day_by_keyboard(page, clinic):
    clinic.patients(p1="", p2="glaucoma", p3="retinopathy").photograph("p4_left.png")
    clinic.number, visited = 1, []
    page.on("request", lambda request: visited.append(request.url))

    def press(key, leads_to):
        page.wait_for_load_state()
        page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_contain_text(leads_to, timeout=20_000)

    page.goto("/screen/")
    page.get_by_label("The day's folder").fill(str(clinic.folder))
    page.get_by_label("The model's file").fill(str(clinic.models["three"]))
    press("Enter", "Screening of")
    expect(page.locator(".worklist .badge")).to_have_text(
        ["Refer", "Refer", "Retake", "No referral"], timeout=20_000
    )
    expect(page.get_by_role("progressbar")).to_have_count(0)
    page.get_by_role("link", name="Start grading").focus()
    press("Enter", "Patient p2")
    press("c", "Patient p2")
    # The browser asks for the name. Typing it, and Enter, give no verdict.
    page.keyboard.type("Nancy")
    for key in ("Enter", "1", "a", "m"):
        press(key, "Patient p2")
    expect(page.get_by_label("Right eye: glaucoma")).to_have_value("yes")
    assert page.locator("img").evaluate_all("all => all.filter(each => each.naturalWidth).length") == 4
    press("c", "Patient p3")
    page.once("dialog", lambda asked: asked.dismiss())
    press("n", "Patient p3")
    assert not clinic.worklist["p3"].verdicts
    expect(page.get_by_text("1 of 4 graded")).to_be_visible()
    page.once("dialog", lambda asked: asked.accept())
    press("n", "Patient p4")
    press("n", "Patient p4")
    expect(page.get_by_role("alert")).to_contain_text("Say in the note")
    page.get_by_role("button", name="Only the left").press("Enter")
    expect(page.get_by_role("button", name="Confirm: no referral")).to_be_enabled(timeout=20_000)
    press("c", "Patient p1")

    page.get_by_role("button", name="Draw a box").first.press("Enter")
    for field in ("Width", "Height"):
        page.get_by_label(field, exact=True).fill("40")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Undo the box")).to_be_visible(timeout=20_000)
    expect(page.get_by_role("progressbar")).to_have_count(0)
    page.emulate_media(media="print")
    sheet = page.locator("main").inner_text()
    assert all(
        each in sheet for each in ("three.safetensors", clinic.day.date, "research software", "No grader")
    )
    page.emulate_media(media="screen")
    press("t", "Screening of")
    assert clinic.outcomes == {"p2": "refer", "p1": "retake", "p3": CLEARED, "p4": CLEARED}
    verdict = clinic.worklist["p2"].verdict
    assert verdict.grader == "Nancy" and sorted(each["glaucoma"] for each in verdict.labels.values()) == [
        "no",
        "yes",
    ]
    assert not any(re.search(r"p\d_|/p\d/", address) for address in visited)

    clinic.photograph("late.png")
    page.reload()
    expect(page.locator(".worklist .badge")).to_have_text(["Refer", "Retake", "Not final", "Not final"])
    page.get_by_role("button", name="Screen again").click()
    expect(page.get_by_text("Files without a patient id: 1")).to_be_visible(timeout=20_000)


def test_each_question_stands_by_the_control_that_answers_it(visitor, clinic, tmp_path):
    assert "no such folder" in beside(begin(visitor, clinic), "folder")
    for name in ("a/x7.L.png", "a/x7.R.png", "b/x7.L.png", "b/x7.R.png"):
        clinic.photograph(name)
    assert "Say where the ids are" in beside(begin(visitor, clinic), "name_pattern")
    answers = {"name_pattern": "{patient}.{eye}"}
    assert "in several folders" in beside(begin(visitor, clinic, **answers), "folders")
    answers |= {"folders": "ignore", "most_photographs": "3"}
    assert "allow 4" in beside(begin(visitor, clinic, **answers), "name_pattern")
    answers |= {"folders": "separate"}
    (broken := tmp_path / "m.safetensors").write_text("no model")
    clinic.models = clinic.models | {"broken": broken}
    assert "safetensors" in beside(begin(visitor, clinic, "broken", **answers), "model_file")
    assert "a/x7 No referral" in words(begin(visitor, clinic, **answers))


def test_a_sheets_columns_are_controls(visitor, clinic, tmp_path):
    clinic.photograph("a.png"), clinic.photograph("b.png", "retinopathy")
    (sheet := tmp_path / "list.csv").write_text("file,wer\na.png,<i>7</i>\nb.png,<i>7</i>\n")
    assert '<option value="=wer"' in begin(visitor, clinic, labels=str(sheet)).text
    done = begin(visitor, clinic, labels=str(sheet), patient_column="=wer")
    assert "<i>7</i> Refer" in words(done) and "<i>" not in done.text + visitor.get("/screen/patient/1/").text
    assert '<option value="=wer" selected' in visitor.get("/screen/1/settings").text


def test_a_model_without_a_threshold_clears_nobody_until_one_is_given(visitor, clinic):
    said = words(begin(visitor, clinic.patients(p1="", p2="retinopathy"), "unset"))
    assert "Give a threshold" in said and "No referral" not in said and "--" not in said
    form = {"folder": str(clinic.folder), "revision": "0"}
    assert "from 0 to 1" in words(visitor.post("/screen/1/settings", form | {"threshold-": "40"}))
    visitor.post("/screen/1/settings", form | {"threshold-": "0,4"})
    assert "changed in another window" in words(
        visitor.post("/screen/1/settings", form | {"threshold-": "1"})
    )
    assert clinic.outcomes == {"p2": "refer", "p1": CLEARED}


def test_a_second_tab_sees_the_first_tabs_verdict(visitor, clinic):
    begin(visitor, clinic.patients(p1="retinopathy"))
    form = {"version": clinic.worklist["p1"].version, "grader": "Ada", "decision": "refer"}
    assert "Give your name" in beside(
        visitor.post("/screen/patient/1/verdict", form | {"grader": " "}), "grader"
    )
    visitor.post("/screen/patient/1/verdict", form)
    second = visitor.post("/screen/patient/1/verdict", form | {"grader": "Bo", "decision": CLEARED})
    assert second.status_code == 409 and "Confirmed by Ada" in words(second)
    assert "Confirmed by Ada" in words(begin(visitor, clinic))


def test_both_eyes_list_the_findings_in_one_order(visitor, clinic):
    clinic.photograph("p1_right.png", "glaucoma")
    clinic.photograph("p1_left.png", "retinopathy")
    begin(visitor, clinic, "three")
    page = visitor.get("/screen/patient/1/").text
    right, left = (re.findall(rf'name="saw-{eye}-(\w+)"', page) for eye in (0, 1))
    assert right == left and len(right) == 3


def test_a_patient_with_a_marked_disease_is_cleared_only_with_a_note(visitor, clinic):
    begin(visitor, clinic.patients(p1="retinopathy"))
    form = {
        "version": clinic.worklist["p1"].version,
        "grader": "Ada",
        "decision": CLEARED,
        "saw-0-": "referable",
    }
    refused = visitor.post("/screen/patient/1/verdict", form)
    assert "You marked a disease" in beside(refused, "note") and '"referable" selected' in refused.text
    assert clinic.outcomes == {"p1": "refer"}
    worklist = visitor.post("/screen/patient/1/verdict", form, note="Under <b>care</b>")
    assert "Overruled by Ada Under <b>care</b>" in words(worklist)
    assert list(clinic.worklist["p1"].verdict.labels.values()) == [{"": "referable"}]


def test_a_patient_without_a_picture_is_never_cleared(visitor, clinic, tmp_path):
    (sheet := tmp_path / "list.csv").write_text("patient\np1\nabsent\np2\n")
    clinic.patients(p1="")
    (clinic.folder / "p2_left.png").write_text("damaged")
    begin(visitor, clinic, labels=str(sheet))
    for name in ("absent", "p2"):
        patient = clinic.worklist[name]
        form = {"version": patient.version, "grader": "Ada", "decision": CLEARED, "note": "Did not come"}
        refused = visitor.post(f"/screen/patient/{patient.number}/verdict", form)
        assert "no photograph to judge" in words(refused) and clinic.outcomes[name] == "retake"


@pytest.mark.parametrize(
    ("module", "address"), [("screen", "1/"), ("screened_patient", "patient/1/?deciding")]
)
def test_a_page_made_as_the_work_ends_loads_itself_again(visitor, clinic, monkeypatch, module, address):
    clinic.patients(p1="").begin().screen()
    may_end = threading.Event()

    def state_as_the_work_ends(home, day):
        may_end.set()
        visitor.workshop.wait()
        return state_of(home, day)

    monkeypatch.setattr(Screening, "run", lambda *_: may_end.wait(20) and None)
    monkeypatch.setattr(f"ocufed.app.{module}.state_of", state_as_the_work_ends)
    visitor.workshop.start(Screening(day=1, date="today"))
    page = visitor.get(f"/screen/{address}").text
    assert "data-progress" in page and "This stopped" not in page


def test_only_the_file_that_was_scored_is_shown(visitor, clinic, tmp_path):
    clinic.patients(p1="")
    (clinic.folder / "p1_left.png").rename(tmp_path / "outside.png")
    (clinic.folder / "p1_left.png").symlink_to(tmp_path / "outside.png")
    begin(visitor, clinic)
    right, left = (f"/screen/patient/1/{each.mark}/crop" for each in clinic.worklist["p1"].said.photographs)
    assert (visitor.get(right).mimetype, visitor.get(left).status_code) == ("image/jpeg", 404)
    clinic.photograph("p1_right.png")
    assert visitor.get(right).status_code == visitor.get("/screen/patient/2/").status_code == 404
    assert "moved or changed since it was scored" in words(visitor.get("/screen/patient/1/"))


def test_a_day_that_was_cut_short_continues_after_a_restart_or_is_discarded(home, clinic):
    clinic.patients(p1="").begin()
    visitor = Visitor(home)
    assert "Continue" in words(visitor.get("/screen/1/"))
    assert "p1 No referral" in words(visitor.post("/screen/1/again"))
    assert "Patient p1" in words(visitor.post("/screen/1/find", patient=" P1"))
    assert "Nobody on this day" in words(visitor.post("/screen/1/find", patient="p2"))
    assert "Nothing has been screened yet" in words(visitor.post("/screen/1/discard"))


@pytest.mark.parametrize(("task", "model", "shown"), [("dr", "one", "Right eye"), ("ted", "face", "Face")])
def test_the_demos_day_is_offered_and_needs_no_answer(home, visitor, models, task, model, shown):
    write_day(task, home.path / "today")
    key = home.add_model(models[model]).key
    offered = dict(re.findall(r'name="(folder|labels)"[^>]* value="([^"]*)"', visitor.get("/screen/").text))
    assert "0 of 16 Graded" in words(visitor.post("/screen/", offered, model=key))
    said = words(visitor.get("/screen/1/grade"))
    assert shown in said and ("has one eye" in said) == (task == "dr")
