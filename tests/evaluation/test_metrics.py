"""Every metric against another library, and its interval against a closed form or a simulation."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest, chi2
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from ocufed.evaluation.estimates import Note, proportion
from ocufed.evaluation.metrics import METRICS, class_accuracy, class_auc
from ocufed.evaluation.overall import heterogeneity
from ocufed.evaluation.scores import Sample


def sample_of(target, probabilities, patient=None, positive=(1,)):
    size = len(target)
    return Sample(
        case=np.arange(size),
        fold=np.zeros(size, int),
        patient=np.arange(size) if patient is None else patient,
        target=np.asarray(target, int),
        probabilities=np.asarray(probabilities, float),
        threshold=np.full(size, 0.5),
        positive=positive,
    )


def binary(target, score, patient=None):
    return sample_of(target, np.column_stack([1 - np.asarray(score), score]), patient)


def graded(rng, patients):
    """Five grades, and two eyes a patient that are much alike."""
    patient = np.repeat(np.arange(patients), 2)
    target = rng.choice(5, patients, p=[0.35, 0.2, 0.2, 0.15, 0.1])[patient]
    seen = target + 0.9 * rng.normal(size=patients)[patient] + 0.4 * rng.normal(size=len(patient))
    weights = np.exp(-0.6 * (seen[:, None] - np.arange(5)) ** 2)
    return sample_of(target, weights / weights.sum(axis=1, keepdims=True), patient, (2, 3, 4))


def test_values_equal_scikit_learns():
    s = graded(np.random.default_rng(0), 200)
    truth, score = s.target >= 2, s.probabilities[:, 2:].sum(axis=1)
    called, grade, x = score >= 0.5, s.probabilities.argmax(axis=1), logit(np.clip(score, 1e-7, 1 - 1e-7))
    expected = {
        "auc": sk.roc_auc_score(truth, score),
        "average_precision": sk.average_precision_score(truth, score),
        "accuracy": sk.accuracy_score(s.target, grade),
        "sensitivity": sk.recall_score(truth, called),
        "specificity": sk.recall_score(~truth, ~called),
        "precision": sk.precision_score(truth, called),
        "npv": sk.precision_score(~truth, ~called),
        "f1": sk.f1_score(truth, called),
        "referable_accuracy": sk.accuracy_score(truth, called),
        "kappa": sk.cohen_kappa_score(s.target, grade, weights="quadratic"),
        "brier": sk.brier_score_loss(truth, score),
        "calibration_intercept": brentq(lambda a: (truth - expit(x + a)).sum(), -9, 9, xtol=1e-12),
        "calibration_slope": LogisticRegression(C=1e12, tol=1e-12).fit(x[:, None], truth).coef_[0, 0],
    }
    ill, highest = truth.reshape(-1, 2).any(axis=1), score.reshape(-1, 2).max(axis=1)
    referred = highest >= 0.5
    expected |= {
        "patient_auc": sk.roc_auc_score(ill, highest),
        "patient_accuracy": sk.accuracy_score(ill, referred),
        "patient_sensitivity": sk.recall_score(ill, referred),
        "patient_specificity": sk.recall_score(~ill, ~referred),
        "patient_precision": sk.precision_score(ill, referred),
        "patient_npv": sk.precision_score(~ill, ~referred),
        "patient_f1": sk.f1_score(ill, referred),
    }
    assert set(expected) == set(METRICS)
    for name, value in expected.items():
        found = METRICS[name].compute(s)
        assert found.value == pytest.approx(value, abs=1e-6 if name == "calibration_slope" else 1e-10), name
        assert found.low < found.value < found.high, name
    recalls = sk.recall_score(s.target, grade, average=None)
    for k in range(5):
        assert class_accuracy(s, k).value == pytest.approx(recalls[k])
        assert class_auc(s, k).value == pytest.approx(sk.roc_auc_score(s.target == k, s.probabilities[:, k]))


def test_average_precision_with_ties():
    rng = np.random.default_rng(1)
    truth = rng.random(100) < 0.3
    score = np.round(expit(truth + rng.normal(size=100)), 1)
    found = METRICS["average_precision"].compute(binary(truth, score))
    assert found.value == pytest.approx(sk.average_precision_score(truth, score), abs=1e-12)


def test_every_interval_covers_its_true_value_with_correlated_eyes():
    rng, trials = np.random.default_rng(0), 600
    population = graded(rng, 150_000)
    true = {name: metric.compute(population).value for name, metric in METRICS.items()}
    covered = dict.fromkeys(METRICS, 0)
    for _ in range(trials):
        s = graded(rng, 150)
        for name, metric in METRICS.items():
            found = metric.compute(s)
            covered[name] += found.low <= true[name] <= found.high
    coverage = {name: round(count / trials, 3) for name, count in covered.items()}
    print("coverage", coverage)
    assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage


@pytest.mark.parametrize("hits", [0, 1, 17, 40])
@pytest.mark.parametrize("eyes", [1, 2])
def test_a_proportion_has_wilsons_interval_for_its_patients(hits, eyes):
    patient = np.repeat(np.arange(40), eyes)
    found = proportion(patient < hits, patient, Note.NO_POSITIVES)
    assert (found.low, found.high) == pytest.approx(binomtest(hits, 40).proportion_ci(method="wilson"))


@pytest.mark.parametrize(
    ("target", "score", "metric", "note"),
    [
        ([0, 0, 0], [0.1, 0.6, 0.3], "auc", Note.MISSING_CLASS),
        ([1, 1, 1], [0.1, 0.6, 0.3], "average_precision", Note.MISSING_CLASS),
        ([0, 0, 0], [0.1, 0.6, 0.3], "sensitivity", Note.NO_POSITIVES),
        ([1, 1, 1], [0.1, 0.6, 0.3], "specificity", Note.NO_NEGATIVES),
        ([0, 1, 0], [0.1, 0.4, 0.3], "precision", Note.NONE_CALLED_POSITIVE),
        ([0, 1, 0], [0.5, 0.9, 0.7], "npv", Note.NONE_CALLED_NEGATIVE),
        ([0, 0, 0], [0.1, 0.4, 0.3], "f1", Note.NO_POSITIVES),
        ([1, 1, 1], [0.1, 0.6, 0.3], "kappa", Note.MISSING_CLASS),
        ([0, 1, 0], [0.1, 0.6, 0.3], "calibration_slope", Note.NO_FIT),
        ([0, 0, 0], [0.1, 0.6, 0.3], "calibration_intercept", Note.MISSING_CLASS),
    ],
)
def test_an_undefined_figure_is_empty_with_its_reason(target, score, metric, note):
    found = METRICS[metric].compute(binary(target, score))
    assert (found.value, found.low, found.high, found.note) == (None, None, None, note)


@pytest.mark.filterwarnings("error")
def test_tiny_saturated_and_tied_samples_give_a_figure_or_a_reason():
    rng = np.random.default_rng(0)
    for _ in range(400):
        size = int(rng.integers(1, 14))
        score = expit(rng.normal(size=size) * rng.choice([0, 1e-6, 1, 12, 200]) + rng.choice([-30, 0, 30]))
        s = binary(rng.random(size) < rng.random(), score, rng.integers(size, size=size))
        for name, metric in METRICS.items():
            found = metric.compute(s)
            assert found.value is not None or found.note, name
            assert found.low is None or found.low <= found.value <= found.high, name


def test_heterogeneity_by_hand():
    # Logits of 1 and 3, each of variance 0.25, give Q = 8.
    aucs = expit(np.array([1.0, 3.0]))
    found = heterogeneity(aucs, 0.25 * (aucs * (1 - aucs)) ** 2)
    assert (found.i_squared, found.p) == pytest.approx((7 / 8, chi2.sf(8, 1)))
    assert heterogeneity(np.array([0.8, 0.8]), np.array([0.01, 0.01])).i_squared == 0
    assert heterogeneity(np.array([0.8, 1.0]), np.array([0.01, 0.0])) is None
