"""Learning from use: agreement, drift, and the site that verdicts make."""

import re
from datetime import timedelta

import cv2
import pytest
from playwright.sync_api import expect
from scipy.stats import binomtest

from app.clinic import Clinic, face, retina
from app.test_withdraw import confirmation, holders
from app.visiting import words
from ocufed.actions.learning import learn_from_verdicts
from ocufed.data.labels import read_findings
from ocufed.errors import OcufedError
from ocufed.inference.adaptation import AdaptOptions, adapt
from ocufed.inference.screening.options import PatientOptions
from ocufed.models.model_file import load_model
from ocufed.screenings import grading
from ocufed.screenings.experience import experience_with
from ocufed.screenings.findings import screened_findings
from ocufed.screenings.records import DrawnBox
from ocufed.screenings.site import make_site
from ocufed.screenings.store import changing
from ocufed.study.classes import classes_of
from ocufed.study.schema import Finding, Task
from ocufed.withdrawal.screenings import find_screenings
from prep.drawings import save
from site_data_prep.site import read_site

CLEARED = "no referral"
ILL, WELL = {"": "referable"}, {"": "non_referable"}


def experience(clinic):
    return experience_with(clinic.home, clinic.day.model.identity)


def busy_day(clinic, model="one", ill=5, well=6):
    """Patients i0, i1, ... have retinopathy in the right eye, and w0, w1, ... have nothing."""
    patients = {f"i{n}": "retinopathy" for n in range(ill)} | {f"w{n}": "" for n in range(well)}
    return clinic.patients(**patients).begin(model).screen()


def a_month_earlier(clinic):
    with changing(clinic.home) as store:
        day = store.day(clinic.number)
        store.put_day(day.model_copy(update={"begun": day.begun.replace(day=1) - timedelta(1)}))


def test_agreement_by_month_and_a_sensitivity_from_whole_days_alone(clinic, visitor, tmp_path):
    assert "Nothing has been screened yet" in words(visitor.get("/learn/"))
    busy_day(clinic, ill=4, well=3)
    for patient, verdict in {"i0": CLEARED, "i1": "refer", "i2": "refer", "i3": "refer"}.items():
        clinic.judge(patient, verdict)
    assert "Only referred patients were graded. That cannot give a sensitivity" in words(
        visitor.get("/learn/")
    )
    clinic.judge("w0", "refer")
    assert "Mostly referred" in experience(clinic).overall.why_no_sensitivity
    a_month_earlier(clinic)

    whole = busy_day(Clinic(clinic.home, clinic.models, tmp_path / "next", seed=100), ill=2, well=3)
    for patient, verdict in {
        "i0": "refer",
        "i1": "refer",
        "w0": "refer",
        "w1": CLEARED,
        "w2": CLEARED,
    }.items():
        whole.judge(patient, verdict)
    found = experience(clinic)
    assert [tuple(month.agreed) for month in found.months] == [(4, 5), (3, 5)]
    assert [tuple(month.sensitivity) for month in found.months] == [(2, 3), (0, 0)]
    assert (found.overall.sensitivity, found.overall.specificity) == ((2, 3), (2, 2))
    low, high = binomtest(7, 10).proportion_ci(method="wilson")
    assert f"70% ({low:.0%} to {high:.0%}) 7 of 10" in words(visitor.get("/learn/"))


@pytest.mark.browser
def test_the_figures_are_read_and_the_verdicts_become_a_site(page, clinic):
    busy_day(clinic, ill=2, well=2)
    clinic.judge("i0", "refer", right=ILL, left=WELL), clinic.judge("i1", CLEARED)
    page.get_by_role("link", name="Learn from use").first.click()
    expect(page.get_by_text("Only referred patients were graded")).to_be_visible()
    expect(page.get_by_role("row", name="2 of 2 referred")).to_contain_text("50% (9% to 91%)")
    expect(page.get_by_role("button", name="Validate the model")).to_be_disabled()
    page.get_by_role("button", name="Only make the site").click()
    page.get_by_role("link", name="Open the site").click()
    (site,) = clinic.home.sites()
    expect(page.get_by_role("heading", level=1)).to_have_text(site.name)
    assert sorted(read_site(site.path)[1]["patient"]) == ["i0", "i0", "i1", "i1"]


def test_labels_of_the_referred_alone_neither_validate_nor_adapt(clinic):
    busy_day(clinic)
    for n in range(5):
        clinic.judge(f"i{n}", "refer", right=ILL, left=WELL)
    for n in range(3):
        clinic.judge(f"w{n}", CLEARED)
    identity = clinic.day.model.identity
    for action in ("validate", "adapt"):
        with pytest.raises(OcufedError, match="cannot give a sensitivity"):
            learn_from_verdicts(clinic.home, identity, action)
    site = learn_from_verdicts(clinic.home, identity, "site").site
    manifest = read_site(site)[1]
    assert set(manifest["label"]) == {""}
    assert manifest["selected_label"].value_counts().to_dict() == {"non_referable": 11, "referable": 5}
    # Nor does the command line find labels to measure a sensitivity on.
    assert not adapt(clinic.models["one"], site, AdaptOptions()).gains


def test_a_day_of_referred_patients_alone_gives_no_sensitivity(clinic):
    busy_day(clinic, ill=3, well=0)
    for patient in clinic.worklist:
        clinic.judge(patient, "refer", right=ILL, left=WELL)
    found = experience(clinic)
    assert "Only referred" in found.overall.why_no_sensitivity and found.tallies[""].selected == 3


