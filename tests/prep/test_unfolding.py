"""Sheets whose rows are patients or eyes, plain lists, file names, and ids that are none."""

from pathlib import Path

import pytest

from site_data_prep.errors import PrepError
from site_data_prep.labels.labelling import label_photographs
from site_data_prep.labels.name_pattern import read_names
from site_data_prep.labels.patient_ids import identify
from site_data_prep.sheets.columns import Columns

FILES = ["a.jpg", "b.jpg", "c.jpg"]
NAMED = ["007-OS-1.jpg", "007-OD-1.jpg", "12-OD-1.jpg"]
RIGHT = [("0", "L"), ("2", "R"), ("4", "R")]


@pytest.fixture
def read(tmp_path):
    def label(text, sources=FILES, pattern=None, **columns):
        (tmp_path / "l.txt").write_text(text, encoding="utf-8")
        identities = identify(Path(), sources, pattern, None, [])
        return label_photographs(sources, "in", [tmp_path / "l.txt"], Columns(**columns), None, identities)

    return label


def assert_right(result):
    first, second, third = (entry.patient for entry in result.entries)
    assert [(entry.label, entry.eye) for entry in result.entries] == RIGHT
    assert first == second != third and all([first, third]) and not result.exclusions


@pytest.mark.parametrize(
    "header",
    [
        "Patient,Left-Fundus,Right-Fundus,Left grade,Right grade",
        "ID,OS image,OD image,DR grade OS,DR grade OD",
        "MRN,photo_LE,photo_RE,LE_DR_level,RE_DR_level",
        "patient,fileL,fileR,gradeL,gradeR",
        "patient,Left eye,Right eye,Grade (left eye),Grade (right eye)",
        "patient,O.S.,O.D.,O.S. grade,O.D. grade",
        "patient,leftimage,rightimage,L,R",
        "Visit,Bild links,Bild rechts,Grade links,Grade rechts",
    ],
)
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_row_for_each_patient(read, header, separator):
    assert_right(read(f"{header}\nP1,a,b,0,2\nP2,-,c,,4\n".replace(",", separator)))


def test_naming_one_eyes_column_loses_no_photograph_and_other_pairs_follow_their_eye(read):
    text = "patient,OD,OS,Stufe OD,Stufe OS,IOP OD,IOP OS,age\nP1,b,a,2,0,21,14,50\nP2,c,,4,,18,,60\n"
    with pytest.raises(PrepError, match=r"'Stufe OS'.*--label-column"):
        read(text)
    result = read(text, image="OD", label="Stufe OD")
    assert_right(result)
    assert [list(entry.others.values()) for entry in result.entries] == [
        ["14", "50"],
        ["21", "50"],
        ["18", "60"],
    ]


def test_a_patients_one_label_goes_to_both_eyes_unless_each_has_its_own(read):
    result = read("left,right,grade\na,b,3\n,c,0\n")
    assert [entry.label for entry in result.entries] == ["3", "3", "0"] and "Both eyes" in result.notes[0]
    assert_right(read("left,right,grade,left grade,right grade\na,b,2,0,2\n,c,4,,4\n"))


def test_several_photographs_in_a_row(read):
    text = "patient,first,second,grade\nP1,a,b,3\nP2,c,,0\n"
    with pytest.raises(PrepError, match="--image-column for each"):
        read(text + "P3,,c,0\n")
    entries = read(text, image=("first", "second")).entries
    assert [(entry.patient, entry.label) for entry in entries] == [("P1", "3"), ("P1", "3"), ("P2", "0")]


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("image,patient,OS grade,OD grade\na,P1,0,NA\nb,P1,,2\nc,P2,-,4\n", FILES),
        ("image,patient,side,OS grade,OD grade\na,P1,Left,0,2\nb,P1,OD,0,2\nc,P2,r,1,4\n", FILES),
        ("image,patient,LE grade,RE grade\n007-OS-1,P1,0,2\n007-OD-1,P1,0,2\n12-OD-1,P2,1,4\n", NAMED),
    ],
)
def test_a_grade_column_for_each_eye(read, text, sources):
    assert_right(read(text, sources))


def test_an_eye_that_cannot_be_known_is_not_guessed(read):
    with pytest.raises(PrepError, match=r"row 3 of l\.txt.*which eye b shows.*--name-pattern"):
        read("image,left grade,right grade\na,1,1\nb,0,2\n")
    result = read("image,left grade,right grade\n007-OS-1,0,\n007-OD-1,0,\n", NAMED[:2])
    assert [entry.label for entry in result.entries] == ["0", ""]


