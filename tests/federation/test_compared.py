"""A study with all that reviewers ask for, from the sites' sheets to the report."""

import html

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import make_sites, make_study
from ocufed.cli.main import main
from ocufed.data.compared import read_compared
from ocufed.data.site import SiteData
from ocufed.report.answers import answer_for
from ocufed.report.build import build_report
from ocufed.report.results import read_results
from ocufed.report.run import open_run
from ocufed.study.loading import load_study, read_study_file
from ocufed.study.schema import ComparedColumn
from report.synthetic_run import write_run
from small_sites import make_site, marked_files, site_flags, write_study

GRADES = [0, 2, 1, 3] * 12 + ["ungradable"] * 2
SECOND = [0, 2, 2, 3, 0, 1, 1, 4, "", "NA", "ungradable", "3+"] * 4 + [0, 0]
VENDOR = np.random.default_rng(0).integers(60, size=50) + np.array([0, 40] * 25)
COMPARE = {"compare": ["second grader", {"column": "vendor", "threshold": 50}, "note"]}
BOTH = {"label_columns": ["label", "Second grader", "vendor"], "min_cell": 3}


@pytest.fixture(scope="module")
def sites(all_sites, tmp_path_factory):
    more = {"Second grader": SECOND, "vendor": VENDOR}
    coast = make_site(tmp_path_factory.mktemp("coast"), GRADES, eyes=2, more=more)
    return {"north": all_sites["north"], "coast": coast}


def study_of(folder, **settings):
    usual = {"sites": ["north"], "external": ["coast"], "train": {"rounds": 1}, "evaluation": COMPARE}
    return write_study(folder, **usual | settings)


def test_columns_are_tested_where_the_policy_allows(federation, sites, tmp_path):
    stated = {
        "ethics_approval": "<b>Board</b> 7/26",
        "dates": "2024-01-01",
        "reference_standard": "Two graders.",
    }
    study = study_of(tmp_path, **stated)
    willing, unwilling = federation(sites, policy=BOTH), federation(sites)
    assert willing.run(study).finished and unwilling.run(study).finished
    page = build_report(willing.download).read_text()
    assert not marked_files(willing.download)

    results = read_results(willing.download).query("fold == 'all' and site == 'coast'")
    value = results.set_index(["arm", "metric"])["value"]
    ill = np.array(GRADES[:48]) >= 2
    assert value["vendor", "auc"] == pytest.approx(roc_auc_score(ill, VENDOR[:48]))
    assert value["vendor", "specificity"] == pytest.approx((VENDOR[:48][~ill] < 50).mean())
    assert value["fedavg", "auc_minus:vendor"] == pytest.approx(
        value["fedavg", "auc"] - value["vendor", "auc"]
    )
    assert value["second grader"][["sensitivity", "specificity", "kappa"]].tolist() == [0.75, 0.75, 0.5]
    assert value["second grader", "auc"] == pytest.approx(roc_auc_score([0, 1] * 4, SECOND[:8]))
    assert set(results.query("arm == 'second grader'")["n"]) == {64}
    assert "no figures for “note” at north and coast" in page
    assert set(read_results(unwilling.download)["arm"]) == {"fedavg"}

    tables = willing.download / "tables"
    flow = pd.read_csv(tables / "flow.csv").set_index("Images")
    assert flow.loc["Share ungradable", ["north", "coast (external)"]].tolist() == [0, 0.04]
    splits = pd.read_csv(tables / "splits.csv").set_index("Split")
    assert splits[["Images", "Non-referable", "Referable"]].sum().tolist() == [55, 33, 22]
    assert (
        "<b>Board" not in page
        and "Ethics approval, by the study file: <b>Board</b> 7/26." in html.unescape(page)
    )
    stard = pd.read_csv(tables / "stard-ai.csv", dtype=str).set_index("Item")
    assert set(stard.index.str.rstrip("abcd").astype(int)) == set(range(1, 41)) and len(stard) == 48
    assert set(stard.loc[["6", "9", "16a"], "Answered under"]) == {"Methods"}


def test_check_names_odd_values_and_the_intervals_to_expect(sites, tmp_path):
    def check(*columns):
        study = study_of(tmp_path, evaluation={"compare": list(columns)})
        return CliRunner().invoke(main, ["check", str(study), *site_flags(sites), "--no-estimate"])

    said = check("second grader", "vendor")
    assert said.exit_code == 0
    for phrase in ("(3+) that are no grades", "north: has no column 'vendor'", "threshold: NUMBER"):
        assert phrase in said.output
    # Wilson's interval for 85% of 24.
    assert "coast tests 48 patients, 24 of them positive: AUC 0.90 (" in said.output
    assert "sensitivity 0.85 (0.66 to 0.94)" in said.output
    assert "no site has grades or scores in a column 'vender'" in check("vender").output


@pytest.mark.parametrize(
    ("cells", "label_map", "kind", "called"),
    [
        (["0", "1", "2.0", "04"], {}, "grades", [0, 0, 1, 1]),
        (["0", "1", "1", "#N/A"], {}, "scores", [0, 1, 1]),
        (["No", "yes", "", "Yes"], {}, "scores", [0, 1, 1]),
        (["0,2", "0.5", "1", "inf"], {}, "scores", [0, 1, 1]),
        (["Referable", "1", "non_referable", "3"], {}, "grades", [1, 0, 0, 1]),
        (["Mild", "severe", "5", "2"], {"mild": "1", "Severe": "3", "5": "ungradable"}, "grades", [0, 1, 1]),
        (["0", "1", "2", "3"], {"0": "non_referable", "1": "referable"}, "grades", [0, 0, 1, 1]),
        (["3", "50", "-1", "2"], {}, "scores", None),
    ],
)
def test_a_column_is_read_as_what_it_holds(sites, tmp_path, cells, label_map, kind, called):
    data = SiteData(sites["coast"], load_study(write_study(tmp_path)))
    data.manifest = data.manifest.head(4).assign(other=cells)
    scale = None if "referable" in label_map.values() else "icdr"
    data.info = data.info.model_copy(update={"label_map": label_map, "grading_scale": scale})
    found = read_compared(data, ComparedColumn(column="other"))
    assert (found.kind, found.table["called"].tolist() if "called" in found.table else None) == (kind, called)


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        (["evaluation.compare=[a, A]"], "stands twice"),
        (["evaluation.compare=[Label]"], "holds the labels"),
        (["evaluation.compare=[fedavg]"], "is also an arm"),
        (["evaluation.compare=[a]", "privacy.epsilon=3"], "pays for no counts of other columns"),
        (["evaluation.split={column: a}", "privacy.epsilon=3"], "Use stable"),
        (["primary_arm=fedav"], "there is no arm 'fedav'"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, changes, told):
    problems = read_study_file(write_study(tmp_path), changes).problems
    assert any(told in problem.text and not problem.warning for problem in problems)


def test_the_answer_is_about_the_primary_arm_though_another_did_better(tmp_path):
    arms = {"local": {"strategy": "local"}, "weak": {"strategy": "fedavg"}, "strong": {"strategy": "fedprox"}}
    skill, answers = {"local": 1.5, "weak": 0.6, "strong": 3.0}, {}
    for primary in (None, "weak"):
        study = make_study(arms=arms, primary_arm=primary)
        sites = make_sites(study, patients=400, skill=lambda model: skill[model.arm])
        answer = answer_for(open_run(write_run(tmp_path / str(primary), study, sites)), "north")
        answers[primary] = answer.model.arm, answer.verdict, answer.comparison.test.family
    assert answers == {None: ("strong", "mixed", 2), "weak": ("weak", "worse", 1)}
