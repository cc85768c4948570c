"""No referral is earned. The retinas are drawn."""

import random
import shutil
from functools import cache

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ocufed
from ocufed.inference.scoring import examine
from ocufed.models.model_file import FindingInfo, ModelInfo, save_model
from ocufed.models.networks import build_network
from ocufed.models.weights import starting_weights
from ocufed.recipe import ModelSettings
from ocufed.study.schema import Finding
from prep.drawings import fundus, save
from prep.test_formats import write_dicom
from prep.test_sheets import workbook
from site_data_prep.site import Preprocessing

CLEARED = "no referral"


@cache
def retina(seed, ill):
    """Diseased retinas are yellower."""
    pixels = fundus(seed, size=(160, 120), field=(25, 5, 135, 115))
    return (pixels * (1.3, 1.6, 1)).clip(0, 255).astype(np.uint8) if ill else pixels


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A random network, with a head that parts the two kinds of drawing."""
    folder = tmp_path_factory.mktemp("model")
    settings = ModelSettings(name="tiny_cnn", size=32, pretrained=False)
    weights = starting_weights(settings, "classify", 2, 0)
    finding = FindingInfo(
        definition=Finding(),
        classes=("healthy", "ill"),
        positive=(1,),
        threshold=0.4,
        operating_point="youden",
    )
    info = ModelInfo(
        study="trial",
        arm="fedavg",
        kind="global",
        fold=0,
        model=settings,
        findings=[finding],
        preprocessing=Preprocessing(images="fundus", method="field_of_view", size=64),
    )
    paths = [save(folder / f"{ill}-{n}.png", retina(n, ill)) for ill in (0, 1) for n in range(20)]
    pixels = np.stack([cv2.resize(examine(path, info.preprocessing)[0], (32, 32)) for path in paths])
    network = build_network(settings, "classify", 2).eval()
    network.load_state_dict(weights)
    network.head = torch.nn.Identity()
    with torch.no_grad():
        features = network(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    head = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(features, [0] * 20 + [1] * 20)
    weights["head.weight"] = torch.tensor(np.vstack([0 * head.coef_, head.coef_]), dtype=torch.float32)
    weights["head.bias"] = torch.tensor([0, *head.intercept_], dtype=torch.float32)
    save_model(folder / "model.safetensors", [weights], info)
    return folder / "model.safetensors"


class Clinic:
    def __init__(self, folder, model, invoke):
        self.folder, self.images, self.model, self.invoke, self.drawn = (
            folder,
            folder / "today",
            model,
            invoke,
            0,
        )
        self.images.mkdir(parents=True)

    def add(self, files, **tags):
        """Each file has its own retina. A name may end in :ill, :dark, :blank, :empty or :same."""
        for file in files.split("|") if "|" in files else files.split():
            name, _, kind = file.partition(":")
            self.drawn += kind != "same"
            pixels, path = retina(self.drawn, kind == "ill"), self.images / name
            pixels = (pixels * {"dark": 0.15, "blank": 0}.get(kind, 1)).astype(np.uint8)
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind == "empty":
                path.touch()
            elif path.suffix == ".dcm":
                write_dicom(path, pixels, **tags)
            else:
                Image.fromarray(pixels).save(path, None if path.suffix else "JPEG")
        return self

    def sheet(self, text):
        (self.folder / "sheet.csv").write_text(text.replace(" ", "\n").replace("~", " "))
        return ["--labels", self.folder / "sheet.csv"]

    def screen(self, *flags, exit_code=0, model=None):
        """Returns the decisions by patient, and keeps the reasons and what was printed."""
        out, patients = self.folder / "predictions.csv", self.folder / "patients.csv"
        for path in (out, patients):
            path.unlink(missing_ok=True)
        arguments = [
            model or self.model,
            self.images,
            "--out",
            out,
            "--patients",
            patients,
            "--device",
            "cpu",
        ]
        result = self.invoke("predict", *arguments, *flags)
        self.output = result.output
        assert exit_code in (None, result.exit_code), result.output
        if not patients.exists():
            assert result.exit_code and not out.exists()
            return {}
        self.table = pd.read_csv(patients, dtype=str, keep_default_na=False, index_col="patient")
        self.photographs = pd.read_csv(out, dtype=str, keep_default_na=False, index_col="image")
        self.reasons = self.table["reason"].to_dict()
        assert list(self.table) == ["decision", "score", "reason"] and all(self.reasons.values())
        return self.table["decision"].to_dict()


@pytest.fixture
def clinic(tmp_path, model, invoke):
    return Clinic(tmp_path, model, invoke)


@pytest.mark.parametrize(
    ("files", "decision", "reason"),
    [
        ("1_left.jpg 1_right.jpg", CLEARED, "Both eyes"),
        ("1_left.jpg 1_right.jpg:ill", "refer", "Right eye: 1_right.jpg reaches"),
        ("1_left.jpg:ill", "refer", "Left eye"),
        ("1_left.jpg", "retake", "Right eye: no photograph"),
        ("1_right.jpg 1_OD.png", "retake", "Left eye: no photograph"),
        ("1_left.jpg 1_right.png:same", "retake", "same picture as 1_right.png, of the other eye"),
        ("1_left.jpg 1_right.jpg:dark", "retake", "Right eye: 1_right.jpg is doubted"),
        ("1_left.jpg 1_right.jpg:dark 1_right.png", CLEARED, "Both eyes"),
        ("1_left.jpg 1_right.png:blank 1_right.jpg", CLEARED, "Both eyes"),
        ("1_left.jpg 1_right.jpg:empty", "retake", "Right eye: 1_right.jpg has no score"),
        ("1_left.jpg 1_right.jpg 1_right.png:empty", "retake", "1_right.png has no score"),
        ("1_left.jpg 1_right.webp:ill", "refer", "Right eye"),
        ("1_left.jpg 1_right.jp2:ill", "refer", "Right eye"),
        ("1_left.jpg 1_right:ill", "refer", "Right eye"),
        ("1_left.jpg 1_right.jpg 1_right.jxl:empty", "retake", "1_right.jxl has no score"),
        ("1_left.jpg 1_right.cr2:empty", "retake", "Right eye: 1_right.cr2 has no score"),
        ("1_left.jpg 1_right.jpg 1_right.cr2:empty", CLEARED, "Both eyes"),
        ("1_left.jpg 1_right.jpg notes.txt:empty Thumbs.db:empty ._1_left.jpg:empty", CLEARED, "Both eyes"),
        ("1_left.jpg|1_right.jpg|1_right (2).jpg:ill", "refer", "1_right (2).jpg reaches"),
        ("1_left.jpg|1_right.jpg|Copy of 1_right.jpg:ill", "refer", "Right eye"),
        ("1_left.jpg 1_right.jpg 1_rihgt.jpg:ill", "refer", "1_rihgt.jpg"),
        ("1_left.jpg 1_right.jpg 1_right_again.jpg:ill", "refer", "Right eye"),
        ("1_left.jpg|1_right (2).jpg", "retake", "Right eye: 1_right (2).jpg"),
        ("left/1_left.jpg right/1_right.jpg", CLEARED, "Both eyes"),
        ("right/1_left.jpg left/1_right.jpg", "retake", "called both a left and a right eye"),
        ("a/1_left.jpg b/1_right.jpg", "retake", "Right eye: no photograph (in a)"),
        ("a/1_left.jpg b/1_right.jpg:ill", "refer", "Right eye"),
    ],
)
def test_a_patients_decision_and_its_reason(clinic, files, decision, reason):
    decisions = clinic.add("20_left.jpg 20_right.jpg").add(files).screen()
    assert decisions == {"1": decision, "20": CLEARED} and reason in clinic.reasons["1"]


@pytest.mark.parametrize(
    ("files", "decision", "reason"),
    [
        ("P1/a.jpg P1/b.jpg", CLEARED, "assumed"),
        ("P1/a.jpg", "retake", "two sound photographs"),
        ("P1/a.jpg P1/b.png:same", "retake", "same eye"),
        ("P1/a.jpg P1/b.jpg P1/c.jpg:dark", "retake", "P1/c.jpg is doubted"),
        ("P1/left.jpg P1/b.jpg", "retake", "Right eye: no photograph"),
        ("P1/OS_1.jpg P1/OS_2.jpg", "retake", "Right eye: no photograph"),
        ("P1/OS/a.jpg P1/OD/a.jpg", CLEARED, "Both eyes"),
        (
            "P1/2020-01-05/L.jpg P1/2020-01-05/R.jpg P1/2026-01-05/L.jpg",
            "retake",
            "no photograph (2026-01-05",
        ),
        (
            "P1/L_20260105.jpg:dark P1/R_20260105.jpg P1/L_20260106.jpg P1/R_20260106.jpg",
            CLEARED,
            "Both eyes",
        ),
        ("P1/L_20260105.jpg P1/R_20260105.jpg P1/L_20260106.jpg", "retake", "no photograph (2026-01-06)"),
        ("P1/5/L.jpg P1/5/R.jpg P1/6/L.jpg", "retake", "Right eye: no photograph (in P1/6)"),
    ],
)
def test_folders_of_patients(clinic, files, decision, reason):
    decisions = clinic.add("P2/a.jpg P2/b.jpg").add(files).screen("--folders", "patients")
    assert decisions == {"P1": decision, "P2": CLEARED} and reason in clinic.reasons["P1"]


def test_a_person_can_record_that_a_patient_has_one_eye(clinic):
    clinic.add("1_left.jpg 2_left.jpg 3_left.jpg")
    assert clinic.screen("--only-eye", "1=left", "--only-eye", "2=OD") == {
        "1": CLEARED,
        "2": "retake",
        "3": "retake",
    }
    assert "only one" in clinic.reasons["1"]
    assert clinic.screen(*clinic.sheet("patient,only~eye 1, 2,L 3,")) == {
        "1": "retake",
        "2": CLEARED,
        "3": "retake",
    }
    clinic.screen("--only-eye", "4=left", exit_code=1)
    assert "'4' is said to have one eye, and is no patient here" in clinic.output
    clinic.screen(*clinic.sheet("patient,only~eye 1, 1.2E+11,L"), exit_code=1)
    assert "row 3 of sheet.csv has one eye, and no patient id" in clinic.output


@pytest.mark.parametrize("mark", [",", ".", "'", "\N{NO-BREAK SPACE}"])
def test_an_id_that_excel_wrote_with_a_thousands_separator_keeps_its_row(clinic, mark):
    clinic.add("1317_left_20250110.jpg 1317_right_20250110.jpg 2000_left.jpg 2000_right.jpg")
    flags = clinic.sheet(f"patient;date 1{mark}317;2026-03-17 2{mark}000;")
    decisions = clinic.screen(*flags, "--name-pattern", "{patient}_{eye}*")
    assert decisions == {f"1{mark}317": "retake", f"2{mark}000": CLEARED}
    assert "No photograph is of" in clinic.reasons[f"1{mark}317"]


def test_an_id_with_a_point_stays_apart_where_a_file_has_it_so(clinic):
    clinic.add("1.007_left.jpg:ill 1.007_right.jpg 1007_left.jpg")
    decisions = clinic.screen(*clinic.sheet("patient 1.007 1007"), "--name-pattern", "{patient}_{eye}")
    assert decisions == {"1.007": "refer", "1007": "retake"}


def test_full_width_letters_and_digits_clear_nobody_wrongly(clinic):
    wide = str.maketrans({code: code + 0xFEE0 for code in range(ord("0"), ord("z"))})
    clinic.add("a.jpg b.jpg c.jpg:ill d.jpg e.jpg")
    rows = f"a,17,L b,17,R c,{'17'.translate(wide)},R d,52,{'left'.translate(wide)} e,52,R"
    decisions = clinic.screen(*clinic.sheet(f"image,patient,eye {rows}"))
    assert decisions == {"17": "retake", "17".translate(wide): "refer", "52": CLEARED}


@pytest.mark.parametrize(
    "text",
    [
        "image,patient,eye a.jpg,1,L b.jpg,1,R c.jpg,2,L d.jpg,2,R e.jpg,3,L f.jpg,3,R",
        "patient,left,right 1,a,b 2,c,d 3,e,f",
        "image,patient a,1 b,1 c,2 d,2 e,3 f,3",
    ],
)
def test_every_row_of_the_sheet_is_accounted_for(clinic, text):
    decisions = clinic.add("a.jpg b.jpg c.jpg").screen(*clinic.sheet(text))
    assert decisions == {"1": CLEARED, "2": "retake", "3": "retake"}
    assert "is not in the folder" in clinic.reasons["2"]
    assert "the folder lacks: 3" in clinic.output and "without any photograph: 1" in clinic.output


def test_a_list_of_appointments_names_those_who_are_owed_a_decision(clinic):
    clinic.add("007_left.jpg 007_right.jpg 30_left.jpg 30_right.jpg")
    assert clinic.screen(*clinic.sheet("patient 7 8")) == {"7": CLEARED, "8": "retake", "30": CLEARED}
    assert "row 3 of sheet.csv" in clinic.reasons["8"]


def test_last_years_photographs_do_not_clear_todays_appointment(clinic):
    clinic.add("1_L_20250105.jpg 1_R_20250105.jpg 2_L_20260105.jpg 2_R_20260105.jpg")
    flags = [*clinic.sheet("patient,date 1,2026-01-05 2,2026-01-05"), "--name-pattern", "{patient}_{eye}_*"]
    assert clinic.screen(*flags) == {"1": "retake", "2": CLEARED}


def test_a_file_in_two_patients_rows_clears_neither(clinic):
    clinic.add("a.jpg b.jpg c.jpg d.jpg x.jpg:ill e.jpg f.jpg")
    decisions = clinic.screen(*clinic.sheet("image,patient a,1 b,1 x,1 c,2 d,2 x,2 e,3 f,3"))
    assert decisions == {"1": "retake", "2": "retake", "3": CLEARED}
    assert "x.jpg stands in the rows of patients 1 and 2, and reaches the threshold" in clinic.reasons["1"]


def test_a_file_that_the_sheet_lacks_goes_to_the_patient_of_its_name(clinic):
    clinic.add("1_left.jpg 1_right.jpg 1_right.png:ill 2_left.jpg 2_right.jpg")
    text = "image,MRN 1_left.jpg,A77 1_right.jpg,A77 2_left.jpg,B88 2_right.jpg,B88"
    assert clinic.screen(*clinic.sheet(text)) == {"A77": "refer", "B88": CLEARED}


def test_rows_that_swap_two_patients_eyes_clear_neither(clinic):
    clinic.add("1_left.jpg 1_right.jpg:ill 2_left.jpg 2_right.jpg")
    text = "image,patient 1_left,1 2_right,1 2_left,2 1_right,2"
    assert CLEARED not in clinic.screen(*clinic.sheet(text)).values()


@pytest.mark.parametrize(
    ("stray", "decision"), [("IMG_1.jpg:ill", "retake"), ("IMG.jpg:empty", "retake"), ("IMG.jpg", CLEARED)]
)
def test_nobody_is_cleared_while_a_photograph_without_an_id_may_show_disease(clinic, stray, decision):
    decisions = clinic.add(f"1_left.jpg 1_right.jpg 2_left.jpg 2_right.jpg:ill {stray}").screen()
    assert decisions == {"1": decision, "2": "refer"}
    assert "without a patient id: 1, such as IMG" in clinic.output


@pytest.mark.parametrize(
    ("slip", "sheet"), [("0101_right.jpg", ""), ("1O1_right.jpg", ""), ("110_right.jpg", "patient 101 555")]
)
def test_a_slip_in_the_id_does_not_clear_the_owner(clinic, slip, sheet):
    clinic.add(f"101_left.jpg 101_right.jpg {slip}:ill 555_left.jpg 555_right.jpg")
    decisions = clinic.screen(*(clinic.sheet(sheet) if sheet else []))
    assert (decisions["101"], decisions["555"]) == ("retake", CLEARED) and slip in clinic.reasons["101"]


@pytest.mark.parametrize("slip", ["101_2_left.jpg", "Smith_101_left.jpg", "P101_left.jpg"])
def test_an_id_with_something_added_does_not_clear_the_owner(clinic, slip):
    decisions = clinic.add(f"101_left.jpg 101_right.jpg {slip}:ill 555_left.jpg 555_right.jpg").screen()
    assert (decisions["101"], decisions["555"]) == ("retake", CLEARED)


@pytest.mark.parametrize(
    "files",
    [
        "101/left.jpg|101/right.jpg|101 (2)/left.jpg:ill|101 (2)/right.jpg",
        "101/left.jpg 101/right.jpg 2/101_left.jpg:ill",
        "101/101_left.jpg 101/2_right.jpg",
        "101/report.pdf:empty",
    ],
)
def test_a_folder_does_not_outweigh_what_speaks_against_it(clinic, files):
    clinic.add("2/2_left.jpg 2/2_right.jpg 555/555_left.jpg 555/555_right.jpg").add(files)
    decisions = clinic.screen("--folders", "patients")
    assert (decisions["101"], decisions["555"]) == ("retake", CLEARED)


def test_a_tag_of_another_patient_clears_nobody(clinic):
    for name, patient, eye in [("1/a", "A", "L"), ("1/b", "B", "R"), ("2/a", "C", "L"), ("2/b", "C", "R")]:
        clinic.add(f"{name}.dcm", PatientID=patient, ImageLaterality=eye)
    assert clinic.screen("--folders", "patients") == {"1": "retake", "2": CLEARED}


def test_a_room_is_not_taken_for_a_patient(clinic):
    clinic.add("roomA/101/a.jpg roomA/102/b.jpg roomB/103/a.jpg roomB/103/b.jpg")
    clinic.screen("--folders", "patients", exit_code=1)
    assert "may be 'roomA' or '101'" in clinic.output
    assert clinic.screen("--folders", "inner-patients") == {"101": "retake", "102": "retake", "103": CLEARED}


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        ("patient,Eye~(L/R),file 1,R,a 1,L,b 2,R,c 2,R,d", "retake"),
        ("patient,Auge,file 1,R,a 1,L,b 2,R,c 2,R,d", "retake"),
        ("patient,name,file 1,Ann,a 1,Ann,b 2,Bob,c 2,Cy,d", "retake"),
        ("clinic,patient,file A,1,a A,1,b A,2,c B,2,d", "retake"),
        ("patient,Right~image,Left~image,Extra~image 1,a,b, 2,c,d,e.jpg", "retake"),
        ("patient,Dominant~hand,file 1,R,a 1,R,b 2,L,c 2,L,d", CLEARED),
    ],
)
def test_the_sheets_other_columns_are_heeded(clinic, text, decision):
    assert clinic.add("a.jpg b.jpg c.jpg d.jpg").screen(*clinic.sheet(text)) == {"1": CLEARED, "2": decision}


def test_every_worksheet_and_document_that_names_a_patient_counts(clinic):
    clinic.add("1_left.jpg 1_right.jpg 1_left.dat:empty 5_left.pdf:empty")
    workbook(clinic.folder / "day.xlsx", Morning=[["patient"], [1], [3]], Afternoon=[["patient"], [4]])
    flags = ["--labels", clinic.folder / "day.xlsx", "--worksheet", "Morning", "--worksheet", "Afternoon"]
    assert clinic.screen(*flags) == {"1": CLEARED, "3": "retake", "4": "retake", "5": "retake"}


def test_a_pattern_fits_names_with_and_without_an_ending(clinic):
    clinic.add("1_left.jpg:dark 1_left_retake.jpg 1_right.jpg 2_OD_2019.jpg 2_OS_2020.jpg")
    decisions = clinic.screen("--name-pattern", "{patient}_{eye}_*", "--visit-column", "")
    assert decisions == {"1": CLEARED, "2": CLEARED}


def test_one_picture_under_two_ids_clears_neither(clinic):
    decisions = clinic.add("1_left.jpg 1_right.jpg 2_right.jpg:same 2_left.jpg").screen()
    assert decisions == {"1": "retake", "2": "retake"}


@pytest.mark.parametrize("folders", [("clinicA", "clinicB"), ("2026-01-05", "2026-01-06")])
def test_one_id_in_two_folders_is_refused_or_kept_apart(clinic, folders):
    a, b = folders
    clinic.add(f"{a}/5_left.jpg:empty {a}/5_right.jpg {b}/5_left.jpg {b}/5_right.jpg")
    clinic.screen(exit_code=1)
    assert "--folders separate" in clinic.output
    assert clinic.screen("--folders", "separate") == {f"{a}/5": "retake", f"{b}/5": CLEARED}
    assert clinic.screen("--folders", "ignore") == {"5": "retake"}


def test_a_day_is_no_patient_and_example_ids_are_shown(clinic):
    clinic.add(" ".join(f"2026-01-0{n}/P{n}/{eye}.jpg" for n in (5, 6) for eye in "LR"))
    assert clinic.screen("--folders", "patients") == {"P5": CLEARED, "P6": CLEARED}
    assert "ids are such as P5 (2026-01-05/P5/L.jpg)" in clinic.output


@pytest.mark.parametrize(("prefix", "patients"), [("N", 2), ("study7", 4)])
def test_an_id_with_too_many_eyes_is_refused(clinic, prefix, patients):
    clinic.add(" ".join(f"{prefix}_{101 + n}_{eye}.jpg" for n in range(patients) for eye in (1, 2)))
    clinic.screen("--name-pattern", "{patient}_*", exit_code=1)
    assert f"The id '{prefix}' has {2 * patients} photographs" in clinic.output
    assert list(clinic.screen("--name-pattern", "*_{patient}_{eye}").values()) == [CLEARED] * patients
    assert clinic.screen("--name-pattern", "{patient}_*", "--most-photographs", 8) == {prefix: CLEARED}


def test_one_patients_dicom_files_give_one_decision(clinic):
    for number, eye in enumerate("LLRR"):
        clinic.add(f"series{number}/image.dcm", PatientID="77", ImageLaterality=eye)
    clinic.add("oct/image.dcm", PatientID="77", Modality="OPT")
    assert clinic.screen() == {"77": CLEARED}
    clinic.add("other.dcm", PatientID="77", PatientName="Roe^Richard")
    clinic.screen(exit_code=1)
    assert "needs to know whose" in clinic.output


def test_without_ids_the_command_says_how_to_give_them(clinic):
    clinic.add("a.jpg b.jpg").screen(exit_code=1)
    assert all(flag in clinic.output for flag in ("--name-pattern", "--folders patients", "--labels"))


@pytest.mark.parametrize(
    "record",
    [
        {"threshold": None},
        {"threshold": 0.5},
        {"threshold": 0.5, "operating_point": "sensitivity", "threshold_problem": "no_validation"},
        {"threshold": 1.0, "operating_point": "specificity"},
    ],
)
def test_a_threshold_that_was_not_chosen_gives_scores_and_no_decisions(clinic, model_file, record):
    path = model_file(**record)
    assert clinic.add("1_left.jpg 1_right.jpg").screen(model=path, exit_code=1) == {"1": ""}
    assert float(clinic.table["score"]["1"]) == clinic.photographs["score"].astype(float).max()
    assert "ocufed adapt" in clinic.output and "--threshold" in clinic.reasons["1"]
    assert (clinic.photographs["prediction"] == "").all() == ("threshold_problem" in record)
    assert clinic.screen("--threshold", 1, model=path) == {"1": CLEARED}


def test_one_sound_photograph_clears_a_face(clinic, model_file):
    faces = Preprocessing(images="face", method="none", size=64)
    for patient in (1, 2):
        skin = fundus(patient, size=(160, 160), field=(-80, -80, 240, 240)) + np.array([30, 60, 70])
        save(clinic.images / f"{patient}.jpg", (skin * (1, 0.15)[patient - 1]).astype(np.uint8))
    flags = ["--name-pattern", "{patient}", "--threshold", 1]
    decisions = clinic.screen(*flags, model=model_file(preprocessing=faces))
    assert decisions == {"1": CLEARED, "2": "retake"}, clinic.reasons


def mishap(rng, path, others):
    """Does to one file something that happens in a clinic."""
    patient, eye = path.stem.split("_")[:2]
    misnamed = [
        f"{patient}_{eye[::-1]}",
        f"{patient}{eye}",
        f"{patient}9_{eye}",
        f"0{path.stem}",
        f"IMG_{eye[0]}{rng.random()}",
    ]
    names = [f"{stem}.jpg" for stem in (f"{path.stem} (2)", f"{path.stem} - Copy", *misnamed)]
    name = rng.choice([*names, f"{path.stem}.bak", path.stem])
    match rng.choice(["cut", "empty", "drop", "rename", "copy", "move", "overwrite"]):
        case "cut":
            path.write_bytes(path.read_bytes()[: rng.randrange(600)])
        case "empty":
            path.write_bytes(b"")
        case "drop":
            path.unlink()
        case "rename":
            path.rename(path.with_name(name))
        case "copy":
            shutil.copy(path, path.with_name(name))
        case "move":
            (path.parent / "later").mkdir(exist_ok=True)
            path.rename(path.parent / "later" / path.name)
        case "overwrite":
            shutil.copy(rng.choice(others), path)


@pytest.mark.parametrize("way", ["names", "sheet of files", "sheet of patients"])
def test_no_mishap_clears_a_diseased_patient(tmp_path, model, invoke, way):
    cleared = 0
    for seed in range(20):
        rng, clinic = random.Random(f"{way} {seed}"), Clinic(tmp_path / str(seed), model, invoke)
        diseased = {f"{n}{n}": rng.choice(["left", "right"]) for n in rng.sample(range(1, 7), 3)}
        eyes = [(f"{n}{n}", eye) for n in range(1, 7) for eye in ("left", "right")]
        clinic.add(" ".join(f"{p}_{eye}.jpg{':ill' if diseased.get(p) == eye else ''}" for p, eye in eyes))
        paths = [clinic.images / f"{patient}_{eye}.jpg" for patient, eye in eyes]
        touched = [
            path
            for path, (p, eye) in zip(paths, eyes, strict=True)
            if rng.random() < (0.7 if diseased.get(p) == eye else 0.1)
        ]
        for path in touched:
            mishap(rng, path, [other for other in paths if other not in touched])
        flags = []
        if way == "sheet of files":
            flags = clinic.sheet(" ".join(["image,patient", *(f"{p}_{eye}.jpg,{p}" for p, eye in eyes)]))
        elif way == "sheet of patients":
            flags = clinic.sheet(" ".join(["patient", *(p for p, _ in eyes[::2])]))
        decisions = clinic.screen(*flags)
        assert all(decisions.get(patient) != CLEARED for patient in diseased), (seed, clinic.reasons)
        assert not flags or {patient for patient, _ in eyes} <= set(decisions)
        files = {
            path.relative_to(clinic.images).as_posix() for path in clinic.images.rglob("*") if path.is_file()
        }
        assert set(clinic.photographs.index) == files
        cleared += list(decisions.values()).count(CLEARED)
    # Of the 60 healthy patients, those whom no mishap touches must not all be sent back.
    assert cleared >= 20


def test_mistakes_are_refused_before_anything_is_written(model_file, photographs, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    out, patients = tmp_path / "out.csv", tmp_path / "patients.csv"
    by_name = {"patients": patients, "name_pattern": "{patient}"}
    for changes, options, words in [
        ({}, {"threshold": 90}, "from 0 to 1"),
        ({}, {"threshold": float("nan")}, "from 0 to 1"),
        ({}, {"device": "cuda"}, "no usable CUDA"),
        ({}, {"device": "tpu"}, "auto, cpu or cuda"),
        ({}, {"patients": out}, "name of their own"),
        ({}, {"patients": photographs / "a.jpg"}, "exists already"),
        ({}, {"name_pattern": "{patient}_*"}, "need --patients"),
        ({}, by_name | {"patient_column": "id"}, "no sheet"),
        ({}, by_name | {"labels": tmp_path / "absent.csv"}, "does not exist"),
        ({"classes": ("x", "y", "z"), "positive": ()}, by_name, "no score of disease"),
    ]:
        with pytest.raises(ocufed.OcufedError, match=words):
            ocufed.predict(model_file(**changes), photographs, out, **options)
    assert not out.exists() and not patients.exists()