@pytest.mark.parametrize(
    "text", ["Patient ID,Left grade,Right grade\n7,0,2\n12,1,4\n", "ID,eye,grade\n007,L,0\n007,R,2\n12,R,4\n"]
)
def test_rows_that_name_no_file_are_joined_by_patient(read, text):
    with pytest.raises(PrepError, match="--name-pattern"):
        read(text, NAMED)
    assert_right(read(text, NAMED, "{patient}-{eye}-*"))
    assert_right(read(text, ["007_left.jpg", "007_right.jpg", "12_right.jpg"]))


@pytest.mark.parametrize("separator", [" ", "   ", "\t", ",", ";", "|"])
@pytest.mark.parametrize("top", ["", "\n", "image~grade\n", "Screening\n", "lost.jpg~1\n"])
def test_a_list_needs_no_header(read, separator, top):
    text = f"{top}day 1/a.jpg~0\nb.jpg~2\nc.jpg~No DR\n".replace("~", separator)
    entries = read(text, ["day 1/a.jpg", "b.jpg", "c.jpg"]).entries
    assert [entry.label for entry in entries] == ["0", "2", "No DR"]


@pytest.mark.parametrize(
    ("pattern", "name", "identity"),
    [
        ("{patient}_*", "x/1200_O0_f_1.jpg", ("1200", "")),
        ("{patient}_{eye}_*", "1200_O0_f_1.jpg", ("1200", "O0")),
        ("{patient}_{eye}", "AB_12_left.JPG", ("AB_12", "L")),
        ("{patient}{eye}", "123R.png", ("123", "R")),
        ("{patient}_{eye}*", "12_l1.jpg", ("12", "L")),
        ("*_{patient}", "img_2024_12.jpg", ("12", "")),
        ("*_{patient}_*", "img_12_L_1.jpg", ("12", "")),
        ("({patient}).{eye}.jpg", "(12).od.jpg", ("12", "R")),
    ],
)
def test_name_patterns(pattern, name, identity):
    assert read_names([name], pattern) == {name: identity}


@pytest.mark.parametrize("pattern", ["*", "{id}_*", "{patient}_{patient}", "{patient}*", "{patient}-*"])
def test_a_wrong_pattern_gets_a_message(pattern):
    with pytest.raises(PrepError, match="--name-pattern"):
        identify(Path(), ["1_a.jpg"], pattern, None, [])


def with_ids(read, ids):
    sources = [f"f{number}.jpg" for number in range(len(ids))]
    rows = [f"{source};0;{patient}" for source, patient in zip(sources, ids, strict=True)]
    result = read("\n".join(["image;grade;patient", *rows]), sources)
    return [entry.patient for entry in result.entries], " ".join(result.notes)


@pytest.mark.parametrize(
    "cell",
    [
        "NA",
        "n.a.",
        "NULL",
        "nan",
        "None",
        "#REF!",
        "#N/A",
        '""""',
        "〃",
        "ditto",
        "--",
        "ANONYMOUS",
        "Anon",
        "",
    ],
)
def test_what_is_no_id_is_not_taken_for_one_and_is_said(read, cell):
    patients, notes = with_ids(read, ["P1", cell, "P2", cell])
    assert patients == ["P1", "", "P2", ""] and "no patient id for 2" in notes and "fill it down" in notes


@pytest.mark.parametrize("cell", ["1.23456E+11", "1,23457E+11", "1e+15"])
def test_ids_that_excel_rounded_are_no_ids(read, cell):
    patients, notes = with_ids(read, [cell, cell])
    assert patients == ["", ""] and "format the column as text" in notes


def test_an_id_with_an_implausible_share_is_pointed_out_and_ordinary_ids_are_not(read):
    ordinary = [str(number // 2) for number in range(60)] + ["1E5", "Nan Li", "Anon7"] * 4
    assert with_ids(read, ordinary) == (ordinary, "")
    assert "'999' has 10 of the 82" in with_ids(read, ordinary + ["999"] * 10)[1]
    assert "'999' has 3 of the 3" in with_ids(read, ["999"] * 3)[1]


def test_identifying_columns_are_pointed_out_and_not_copied(read):
    result = read("image,grade,name,date_of_birth,Phone number,camera name\na,0,Doe,1950-01-01,1,Topcon\n")
    assert result.entries[0].others == {"camera name": "Topcon"}
    assert "'name', 'date_of_birth', 'Phone number'" in result.notes[0]
