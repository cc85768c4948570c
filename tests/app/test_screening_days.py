"""A screening day below the app: its decisions, its verdicts, and withdrawing from it."""

import io
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from openpyxl import load_workbook
from PIL import Image

from app.clinic import Clinic
from app.test_withdraw import confirmation, holders
from app.visiting import words
from ocufed.errors import OcufedError
from ocufed.inference.prediction import PredictOptions, run_prediction
from ocufed.inference.screening.options import PatientOptions
from ocufed.screenings import days, grading
from ocufed.screenings.records import DrawnBox, Settings
from ocufed.screenings.workbook import day_workbook
from ocufed.withdrawal.screenings import find_screenings
from prep.commands import run
from prep.drawings import save
from site_data_prep.digests import content_mark
from site_data_prep.errors import PrepError

CLEARED = "no referral"
WHOLE_FIELD = DrawnBox(box=(25, 5, 110, 110))


class Stop(Exception):
    pass


def stop_after(count):
    def progress(step):
        if step.done > count:
            raise Stop

    return progress


@pytest.mark.parametrize("model", ["one", "three", "unset", "face"])
def test_decisions_and_scores_are_those_of_predict(clinic, model, tmp_path):
    clinic.patients(p1="", p2="retinopathy", p3="glaucoma", p4="myopia", p5="", p7="")
    clinic.photograph("p6_left.png")
    shutil.copy(clinic.folder / "p5_left.png", clinic.folder / "p5_right.png")
    (clinic.folder / "p7_right.png").write_bytes(b"damaged")
    listed = clinic.begin(model).screen().worklist
    expected = run_prediction(
        clinic.models[model], clinic.folder, PredictOptions(patients=tmp_path / "p.csv")
    )
    assert len(listed) == 7
    for row in expected.patients.itertuples():
        said = listed[row.patient].said
        assert said.decision == row.decision and row.reason.startswith(said.reason)
        for name, found in expected.patient_scores[row.patient].items():
            assert said.scores[name].score == pytest.approx(found.score, abs=1e-3)
    if model == "three":
        assert list(clinic.outcomes.items()) == [
            *(("p2", "refer"), ("p3", "refer")),
            *(("p5", "retake"), ("p6", "retake"), ("p7", "retake")),
            *(("p1", CLEARED), ("p4", CLEARED)),
        ]


def test_nobody_is_cleared_until_the_last_file_is_scored(clinic, visitor):
    clinic.patients(p1="", p2="retinopathy", p3="", p4="")
    clinic.photograph("zz.png", "retinopathy")
    with pytest.raises(Stop):
        clinic.begin().screen(stop_after(4))
    assert clinic.outcomes == {"p2": "refer", "p1": CLEARED, "p3": "waiting", "p4": "waiting"}
    page = words(visitor.get("/screen/1/"))
    assert "p1 Not final" in page and "No referral" not in page
    with pytest.raises(OcufedError, match="nobody can be cleared yet"):
        clinic.judge("p1", CLEARED)
    steps = []
    clinic.screen(steps.append)
    assert max(step.total for step in steps) == 5
    assert set(clinic.outcomes.values()) == {"refer", "retake"}


def test_a_changed_folder_clears_nobody_and_outdates_the_verdict(clinic):
    clinic.patients(p1="", p2="", p3="retinopathy").begin().screen()
    clinic.judge("p1", CLEARED), clinic.judge("p2", "refer"), clinic.judge("p3", "refer")
    (clinic.folder / "export.xlsx").touch()
    assert clinic.state == "final"
    clinic.photograph("p1_right.png", "retinopathy"), clinic.photograph("p2_right.png")
    assert clinic.state == "changed"
    with pytest.raises(OcufedError, match="folder has changed"):
        clinic.judge("p2", CLEARED)
    listed = clinic.screen().worklist
    # The grader's referral of p2 is not dropped for the model's "no referral".
    assert clinic.outcomes == {"p1": "refer", "p2": "refer", "p3": "refer"}
    assert [bool(listed[each].outdated) for each in ("p1", "p2", "p3")] == [True, True, False]


