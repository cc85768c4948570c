"""Choosing a model's one threshold, on patients that it did not train on."""

from collections.abc import Sequence
from statistics import median_low
from typing import Literal

import numpy as np

from ocufed.evaluation.bins import Bins, count_below
from ocufed.evaluation.estimates import Floats, Share, Summary
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.study.schema import EvaluationSettings

ChosenOn = Literal["validation", "out_of_fold"]

# The most of the other class's right answers that a threshold gives up for its margin.
_MOST_MARGIN = 0.05


class OperatingPoint(Summary):
    """The lowest score that is called positive."""

    threshold: Share = DEFAULT_THRESHOLD
    problem: Literal["no_validation", "unreachable"] | None = None
    """Why no threshold could be chosen: too few validation data, or none meets the target.

    The threshold is then the default, except in some stored runs, where `unreachable` comes with 0 or 1.
    """
    chosen_on: ChosenOn = "validation"
    """`out_of_fold` means that test patients were among those who chose it."""


def choose_operating_point(
    all_bins: Sequence[Bins], settings: EvaluationSettings, chosen_on: ChosenOn = "validation"
) -> OperatingPoint:
    """Return the threshold that the study's rule gives on the summed counts of these bins.

    Out-of-fold patients also give the threshold's figures. The very best threshold for them would flatter
    itself, so one with a margin is taken: see `_with_margin`, and benchmarks/cross_validation.py.
    """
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
    needs_margin = chosen_on == "out_of_fold"
    if rule == "youden":
        specificity = count_below(all_bins, False, candidates)[1] / negatives
        sensitivity = 1 - count_below(all_bins, True, candidates)[1] / positives
        youden = sensitivity + specificity - 1
        variance = sensitivity * (1 - sensitivity) / positives + specificity * (1 - specificity) / negatives
        # Within a standard error of the highest, luck decides. The middle of that range owes it little.
        luck = np.sqrt(max(variance[youden.argmax()], 0)) if needs_margin else 0
        best = candidates[(youden >= youden.max() - luck - 1e-12) & (youden > 1e-12)]
    else:
        # Both are lined up from the most cautious threshold to the boldest.
        aimed, other, aimed_total, other_total = positives - missed, cleared, positives, negatives
        if rule == "specificity":
            aimed, other, aimed_total, other_total = other[::-1], aimed[::-1], negatives, positives
            candidates = candidates[::-1]
        met = np.flatnonzero((aimed / aimed_total >= settings.target) & (other >= min(other_total, 1)))
        if len(met) and needs_margin:
            met = met[: _with_margin(aimed[met], other[met] / max(other_total, 1)) + 1]
        best = candidates[met[-1:]]
    if not len(best):
        return OperatingPoint(problem="unreachable")
    return OperatingPoint(threshold=float(best[(len(best) - 1) // 2]), chosen_on=chosen_on)


def _with_margin(aimed: Floats, other_share: Floats) -> int:
    """Return the place of the most cautious threshold that gets as many right as the boldest, the last.

    A threshold just below the k-th lowest of n diseased scores misses k - 1 of them, but k / (n + 1) of new
    patients. One just above the score before it misses the same k - 1, and (k - 1) / (n + 1) of new ones.
    """
    return int(np.argmax((aimed == aimed[-1]) & (other_share >= other_share[-1] - _MOST_MARGIN)))


def global_operating_point(
    sites: Sequence[tuple[Bins | None, OperatingPoint]], settings: EvaluationSettings
) -> OperatingPoint:
    """Return a global model's threshold. A lone site's own is taken, which comes from its exact scores."""
    return sites[0][1] if len(sites) == 1 else closest_operating_point(sites, settings)


def closest_operating_point(
    sites: Sequence[tuple[Bins | None, OperatingPoint]], settings: EvaluationSettings
) -> OperatingPoint:
    """Return `shared_operating_point`, or the most cautious site's own if that is closer to the target.

    Both assure the target, and the sites' own come from exact scores.
    """
    point, rule = shared_operating_point(sites, settings), settings.operating_point
    own = [each for _, each in sites]
    if rule not in ("sensitivity", "specificity") or point.problem or any(each.problem for each in own):
        return point
    cautious, closer = (min, max) if rule == "sensitivity" else (max, min)
    threshold = closer(point.threshold, cautious(each.threshold for each in own))
    return point.model_copy(update={"threshold": threshold})


def shared_operating_point(
    sites: Sequence[tuple[Bins | None, OperatingPoint]], settings: EvaluationSettings
) -> OperatingPoint:
    """Return a global model's threshold, from each site's bins and the one that it would choose.

    A site with only a few patients of one class sends no bins.
    """
    with_test = any(point.chosen_on == "out_of_fold" for _, point in sites)
    chosen_on: ChosenOn = "out_of_fold" if with_test else "validation"
    found = choose_operating_point([bins for bins, _ in sites if bins], settings, chosen_on)
    rule = settings.operating_point
    if not found.problem:
        return found
    if rule not in ("sensitivity", "specificity"):
        unbinned = [point.threshold for bins, point in sites if not (bins or point.problem)]
        return OperatingPoint(threshold=median_low(unbinned), chosen_on=chosen_on) if unbinned else found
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
    is_useful = not bins or bins.below(not side)[-1]
    return OperatingPoint(threshold=point.threshold, chosen_on=chosen_on) if is_useful else found
