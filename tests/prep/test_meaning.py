"""A study takes numbers for retinopathy grades only where the site says that they are."""

import json
import shutil

import pytest

from ocufed.checks.data import class_problems, label_problems, shared_photographs
from ocufed.data.compared import read_compared
from ocufed.data.labels import find_labels
from ocufed.data.site import SiteData
from ocufed.study.schema import ComparedColumn, Study
from prep.commands import prepare, run
from prep.drawings import fundus, photographs, save
from site_data_prep.labels.entries import Entry, Labelling
from site_data_prep.labels.grading import settle_labels
from site_data_prep.site import read_info
from small_sites import STUDY, make_site


def study(sites=("a",), external=(), **task):
    changes = {"task": {"images": "fundus"} | task, "sites": sites, "external": external}
    return Study.model_validate(STUDY | changes)


def refusals(site, external=False, **task):
    data = SiteData(site, study(**task), external)
    found = [*label_problems("a", data), *class_problems("a", data)]
    return " ".join(problem.text for problem in found if not problem.warning)


def as_first_released(site, **changes):
    """The record as release 4ffec62 wrote it, without the column."""
    record = json.loads((site / "site.json").read_text())
    record = {key: record[key] for key in record.keys() - {"label_column", "label_map", "name_pattern"}}
    (site / "options.json").unlink(missing_ok=True)
    (site / "site.json").write_text(json.dumps(record | changes))
    return site


def settled(labels, label_map=None, stated=None, heading="grade"):
    result = Labelling([Entry(f"{n}.jpg", label) for n, label in enumerate(labels.split(","))])
    result.label_headings = [heading]
    settle_labels(result, label_map or {}, stated, fundus=True)
    return result


@pytest.mark.parametrize(
    ("labels", "label_map", "kept", "scale", "advice"),
    [
        ("0,1,02,4,", {}, "0,1,2,4,", "icdr", ""),
        ("0,1,1,0", {}, "0,1,1,0", None, "--map 0=non_referable --map 1=referable"),
        ("0,1,1,0,9", {}, "0,1,1,0,9", None, "--map 0=non_referable --map 1=referable"),
        ("no,yes", {"no": "0", "yes": "1"}, "0,1", None, "--map 0=non_referable --map 1=referable"),
        ("0,1", {"0": "non_referable", "1": "Referable"}, "non_referable,referable", None, ""),
        ("1,2,3,4," * 30 + "5", {}, "1,2,3,4," * 30 + "5", None, "no grade 0, and some are above 4"),
        ("1,2,3,5", {str(n + 1): str(n) for n in range(5)}, "0,1,2,4", "icdr", "--map names '4'"),
        ("1,2,3,4", {"1": "0"}, "0,2,3,4", None, "--map 1=0 --map 2=LABEL --map 3=LABEL"),
        ("0,2,5,5,1", {}, "0,2,5,5,1", None, "--map 5=LABEL"),
        ("0,2,5,5,1", {"5.0": "ungradable"}, "0,2,1", "icdr", ""),
        ("0,2,Not gradable,Ungradeable", {}, "0,2", "icdr", ""),
        ("good,ungradable", {}, "good,ungradable", None, "--map good=LABEL"),
        ("0,0,0,NPDR,PDR", {}, "0,0,0,NPDR,PDR", None, "--map NPDR=LABEL --map PDR=LABEL"),
        ("No DR,Mild", {"mild": "1"}, "No DR,1", None, '--map Mild=1 --map "No DR=LABEL"'),
        ("0,NPDR,3", {"npdr": "referable"}, "0,referable,3", "icdr", ""),
        ("0,0,0,2,3", {"2": "bad", "3": "bad"}, "0,0,0,bad,bad", None, ""),
        ("y,", {"y": "glaucoma", "": "healthy"}, "glaucoma,healthy", None, ""),
    ],
)
def test_what_labels_become(labels, label_map, kept, scale, advice):
    result = settled(labels, label_map)
    assert (",".join(entry.label for entry in result.entries), result.grading_scale) == (kept, scale)
    assert advice in " ".join(result.advice) and bool(advice) == bool(result.advice)
    assert len(result.entries) + len(result.exclusions) == labels.count(",") + 1
    assert {each.category.value for each in result.exclusions} <= {"marked ungradable"}


