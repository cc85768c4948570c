"""Several diseases at one site, and sites whose labels differ in kind."""

import pytest

from in_process import Federation
from ocufed.data.site import SiteData
from prep.test_meaning import refusals, study
from prep.test_withdrawal import FROZEN
from site_data_prep.site import read_site
from site_data_prep.tables import write_csv
from small_sites import MARKER, make_site, write_study

GRADES = [0, 1, 2, 3, 4, 0] * 5
MORE = {"Glaucoma": ["0.0", "1.0"] * 15, "DR grade 2": GRADES[::-1], "oedema": [0, 1, 2] * 10}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("columns"), GRADES, heading="grade", more=MORE)


@pytest.mark.parametrize(
    ("task", "targets"),
    [
        ({"labels": "any_retinopathy"}, [0, 1, 1, 1, 1, 0]),
        ({"labels": "grade_3_and_up"}, [0, 0, 0, 1, 1, 0]),
        ({"column": "grade"}, [0, 0, 1, 1, 1, 0]),
        ({"column": "dr_grade_2"}, [0, 1, 1, 1, 0, 0]),
        ({"column": "glaucoma", "labels": ["0", "1"]}, [0, 1, 0, 1, 0, 1]),
    ],
)
def test_a_task_picks_its_column_and_its_cut(site, task, targets):
    data = SiteData(site, study(**task))
    found = dict(zip(data.rows["patient"], data.rows["target"], strict=True))
    assert [found[f"{MARKER}-id-{number}"] for number in range(30)] == targets * 5
    assert data.classes.positive == (1,)
    assert refusals(site, **task) == ""


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("oedema", "'oedema' (0, 1, 2) that it does not record as retinopathy grades"),
        ("glaucoma", "labels: [0, 1]"),
        ("cataract", "one of: label, note, sex, Glaucoma, DR grade 2, oedema."),
        ("patient", "has no column 'patient'"),
    ],
)
def test_another_columns_numbers_are_no_grades_unless_it_says_so(site, column, message):
    assert message in refusals(site, column=column)


def test_a_second_disease_uses_the_same_features_if_the_policy_allows(site, tmp_path):
    words = ["non_referable", "referable"]
    referral = make_site(
        tmp_path / "r", [0, 2] * 15, 3, more=MORE, label_map=dict(zip("02", words, strict=True))
    )
    kits, file = (
        Federation(tmp_path / "kits", {"north": site, "south": referral}),
        write_study(tmp_path, **FROZEN),
    )
    record = kits.run(file)
    assert record.finished and [record.sites[name].grading_scale for name in kits.sites] == ["icdr", None]
    features = {path: path.stat().st_mtime_ns for path in kits.folder.glob("*/results/features/*/*")}
    assert len(features) == 60

    glaucoma = ["task.column=glaucoma", "task.labels=[0, 1]"]
    assert not kits.run(file, *glaucoma).finished
    kits.policy = {"label_columns": ["glaucoma"]}
    record = kits.run(file, *glaucoma)
    assert record.finished and record.sites["north"].grading_scale is None
    assert features == {path: path.stat().st_mtime_ns for path in kits.folder.glob("*/results/features/*/*")}
    # The evaluation takes its `label` subgroup from here.
    assert set(SiteData(site, record.study).manifest["label"]) == {"0", "1"}


def test_an_older_sites_laterality_is_its_eye(tmp_path):
    site = make_site(tmp_path, [0, 2])
    write_csv(site / "manifest.csv", read_site(site)[1].assign(laterality=["L", "R"]))
    assert list(SiteData(site, study()).manifest["eye"]) == ["L", "R"]
