"""Folders without a sheet, and the public data sets as they are distributed."""

from collections import Counter

import pytest
import xlwt

from prep.commands import prepare, rows, run
from prep.drawings import photographs
from site_data_prep.inputs import read_inputs
from site_data_prep.labels.grading import settle_labels
from site_data_prep.labels.labelling import label_photographs
from site_data_prep.sheets.columns import Columns
from site_data_prep.site import read_site

DEPARTMENTS = ["Service Ophtalmologie Lariboisière", "CHU de St Etienne", "LaTIM - CHU de BREST"]
IDRID_SHEETS = {
    "train": "a. IDRiD_Disease Grading_Training Labels.csv",
    "test": "b. IDRiD_Disease Grading_Testing Labels.csv",
}


def test_class_folders_need_no_sheet(images):
    site = prepare(photographs(images, ["train/ted/a.jpg", "train/control/a.jpg", "test/ted/b.jpg"]))
    assert site.column("label") == {
        "train/ted/a.jpg": "ted",
        "train/control/a.jpg": "control",
        "test/ted/b.jpg": "ted",
    }
    assert "taken as labels" in site.output


def test_many_folders_are_not_taken_for_classes_unasked(images):
    photographs(images, [f"P{number}/{eye}.jpg" for number in range(21) for eye in "ab"[: 1 + (number == 0)]])
    assert "--folders patients" in prepare(images, exit_code=1).output
    site = prepare(images, "--folders", "patients")
    assert site.kept["P0/a.jpg"]["patient"] == site.kept["P0/b.jpg"]["patient"] == "P0"
    assert set(site.column("label").values()) == {""}


def test_ffhq_folders_are_unlabelled_and_the_site_says_that_it_has_no_ids(images):
    photographs(images, ["00000/00000.png", "00000/00001.png", "01000/01000.png"])
    site = prepare(images, "--method", "none", kind="face")
    info, manifest = read_site(site.folder)
    assert (info.unlabelled, info.patients, info.has_patient_ids, info.grading_scale) == (3, 3, False, None)
    assert list(manifest["label"]) == [""] * 3
    assert "no patient ids" in site.output
    assert "no patient ids" in (site.folder / "review.html").read_text()


def test_ids_that_differ_by_leading_zeros_are_pointed_out(images):
    (photographs(images, ["a.jpg", "b.jpg"]) / "l.csv").write_text("image,grade,patient\na,0,007\nb,1,7\n")
    site = prepare(images, "--labels", images / "l.csv")
    assert site.column("patient") == {"a.jpg": "007", "b.jpg": "7"}
    assert "007 and 7 were taken for two patients" in site.output