@pytest.mark.parametrize(
    "heading",
    ["Risk of macular edema", "Oedema", "DMEGrade", "AMD_stage", "cataract", "Image quality", "ROP"],
)
def test_another_finding_is_not_graded_as_retinopathy(heading):
    assert settled("0,1,2", heading=heading).grading_scale is None
    assert settled("0,1,2", heading=heading, stated="icdr").grading_scale == "icdr"


def test_codes_for_referral_are_no_grades():
    result = settled("0,1,2", heading="Referable DR")
    assert result.grading_scale is None and "--map 1=LABEL --map 2=LABEL" in result.advice[0]
    assert settled("0,1,2", heading="Reference grade").grading_scale == "icdr"


USUAL = [
    "Retinopathy grade",
    "adjudicated_dr_grade",
    "DR_ICDR",
    "level",
    "diagnosis",
    "Final grade",
    "DR stage",
]
USUAL += ["drgrade", "Grado de retinopatía", "Grader 2 (Ito)", "patient_DR_Level"]
UNUSUAL = [
    "AREDS category",
    "Frisen grade",
    "Visits",
    "DR months",
    "Befund",
    "stage",
    "DR_SDRG",
    "黄斑 grade",
]
UNUSUAL += ["Years of diabetes", "ETDRS field", "Number of DR injections", "Pain score", "column 2"]


@pytest.mark.parametrize("heading", USUAL + UNUSUAL)
def test_one_test_of_headings_serves_labels_other_columns_and_comparisons(graded_site, heading):
    usual = heading in USUAL
    result = settled("0,1,2,3,4", heading=heading)
    assert result.grading_scale == ("icdr" if usual else None)
    assert usual or "--grading-scale icdr" in result.advice[0]
    assert settled("0,1,2,3,4", heading=heading, stated="icdr").grading_scale == "icdr"

    data = SiteData(graded_site, study())
    data.manifest = data.manifest.assign(**{heading: ["0", "1", "2", "3", "4"] * 4})
    assert find_labels(data.info, data.manifest, heading).scale == ("icdr" if usual else None)
    assert read_compared(data, ComparedColumn(column=heading)).kind == ("grades" if usual else "scores")


def test_a_general_heading_gives_way_to_an_exact_one():
    for others, scale in [(["Alter"], "icdr"), (["DR grade"], None)]:
        result = Labelling(
            [Entry("a", "0"), Entry("b", "2")], label_headings=["category"], other_headings=others
        )
        settle_labels(result, {}, None, fundus=True)
        assert result.grading_scale == scale


def test_grades_without_a_0_need_the_users_word():
    result = settled("1,2,3,4," * 3)
    assert result.grading_scale is None and "--map 1=0" in result.advice[0]
    assert settled("1,2,3,4", stated="icdr").grading_scale == "icdr"
    assert settled("Mild,Severe", {"Mild": "1", "Severe": "3"}, heading="Befund").grading_scale == "icdr"
    assert settled("0,1,2,9", {"9": "ungradable"}, heading="AREDS category").grading_scale is None


def test_numbered_folders_are_grades_only_when_the_user_says_so(images):
    photographs(images, ["0/a.jpg", "2/b.jpg", "4/c.jpg"])
    site = prepare(images, "--size", 32)
    assert read_info(site.folder).grading_scale is None and "--grading-scale icdr" in site.output
    assert read_info(prepare(images, "--grading-scale", "icdr").folder).grading_scale == "icdr"