def test_an_unmarked_other_eye_keeps_a_day_from_testing_the_model(clinic):
    busy_day(clinic, ill=3, well=3)
    for n in range(3):
        clinic.judge(f"i{n}", "refer", right=ILL), clinic.judge(f"w{n}", CLEARED)
    assert experience(clinic).overall.sensitivity == (3, 3) and experience(clinic).why_not_testable


def test_an_unmarked_miss_among_many_cleared_keeps_a_day_from_testing_the_model(clinic):
    busy_day(clinic, ill=3, well=12)
    for patient in clinic.worklist:
        clinic.judge(patient, "refer", right=ILL, left=WELL) if "i" in patient else clinic.judge(
            patient, CLEARED
        )
    assert not experience(clinic).why_not_testable
    clinic.judge("w0", "refer")
    assert experience(clinic).why_not_testable


def test_a_site_of_faces_keeps_its_ids_and_is_deleted_if_a_patient_withdraws_meanwhile(clinic):
    ids = ["-12", "007", "=a 1", "7"]
    for seed, patient in enumerate(ids):
        save(clinic.folder / patient / "face.png", face(seed))
    clinic.begin("face", options=PatientOptions(folders="patients")).screen()
    for patient in ids:
        judgement = grading.Judgement("refer", labels={f"{patient}/face.png": {"": "ted"}})
        grading.give_verdict(clinic.home, clinic.grader(patient), judgement)

    def withdraw(step):
        if not step.doing.startswith("Gathering"):
            for each in find_screenings(clinic.home, ["7"], []):
                each.remove()

    with pytest.raises(OcufedError, match="withdrew while"):
        make_site(clinic.home, experience(clinic), withdraw)
    assert not clinic.home.sites()
    manifest = read_site(make_site(clinic.home, experience(clinic)).path)[1]
    assert sorted(manifest["patient"]) == ids[:3] and set(manifest["label"]) == {"ted"}


def test_one_action_makes_the_site_and_adapts_and_a_withdrawal_reaches_it(clinic, visitor):
    busy_day(clinic, "three").patients(secret77="").screen()
    grading.draw_box(clinic.home, clinic.grader("i0"), "i0_right.png", DrawnBox(box=(24, 4, 112, 112)))
    clinic.screen()
    for patient in clinic.worklist:
        if patient.startswith("i"):
            clinic.judge(
                patient, "refer", right={"retinopathy": "referable"}, left={"retinopathy": "non_referable"}
            )
        else:
            clinic.judge(patient, CLEARED)
    for path in clinic.folder.iterdir():
        path.unlink()
    said = words(visitor.post(f"/learn/{clinic.day.model.identity}", action="adapt"))
    assert "24 labelled photographs of 12 patients" in said and said.count("It stays as it was") == 2
    (site,), (new,) = clinic.home.sites(), clinic.home.models()
    info, manifest = read_site(site.path)
    adapted = load_model(new.path)[1]
    assert [bool(each.adapted) for each in adapted.findings] == [True, False, False]
    targets = {
        name: each.targets.tolist()
        for name, each in read_findings(info, manifest, adapted.task(), None).items()
    }
    ill = manifest["patient"].str.startswith("i") & (manifest["eye"] == "R")
    assert targets["retinopathy"] == ill.astype(int).tolist()
    assert set(targets["glaucoma"]) == set(targets["myopia"]) == {-1}
    assert manifest.loc[ill & (manifest["patient"] == "i0"), "crop_w"].tolist() == ["112"]

    assert holders("secret77", site.path)
    visitor.post("/withdraw/patient", confirmation(visitor, "secret77"))
    assert not holders("secret77", clinic.home.path)


@pytest.mark.flare
def test_one_action_validates(clinic, visitor):
    busy_day(clinic)
    for patient in clinic.worklist:
        clinic.judge(
            patient,
            *(["refer"] if "i" in patient else [CLEARED]),
            right=ILL if "i" in patient else WELL,
            left=WELL,
        )
    page = visitor.post(f"/learn/{clinic.day.model.identity}", action="validate")
    assert "The validation is ready" in words(page)
    assert "flatters every figure" in words(visitor.get(re.search(r'href="([^"]*/report)"', page.text)[1]))


def test_another_camera_is_a_drift_and_the_usual_one_is_none(clinic, visitor, tmp_path):
    busy_day(clinic, ill=3, well=9)
    assert "No sign of drift" in words(visitor.get("/learn/"))
    a_month_earlier(clinic)
    other = Clinic(clinic.home, clinic.models, tmp_path / "other")
    for n in range(24):
        bluer = cv2.add(retina(200 + n), (retina(200 + n) > 0).astype("uint8") * (0, 0, 110), dtype=cv2.CV_8U)
        save(other.folder / f"{n // 2}_{('left', 'right')[n % 2]}.png", bluer)
    other.begin().screen()
    latest, this_month, before = experience(clinic).drift
    assert len(latest.signs) == 3 and this_month.far == (24, 24) and not before.signs
    assert "Drifted" in words(visitor.get("/learn/"))


@pytest.mark.parametrize(
    "finding",
    [
        Finding(),
        Finding(labels="grades"),
        Finding(labels="any_retinopathy", scale="messidor"),
        Finding(labels=("control", "ted")),
        Finding(positive=("1", "2")),
        Finding(positive=("No",), negative=("Yes",)),
    ],
)
def test_a_study_reads_each_choice_as_the_grader_meant_it(finding):
    task = Task(images="fundus", findings={"it": finding})
    classes, choices = classes_of(task), screened_findings(task)["it"].choices
    read = classes.read([each.label.casefold() for each in choices])
    assert [target in classes.positive for target in read.values()] == [each.is_disease for each in choices]
    assert not choices[0].is_disease and choices[-1].is_disease
