"""The table of metrics. A line in `METRICS` puts a new one in every message, table and file."""

from collections.abc import Callable
from dataclasses import dataclass

from ocufed.evaluation.calibration import brier, calibration_intercept, calibration_slope
from ocufed.evaluation.delong import Area, area
from ocufed.evaluation.estimates import Bools, Estimate, Note, proportion
from ocufed.evaluation.kappa import quadratic_kappa
from ocufed.evaluation.precision_recall import average_precision
from ocufed.evaluation.sample import Sample
from ocufed.study.classes import Classes


def _always(classes: Classes) -> bool:
    return True


def _has_score(classes: Classes) -> bool:
    return bool(classes.positive)


def _has_grades(classes: Classes) -> bool:
    return bool(classes.positive) and len(classes.names) > 2


@dataclass(frozen=True)
class Metric:
    title: str
    compute: Callable[[Sample], Estimate]
    applies: Callable[[Classes], bool] = _has_score
    by_outcome: bool = True
    """Whether it tells how many patients are positive, and so is withheld where those are few."""
    in_subgroups: bool = False
    cells: int = 1
    """How many times the minimum cell size a group must be."""
    section: str = "performance"
    """The report's table that shows it: `performance` or `calibration`."""


def _auc(found: Area | None) -> Estimate:
    return found.estimate() if found else Estimate(note=Note.MISSING_CLASS)


def _right_among(s: Sample, chosen: Bools, if_empty: Note) -> Estimate:
    return proportion((s.called == s.truth)[chosen], s.patient[chosen], if_empty)


def _f1(s: Sample) -> Estimate:
    """F1 is 2J / (1 + J), where J is the share of right calls among images positive in truth or by call."""
    j = _right_among(s, s.truth | s.called, Note.NO_POSITIVES)
    if j.value is None or j.low is None or j.high is None:
        return j
    value, low, high = (2 * share / (1 + share) for share in (j.value, j.low, j.high))
    return Estimate(value=value, low=low, high=high)


METRICS: dict[str, Metric] = {
    "auc": Metric("AUC", lambda s: _auc(s.area), _always, in_subgroups=True),
    "average_precision": Metric(
        "Average precision", lambda s: average_precision(s.truth, s.score, s.patient)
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
        "Quadratic weighted kappa", lambda s: quadratic_kappa(s.target, s.predicted, s.patient), _has_grades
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


def metrics_for(classes: Classes) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if metric.applies(classes)}


def class_accuracy(s: Sample, k: int) -> Estimate:
    chosen = s.target == k
    return proportion(s.predicted[chosen] == k, s.patient[chosen], Note.MISSING_CLASS)


def class_auc(s: Sample, k: int) -> Estimate:
    return _auc(area(s.target == k, s.probabilities[:, k], s.patient))
