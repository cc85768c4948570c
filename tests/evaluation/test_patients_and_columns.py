"""Figures by patient, the cases in each split, other graders, and the intervals to expect."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri
from scipy.stats import chi2
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from evaluation.synthetic_scores import (
    auc_within_folds,
    gathered,
    make_sites,
    make_study,
    run_exchanges,
    scores_from,
)
from ocufed.checks.precision import expected_figures
from ocufed.data.compared import Reading
from ocufed.evaluation.compared import mcnemar
from ocufed.evaluation.comparisons import paired_test
from ocufed.evaluation.delong import area
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.metrics import kappa
from ocufed.evaluation.private import NoisedCounts, histogram

KEY = "fedavg/global"
FEDAVG = {"fedavg": {"strategy": "fedavg"}}
ALONE = make_study(sites=["north"], external=[], arms=FEDAVG)


def site_of(target, patient=None, splits=(), readings=(), **columns):
    score = expit(2 * np.asarray(target) - 1 + np.random.default_rng(0).normal(size=len(target)))
    scores = scores_from(target, {KEY: score}, patient, **columns)
    scores = replace(scores, splits=[pd.Series(each) for each in splits], readings=list(readings))
    return run_exchanges(ALONE, {"north": scores}).sites["north"], score


@pytest.mark.parametrize("labels", ["referable", "grades"])
def test_a_patient_is_positive_if_any_eye_is_and_has_the_highest_score(labels):
    task, evaluation = {"images": "fundus", "labels": labels}, {"folds": 2, "operating_point": "youden"}
    study = make_study(arms=FEDAVG, task=task, evaluation=evaluation)
    sites = make_sites(study, patients=200)
    found = run_exchanges(study, sites, min_cell=1)
    for site in ("north", "west"):
        rows = gathered(sites[site], "fedavg", "global")
        score = rows["p_1"] if labels == "referable" else rows[["p_2", "p_3", "p_4"]].sum(axis=1)
        rows = rows.assign(score=score, ill=rows["label"].astype(int) >= 2)
        people = rows.groupby(["fold", "patient"], as_index=False)[["score", "ill"]].max()
        called = people["score"] >= [found.threshold("fedavg", "global", k, site) for k in people["fold"]]
        ill, figures = people["ill"], found.sites[site].models[KEY]
        ours = {name: each.value for name, each in figures.pooled.metrics.items()}
        assert ours["patient_auc"] == pytest.approx(auc_within_folds(people, "ill", "score"))
        assert ours["patient_sensitivity"] == pytest.approx(called[ill].mean())
        assert ours["patient_specificity"] == pytest.approx(1 - called[~ill].mean())
        assert ours["patient_precision"] == pytest.approx(ill[called].mean())
        assert ours["patient_auc"] != pytest.approx(ours["auc"])
        first = people.query("fold == 0")
        expected = roc_auc_score(first["ill"], first["score"])
        assert figures.folds[0].metrics["patient_auc"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("second_eyes", "note"),
    [
        ([], None),
        ([0, 2], Note.FEW_WITH_SEVERAL),
        ([0, 2, 4, 6, 8], None),
        ([0, 2, 4, 6, 8, 1], Note.FEW_WITH_SEVERAL),
        (range(40), None),
    ],
)
def test_the_two_units_do_not_differ_by_a_few_patients_second_eyes(second_eyes, note):
    patient = np.array([*range(40), *second_eyes])
    metrics = site_of(patient % 2, patient)[0].models[KEY].pooled.metrics
    assert metrics["patient_sensitivity"].note == note and metrics["sensitivity"].value is not None
    assert all((each.value is None) == bool(note) for name, each in metrics.items() if "patient_" in name)


def test_few_patients_without_disease_in_either_eye_are_not_scored():
    target = np.column_stack([np.arange(30) > 2, np.arange(30) > 19]).reshape(-1).astype(int)
    metrics = site_of(target, np.arange(60) // 2)[0].models[KEY].pooled.metrics
    assert metrics["patient_specificity"].note == Note.SMALL_CLASS and metrics["specificity"].value


@pytest.mark.parametrize(
    ("validation", "test", "told"),
    [
        (10, 20, {"train": [35, 35], "validation": [5, 5], "test": [10, 10]}),
        (8, 20, {"train validation": [40, 40], "test": [10, 10]}),
        (8, 8, {}),
    ],
)
def test_the_cases_in_each_split_leave_no_small_group(validation, test, told):
    split = ["validation"] * validation + ["test"] * test + ["train"] * (100 - validation - test)
    cells = [cell for fold in site_of(np.arange(100) % 2, splits=[split])[0].splits for cell in fold]
    assert {" ".join(c.values): c.by_outcome and [n.images for n in c.by_outcome] for c in cells} == told


def test_a_split_that_is_nearly_a_camera_is_withheld():
    split = ["test"] * 38 + ["validation"] * 20 + ["train"] * 42
    assert site_of(np.arange(100) % 2, splits=[split], camera=["A"] * 40 + ["B"] * 60)[0].splits == []


def grader(target, missing=()):
    said = pd.Series(np.where(np.arange(len(target)) % 9, target, 1 - target)).drop(list(missing))
    table = pd.DataFrame({"score": said.astype(float), "called": said > 0, "predicted": said})
    return Reading("grades", None, table, [])


def test_a_column_meets_the_model_on_the_images_that_have_a_value():
    target = np.arange(200) % 2
    reading = grader(target, range(20))
    site, score = site_of(target, readings=[reading])
    (found,), truth, score, said = (
        site.compared,
        target[20:] > 0,
        score[20:],
        reading.table["called"].to_numpy(),
    )
    own, pairing, called = found.figures.metrics, found.models[KEY], score >= 0.5
    assert found.figures.size.images == 180
    assert own["sensitivity"].value == pytest.approx(said[truth].mean())
    assert own["kappa"].value == pytest.approx(cohen_kappa_score(said, truth))
    assert pairing.kappa.value == pytest.approx(cohen_kappa_score(said, called))
    gain = roc_auc_score(truth, score) - roc_auc_score(truth, said)
    assert pairing.differences["auc"].value == pytest.approx(gain)

    wins, losses = (~called & said)[~truth].sum(), (called & ~said)[~truth].sum()
    ours = pairing.differences["specificity"]
    assert ours.value == pytest.approx((wins - losses) / 90) != 0
    expected = chi2.sf((wins - losses) ** 2 / (wins + losses), 1)
    assert paired_test(ours.value, ours.variance, 1).p == pytest.approx(expected)

    # The same scores as a second model get the test that is checked against pROC.
    study = make_study(sites=["north"], external=[], arms=FEDAVG | {"b": {"strategy": "fedavg"}})
    both = scores_from(truth, {KEY: score, "b/global": said.astype(float)})
    a, b = (each.covariance for each in run_exchanges(study, {"north": both}).sites["north"].models.values())
    assert pairing.differences["auc"].variance == pytest.approx(a[KEY] + b["b/global"] - 2 * a["b/global"])


def test_mcnemars_test_holds_its_level_with_two_like_eyes():
    rng, patient, rejected = np.random.default_rng(0), np.arange(200) // 2, []
    for _ in range(1000):
        first, second = (rng.random((2, 100)) < 0.8)[:, patient]
        found = mcnemar(first, second, patient)
        rejected.append(paired_test(found.value, found.variance, 1).p < 0.05)
    assert 0.03 < np.mean(rejected) < 0.07


def test_an_interval_of_a_difference_stays_within_what_is_possible():
    found = mcnemar(np.zeros(8, bool), np.ones(8, bool), np.arange(8))
    low, high = paired_test(found.value, found.variance, 1).interval
    assert (low, found.note) == (-1, Note.FEW_DISAGREE) and high < 0


def test_kappa_of_unordered_classes_has_no_weights():
    first, second = np.random.default_rng(0).integers(3, size=(2, 90))
    second[:40] = first[:40]
    assert kappa(first, second, np.arange(90), False).value == pytest.approx(cohen_kappa_score(first, second))


def test_no_two_sets_of_compared_images_differ_by_a_few_patients():
    target, sex = np.arange(100) % 2, ["F"] * 50 + ["M"] * 50
    missing = [[0, 1], range(20), range(21), range(52), range(96)]
    site, _ = site_of(target, readings=[*(grader(target, each) for each in missing), None], sex=sex)
    # Against all the test images; nothing; the column before; the men. Each class must differ by five.
    assert [each and each.figures.size.patients for each in site.compared] == [86, 80, 57, 37, None, None]


def test_a_site_with_three_positives_tells_only_a_columns_accuracy():
    target = (np.arange(50) < 3).astype(int)
    (found,) = site_of(target, readings=[grader(target)])[0].compared
    assert [name for name, each in found.figures.metrics.items() if each.value is not None] == ["accuracy"]
    pairing = found.models[KEY]
    told = [*pairing.metrics.values(), *pairing.differences.values(), pairing.kappa]
    assert {each.value for each in told} == {None}


@pytest.mark.parametrize(("cases", "others", "sigma"), [(30, 120, None), (200, 200, None), (150, 450, 2.0)])
def test_the_expected_interval_is_as_wide_as_those_that_come(cases, others, sigma):
    rng, truth, widths = np.random.default_rng(0), np.arange(cases + others) < cases, []
    for _ in range(100):
        score = expit(rng.normal(size=len(truth)) + (truth - 0.5) * np.sqrt(2) * ndtri(0.9))
        found = area(truth, score, np.arange(len(truth))).estimate()
        if sigma:
            exact = histogram(truth, score, np.arange(len(truth)))
            found = NoisedCounts.of([exact + sigma * rng.normal(size=len(exact))], [sigma]).auc()
        widths.append(found.high - found.low)
    expected = expected_figures(cases, others, sigma)["auc"]
    assert expected.high - expected.low == pytest.approx(np.median(widths), rel=0.1)
