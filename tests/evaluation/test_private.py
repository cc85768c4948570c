"""Statistics under differential privacy: what one patient can change, and how well the intervals hold."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from evaluation.random_federations import Clinic, private_threshold_trials, private_trials
from evaluation.synthetic_scores import gathered, make_sites, make_study, run_private
from ocufed.errors import OcufedError
from ocufed.evaluation.comparisons import compare
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.private import HISTOGRAM_LENGTH, NoisedCounts, histogram, private_operating_point
from ocufed.evaluation.record import Evaluation
from ocufed.study.schema import EvaluationSettings

KEY = "fedavg/global"
FEDAVG = {"fedavg": {"strategy": "fedavg"}}


def test_one_patient_moves_the_histogram_by_at_most_1_and_can_reach_it():
    rng, moves = np.random.default_rng(0), []
    for _ in range(40):
        patient = np.repeat(np.arange(8), rng.choice([1, 2, 3, 50], 8))
        truth = rng.random(len(patient)) < rng.choice([0, 0.5, 1])
        score = expit(rng.normal(size=len(patient)) * rng.choice([0, 2, 1000]))
        threshold = rng.choice([None, 0.013, 0.5, 0.9])
        whole = histogram(truth, score, patient, threshold)
        for kept in (patient != who for who in range(8)):
            moves.append(
                np.linalg.norm(whole - histogram(truth[kept], score[kept], patient[kept], threshold))
            )
    assert max(moves) == pytest.approx(1, abs=1e-12)


def test_a_site_without_patients_sends_a_vector_of_the_same_length():
    assert histogram(np.array([], bool), np.array([]), np.array([], str)).tolist() == [0] * HISTOGRAM_LENGTH


def test_each_patient_counts_once_and_a_score_at_the_threshold_is_positive():
    truth, score = np.array([1, 1, 1, 1, 0, 0], bool), np.array([0.3, 0.29, 0.1, 0.9, 0.2, 0.8])
    found = NoisedCounts.of([histogram(truth, score, list("aaabcc"), 0.3)], [0.0]).figures()
    assert found["sensitivity"].value == pytest.approx((1 / 3 + 1) / 2)
    assert found["specificity"].value == pytest.approx(1 / 2)


def test_without_noise_the_figures_are_those_of_the_gathered_scores():
    study = make_study(arms=FEDAVG, evaluation={"operating_point": "sensitivity"})
    sites = make_sites(study, patients=900)
    evaluation = run_private(study, sites, sigma=0)
    rows = {site: gathered(sites[site], "fedavg", "global") for site in study.all_sites}
    truth, score = (np.concatenate([rows[site][c] for site in study.sites]) for c in ("target", "p_1"))
    found, threshold = evaluation.overall[KEY], evaluation.threshold("fedavg", "global", 0, "west")
    assert found.sites == ["north", "south"] and threshold != 0.5
    assert found.auc.value == pytest.approx(roc_auc_score(truth, score), abs=0.003)
    assert found.sensitivity.value == pytest.approx((score[truth == 1] >= threshold).mean())
    assert found.specificity.value == pytest.approx((score[truth == 0] < threshold).mean())
    west = evaluation.sites["west"].models[KEY].pooled.metrics["auc"].value
    assert west == pytest.approx(roc_auc_score(rows["west"]["target"], rows["west"]["p_1"]), abs=0.003)


@pytest.mark.parametrize(
    ("clinics", "sigma"),
    [
        ([Clinic(60, eyes=2)], 2),
        ([Clinic(60, skill=4)], 2),
        ([Clinic(110, shift=shift) for shift in (-1, 0, 1)], 3),
        ([Clinic(1200, skill=2.5, scale=0.3, shift=-3)], 3),
    ],
)
def test_the_intervals_cover_the_truth(clinics, sigma):
    found = private_trials(clinics, sigma, 400, np.random.default_rng(0))
    assert (found["given"] > 0.9).all() and (found["coverage"] >= 0.93).all()
    assert (found["width"] < 0.52).all()


def test_a_figure_that_the_noise_only_sometimes_lets_through_covers_too():
    found = private_trials([Clinic(120)], 10, 1000, np.random.default_rng(0)).loc["sensitivity"]
    assert 0.1 < found["given"] < 0.4 and found["coverage"] >= 0.93


def test_intervals_that_ignored_the_noise_would_not_cover():
    rng, clinic, held = np.random.default_rng(0), Clinic(100), []
    for _ in range(100):
        noised = histogram(*clinic.draw(rng)) + 3 * rng.normal(size=HISTOGRAM_LENGTH)
        found = NoisedCounts.of([noised], [0.0]).figures()["sensitivity"]
        held.append(found.low <= clinic.rates(0.5)[0] <= found.high)
    assert np.mean(held) < 0.85


def test_what_the_noise_or_the_grid_drowns_is_withheld():
    rng = np.random.default_rng(0)

    def figures(clinic):
        return NoisedCounts.of(
            [histogram(*clinic.draw(rng)) + 2 * rng.normal(size=HISTOGRAM_LENGTH)], [2]
        ).figures()

    found = figures(Clinic(200, prevalence=0))
    assert found["auc"] == found["sensitivity"] == Estimate(note=Note.NOISE)
    assert found["specificity"].value is not None
    assert figures(Clinic(500, scale=0.01, shift=300))["auc"] == Estimate(note=Note.COARSE_BINS)


def test_thresholds_aim_at_the_target_and_never_call_everyone_positive():
    rng = np.random.default_rng(0)
    rates = private_threshold_trials([Clinic(150)] * 3, 2, 100, rng)
    assert len(rates) == 100 and np.median(rates[:, 0]) == pytest.approx(0.9, abs=0.02)
    assert rates[:, 1].min() > 0.2
    settings = EvaluationSettings(operating_point="youden")
    found = private_operating_point([2 * rng.normal(size=HISTOGRAM_LENGTH)], [2], settings)
    assert (found.threshold, found.problem) == (0.5, "no_validation")


@pytest.mark.parametrize(("rule", "expected"), [("youden", (0.82, 0.82)), ("specificity", (0.7, 0.9))])
def test_the_other_rules_find_the_true_point(rule, expected):
    clinic = Clinic(20000)
    counts = histogram(*clinic.draw(np.random.default_rng(0)))
    found = private_operating_point([counts], [2], EvaluationSettings(operating_point=rule))
    assert clinic.rates(found.threshold) == pytest.approx(expected, abs=0.05)


def test_all_else_is_marked_as_not_released():
    study = make_study(
        arms=FEDAVG | {"prox": {"strategy": "fedprox"}}, task={"images": "fundus", "labels": "grades"}
    )
    evaluation = run_private(study, make_sites(study, patients=600))
    assert evaluation.private and Evaluation.model_validate_json(evaluation.model_dump_json()) == evaluation
    site = evaluation.sites["north"]
    figures = site.models[KEY].pooled
    assert (site.cohort, figures.size, site.models[KEY].confusion) == (None, None, None)
    released = {name for name, found in figures.metrics.items() if found != Estimate(note=Note.PRIVATE)}
    assert released == {"auc", "sensitivity", "specificity"}
    assert [(each.test, each.note) for each in compare(study, "north", site)] == [(None, Note.PRIVATE)]


@pytest.mark.parametrize("vector", [np.zeros(5), np.full(HISTOGRAM_LENGTH, np.nan)])
def test_a_malformed_histogram_is_refused(vector):
    with pytest.raises(OcufedError, match="finite numbers"):
        NoisedCounts.of([vector], [2])


def test_the_grid_ranks_the_scores_of_a_head_that_is_too_sure():
    random = np.random.default_rng(0)
    truth = random.random(4000) < 0.4
    odds = 6 * (random.normal(size=4000) + 2.4 * truth) - 7
    counts = NoisedCounts.of([histogram(truth, expit(odds), np.arange(4000), expit(-7))], [0])
    assert counts.auc().value == pytest.approx(roc_auc_score(truth, odds), abs=0.005)
