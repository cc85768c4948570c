"""Sheets as people save them. Joining needs the photographs' names only, so none is drawn here."""

import zipfile

import openpyxl
import pytest
import xlwt

from site_data_prep.errors import PrepError
from site_data_prep.labels.grading import settle_labels
from site_data_prep.labels.labelling import label_photographs
from site_data_prep.sheets.columns import Columns
from site_data_prep.sheets.reading import read_sheets

SOURCES = ["day 1/007.jpg", "day 1/Zoë.JPG", "day 2/c.png"]
CLEAN = "image,grade,patient\nday 1/007.jpg,0,007\nday 1/Zoë.JPG,2,007\nday 2/c.png,4,12\n"
RIGHT = {"day 1/007.jpg": ("0", "007"), "day 1/Zoë.JPG": ("2", "007"), "day 2/c.png": ("4", "12")}
CELLS = [["image", "grade", "patient"], [7, 0, "007"], ["Zoë", 2.0, "007"], ["c.png", "4", 12]]


def label(path, sources=SOURCES, **columns):
    result = label_photographs(sources, "camera", [path], Columns(**columns), None)
    settle_labels(result, {}, None, fundus=True)
    return result


def found(result):
    return {entry.source: (entry.label, entry.patient) for entry in result.entries}


def left_out(result):
    return {each.source: each.category.value for each in result.exclusions}


@pytest.fixture
def sheet(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


def workbook(path, **worksheets):
    book = openpyxl.Workbook()
    for name, rows in worksheets.items():
        worksheet = book.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    book.save(path)
    return path


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(";2;", ";2,0;"),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Screening, spring 2024\nPhotograph\n\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": CLEAN.replace("\n", ",,,\n"),
    "upper case": CLEAN.upper(),
    "other usual names": CLEAN.replace("image,grade,patient", "File name,DR Grade,Patient ID"),
    "spaces": CLEAN.replace(",", " ,\N{NO-BREAK SPACE} "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "2.0": CLEAN.replace(",2,", ",2.0,").replace(",12", ",12.0"),
    "no extension": CLEAN.replace(".jpg", "").replace(".JPG", "").replace(".png", ""),
    "other extension": CLEAN.replace(".png", ".tif"),
    "no folder": CLEAN.replace("day 1/", "").replace("day 2/", ""),
    "backslashes": CLEAN.replace("/", "\\"),
    "whole Windows path": CLEAN.replace("/", "\\").replace("day", "D:\\Clinic\\camera\\day"),
    "zeros lost from a name": CLEAN.replace("day 1/007.jpg", "7"),
    "accent as macOS writes it": CLEAN.replace("ë", "e\N{COMBINING DIAERESIS}"),
    "unusual heading for the names": CLEAN.replace("image", "Aufnahme"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_csv_as_people_save_it_gives_the_clean_result(sheet, variant):
    result = label(sheet(VARIANTS[variant]))
    assert (found(result), result.exclusions, result.grading_scale) == (RIGHT, [], "icdr")


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_another_encoding_is_not_guessed(sheet, encoding, line):
    with pytest.raises(PrepError, match=rf"not UTF-8 text \(line {line}\).*'CSV UTF-8'"):
        label(sheet(CLEAN, encoding))


def test_xlsx_with_a_title_notes_and_an_empty_worksheet(tmp_path):
    table = [["Screening"], [], *([None, *row] for row in CELLS)]
    assert found(label(workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Grades=table))) == RIGHT


def test_xls(tmp_path):
    book = xlwt.Workbook()
    worksheet = book.add_sheet("Grades")
    for row, cells in enumerate(CELLS):
        for column, cell in enumerate(cells):
            if cell != "007":
                worksheet.write(row, column, cell)
    worksheet.write_merge(1, 2, 2, 2, "007")
    book.save(tmp_path / "a.XLS")
    assert found(label(tmp_path / "a.XLS")) == RIGHT
    (tmp_path / "cut.xls").write_bytes((tmp_path / "a.XLS").read_bytes()[:2000])
    with pytest.raises(PrepError, match="damaged"):
        label(tmp_path / "cut.xls")


def test_two_worksheets_of_photographs_are_listed(tmp_path):
    path = workbook(tmp_path / "a.xlsx", First=CELLS[:2], Second=CELLS)
    with pytest.raises(PrepError, match=r"'First', 'Second'.*--worksheet"):
        label(path)
    assert found(label(path, worksheet="second")) == RIGHT


def test_flags_name_unusual_columns(sheet):
    path = sheet(CLEAN.replace("image,grade,patient", "Bild,Stufe,Fall"))
    with pytest.raises(PrepError, match=r"candidates are: 'Stufe', 'Fall'.*--label-column"):
        label(path)
    assert found(label(path, image="bild", label="Stufe", patient="Fall")) == RIGHT
    # With no column of labels, the folders give them.
    assert set(found(label(path, label="")).values()) == {("day 1", ""), ("day 2", "")}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("image,grade,diagnosis\nc,1,2\n", {}, "'grade', 'diagnosis'. Name one with --label-column"),
        ("image,grade,MRN,patient\nc,1,2,3\n", {}, "'MRN', 'patient'. Name one with --patient-column"),
        ("old,new,grade\nc,007,1\n", {}, "'old', 'new'. Name one with --image-column"),
        (CLEAN, {"patient": "case"}, "no column 'case'"),
        ("image,grade\nx.jpg,1\n", {}, "No row .* could be matched"),
        ("c.png,1,x\n007,2,y\n", {}, "'column 2', 'column 3'. Name one with --label-column"),
        ("image,grade\n", {}, "no rows"),
        ("\n\n", {}, "is empty"),
        ('image,grade\nc,"1\n007,2\n', {}, "row 2: a quotation mark"),
    ],
)
def test_an_ambiguous_or_broken_sheet_gets_a_message(sheet, text, columns, message):
    with pytest.raises(PrepError, match=message):
        label(sheet(text), **columns)


