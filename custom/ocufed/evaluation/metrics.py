"""The metrics and their table. A line in `METRICS` puts a new one in every message, table and file."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ocufed.evaluation.delong import Area, area
from ocufed.evaluation.estimates import (
    NO_VARIANCE,
    Bools,
    Estimate,
    Floats,
    Ints,
    Note,
    Z,
    clustered_variance,
    count_patients,
    on_logit_scale,
    on_own_scale,
    proportion,
)
from ocufed.evaluation.scores import Sample
from ocufed.study.classes import Classes

# Single precision rounds a probability to 1 about here, and the logit of 1 is infinite.
SMALLEST_PROBABILITY = 1e-7
NEWTON_STEPS = 100
PATIENTS = "patients"
RELIABLE_POSITIVES_A_FOLD = 20


def average_precision(truth: Bools, score: Floats, patient: Ints, model: Ints | None = None) -> Estimate:
    """Return the mean, over the positive images, of the precision at each one's score.

    `model` numbers the model that gave each score, and a precision is that among the same model's scores.
    """
    model = np.zeros(len(truth), dtype=int) if model is None else model
    precision, on_others = np.zeros((2, len(truth)))
    counted, models = np.zeros_like(truth), 0
    for own in (model == number for number in np.unique(model)):
        if truth[own].any() and not truth[own].all():
            precision[own], on_others[own] = _precisions(truth[own], score[own])
            counted[own], models = truth[own], models + 1
    if not models:
        return Estimate(note=Note.MISSING_CLASS)
    value = float(precision[counted].mean())
    influence = (counted * (precision - value) + on_others) / counted.sum()
    found = on_logit_scale(value, clustered_variance(influence, patient), count_patients(patient[counted]))
    # A positive image counts in its own precision, which raises the figure of a small fold.
    is_raised = models > 1 and counted.sum() < RELIABLE_POSITIVES_A_FOLD * models
    return found.model_copy(update={"note": Note.SMALL_FOLDS}) if is_raised else found


def _precisions(truth: Bools, score: Floats) -> tuple[Floats, Floats]:
    """Return the precision at each image's score, and the image's influence on the positives' precisions."""
    # Imported here, since the server and a hospital's idle process read this table and compute nothing.
    from sklearn.metrics import precision_recall_curve

    _, rank = np.unique(score, return_inverse=True)
    positives = np.bincount(rank, truth)
    called = np.cumsum(np.bincount(rank)[::-1])[::-1]
    precision = precision_recall_curve(truth, score)[0][:-1]  # at each distinct score, lowest first
    # An image moves the precision at every positive image that scores no higher than it does.
    on_others = truth * np.cumsum(positives / called)[rank] - np.cumsum(positives * precision / called)[rank]
    return precision[rank], on_others


def kappa(target: Ints, predicted: Ints, patient: Ints, ordered: bool = True) -> Estimate:
    """Return Cohen's (1968) kappa, with quadratic weights if the classes are ordered.

    The interval comes from the delta method, on Fisher's z scale.
    """
    if np.ptp(target) == 0:
        return Estimate(note=Note.MISSING_CLASS)
    classes = np.arange(max(target.max(), predicted.max()) + 1)
    weights = np.subtract.outer(classes, classes) ** 2.0 if ordered else 1 - np.eye(len(classes))
    observed = weights[target, predicted]
    # The disagreement that chance gives each image's true class, and each image's predicted class.
    of_target = weights[:, predicted].mean(axis=1)[target]
    of_predicted = weights[:, target].mean(axis=1)[predicted]
    chance = of_target.mean()
    ratio = observed.mean() / chance
    value = float(1 - ratio)
    influence = ratio * (of_target + of_predicted - 2 * chance) - (observed - observed.mean())
    variance = clustered_variance(influence / (chance * len(target)), patient)
    if abs(value) >= 1 or variance < NO_VARIANCE:
        return Estimate(value=value, note=Note.NO_SPREAD)
    half = Z * np.sqrt(variance) / (1 - value**2)
    low, high = np.tanh(np.arctanh(value) + np.array([-half, half]))
    return Estimate(value=value, low=float(low), high=float(high))


