"""A visit is not a patient: rows reach only the photographs of their own visit, and ids are never made up."""

import pytest
from PIL import ExifTags, Image

from prep.commands import prepare
from prep.drawings import fundus, photographs, save
from prep.test_formats import write_dicom
from site_data_prep.errors import PrepError
from site_data_prep.inputs import read_inputs
from site_data_prep.labels.entries import mostly_identified
from site_data_prep.labels.visits import Visit, read_visit
from site_data_prep.sheets.columns import Columns
from site_data_prep.site import read_info

# A has no grade for the second visit, B got worse, and C stayed well.
ROWS = [("A", 0, 0), ("B", 0, 1), ("B", 1, 3), ("C", 0, 0), ("C", 1, 0)]
RIGHT = ["0", "", "1", "3", "0", "0"]


def read(images, text, pattern=None, folders=None, **columns):
    (sheet := images.with_name("sheet.csv")).write_text(text)
    return read_inputs(images, images.with_name("site"), sheet, Columns(**columns), folders, pattern)


def sheet_of(heading, visits):
    return f"patient,eye,{heading},grade\n" + "".join(f"{p},R,{visits[v]},{grade}\n" for p, v, grade in ROWS)


def touch(images, name, visits):
    """Joining reads no pixel, so the files are empty."""
    sources = [name.format(patient=patient, visit=visit) for patient in "ABC" for visit in visits]
    for source in sources:
        (images / source).parent.mkdir(parents=True, exist_ok=True)
        (images / source).touch()
    return sources


def labels_of(result, sources):
    found = {entry.source: entry.label for entry in result.entries}
    return [found[source] for source in sources]


@pytest.mark.parametrize(
    "dates",
    [
        ("2020-01-05", "2023-01-05"),
        ("2020-01-05T09:30:00", "2023-01-05T14:00:00"),
        ("05/01/2020", "05/01/2023"),
        ("1/5/20", "1/5/23"),
        ("05.01.2020", "05.01.2023"),
        ("5-Jan-2020", "5 January 2023"),
        ("43835", "44931"),
        ("2020", "2023"),
    ],
)
def test_dicom_files_are_joined_by_their_dates(images, dates):
    for number, (patient, year) in enumerate((p, y) for p in "ABC" for y in (2020, 2023)):
        tags = {"PatientID": patient, "ImageLaterality": "R", "StudyDate": f"{year}0105"}
        write_dicom(images / f"{number}.dcm", fundus(number, size=(8, 8)), **tags)
    result = read(images, sheet_of("Visit date", dates))
    assert labels_of(result, [f"{n}.dcm" for n in range(6)]) == RIGHT
    assert [entry.patient for entry in result.entries] == list("AABBCC") and not result.exclusions


@pytest.mark.parametrize(
    ("name", "in_names", "heading", "in_sheet", "options"),
    [
        ("{patient}_R_{visit}.jpg", ("20200105", "20230105"), "date", ("2020-01-05", "2023-01-05"), {}),
        ("{patient}_R_{visit}.jpg", ("2020", "2023"), "exam_date", ("2020-01-05", "2023-01-05"), {}),
        ("{patient}_R_{visit}.jpg", ("V01", "V02"), "Visit", ("1", "2"), {}),
        (
            "{visit}/{patient}_R_x.jpg",
            ("baseline", "Month 12"),
            "event",
            ("baseline_arm_1", "month_12_arm_1"),
            {},
        ),
        (
            "{visit}/{patient}_R_x.jpg",
            ("2020-01-05", "2023-01-05"),
            "when",
            ("5.1.2020", "5.1.2023"),
            {"visit": "when"},
        ),
        ("{patient}_R_{visit}.jpg", ("a", "b"), "visit", ("A", "B"), {"pattern": "{patient}_{eye}_{visit}"}),
    ],
)
def test_names_and_folders_give_the_visit(images, name, in_names, heading, in_sheet, options):
    sources = touch(images, name, in_names)
    result = read(images, sheet_of(heading, in_sheet), **{"pattern": "{patient}_{eye}_*"} | options)
    assert labels_of(result, sources) == RIGHT