def write_grades(path, grades):
    path.write_text("image,grade\n" + "".join(f"{n}.jpg,{grade}\n" for n, grade in enumerate(grades)))
    return path


@pytest.mark.parametrize(
    ("before", "after", "pairs"),
    [("12345", "01234", "1=0 2=1 3=2 4=3 5=4"), ("12121", "01010", "1=non_referable 2=referable")],
)
def test_a_map_is_refused_once_the_sheet_is_mended(images, before, after, pairs):
    photographs(images, [f"{n}.jpg" for n in range(5)])
    sheet = write_grades(images.with_name("sheet.csv"), before)
    flags = ["--labels", sheet, "--size", 32, *(word for pair in pairs.split() for word in ("--map", pair))]
    labels = prepare(images, *flags).column("label")
    write_grades(sheet, after)
    for again in ([], flags):
        refused = prepare(images, *again, exit_code=1)
        assert "count from 1" in refused.output and refused.column("label") == labels
    assert "".join(prepare(images, *flags[:4], "--forget-options").column("label").values()) == after


@pytest.mark.parametrize(
    "flag", [["--grading-scale", "messidor"], ["--grading-scale", "none"], ["--map", "3=4"]]
)
def test_renaming_the_sheet_never_changes_what_its_numbers_mean(images, flag):
    photographs(images, [f"{n}.jpg" for n in range(4)])
    sheet = write_grades(images.with_name("sheet.csv"), "0123")
    before = read_info(prepare(images, "--labels", sheet, "--size", 32, *flag).folder)
    renamed = sheet.rename(sheet.with_name("final.csv"))
    assert " ".join(flag) in prepare(images, "--labels", renamed, exit_code=1).output
    assert read_info(prepare(images, "--labels", renamed, *flag).folder) == before


def test_a_site_never_moves_to_another_scale_unasked(images):
    photographs(images, [f"{n}.jpg" for n in range(4)])
    flags = ["--labels", write_grades(images.with_name("sheet.csv"), "0123"), "--size", 32]
    prepare(images, *flags, "--grading-scale", "messidor")
    assert "on the messidor scale" in prepare(images, *flags, "--forget-options", exit_code=1).output


@pytest.fixture(scope="module")
def graded_site(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("graded"), [0, 1, 2, 3, 4] * 4)


def compared(site, cells, label_map=None, heading="Second grader", **wanted):
    data = SiteData(site, study())
    data.manifest = data.manifest.assign(**{heading: list(map(str, cells))})
    data.info = data.info.model_copy(update={"label_map": label_map or {}})
    return read_compared(data, ComparedColumn(column=heading, **wanted))


@pytest.mark.parametrize("code", [9, 99, -1, 999])
@pytest.mark.parametrize("wanted", [{}, {"threshold": 2}, {"heading": "EyeBox"}])
def test_a_compared_code_for_missing_is_no_high_grade(graded_site, code, wanted):
    reading = compared(graded_site, [code, code, 2, 3, 4] + [0, 1, 2, 3, 4] * 3, **wanted)
    assert reading.table["score"].tolist() == [2, 3, 4] + [0, 1, 2, 3, 4] * 3
    assert reading.odd == [str(code)]


@pytest.mark.parametrize("cells", [[1, 2, 3, 4, 5], [1, 2, 3, 4, 4], [0, 5, 2, 3, 5]])
def test_compared_grades_on_another_count_give_no_figure(graded_site, cells):
    reading = compared(graded_site, cells * 4)
    assert reading.unclear and reading.table.empty


def test_the_sites_map_applies_only_to_a_column_that_counts_alike(graded_site):
    from_1 = {str(n + 1): str(n) for n in range(5)}
    for cells in ([1, 2, 3, 4, 5], [0, 1, 2, 3, 4]):
        assert compared(graded_site, cells * 4, from_1).table["called"].tolist() == [0, 0, 1, 1, 1] * 4