def write_messidor(folder, grades):
    """The twelve bases, each with its workbook. The photographs are dealt out to them in turn."""
    bases = [f"Base{department}{part}" for department in "123" for part in "1234"]
    dealt = [(bases[number % 12], name) for number, name in enumerate(grades)]
    photographs(folder, [f"{base}/{name}" for base, name in dealt])
    for number, base in enumerate(bases):
        book = xlwt.Workbook()
        worksheet = book.add_sheet("Feuil1")
        table = [["Image name", "Ophthalmologic department", "Retinopathy grade", "Risk of macular edema "]]
        table += [[name, DEPARTMENTS[number // 4], grades[name], 0] for at, name in dealt if at == base]
        for row, cells in enumerate(table):
            for column, cell in enumerate(cells):
                worksheet.write(row, column, cell)
        book.save(folder / base / f"Annotation{'_ '[number % 2]}{base}.xls")


def test_messidor_imports_with_its_scale_departments_and_errata(images, tmp_path):
    wrong, twins = "20051020_63045_0100_PP.tif", ["20051202_55582_0400_PP.tif", "20051202_54744_0400_PP.tif"]
    write_messidor(images, {wrong: 3, twins[0]: 2, twins[1]: 1} | {f"{n}.tif": n % 4 for n in range(9)})
    site = prepare(images)
    assert (len(site.kept), site.excluded) == (12, {})
    assert read_site(site.folder)[0].grading_scale == "messidor"
    assert site.kept[f"Base11/{wrong}"]["label"] == "0"
    assert site.kept[f"Base12/{twins[0]}"]["patient"] == site.kept[f"Base13/{twins[1]}"]["patient"]
    assert [row["labels_conflict"] for row in rows(site.folder / "duplicates.csv")] == ["yes", "yes"]

    run("partition", site.folder, "--by", "department", "--out", tmp_path / "parts")
    parts = {path.name: read_site(path)[0] for path in (tmp_path / "parts").iterdir()}
    assert parts.keys() == {"chu-de-st-etienne", "latim-chu-de-brest", "service-ophtalmologie-lariboisiere"}
    assert {(info.kept, info.grading_scale) for info in parts.values()} == {(4, "messidor")}

    prepare(images, "--label-column", "Risk of macular edema")
    assert read_site(site.folder)[0].grading_scale is None


def test_messidors_errata_are_the_published_ones(real_data, images):
    grades = rows(real_data / "label_files/messidor_errata_grades.csv")
    pairs = [
        (r["image_a"], r["image_b"]) for r in rows(real_data / "label_files/messidor_errata_duplicates.csv")
    ]
    distributed = {row["image"]: int(row["distributed_grade"]) for row in grades}
    write_messidor(images, distributed | {name: 1 for pair in pairs for name in pair})
    kept = {source.split("/")[1]: row for source, row in prepare(images).kept.items()}
    assert [kept[row["image"]]["label"] for row in grades] == [row["corrected_grade"] for row in grades]
    assert [kept[one]["patient"] == kept[other]["patient"] for one, other in pairs] == [True] * 13
    assert len({row["patient"] for row in kept.values()}) == 4 + 13


def label_all(sheet, sources):
    result = label_photographs(sources, "images", [sheet], Columns(), None)
    settle_labels(result, {}, None, fundus=True)
    return result


def test_kaggle_2015_has_the_published_counts_and_two_eyes_a_patient(real_data):
    sheet = real_data / "label_files/kaggle_trainLabels.csv"
    result = label_all(sheet, [f"train/{row['image']}.jpeg" for row in rows(sheet)])
    assert Counter(e.label for e in result.entries) == {"0": 25810, "1": 2443, "2": 5292, "3": 873, "4": 708}
    assert Counter(Counter(entry.patient for entry in result.entries).values()) == {2: 17563}
    assert (result.entries[0].patient, result.grading_scale) == ("10", "icdr")


def test_messidor_2_leaves_out_its_four_ungradable_rows(real_data):
    sheet = real_data / "label_files/messidor2_messidor_data.csv"
    result = label_all(sheet, [f"IMAGES/{row['image_id'].replace('.jpg', '.JPG')}" for row in rows(sheet)])
    assert (len(result.entries), result.grading_scale) == (1744, "icdr")
    assert [each.category.value for each in result.exclusions] == ["marked ungradable"] * 4


@pytest.mark.parametrize(
    ("folder", "sheet", "count", "patients"),
    [
        ("idrid/train", f"idrid/{IDRID_SHEETS['train']}", 413, 0),
        ("idrid/test", f"idrid/{IDRID_SHEETS['test']}", 103, 0),
        ("rahim", "rahim/labels.csv", 600, 300),
        ("odir/images", "odir/labels.csv", 1385, 825),
        ("odir", "odir/labels.csv", 1385, 825),
        ("aptos/images", "aptos/train.csv", 1226, 0),
    ],
)
def test_the_four_sets_are_labelled_from_their_sheets_with_no_flags(
    real_data, tmp_path, folder, sheet, count, patients
):
    folder, sheet = real_data / "fundus" / folder, real_data / "fundus" / sheet
    result = read_inputs(folder, tmp_path / "site", sheet, Columns(), None)
    settle_labels(result, {}, None, fundus=True)
    assert (len(result.entries), result.exclusions, result.grading_scale) == (count, [], "icdr")
    assert len({entry.patient for entry in result.entries} - {""}) == patients
    # In each of these sheets the first column is the name and the second the grade.
    listed = [list(row.values())[:2] for row in rows(sheet)]
    assert {e.source.split("/")[-1].split(".")[0]: e.label for e in result.entries} == {
        name.split("/")[-1].split(".")[0]: grade for name, grade in listed if name
    }


def test_idrid_imports_whole_and_its_six_identical_pairs_are_found(real_data, tmp_path):
    folder = real_data / "fundus/idrid"
    site = prepare(folder, "--labels", folder, "--size", 64, out=tmp_path / "site")
    kept = site.kept
    assert (len(kept), list(site.excluded)) == (516, ["LICENSE.txt"])
    for part, sheet in IDRID_SHEETS.items():
        for row in rows(folder / sheet):
            assert kept[f"{part}/{row['Image name']}.jpg"]["label"] == row["Retinopathy grade"]
    info = read_site(site.folder)[0]
    assert (info.duplicate_groups, info.conflicting_duplicate_groups, info.patients) == (6, 3, 510)
    assert not info.has_patient_ids
