"""Choosing a threshold on validation data."""

from collections.abc import Sequence
from statistics import median_low
from typing import Literal

import numpy as np

from ocufed.evaluation.bins import Bins, count_below
from ocufed.evaluation.estimates import Share, Summary
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.study.schema import EvaluationSettings


class OperatingPoint(Summary):
    """The lowest score that is called positive."""

    threshold: Share = DEFAULT_THRESHOLD
    problem: Literal["no_validation", "unreachable"] | None = None
    """Why no threshold could be chosen: too few validation data, or none meets the target.

    The threshold is then the default, except in some stored runs, where `unreachable` comes with 0 or 1.
    """


def choose_operating_point(all_bins: Sequence[Bins], settings: EvaluationSettings) -> OperatingPoint:
    """Return the threshold that the study's rule gives on the summed counts of these bins."""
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
    missed = count_below(all_bins, True, np.nextafter(candidates, 0))[2]
    cleared = count_below(all_bins, False, candidates)[0]
    # One answer for everyone meets any target, so a threshold must get some of the other class right.
    if rule == "sensitivity":
        met = (positives - missed) / positives >= settings.target
        best = candidates[met & (cleared >= min(negatives, 1))][-1:]
    elif rule == "specificity":
        met = cleared / negatives >= settings.target
        best = candidates[met & (positives - missed >= min(positives, 1))][:1]
    else:
        youden = (
            count_below(all_bins, False, candidates)[1] / negatives
            - count_below(all_bins, True, candidates)[1] / positives
        )
        best = candidates[(youden >= youden.max() - 1e-12) & (youden > 1e-12)]
    if not len(best):
        return OperatingPoint(problem="unreachable")
    return OperatingPoint(threshold=float(best[(len(best) - 1) // 2]))


def shared_operating_point(
    sites: Sequence[tuple[Bins | None, OperatingPoint]], settings: EvaluationSettings
) -> OperatingPoint:
    """Return a global model's threshold, from each site's bins and the one that it would choose.

    A site with only a few patients of one class sends no bins.
    """
    found = choose_operating_point([bins for bins, _ in sites if bins], settings)
    rule = settings.operating_point
    if not found.problem:
        return found
    if rule not in ("sensitivity", "specificity"):
        unbinned = [point.threshold for bins, point in sites if not (bins or point.problem)]
        return OperatingPoint(threshold=median_low(unbinned)) if unbinned else found
    # The bins are too coarse, or too few. But a target that is met at every site is met over all of them.
    side = rule == "sensitivity"
    own = [
        (point, bins)
        for bins, point in sites
        if (bins.below(side)[-1] if bins else point.problem != "no_validation")
    ]
    if not own or any(point.problem for point, _ in own):
        return found
    point, bins = (min if side else max)(own, key=lambda each: each[0].threshold)
    # Only at a site that has the other class is its threshold known to get some of that class right.
    return point if not bins or bins.below(not side)[-1] else found