@pytest.mark.parametrize("stated", [None, "none"])
def test_oedema_is_refused_as_retinopathy_and_accepted_under_its_own_labels(tmp_path, stated):
    site = make_site(tmp_path, [0, 1, 2] * 6, heading="Oedema", grading_scale=stated)
    assert json.loads((site / "site.json").read_text())["label_column"] == "Oedema"
    for scheme in ("referable", "grades"):
        assert "'Oedema' (0, 1, 2) that it does not record as retinopathy" in refusals(site, labels=scheme)
    assert refusals(site, labels=["0", "1", "2"]) == ""
    assert "labels: [0, 1, 2]" in refusals(as_first_released(site))


def test_referable_oedema_is_not_referable_retinopathy(tmp_path):
    site = make_site(tmp_path, [0, 1] * 6, heading="DME", label_map={"0": "non_referable", "1": "referable"})
    assert "labels: [non_referable, referable]" in refusals(site)


@pytest.mark.parametrize("external", [False, True])
def test_no_and_yes_are_refused_with_the_map_to_write(tmp_path, external):
    remedy = "--map 0=non_referable --map 1=referable"
    site = make_site(tmp_path, [0, 1] * 6, grading_scale="none")
    assert remedy in refusals(site, external) and "one class" not in refusals(site, external)
    assert remedy in refusals(as_first_released(site, grading_scale="icdr"), external)
    assert refusals(site, external, labels=["0", "1"]) == ""

    flags = ["--labels", tmp_path / "labels.csv", "--method", "none", "--size", 32]
    assert remedy in prepare(tmp_path / "photographs", *flags).output
    prepare(tmp_path / "photographs", *flags, *remedy.split())
    assert refusals(site, external) == ""
    assert list(SiteData(site, study()).rows["target"]) == [0, 1] * 6
    assert "does not know (non_referable, referable)" in refusals(site, labels="grades")


def test_an_older_site_works_where_its_meaning_is_clear(tmp_path):
    site = as_first_released(make_site(tmp_path / "a", [0, 1, 3] * 6))
    assert refusals(site) == ""
    from_1 = make_site(tmp_path / "b", [1, 2, 3, 4] * 5 + [5], grading_scale="icdr")
    assert "--map NUMBER=GRADE" in refusals(as_first_released(from_1))


def test_a_part_with_the_lowest_grades_alone_keeps_the_whole_sites_meaning(tmp_path):
    site = make_site(tmp_path, [0, 1, 2] * 4, more={"ward": ["a", "a", "b"] * 4})
    run("partition", site, "--by", "ward", "--out", tmp_path / "parts")
    assert refusals(tmp_path / "parts/a", external=True) == ""


def test_photographs_at_two_sites_are_counted_under_any_name_and_size(tmp_path):
    first = prepare(photographs(tmp_path / "a/in", [f"{n}.jpg" for n in range(8)]), "--size", 256).folder
    for seed in (1, 4, 6, 20, 21):
        save(tmp_path / f"b/in/other-{seed}.png", fundus(seed))
    second = prepare(tmp_path / "b/in", "--size", 96).folder
    save(tmp_path / "c/in/0.jpg", fundus(30))
    folders = {"a": first, "b": second, "c": prepare(tmp_path / "c/in").folder, "d": tmp_path / "missing"}
    folders["copy"] = shutil.copytree(first, tmp_path / "copy")

    def found():
        problems = list(shared_photographs(folders, study(["a", "c", "d"], ["b", "copy"])))
        assert all(problem.warning for problem in problems)
        return [str(problem).split(".")[0] for problem in problems]

    expected = [
        "site b: shares 3 photographs with site a",
        "site copy: shares 8 photographs with site a",
        "site copy: shares 3 photographs with site b",
    ]
    assert found() == expected
    # As in the sites that `partition` makes.
    (second / "journal.sqlite").unlink()
    assert found() == expected
