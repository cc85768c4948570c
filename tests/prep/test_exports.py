"""Sheets and folders as labelling tools and public data sets write them. All pictures are drawn."""

import hashlib

import cv2
import numpy as np
import pytest

from prep.commands import prepare
from prep.drawings import fundus, photographs, save
from prep.test_formats import write_dicom
from prep.test_sheets import found, label, workbook
from site_data_prep.colours import NO_FUNDUS
from site_data_prep.errors import PrepError
from site_data_prep.site import read_info

CLASSES = ["Mild", "Moderate", "No_DR", "Proliferate_DR", "Severe"]
GRADES = ["1", "2", "0", "4", "3"]


@pytest.fixture
def roboflow(images):
    lines = [", ".join(["filename", *CLASSES])]
    for shot in range(5):
        # Zoomed copies have other pixels, so only their names show where they came from.
        for copy, margin in enumerate((0, 12, 24)):
            name = f"shot{shot}_jpg.rf.{hashlib.md5(bytes([shot, copy])).hexdigest()}.jpg"
            save(images / name, np.ascontiguousarray(fundus(shot)[margin:, margin * 3 :][:, ::-1]))
            lines.append(", ".join([name, *(str(int(at == shot)) for at in range(5))]))
    (images / "_classes.csv").write_text("\n".join(lines))
    return ["--labels", images / "_classes.csv", "--size", 32]


def test_one_hot_columns_are_one_label_and_augmented_copies_one_patient(images, roboflow):
    site = prepare(images, *roboflow)
    assert list(site.column("label").values()) == [name for name in CLASSES for _ in range(3)]
    assert list(site.column("patient").values()) == [f"shot{n}" for n in range(5) for _ in range(3)]
    assert not read_info(site.folder).has_patient_ids
    flags = [word for pair in zip(CLASSES, GRADES, strict=True) for word in ("--map", "=".join(pair))]
    site = prepare(images, *flags)
    assert list(site.column("label").values())[::3] == GRADES
    assert read_info(site.folder).grading_scale == "icdr"


def test_a_column_that_marks_health_gets_no_reversed_advice(images, roboflow):
    output = prepare(images, *roboflow, "--label-column", "No_DR").output
    assert "1=referable" not in output and "1=non_referable" in output and "one-hot" in output


def test_columns_of_several_findings_are_not_one_hot(tmp_path):
    (tmp_path / "l.csv").write_text("image,glaucoma,cataract,amd\na,1,1,0\nb,0,1,1\nc,0,0,0\n")
    with pytest.raises(PrepError, match="--label-column"):
        label(tmp_path / "l.csv", ["a.jpg", "b.jpg", "c.jpg"])


def test_mirrored_and_turned_copies_share_a_patient_whatever_their_names(images):
    picture = fundus(1)[:, 50:290]
    poses = [picture, picture[:, ::-1], picture[::-1], np.rot90(picture), fundus(2), fundus(3)[:, ::-1]]
    for name, pixels in zip("abcdef", poses, strict=True):
        save(images / f"{name}.jpg", np.ascontiguousarray(pixels))
    assert list(prepare(images).column("patient").values()) == [*["a.jpg"] * 4, "e.jpg", "f.jpg"]


@pytest.mark.parametrize("one_file", [False, True])
def test_a_sheet_for_each_eye_under_a_header_of_three_rows(images, one_file):
    ids, grades = ["002", "004", "005", "006"], {"od": [0, 1, 2, 0], "os": [0, 0, 1, 2]}
    photographs(images, [f"RET{id_}{eye}.jpg" for id_ in ids for eye in ("OD", "OS")])
    header = [
        [None, "Age", "Diagnosis", "Refractive_Defect"],
        [None, "Age", "Diagnosis", "dioptre_1"],
        ["ID"],
    ]
    tables = {
        e: header + [[f"#{i}", 50, g, 0.5] for i, g in zip(ids, grades[e], strict=True)] for e in grades
    }
    (sheets := images.with_name("sheets")).mkdir()
    for name, tabs in (
        [("both", tables)] if one_file else [(f"data_{e}", {"Sheet1": tables[e]}) for e in tables]
    ):
        workbook(sheets / f"{name}.xlsx", **tabs)
    site = prepare(images, "--labels", sheets, "--name-pattern", "RET{patient}{eye}", "--size", 32)
    assert "".join(site.column("label").values()) == "00102102"
    assert len(set(site.column("patient").values())) == 4 and not site.excluded


@pytest.mark.parametrize(
    "typed",
    [
        "/data/upload/3/93b885ad-shot {n}.jpg",
        "/data/upload/3/86666835-shot%20{n}.jpg",
        "https://files.example/x/shot%20{n}.jpg?token=1",
        "0f8fad5b-d9cb-469f-a165-70867728950e_shot {n}.jpg",
    ],
)
def test_names_that_an_upload_changed_are_found(tmp_path, typed):
    (tmp_path / "l.csv").write_text(f"image,grade\n{typed.format(n=1)},0\n{typed.format(n=2)},3\n")
    result = label(tmp_path / "l.csv", ["shot 1.jpg", "shot 2.jpg"])
    assert found(result) == {"shot 1.jpg": ("0", ""), "shot 2.jpg": ("3", "")}


def test_any_other_prefix_is_named(tmp_path):
    (tmp_path / "l.csv").write_text("image,grade\n20200105-shot1.jpg,0\n")
    with pytest.raises(PrepError, match=r"differs from shot1\.jpg by '20200105-'"):
        label(tmp_path / "l.csv", ["shot1.jpg"])


def test_grey_and_green_pictures_among_colour_ones_are_doubted(images):
    grey = cv2.cvtColor(fundus(1), cv2.COLOR_RGB2GRAY)
    write_dicom(images / "colour.dcm", fundus())
    write_dicom(images / "infrared.dcm", grey, "MONOCHROME2")
    save(images / "angiogram.jpg", cv2.cvtColor(fundus(2), cv2.COLOR_RGB2GRAY))
    save(images / "red-free.png", fundus(3) * np.uint8([0, 1, 0]))
    doubted = {source for source, text in prepare(images).column("review").items() if NO_FUNDUS in text}
    assert doubted == {"infrared.dcm", "angiogram.jpg", "red-free.png"}
