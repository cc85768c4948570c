"""Choosing a threshold on validation data."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ocufed.evaluation.bins import Bins, count_below
from ocufed.evaluation.estimates import Share, Summary
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.study.schema import EvaluationSettings


class OperatingPoint(Summary):
    threshold: Share = DEFAULT_THRESHOLD
    problem: Literal["no_validation", "unreachable"] | None = None
    """The default stands in for want of validation data, or only a threshold of 0 or 1 meets the target."""


def choose_operating_point(all_bins: Sequence[Bins], settings: EvaluationSettings) -> OperatingPoint:
    """One threshold from the summed counts of one site's bins or of several sites'."""
    rule = settings.operating_point
    if rule == "default":
        return OperatingPoint()
    positives = sum(sum(bins.positives) for bins in all_bins)
    negatives = sum(sum(bins.negatives) for bins in all_bins)
    if (not positives and rule != "specificity") or (not negatives and rule != "sensitivity"):
        return OperatingPoint(problem="no_validation")
    candidates = np.unique(np.concatenate([bins.edges[1:-1] for bins in all_bins]))
    if not len(candidates):
        return OperatingPoint(problem="no_validation")

    # A bin that a candidate cuts counts against the target, so a target that is met here is truly met.
    if rule == "sensitivity":
        missed = count_below(all_bins, True, np.nextafter(candidates, 0))[2]
        met = candidates[(positives - missed) / positives >= settings.target]
        return _outermost(met[-1:].tolist(), otherwise=0.0)
    if rule == "specificity":
        met = candidates[count_below(all_bins, False, candidates)[0] / negatives >= settings.target]
        return _outermost(met[:1].tolist(), otherwise=1.0)
    youden = (
        count_below(all_bins, False, candidates)[1] / negatives
        - count_below(all_bins, True, candidates)[1] / positives
    )
    best = candidates[np.isclose(youden, youden.max(), rtol=0, atol=1e-12)]
    return OperatingPoint(threshold=float(best[(len(best) - 1) // 2]))


def _outermost(met: list[float], otherwise: float) -> OperatingPoint:
    if met:
        return OperatingPoint(threshold=met[0])
    return OperatingPoint(threshold=otherwise, problem="unreachable")
