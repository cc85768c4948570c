"""DeLong's variance and test, against R's pROC, a naive Obuchowski, and seeded simulations."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, ndtri
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import make_study, run_exchanges, scores_from
from ocufed.evaluation.comparisons import compare, paired_test
from ocufed.evaluation.delong import area, mean_area
from ocufed.evaluation.estimates import Note

# Made-up scores with ties, and what pROC 1.18.0 computes from them.
REFERENCE = Path(__file__).with_name("reference")
TRIALS = 4000


def test_the_exchanges_give_procs_variances_z_and_p():
    table, expected = (
        pd.read_csv(REFERENCE / "delong.csv"),
        json.loads((REFERENCE / "delong.json").read_text()),
    )
    arms = {"b": {"strategy": "local"}, "a": {"strategy": "fedavg"}}
    study = make_study(sites=["north"], external=[], arms=arms)
    scores = scores_from(table["label"], {"a/global": table["score_a"], "b/local:north": table["score_b"]})

    figures = run_exchanges(study, {"north": scores}).sites["north"]
    (comparison,) = compare(study, "north", figures)

    a, b = figures.models["a/global"], figures.models["b/local:north"]
    found = {
        "auc_a": a.pooled.metrics["auc"].value,
        "auc_b": b.pooled.metrics["auc"].value,
        "var_a": a.covariance["a/global"],
        "var_b": b.covariance["b/local:north"],
        "cov": a.covariance["b/local:north"],
        "z": comparison.test.z,
        "p": comparison.test.p,
        "diff_ci": list(comparison.test.interval),
    }
    for name, value in found.items():
        assert value == pytest.approx(expected[name], abs=1e-9, rel=0), name
    auc = expected["auc_a"]
    half = 1.959963984540054 * expected["var_a"] ** 0.5 / (auc * (1 - auc))
    interval = a.pooled.metrics["auc"]
    assert [interval.low, interval.high] == pytest.approx(
        expit(logit(auc) + np.array([-half, half])), abs=1e-9
    )


def test_clustered_variance_is_obuchowskis():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(60), rng.integers(1, 4, 60))
    truth = (rng.random(60) < 0.4)[patient]
    score = np.round(truth + rng.normal(size=60)[patient] + rng.normal(size=len(patient)) * 0.4, 1)

    pairs = np.sign(score[truth][:, None] - score[~truth]) / 2 + 0.5
    expected = 0.0
    for side, placements in ((truth, pairs.mean(axis=1)), (~truth, pairs.mean(axis=0))):
        sums = pd.Series(placements - pairs.mean()).groupby(patient[side]).sum()
        expected += len(sums) / (len(sums) - 1) * (sums**2).sum() / side.sum() ** 2

    found = area(truth, score, patient)
    assert found.value == pytest.approx(roc_auc_score(truth, score), abs=1e-12)
    assert found.variance == pytest.approx(expected, rel=1e-12)


def test_a_second_copy_of_each_eye_narrows_nothing():
    rng = np.random.default_rng(1)
    truth, patient = np.arange(80) < 30, np.arange(80)
    score = truth + rng.normal(size=80)
    twice = area(*(np.tile(each, 2) for each in (truth, score, patient)))
    assert twice.variance == pytest.approx(area(truth, score, patient).variance, rel=1e-12)


def test_the_mean_over_classes_is_scikit_learns():
    rng = np.random.default_rng(2)
    target, probabilities = rng.integers(3, size=90), rng.dirichlet(np.ones(3), 90)
    expected = roc_auc_score(target, probabilities, multi_class="ovr")
    assert mean_area(target, probabilities, np.arange(90)).value == pytest.approx(expected, abs=1e-12)
    assert mean_area(target % 2, probabilities, np.arange(90)) is None


@pytest.mark.parametrize(
    ("cases", "eyes", "shift", "note"),
    [
        (20, 1, 1, None),
        (19, 1, 1, Note.FEW_PATIENTS),
        (19, 2, 1, Note.FEW_PATIENTS),
        (40, 1, 50, Note.SEPARATED),
    ],
)
def test_intervals_are_marked_unreliable(cases, eyes, shift, note):
    patient = np.repeat(np.arange(cases + 50), eyes)
    truth = patient < cases
    found = area(truth, truth * shift + np.random.default_rng(3).normal(size=len(truth)), patient).estimate()
    assert found.note == note
    assert 0 < found.low < found.value <= found.high <= 1


def cohort(cases, controls, eyes):
    """`eyes` is `one`, `two` of one class, or `mixed`, where a fifth of the cases have one healthy eye."""
    patient = np.repeat(np.arange(cases + controls), 1 if eyes == "one" else 2)
    truth = patient < cases
    if eyes == "mixed":
        truth[: 2 * cases : 10] = False
    return truth, patient


def noise(rng, patient):
    """Of variance 1, with a correlation of 0.7 between a patient's eyes."""
    return 0.7**0.5 * rng.normal(size=patient[-1] + 1)[patient] + 0.3**0.5 * rng.normal(size=len(patient))


@pytest.mark.parametrize("eyes", ["one", "two", "mixed"])
@pytest.mark.parametrize(("cases", "controls", "auc"), [(50, 30, 0.95), (200, 200, 0.8)])
def test_intervals_cover_the_true_auc(cases, controls, auc, eyes):
    rng, (truth, patient) = np.random.default_rng(0), cohort(cases, controls, eyes)
    shift = truth * 2**0.5 * ndtri(auc)
    found = [area(truth, shift + noise(rng, patient), patient).estimate() for _ in range(TRIALS)]
    coverage = np.mean([each.low <= auc <= each.high for each in found])
    print(f"coverage {cases}/{controls}, AUC {auc}, {eyes}: {coverage:.1%}")
    assert 0.93 <= coverage <= 0.97


def test_ignoring_patients_would_cover_too_seldom():
    rng, (truth, patient) = np.random.default_rng(0), cohort(200, 200, "two")
    shift, each_alone = truth * 2**0.5 * ndtri(0.8), np.arange(len(truth))
    found = [area(truth, shift + noise(rng, patient), each_alone).estimate() for _ in range(1000)]
    coverage = np.mean([each.low <= 0.8 <= each.high for each in found])
    print(f"coverage with eyes taken as independent: {coverage:.1%}")
    assert coverage < 0.9


@pytest.mark.parametrize("eyes", ["one", "two"])
@pytest.mark.parametrize(("cases", "controls", "auc", "least"), [(50, 30, 0.95, 0.02), (200, 200, 0.8, 0.04)])
def test_a_true_null_is_rejected_about_one_time_in_twenty(cases, controls, auc, least, eyes):
    """With few errors to count, as at 0.95, DeLong's test is known to be cautious."""
    rng, (truth, patient) = np.random.default_rng(0), cohort(cases, controls, eyes)
    rejected = 0
    for _ in range(TRIALS):
        shared = truth * 2**0.5 * ndtri(auc) + 0.5**0.5 * noise(rng, patient)
        a, b = (area(truth, shared + 0.5**0.5 * noise(rng, patient), patient) for _ in range(2))
        gap = a.influence - b.influence
        test = paired_test(a.value - b.value, gap @ gap, 1)
        rejected += bool(test and test.p < 0.05)
    print(f"rejected {cases}/{controls}, AUC {auc}, {eyes}: {rejected / TRIALS:.1%}")
    assert least <= rejected / TRIALS <= 0.06