def test_a_cameras_date_gives_the_visit(images):
    sources = [f"{patient}/{number}_R.jpg" for patient in "ABC" for number in (1, 2)]
    for source, year in zip(sources, [2020, 2023] * 3, strict=True):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{year}:01:05 10:00:00"
        save(images / source, fundus(size=(8, 8)), exif=exif)
    result = read(images, sheet_of("date", ("2020-01-05", "2023-01-05")), "*_{eye}", "patients")
    assert labels_of(result, sources) == RIGHT


@pytest.mark.parametrize(
    ("in_names", "text"),
    [
        (("x", "y"), sheet_of("date", ("2020-01-05", "2023-01-05"))),
        (("x", "y"), sheet_of("when", ("then", "now"))),
        (("2020-01-05", "2023-01-05"), sheet_of("when", ("then", "now"))),
        (("2020-01-05", "2023-01-05"), "patient,grade\nA,0\nB,1\nC,0\n"),
        (("2020-01-05", "2020-07-05"), "patient,year,grade\nA,2020,0\n"),
        (("2020-01-05", "2020-05-01"), "patient,date,grade\nA,05/01/2020,0\n"),
        (("v1", "v2"), sheet_of("date", ("2020-01-05", "2023-01-05"))),
    ],
)
def test_visits_that_cannot_be_told_apart_are_refused(images, in_names, text):
    touch(images, "{patient}_R_{visit}.jpg", in_names)
    with pytest.raises(PrepError, match=r"visits cannot be told apart.*--visit-column"):
        read(images, text, "{patient}_{eye}_*")


def test_a_row_holds_for_every_visit_only_on_the_users_word(images):
    sources = touch(images, "{patient}_R_{visit}.jpg", ("2020-01-05", "2023-01-05"))
    text = "patient,date,grade\nA,2024-02-02,0\nB,2024-02-02,1\nC,2024-02-02,4\n"
    with pytest.raises(PrepError, match=r"No row .* same visit.*--visit-column ''"):
        read(images, text, "{patient}_{eye}_*")
    assert labels_of(read(images, text, "{patient}_{eye}_*", visit=""), sources) == list("001144")


def test_a_cameras_counter_and_an_id_are_no_years(images):
    photographs(images, ["2020/IMG_2019.jpg", "2020/IMG_2021.jpg", "2021/IMG_2022.jpg"])
    result = read(images, "patient,grade\n2020,0\n2021,3\n", folders="patients")
    assert [entry.label for entry in result.entries] == ["0", "0", "3"]


def test_dates_are_read_by_hand():
    assert read_visit("13/01/2020") == read_visit("2020-01-13") == Visit(frozenset({(2020, 1, 13)}))
    assert read_visit("05/01/2020").days == {(2020, 1, 5), (2020, 5, 1)}
    assert not read_visit("n/a")


@pytest.mark.parametrize(
    ("heading", "ids", "patients", "identified"),
    [
        ("record_id", "1122", 2, True),
        ("Study No", "1122", 2, True),
        ("ID", "1122", 2, True),
        ("ID", "1234", 4, False),
        ("Fall", "1122", 4, False),
    ],
)
def test_a_site_has_ids_only_if_it_read_them(images, heading, ids, patients, identified):
    photographs(images, [f"{side}{row}.jpg" for row in range(4) for side in "ab"])
    rows = "".join(f"{id_},{row % 2},a{row},b{row},0,2\n" for row, id_ in enumerate(ids))
    result = read(images, f"{heading},visit,photo_od,photo_os,dr_grade_od,dr_grade_os\n{rows}")
    assert len({entry.patient for entry in result.entries}) == patients
    assert mostly_identified(result.entries) == identified
    assert ("--patient-column" in " ".join(result.notes)) != identified


