"""Models trained without a site, and splits that stay."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ocufed.checks.site import site_problems
from ocufed.data.site import SiteData
from ocufed.models.model_file import load_model
from ocufed.report.build import build_report
from ocufed.report.results import read_results
from ocufed.study.loading import WITHOUT_MASKS, load_study, read_study_file
from ocufed.study.planner import plan_study
from ocufed.study.policy import Policy
from ocufed.study.records import SplitSizes
from ocufed.study.workload import Workload
from site_data_prep.tables import read_csv, write_csv
from small_sites import UNMASKED, write_study

ARMS = {
    "head": {"strategy": "linear_probe", "train": {"rounds": 5}},
    "net": {"strategy": "scaffold", "train": {"rounds": 2}},
    "pooled": {"strategy": "pooled", "train": {"rounds": 1}},
}
THREE = ["north", "south", "coast"]
LEAVING = "evaluation.leave_site_out=true"
COLUMN = "evaluation.split={column: part}"


def test_a_model_without_a_site_is_that_of_the_study_without_it(federation, all_sites, tmp_path, monkeypatch):
    monkeypatch.setattr("ocufed.site.results.write_site_page", lambda *given, **named: None)
    settings = {"evaluation": {"operating_point": "sensitivity"}, "privacy": UNMASKED}
    study = write_study(tmp_path, sites=THREE, arms=ARMS, **settings)
    whole, rest = (federation(all_sites, policy={"min_cell": 1}) for _ in range(2))
    record = whole.run(study, LEAVING)
    assert not record.failure
    assert rest.run(study, "sites=[north, south]", "external=[coast]").finished

    results = read_results(whole.download).query("model == 'without:coast' and fold == 'all'")
    assert set(results["site"]) == {"coast"}
    thresholds = set()
    for arm in ARMS:
        ours, info = load_model(whole.download / f"models/{arm}/without-coast-fold-0.safetensors")
        theirs, other = load_model(rest.download / f"models/{arm}/fold-0.safetensors")
        assert all(tensor.equal(theirs[0][name]) for name, tensor in ours[0].items())
        assert (info.finding.threshold, info.trained_at) == (other.finding.threshold, ("north", "south"))
        scores = pd.read_csv(whole.output("coast") / f"scores/{arm}/without-coast-fold-0.csv")
        (auc,) = results.query(f"arm == '{arm}' and metric == 'auc'")["value"]
        assert auc == pytest.approx(roc_auc_score(scores["target"], scores["p_1"]))
        thresholds.add(info.finding.threshold)
    assert thresholds - {0.5}

    plan = plan_study(record.study)
    asked = {
        task
        for site, task, config, _ in whole.answers
        if config.step < len(plan.steps) and plan.stage_at(config.step).without == site
    }
    assert asked == {"score"}
    page = build_report(whole.download).read_text()
    assert "Without coast, tested at coast" in page


@pytest.mark.parametrize(
    ("changes", "told", "warning"),
    [
        (["sites=[north]"], "nobody would train", False),
        ([], "set privacy.secure_aggregation to false", False),
        (["privacy.secure_aggregation=true", "sites=[a, b, c]"], "would be that site's update", False),
        (["privacy.epsilon=3", "arms.fedavg.strategy=linear_probe"], "epsilon again", False),
        (["arms.fedavg.strategy=local"], "has no effect", True),
    ],
)
def test_what_leaving_out_cannot_do_is_said(tmp_path, changes, told, warning):
    problems = read_study_file(write_study(tmp_path), [LEAVING, *changes]).problems
    (problem,) = [each for each in problems if each.where == "evaluation.leave_site_out"]
    assert told in problem.text and problem.warning == warning


def test_a_site_that_requires_masks_refuses_sums_that_differ_by_it(tmp_path):
    study, policy = write_study(tmp_path, sites=THREE), Policy(secure_aggregation=True)
    assert not policy.problems(load_study(study), "north")
    assert "unmasked" in str(*policy.problems(load_study(study, [WITHOUT_MASKS, LEAVING]), "north"))


def test_the_workload_leaves_the_site_out(tmp_path):
    study = load_study(write_study(tmp_path), [LEAVING, WITHOUT_MASKS, "evaluation.operating_point=youden"])
    sizes = {"north": [SplitSizes(train=70, validation=10, test=20)]}
    work = Workload(study, sizes | {"south": [SplitSizes(train=7, validation=1, test=2)]}, [])
    (model,) = [each for each in plan_study(study).models if each.without == "north"]
    assert (work.trained(model.members[0]), work.validated(model.members[0]), work.scored(model)) == (
        7,
        1,
        21,
    )


def edited(site, folder, edit):
    shutil.copytree(site, folder, dirs_exist_ok=True)
    write_csv(folder / "manifest.csv", edit(read_csv(site / "manifest.csv")))
    return folder


def splits(folder, study, fold=0):
    data = SiteData(folder, study)
    return dict(zip(data.rows["patient"], data.split_of_row(fold), strict=True))


@pytest.mark.parametrize("folds", [1, 3])
def test_a_stable_split_outlasts_other_patients_and_labels(all_sites, tmp_path, folds):
    changes = ["evaluation.split=stable", f"evaluation.folds={folds}"]
    study, site = load_study(write_study(tmp_path), changes), all_sites["north"]
    fewer = edited(site, tmp_path / "site", lambda rows: rows.iloc[:12:-1].assign(label="0"))
    before = splits(site, study)
    assert splits(fewer, study).items() < before.items() and len(set(before.values())) == 3
    assert splits(site, study.model_copy(update={"seed": 1})) != before
    tested = sum(np.equal(list(splits(site, study, fold).values()), "test") for fold in range(folds))
    assert folds == 1 or set(tested) == {1}
    usual = load_study(write_study(tmp_path))
    assert not splits(fewer, usual).items() < splits(site, usual).items()


def test_a_private_study_keeps_a_stable_test_set(federation, all_sites, tmp_path):
    arms, hospitals = {"a": {"strategy": "linear_probe", "steps": 1}}, federation()
    study = write_study(tmp_path, arms=arms, privacy={"epsilon": 3}, evaluation={"split": "stable"})
    assert hospitals.run(study).finished
    (path,) = (hospitals.folder / "south").rglob("global-fold-0.csv")
    plain = splits(all_sites["south"], load_study(write_study(tmp_path), ["evaluation.split=stable"]))
    tested = set(pd.read_csv(path).query("split == 'test'")["patient"])
    assert tested == {patient for patient in plain if plain[patient] == "test"} != set()


def with_parts(rows, words=("Test ", "val", "TRAIN", "training", "train")):
    return rows.assign(Part=[words[n % len(words)] for n in pd.factorize(rows["patient"])[0]])


def test_a_column_names_the_splits_and_may_not_change_during_a_run(federation, all_sites, tmp_path):
    site = edited(all_sites["south"], tmp_path / "site", with_parts)
    study, hospitals = (
        write_study(tmp_path, sites=["south"], train={"rounds": 1}),
        federation({"south": site}),
    )
    hospitals.before = lambda site, task, config, data: task != "summarise"
    record = hospitals.run(study, COLUMN)
    assert record.sites["south"].folds == [SplitSizes(train=28, validation=10, test=10, pretrain=28)]
    scores = pd.read_csv(hospitals.output("south") / "scores/fedavg/global-fold-0.csv")
    assert set(read_csv(site / "manifest.csv")["Part"][scores.query("split == 'test'")["case"]]) == {"Test "}

    edited(all_sites["south"], site, lambda rows: with_parts(rows, ("train", "train", "test")))
    assert "column of splits changed" in hospitals.run(study, COLUMN, resume=True).failure
    drawn = list(splits(site, record.study).values())
    assert drawn[2::3] == ["test"] * 8 and "validation" in drawn


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (lambda rows: rows, "no column 'part' for evaluation.split. Its sheet's other columns: note, sex."),
        (lambda rows: with_parts(rows, ("test", "holdout", "train")), "(holdout) other than train"),
        (lambda rows: with_parts(rows, ("test", "NA", "train")), "has 8 patients ("),
        (lambda rows: rows.assign(part=["test"] + ["train"] * 47), "1 patient (Zebulon-id-0) in two splits"),
        (lambda rows: rows.assign(part="train"), "has no test patient"),
    ],
)
def test_a_faulty_column_of_splits_is_named(all_sites, tmp_path, edit, told):
    site, study = (
        edited(all_sites["south"], tmp_path / "site", edit),
        load_study(write_study(tmp_path), [COLUMN]),
    )
    ((_, problem),) = site_problems(study, "south", site, {})
    assert told in problem.text and not problem.warning


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("evaluation.split={colum: a}", "evaluation.split.colum: unknown key. Did you mean 'column'?"),
        ("evaluation.split=fixed", "evaluation.split: 'fixed' is not allowed. It should be 'stratified' or"),
        ("evaluation.compare=[{column: a, treshold: 1}]", "Did you mean 'threshold'?"),
        ("evaluation={split: {column: a}, folds: 3}", "names one test set"),
    ],
)
def test_a_slip_in_the_study_file_is_named(tmp_path, change, told):
    assert told in " ".join(map(str, read_study_file(write_study(tmp_path), [change]).problems))