def test_a_file_without_an_id_outdates_an_overruled_referral(clinic):
    clinic.patients(p1="retinopathy").begin().screen().judge("p1", CLEARED)
    clinic.photograph("zz.png", "retinopathy")
    assert clinic.screen().outcomes == {"p1": "refer"}
    with pytest.raises(OcufedError, match="Say in the note"):
        clinic.judge("p1", CLEARED)


def test_a_moved_folder_is_found_again_and_a_reused_one_is_refused(clinic, tmp_path):
    clinic.patients(p1="", p2="retinopathy").begin().screen().judge("p1", CLEARED)
    moved = shutil.move(clinic.folder, tmp_path / "archive")
    assert clinic.state == "moved"
    clinic.patients(p1="retinopathy", p2="")
    assert clinic.state == "moved"
    with pytest.raises(OcufedError, match="start a new screening"):
        clinic.screen()
    assert Clinic(clinic.home, clinic.models, clinic.folder).begin().number == 2
    days.amend_day(clinic.home, clinic.day, Settings(folder=moved))
    steps = []
    assert clinic.screen(steps.append).state == "final" and clinic.worklist["p1"].verdict
    assert not any(step.total for step in steps)


def test_a_referral_does_not_vanish_with_its_files(clinic):
    clinic.patients(p1="", p2="retinopathy", p3="").begin().screen()
    for path in clinic.folder.glob("p[23]*"):
        path.unlink()
    assert clinic.screen().outcomes == {"p2": "refer", "p1": CLEARED} and clinic.worklist["p2"].has_left


def test_one_eye_decides_again_and_can_be_taken_back(clinic):
    clinic.patients(p1="").photograph("p2_left.png")
    clinic.begin().screen()
    for eye, outcome in (("R", "retake"), ("L", CLEARED), ("", "retake")):
        grading.record_only_eye(clinic.home, clinic.grader("p2"), eye)
        assert clinic.state == "unfinished"
        assert clinic.screen().outcomes["p2"] == outcome


