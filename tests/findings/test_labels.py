"""How a study names its findings, and how a site's cells become their classes."""

import numpy as np
import pytest

from finding_sites import FINDINGS, SCREENING
from ocufed.checks.site import site_problems
from ocufed.checks.study import simulation_problems
from ocufed.data.folds import balance_patients
from ocufed.data.site import SiteData
from ocufed.data.targets import targets_of
from ocufed.study.loading import read_study_file
from ocufed.study.policy import Policy
from ocufed.study.positives import Meaning, meaning_of
from small_sites import STUDY, make_site

CELLS = {
    ("yes",): {
        Meaning.POSITIVE: ["yes", "Yes ", "Y", "TRUE"],
        Meaning.NEGATIVE: ["no", "N", "false", "0"],
        Meaning.DOUBTFUL: ["", "-", "n/a", "yes?", "suspected", "ungradable", "not graded", "99"],
        Meaning.UNCLEAR: ["1", "ja", "present", "left eye"],
    },
    ("1", "2"): {
        Meaning.POSITIVE: ["1", "2.0", "02"],
        Meaning.NEGATIVE: ["0", "none"],
        Meaning.DOUBTFUL: ["9", "-1"],
        Meaning.UNCLEAR: ["3", "yes", "1.5"],
    },
    ("active", "severe"): {
        Meaning.NEGATIVE: ["inactive", "not active", "quiet", "mild"],
        Meaning.DOUBTFUL: ["possibly active"],
        Meaning.UNCLEAR: ["activ", "very severe", "yes", "2"],
    },
    ("no",): {Meaning.POSITIVE: ["no"], Meaning.UNCLEAR: ["n", "0", "yes"]},
}


@pytest.mark.parametrize("positive", CELLS)
def test_a_cell_is_negative_only_if_nothing_suggests_disease(positive):
    for meaning, cells in CELLS[positive].items():
        assert {cell: meaning_of(cell, positive, ()) for cell in cells} == dict.fromkeys(cells, meaning)


def test_listed_negatives_are_the_only_ones():
    assert meaning_of("2", ["1"], ["2"]) is Meaning.NEGATIVE
    assert meaning_of("0", ["1"], ["2"]) is Meaning.UNCLEAR


def study_with(**findings):
    return read_study_file(SCREENING | {"task": {"images": "fundus", "findings": findings}})


@pytest.mark.parametrize(
    ("finding", "where", "words"),
    [
        ({"labels": "grades", "positive": [1]}, "task.findings.a.positive", "in place of labels"),
        ({"negative": [0]}, "task.findings.a.negative", "goes with positive"),
        ({"positive": ["yes"], "negative": ["Yes"]}, "task.findings.a.positive", "stands twice"),
        ({"positiv": [1]}, "task.findings.a.positiv", "positive"),
        ({"labels": ["x", "y", "z"], "refer": True}, "task.findings.a.refer", "no threshold"),
    ],
)
def test_a_slip_in_a_finding_is_named(finding, where, words):
    (problem,) = study_with(a=finding, b={}).problems
    assert problem.where == where and words in problem.text


def test_the_short_form_does_not_mix_with_findings():
    (problem,) = read_study_file(SCREENING, ["task.column=oedema"]).problems
    assert problem.where == "task.column" and not problem.warning
    assert "findings" not in read_study_file(STUDY).study.model_dump()["task"]


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    more = {"Macular oedema": ["0", "2", "", "1"] * 3, "glaucoma": ["ja", "nein"] * 6, "blank": [""] * 12}
    return make_site(tmp_path_factory.mktemp("clinic"), [0, 3, 1, ""] * 3, more=more)


def test_an_empty_cell_an_absent_column_and_a_forbidden_one_are_unknown(clinic):
    oedema = FINDINGS["oedema"] | {"other_columns": ["macular_oedema"]}
    others = {name: {"column": name, "positive": ["yes"]} for name in ("absent", "blank")}
    study = study_with(retinopathy={}, oedema=oedema, **others).study
    data = SiteData(clinic, study)
    by_patient = np.argsort([int(each.rpartition("-")[2]) for each in data.rows["patient"]])
    expected = [[0, 0, -1, -1], [1, 1, -1, -1], [0, -1, -1, -1], [-1, 1, -1, -1]] * 3
    assert targets_of(data.rows)[by_patient].tolist() == expected
    assert data.findings == ["retinopathy", "oedema"]

    guarded = SiteData(clinic, study, policy=Policy())
    assert guarded.findings == ["retinopathy"] and (targets_of(guarded.rows)[:, 1:] == -1).all()
    assert not Policy().problems(study, "north") and Policy(label_columns=["age"]).problems(study, "north")
    told = [str(problem) for _, problem in site_problems(study, "north", clinic, {}, Policy())]
    assert any("lacks 'macular_oedema', so this site takes no part in the finding oedema" in t for t in told)


def test_a_clinic_that_was_prepared_with_another_findings_column_has_no_grades(tmp_path):
    site = make_site(tmp_path, [0, 2] * 6, heading="oedema", grading_scale="none")
    study = read_study_file(SCREENING).study
    assert SiteData(site, study).findings == ["oedema"]
    assert all(problem.warning for _, problem in site_problems(study, "north", site, {}))


def test_values_that_may_mean_disease_are_refused(clinic):
    study = study_with(retinopathy={}, glaucoma=FINDINGS["glaucoma"]).study
    (problem,) = [each for _, each in site_problems(study, "north", clinic, {}) if not each.warning]
    assert problem.where == "site north, glaucoma" and "(ja, nein)" in problem.text


def test_a_finding_that_no_site_labels_is_refused(two_sites):
    problems = simulation_problems(read_study_file(SCREENING), two_sites, {}, None)
    refused = [each.where for each in problems if not each.warning]
    assert refused == ["task.findings.oedema", "task.findings.glaucoma"]


@pytest.mark.parametrize("seed", range(5))
def test_each_patient_is_tested_once_and_rare_findings_are_spread_evenly(seed):
    rng = np.random.default_rng(seed)
    has = rng.random((300, 6)) < [0.3, 0.1, 0.06, 0.04, 0.03, 0.02]
    classes = {f"p{i}": frozenset((2 * np.arange(6) + row).tolist()) for i, row in enumerate(has)}
    splits = np.array([list(balance_patients(classes, 5, fold, seed).values()) for fold in range(5)])
    tested = splits == "test"
    assert (tested.sum(axis=0) == 1).all() and np.ptp(tested.sum(axis=1)) <= 3
    assert np.ptp(tested.astype(int) @ has, axis=0).max() <= 1
    assert ((splits == "validation").sum(axis=1) >= 28).all()
    assert balance_patients(dict(reversed(classes.items())), 5, 0, seed) == balance_patients(
        classes, 5, 0, seed
    )