def test_one_id_under_two_issuers_is_two_patients(images):
    write_dicom(images / "east.dcm", fundus(1), PatientID="7", IssuerOfPatientID="EAST", ImageLaterality="R")
    write_dicom(images / "west.dcm", fundus(2), PatientID="7", IssuerOfPatientID="WEST", ImageLaterality="R")
    write_dicom(images / "both.dcm", fundus(3), PatientID="J", IssuerOfPatientID="EAST", ImageLaterality="B")
    site = prepare(images, "--size", 32)
    assert site.column("patient") == {"both.dcm": "J", "east.dcm": "7 (EAST)", "west.dcm": "7 (WEST)"}
    assert site.column("eye") == {"both.dcm": "", "east.dcm": "R", "west.dcm": "R"}
    assert read_info(site.folder).has_patient_ids


@pytest.mark.parametrize(
    "path", ["{day}/{patient}/{eye}.jpg", "{patient}/{day}/{eye}.jpg", "{eye}/{patient}/{day}.jpg"]
)
def test_folders_of_days_and_eyes_are_no_patients(images, path):
    days = {"P1": "2026-01-05", "P2": "20260106"}
    photographs(images, [path.format(day=d, patient=p, eye=e) for p, d in days.items() for e in ("OD", "OS")])
    result = read_inputs(images, images.with_name("site"), None, Columns(), "patients")
    assert sorted(entry.patient for entry in result.entries) == ["P1", "P1", "P2", "P2"]


@pytest.mark.parametrize("heading", ["Eye (R/L)", "Study eye", "Seite"])
def test_a_column_of_eyes_is_known_by_its_cells(images, heading):
    sources = touch(images, "{patient}1_{visit}.jpg", ("left", "right"))
    result = read(images, f"patient,{heading},grade\nA1,R,0\nB1,L,3\nC1,both,2\n")
    expected = {sources[1]: "0", sources[2]: "3", sources[4]: "2", sources[5]: "2"}
    assert {entry.source: entry.label for entry in result.entries} == expected


def test_a_column_of_dates_is_known_by_its_cells_and_one_date_settles_its_order(images):
    sources = touch(images, "{patient}_R_{visit}.jpg", ("20200105", "20200501"))
    text = "patient,Born,Screened on,grade\nA,01/05/1950,05/01/2020,0\nB,02/02/1960,25/01/2020,3\n"
    assert labels_of(read(images, text, "{patient}_{eye}_*"), sources[:4]) == ["0", "", "", ""]


def test_one_row_does_not_label_the_same_name_in_two_folders(images):
    touch(images, "{visit}/{patient}1_left.jpg", ("clinicA", "clinicB"))
    with pytest.raises(PrepError, match="may also be two people"):
        read(images, "patient,grade\nA1,0\nB1,3\n")


def test_numbers_that_count_files_or_rows_are_no_ids(images):
    photographs(images, ["IMG_001_L.jpg", "IMG_002_R.jpg", "IMG_003_L.jpg"])
    text = "image,grade,id\nIMG_001_L,0,1\nIMG_002_R,2,2\nIMG_002_R,2,2\nIMG_003_L,0,3\n"
    assert not mostly_identified(read(images, text).entries)


def test_columns_headed_with_the_eyes_alone_say_nothing_of_grades(images):
    photographs(images, ["1_left.jpg", "1_right.jpg", "2_left.jpg", "2_right.jpg"])
    (sheet := images.with_name("sheet.csv")).write_text("patient,OD,OS\n1,0,2\n2,1,3\n")
    site = prepare(images, "--labels", sheet, "--size", 32)
    assert list(site.column("label").values()) == ["2", "0", "3", "1"]
    assert read_info(site.folder).grading_scale is None and "'OS / OD'" in site.output