def test_a_workbook_named_csv_and_a_csv_named_xlsx_get_a_message(tmp_path):
    with pytest.raises(PrepError, match="xlsx"):
        label(workbook(tmp_path / "a.xlsx", Grades=CELLS).rename(tmp_path / "a.csv"))
    (tmp_path / "b.xlsx").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(PrepError, match="not an Excel workbook"):
        label(tmp_path / "b.xlsx")


def test_every_row_and_photograph_is_accounted_for(sheet):
    sources = ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg", "f.jpg", "x/g.jpg", "y/g.jpg"]
    result = label(sheet("image,grade\na,1\na,1\nb,1\nb,2\nc,7\nd,\ng,1\nlost,0\n,3\nf,2\n"), sources)
    assert found(result) == {"a.jpg": ("1", ""), "d.jpg": ("", ""), "f.jpg": ("2", "")}
    assert left_out(result) == {
        "a (row 3 of labels.csv)": "repeated sheet row",
        **dict.fromkeys(["b.jpg", "b (row 5 of labels.csv)"], "sheet rows disagree"),
        "c.jpg": "label is not a grade",
        "e.jpg": "photograph not in the sheet",
        **dict.fromkeys(["x/g.jpg", "y/g.jpg", "g (row 8 of labels.csv)"], "name fits several photographs"),
        **dict.fromkeys(["lost", "(row 10 of labels.csv)"], "sheet row without a photograph"),
    }


def test_a_row_for_a_missing_photograph_never_labels_one_with_a_like_name(sheet):
    result = label(sheet("image,grade\n7.jpg,1\n007.jpg,2\nother/b.jpg,3\n"), ["007.jpg", "here/b.jpg"])
    assert found(result) == {"007.jpg": ("2", "")}


def test_spellings_of_a_label_or_an_id_are_one_and_placeholders_are_no_id(sheet):
    text = 'image,label,patient\na,TED,P1\nb,ted,p1\nc,TED,unknown\nd,NA,"1,000"\ne,control,1\n'
    result = label(sheet(text), [f"{name}.jpg" for name in "abcde"])
    assert list(found(result).values()) == [
        *[("TED", "P1")] * 2,
        *[("TED", ""), ("NA", "1,000"), ("control", "1")],
    ]
    assert result.grading_scale is None


def test_a_csv_past_the_limit_is_refused(sheet):
    with pytest.raises(PrepError, match="2,000,000 rows"):
        read_sheets(sheet("image,grade\n" + "a,1\n" * 2_000_001))
    with pytest.raises(PrepError, match="20,000,000 cells"):
        read_sheets(sheet("," * 20_000_001))


def test_a_small_workbook_that_would_fill_the_memory_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "image", 1
    book.save(tmp_path / "far.xlsx")
    packed = workbook(tmp_path / "packed.xlsx", Grades=CELLS)
    with (
        zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet9.xml", "w") as member,
    ):
        for _ in range(257):
            member.write(bytes(2**20))
    for path in (tmp_path / "far.xlsx", packed):
        with pytest.raises(PrepError, match="too large"):
            read_sheets(path)


def test_text_with_zero_bytes_gets_a_message(sheet):
    with pytest.raises(PrepError, match=r"zero byte \(line 1\).*CSV UTF-8"):
        read_sheets(sheet("image,grade\na,0\n", "utf-16-le"))