def brier(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    """Return the Brier score: the mean squared difference between the score and the truth."""
    error = (score - truth) ** 2
    value = float(error.mean())
    variance = clustered_variance((error - value) / len(error), patient)
    return on_logit_scale(value, variance, count_patients(patient))


def calibration_intercept(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    """Return Cox's (1958) intercept, with the slope held at 1. Above 0, the scores are too low."""
    if truth.all() or not truth.any():
        return Estimate(note=Note.MISSING_CLASS)
    return _last_coefficient(truth, np.ones((len(truth), 1)), _log_odds(score), patient)


def calibration_slope(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    """Return the slope of the truth on the scores' log-odds. Below 1, the scores are too extreme."""
    if truth.all() or not truth.any():
        return Estimate(note=Note.MISSING_CLASS)
    x = _log_odds(score)
    if x[truth].min() >= x[~truth].max() or x[truth].max() <= x[~truth].min():
        return Estimate(note=Note.NO_FIT)
    return _last_coefficient(truth, np.column_stack([np.ones(len(x)), x - x.mean()]), 0 * x, patient)


def _log_odds(score: Floats) -> Floats:
    return logit(np.clip(score, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))


def _last_coefficient(truth: Bools, design: Floats, offset: Floats, patient: Ints) -> Estimate:
    """Return the last coefficient of a logistic regression, with a sandwich interval.

    scikit-learn's regression has neither a sandwich variance nor an offset.
    """

    def loss(coefficients: Floats) -> float:
        linear = offset + design @ coefficients
        return float(np.sum(np.logaddexp(0, linear) - truth * linear))

    coefficients = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEPS):
        fitted = expit(offset + design @ coefficients)
        information = design.T @ (design * (fitted * (1 - fitted))[:, None])
        influence = (design * (truth - fitted)[:, None]) @ np.linalg.pinv(information)
        step = influence.sum(axis=0)
        if np.abs(step).max() < 1e-7 * (1 + np.abs(coefficients).max()):
            value = float(coefficients[-1] + step[-1])
            return on_own_scale(value, clustered_variance(influence[:, -1], patient))
        # Newton's step overshoots when the scores are far from calibrated.
        step /= max(1, np.abs(design @ step).max() / 10)
        before = loss(coefficients)
        while loss(coefficients + step) > before + 1e-9:
            step /= 2
        coefficients += step
    return Estimate(note=Note.NO_FIT)


def _always(classes: Classes) -> bool:
    return True


def _has_score(classes: Classes) -> bool:
    return bool(classes.positive)


def _has_grades(classes: Classes) -> bool:
    return bool(classes.positive) and len(classes.names) > 2


@dataclass(frozen=True)
class Metric:
    """How one metric is computed, where it is shown, and when it is withheld."""

    title: str
    compute: Callable[[Sample], Estimate]
    applies: Callable[[Classes], bool] = _has_score
    by_outcome: bool = True
    """Whether the metric reveals how many patients are positive, and is withheld where those are few."""
    in_subgroups: bool = False
    ranks: bool = False
    """Whether it compares images with each other, and so rests only on folds that have both outcomes."""
    cells: int = 1
    """The fewest patients that the metric needs, as a multiple of the minimum cell size."""
    section: str = "performance"
    """The report's table that shows the metric: `performance`, `patients` or `calibration`."""


def _auc(found: Area | None) -> Estimate:
    return found.estimate() if found else Estimate(note=Note.MISSING_CLASS)


def _right_among(s: Sample, chosen: Bools, if_empty: Note) -> Estimate:
    """Return the share of the chosen images that the model calls rightly."""
    return proportion((s.called == s.truth)[chosen], s.patient[chosen], if_empty)


def _f1(s: Sample) -> Estimate:
    """Return F1 as 2J / (1 + J), where J = TP / (TP + FP + FN) is a share and so has Wilson's interval."""
    j = _right_among(s, s.truth | s.called, Note.NO_POSITIVES)
    if j.value is None or j.low is None or j.high is None:
        return j
    value, low, high = (2 * share / (1 + share) for share in (j.value, j.low, j.high))
    return Estimate(value=value, low=low, high=high)


METRICS: dict[str, Metric] = {
    "auc": Metric("AUC", lambda s: _auc(s.area), _always, in_subgroups=True, ranks=True),
    "average_precision": Metric(
        "Average precision", lambda s: average_precision(s.truth, s.score, s.patient, s.model), ranks=True
    ),
    "accuracy": Metric(
        "Accuracy",
        lambda s: proportion(s.predicted == s.target, s.patient, Note.SMALL_GROUP),
        _always,
        by_outcome=False,
        in_subgroups=True,
    ),
    "sensitivity": Metric(
        "Sensitivity", lambda s: _right_among(s, s.truth, Note.NO_POSITIVES), in_subgroups=True
    ),
    "specificity": Metric(
        "Specificity", lambda s: _right_among(s, ~s.truth, Note.NO_NEGATIVES), in_subgroups=True
    ),
    "precision": Metric("PPV (precision)", lambda s: _right_among(s, s.called, Note.NONE_CALLED_POSITIVE)),
    "npv": Metric("NPV", lambda s: _right_among(s, ~s.called, Note.NONE_CALLED_NEGATIVE)),
    "f1": Metric("F1", _f1),
    "referable_accuracy": Metric(
        "Accuracy, referable or not",
        lambda s: proportion(s.called == s.truth, s.patient, Note.SMALL_GROUP),
        _has_grades,
        by_outcome=False,
    ),
    "kappa": Metric(
        "Quadratic weighted kappa", lambda s: kappa(s.target, s.predicted, s.patient), _has_grades
    ),
    "brier": Metric("Brier score", lambda s: brier(s.truth, s.score, s.patient), section="calibration"),
    # With their intervals and the Brier score's, these are six exact equations: enough to solve for 5 scores.
    "calibration_intercept": Metric(
        "Intercept",
        lambda s: calibration_intercept(s.truth, s.score, s.patient),
        cells=2,
        section="calibration",
    ),
    "calibration_slope": Metric(
        "Slope", lambda s: calibration_slope(s.truth, s.score, s.patient), cells=2, section="calibration"
    ),
}


def _by_patient(metric: Metric) -> Metric:
    return Metric(metric.title, lambda s: metric.compute(s.by_patient), ranks=metric.ranks, section=PATIENTS)


METRICS |= {
    f"patient_{name}": _by_patient(METRICS[name])
    for name in ("auc", "accuracy", "sensitivity", "specificity", "precision", "npv", "f1")
}


def metrics_for(classes: Classes) -> dict[str, Metric]:
    """Return the metrics that apply to a task with these classes, by name."""
    return {name: metric for name, metric in METRICS.items() if metric.applies(classes)}


def class_accuracy(s: Sample, k: int) -> Estimate:
    """Return the share of class `k`'s images that the model puts in that class."""
    chosen = s.target == k
    return proportion(s.predicted[chosen] == k, s.patient[chosen], Note.MISSING_CLASS)


def class_auc(s: Sample, k: int) -> Estimate:
    """Return the AUC of class `k` against all the others."""
    return _auc(area(s.target == k, s.probabilities[:, k], s.patient, s.model))