def test_a_box_is_scored_and_clears_nobody_by_hiding_the_retina_or_a_copy(clinic):
    clinic.patients(p1="", p2="")
    pixels = np.asarray(Image.open(clinic.folder / "p2_left.png"))
    save(clinic.folder / "p2_right.png", pixels // 2 * 2)
    before = clinic.begin().screen().worklist["p1"].said.photographs[0]
    clinic.judge("p1", CLEARED)
    with pytest.raises(PrepError, match="lies outside"):
        grading.draw_box(clinic.home, clinic.grader("p1"), before.source, DrawnBox(box=(500, 500, 50, 50)))
    grading.draw_box(clinic.home, clinic.grader("p1"), before.source, DrawnBox(box=(50, 40, 40, 40)))
    grading.draw_box(
        clinic.home, clinic.grader("p2"), "p2_left.png", DrawnBox(box=(20, 0, 120, 120), angle=10)
    )
    after = clinic.screen().worklist["p1"]
    assert "field of view is missing" in after.said.reason and after.outdated
    assert clinic.outcomes == {"p1": "retake", "p2": "retake"}
    grading.draw_box(clinic.home, clinic.grader("p1"), before.source, None)
    after = clinic.screen().worklist["p1"]
    assert after.said.photographs[0] == before and after.verdict


def test_a_change_made_while_the_day_is_scored_is_taken_in(clinic):
    clinic.photograph("p0_left.png")
    clinic.patients(p1="", p2="", p3="").begin()

    def progress(step):
        if step.done == 5 and not clinic.worklist["p0"].recorded_eye:
            grading.record_only_eye(clinic.home, clinic.grader("p0"), "L")

    assert set(clinic.screen(progress).outcomes.values()) == {CLEARED} and clinic.state == "final"


def test_a_second_tab_is_refused_and_no_verdict_is_replaced(clinic):
    clinic.patients(p1="retinopathy").begin().screen()
    second = clinic.grader("p1", "Bo")
    clinic.judge("p1", "refer")
    with pytest.raises(grading.ChangedMeanwhile):
        grading.give_verdict(clinic.home, second, grading.Judgement(CLEARED))
    with pytest.raises(grading.ChangedMeanwhile):
        grading.draw_box(clinic.home, second, "p1_left.png", WHOLE_FIELD)
    grading.give_verdict(clinic.home, clinic.grader("p1", "Bo"), grading.Judgement("retake"))
    kept = [(each.grader, each.decision, each.model_decision) for each in clinic.worklist["p1"].verdicts]
    assert kept == [("Ada", "refer", "refer"), ("Bo", "retake", "refer")]


def test_nothing_unknown_becomes_healthy(clinic):
    clinic.patients(p1="", p2="glaucoma").begin("three").screen()
    healthy, ill = {"retinopathy": "non_referable", "glaucoma": "no"}, {"glaucoma": "yes"}
    assert list(clinic.judge("p1", CLEARED).labels.values()) == [healthy, healthy]
    assert clinic.judge("p2", "refer").labels == {} == clinic.judge("p2", "retake").labels
    right = content_mark(clinic.folder / "p2_right.png")
    assert clinic.judge("p2", "refer", right=ill).labels == {right: ill}
    assert clinic.judge("p2", CLEARED, "Already under care", right=ill).labels == {right: ill}
    with pytest.raises(OcufedError, match="'maybe' is no label of glaucoma"):
        clinic.judge("p2", "refer", right={"glaucoma": "maybe"})


def test_the_workbook_names_the_model_and_keeps_text_as_text(clinic):
    clinic.patients(**{"=1+1": "retinopathy", "007": ""}).begin().screen()
    grading.give_verdict(clinic.home, clinic.grader("007", "=A1"), grading.Judgement("refer", "=B2\x07"))
    book = load_workbook(io.BytesIO(day_workbook(clinic.home, 1)))
    for sheet in book:
        assert "one.safetensors" in sheet["A1"].value and clinic.day.date in sheet["A1"].value
        assert "research software" in sheet["A2"].value
        assert all(cell.data_type != "f" for row in sheet for cell in row)
    rows = {row[0]: row for row in book["Patients"].iter_rows(min_row=4, values_only=True)}
    assert rows["007"][1:3] == ("Refer", "Overruled by =A1") and rows["007"][-1] == "=B2"
    assert rows["=1+1"][1:3] == ("Refer", "Not graded")


def test_a_name_that_is_not_utf8_is_screened(clinic, visitor):
    clinic.patients(**{os.fsdecode(b"p\xe9 1"): ""}).begin().screen()
    (patient,) = clinic.worklist.values()
    assert patient.outcome == CLEARED and visitor.get(f"/screen/patient/{patient.number}/").status_code == 200
    assert load_workbook(io.BytesIO(day_workbook(clinic.home, 1)))["Patients"]["B4"].value == "No referral"


def test_records_of_a_later_release_and_a_replaced_model_are_refused(clinic, tmp_path):
    clinic.models = {"one": shutil.copy(clinic.models["one"], tmp_path / "m.safetensors")} | {
        "other": clinic.models["unset"]
    }
    clinic.patients(p1="").begin()
    shutil.copy(clinic.models["other"], clinic.models["one"])
    with pytest.raises(OcufedError, match="moved or replaced"):
        clinic.screen()
    with closing(sqlite3.connect(clinic.home.records / "screenings/screenings.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(OcufedError, match="newer Ocufed"):
        clinic.screen()


def test_a_withdrawn_patient_leaves_no_trace_and_stays_out(clinic, visitor, tmp_path):
    clinic.patients(secret77="retinopathy", p2="", p3="")
    shutil.copy(clinic.folder / "secret77_left.png", clinic.folder / "p2_left.png")
    clinic.begin().screen().judge("secret77", "refer", "A note", right={"": "referable"})
    assert "secret77" in clinic.worklist["p2"].said.reason
    assert len(list(clinic.home.records.rglob("*.png"))) == 1
    (found,) = find_screenings(clinic.home, [], [content_mark(clinic.folder / "secret77_right.png")])
    assert (found.patient, found.verdicts) == ("secret77", 1)

    assert "secret77 Screening of" in words(visitor.post("/withdraw/", typed="ret7"))
    assert "verdicts: 1" in words(visitor.post("/withdraw/patient", confirmation(visitor, "SECRET77")))
    found.remove()
    later = Clinic(clinic.home, clinic.models, shutil.copytree(clinic.folder, tmp_path / "copy"))
    for day in (clinic, clinic.screen(), later.begin().screen()):
        assert day.outcomes == {"p2": "retake", "p3": CLEARED} and day.day.withdrawn == 1
    assert not holders("secret77", clinic.home.path) + holders("A note", clinic.home.path)
    assert not list(clinic.home.records.rglob("*.png"))


def test_another_process_withdraws_without_torch_while_the_day_is_scored(clinic):
    clinic.patients(p1="", p2="", p3="", secret77="").begin()
    without_torch = "import sys; sys.modules.update(torch=None); import ocufed.cli.main as m; m.main()"

    def progress(step):
        if step.done == 7 and "secret77" in clinic.worklist:
            arguments = ["withdraw", clinic.home.path, "secret77", "--yes"]
            subprocess.run([sys.executable, "-c", without_torch, *arguments], check=True)

    assert list(clinic.screen(progress).outcomes) == ["p1", "p2", "p3"]
    assert not holders("secret77", clinic.home.path)


def test_the_command_line_does_what_the_app_does(clinic, tmp_path):
    clinic.patients(p1="glaucoma").photograph("p2_left.png")
    home, start = (
        clinic.home.path,
        ("screen", "start", clinic.home.path, clinic.models["three"], clinic.folder),
    )
    assert "p1  Refer  Right eye: glaucoma." in run(*start)
    assert "p2  No referral" in run("screen", "one-eye", home, 1, "p2", "left", "--by", "Ada")
    run("screen", "box", home, 1, "p1", "p1_left.png", "--at", 25, 5, 110, 110, "--by", "Ada")
    assert "glaucoma: Reaches the threshold" in run("screen", "show", home, 1, "p1")
    saw = ("--saw", "p1_right.png", "glaucoma=yes")
    assert "Confirmed: refer" in run("screen", "verdict", home, 1, "p1", "refer", "--by", "Ada", *saw)
    assert "has no patient 'p9'" in run("screen", "show", home, 1, "p9", exit_code=1)
    assert "has verdicts" in run("screen", "discard", home, 1, exit_code=1)
    run("screen", "export", home, 1, "--out", tmp_path / "day.xlsx")
    assert load_workbook(tmp_path / "day.xlsx")["Verdicts"]["C4"].value == "Ada"
    said = run("screen", "learn", home, clinic.models["three"], "--make", "site")
    assert "Only referred patients were graded" in said and len(clinic.home.sites()) == 1
    assert "p1  Refer" in run(*start, "--day", 1, "--threshold", "retinopathy=0.5")
    assert "p2  No referral" in run("screen", "again", home, 1)


def test_a_changed_sheet_is_noticed(clinic, tmp_path):
    clinic.patients(p1="")
    (sheet := tmp_path / "today.csv").write_text("patient\np1\n")
    clinic.begin(options=PatientOptions(labels=sheet)).screen()
    sheet.write_text("patient\np1\np2\n")
    assert clinic.state == "changed" and clinic.screen().outcomes == {"p2": "retake", "p1": CLEARED}
