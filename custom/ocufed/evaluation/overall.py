"""The AUC of several sites' scores taken together, from their summaries.

An AUC is the share of positive-negative pairs that are in the right order. Each site counts its own pairs
exactly. For the pairs across sites, each site ranks its exact scores among the other sites' bins. Under
cross-validation each fold has its own model, so pairs are counted fold by fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import chdtrc, logit

from ocufed.evaluation.bins import Bins, count_below
from ocufed.evaluation.delong import auc_estimate
from ocufed.evaluation.estimates import (
    NO_VARIANCE,
    Count,
    Estimate,
    Floats,
    Ints,
    Note,
    Real,
    Share,
    Summary,
    count_patients,
)
from ocufed.evaluation.scores import Sample

# Shares are rounded to this, so that a finely made request cannot read many counts out of one number.
RESOLUTION = 1e-4
# An AUC that may lie further than this from the gathered scores' is withheld.
TOLERANCE = 0.02
# Where both sides of a pair are ranked exactly, the errors of binning mostly cancel, and this share of the
# bound is ample: see benchmarks/intervals.py. That fails where scores crowd closer than bins can part them.
_LEFT_BY_RANKING = 0.25
_HIGHEST_AUC_FOR_Q = 0.97


class Ordered(Summary):
    """The share of positive-negative pairs in the right order: at least, as estimated, and at most."""

    low: Share
    estimate: Share
    high: Share


class Ranking(Summary):
    """How a site's positives rank against the other sites' negatives, and its negatives likewise.

    A side is None where a few patients would decide it.
    """

    positives: Ordered | None
    negatives: Ordered | None
    variance: Annotated[Real, Field(ge=0)]
    """This site's part of the variance of the AUC over all sites."""
    positive_patients: Count
    negative_patients: Count
    """Both are rounded down to a multiple of the minimum cell size, which is enough to judge an interval."""


class OverallAuc(Summary):
    """The AUC of the training sites' test scores taken together."""

    auc: Estimate
    error_bound: Share | None = None
    """The AUC of the gathered scores is certain to lie within this of `auc.value`."""
    sites: list[str]
    sensitivity: Estimate | None = None
    specificity: Estimate | None = None
    """Sensitivity and specificity over all sites are given only under differential privacy."""
    mean_of_sites: bool = False
    """Whether no scores were ranked across sites, and `auc` is the mean of theirs, weighted by images."""


@dataclass(frozen=True)
class SitePart:
    """What one site contributes to a model's AUC over all sites."""

    bins: Bins
    auc: float | None
    """The site's own AUC, or None if it has only one class."""
    ranking: Ranking
    finest: Bins
    """The same bins, split at the threshold where the confusion matrix allows it."""


def rank_among(sample: Sample, own: Bins, others: Sequence[Bins], min_cell: int) -> Ranking:
    """Return how the site's exact scores rank among the other sites' bins. This runs at the site."""
    truth, patient = sample.truth, sample.patient
    under = count_below(others, False, sample.score[truth])
    over = _total(others, True) - count_below(others, True, sample.score[~truth])[::-1]
    return Ranking(
        positives=_ordered(under, _total(others, False), patient[truth], min_cell),
        negatives=_ordered(over, _total(others, True), patient[~truth], min_cell),
        variance=_variance_part(sample, own, [own, *others]),
        positive_patients=count_patients(patient[truth]) // min_cell * min_cell,
        negative_patients=count_patients(patient[~truth]) // min_cell * min_cell,
    )


def overall_auc(*folds: dict[str, SitePart]) -> OverallAuc:
    """Return the AUC over all sites, from each site's bins and ranking in each fold, at the server."""
    sites, each_fold = list(folds[0]), [list(parts.values()) for parts in folds]
    pairs = np.array([_pairs_in(parts) for parts in each_fold])
    if not pairs.any():
        return OverallAuc(auc=Estimate(note=Note.MISSING_CLASS), sites=sites)

    ordered, doubtful = np.sum([_ordered_pairs(parts) for parts in each_fold], axis=0) / pairs.sum()
    variances = [sum(part.ranking.variance for part in parts) for parts in each_fold]
    rankings = [part.ranking for parts in each_fold for part in parts]
    patients = min(sum(r.positive_patients for r in rankings), sum(r.negative_patients for r in rankings))
    variance = float((pairs / pairs.sum()) ** 2 @ variances)
    auc = auc_estimate(min(1.0, round(float(ordered), 12)), variance, max(patients, 1), len(folds) > 1)
    return allow_for_binning(OverallAuc(auc=auc, error_bound=float(doubtful), sites=sites), *each_fold)


def _pairs_in(parts: Sequence[SitePart]) -> int:
    everyone = [part.bins for part in parts]
    return _total(everyone, True) * _total(everyone, False)


def _ordered_pairs(parts: Sequence[SitePart]) -> tuple[float, float]:
    """Return the number of one model's pairs that are in the right order, and how far off that can be."""
    within = sum((p.auc or 0.0) * sum(p.bins.positives) * sum(p.bins.negatives) for p in parts)
    across, low, high, _ = _pairs_across(parts)
    finest = _each([part.finest for part in parts])
    by_finest = np.sum([_binned_pairs([own], others) for own, others in finest], axis=0)
    low, high = max(low, by_finest[0]), min(high, by_finest[2])
    across = min(max(across, low), high)
    return within + across, max(across - low, high - across, 0.0)


def allow_for_binning(found: OverallAuc, *folds: Sequence[SitePart]) -> OverallAuc:
    """Return the AUC with its interval widened by the error of binning, or withheld if that is large."""
    auc = found.auc
    if auc.value is None or auc.low is None or auc.high is None or not found.error_bound:
        return found
    doubt = found.error_bound
    if doubt > TOLERANCE and not any(part.bins.crowded for parts in folds for part in parts):
        # The folds are binned apart, so their likely errors add up as independent ones do.
        likely = hypot(*(_pairs_across(parts)[3] for parts in folds))
        doubt = min(doubt, likely / sum(map(_pairs_in, folds)))
    if doubt > TOLERANCE:
        return found.model_copy(update={"auc": Estimate(note=Note.COARSE_BINS), "error_bound": None})
    ends = {
        "low": min(auc.low, max(auc.value - doubt, 0.0)),
        "high": max(auc.high, min(auc.value + doubt, 1.0)),
    }
    return found.model_copy(update={"auc": auc.model_copy(update=ends)})


def _pairs_across(parts: Sequence[SitePart]) -> tuple[float, float, float, float]:
    """Return the number of pairs across sites in the right order: estimate, least, most, likely error.

    Where a site did not rank a class, the whole uncertainty of those pairs counts as likely error.
    """
    by_positives, by_negatives, by_bins = np.zeros((3, 3))
    unranked = 0.0
    for part, (own, others) in zip(parts, _each([part.bins for part in parts]), strict=True):
        by_bins += _binned_pairs([own], others)
        for counts, ordered, sides in (
            (by_positives, part.ranking.positives, ([own], others)),
            (by_negatives, part.ranking.negatives, (others, [own])),
        ):
            found = _pairs(ordered, *sides)
            counts += found
            unranked += 0.0 if ordered else float(np.diff(found).max())
    low = max(by_positives[0], by_negatives[0], by_bins[0])
    high = min(by_positives[2], by_negatives[2], by_bins[2])
    # Each exact side mends the error that binning made on that side, so both corrections are added.
    corrections = np.array([by_positives[1], by_negatives[1]]) - by_bins[1]
    across = float(np.clip(by_bins[1] + corrections.sum(), low, high))
    ranked = max(_LEFT_BY_RANKING * max(across - low, high - across), np.abs(corrections).sum())
    return across, low, high, unranked + ranked


def _each(all_bins: list[Bins]) -> list[tuple[Bins, list[Bins]]]:
    """Return each site's bins, paired with a list of the other sites' bins."""
    return [(own, all_bins[:k] + all_bins[k + 1 :]) for k, own in enumerate(all_bins)]


def _total(all_bins: Sequence[Bins], positive: bool) -> int:
    return sum(sum(bins.positives if positive else bins.negatives) for bins in all_bins)


def _ordered(counts: Floats, opponents: int, patient: Ints, min_cell: int) -> Ordered | None:
    """Return the rounded shares of pairs in the right order, or None if a few patients decide them."""
    if not opponents or count_patients(patient) < min_cell:
        return None
    # The gap between the bounds describes the patients inside the others' bins, so they must be enough.
    gaps = np.bincount(patient, counts[2] - counts[0])
    if gaps.sum() ** 2 < min_cell * (gaps @ gaps):
        return None
    low, estimate, high = counts.mean(axis=1) / opponents / RESOLUTION
    low, estimate, high = np.minimum(
        np.array([np.floor(low), round(estimate), np.ceil(high)]) * RESOLUTION, 1
    )
    return Ordered(low=float(low), estimate=float(estimate), high=float(high))


def _pairs(ordered: Ordered | None, positives: Sequence[Bins], negatives: Sequence[Bins]) -> Floats:
    if ordered is None:
        return _binned_pairs(positives, negatives)
    pairs = _total(positives, True) * _total(negatives, False)
    return np.array([ordered.low, ordered.estimate, ordered.high]) * pairs


def _binned_pairs(positives: Sequence[Bins], negatives: Sequence[Bins]) -> Floats:
    """Return the pairs in the right order, from bins alone: at least, as estimated, and at most."""
    bottoms = np.concatenate([bins.edges[:-1] for bins in positives])
    tops = np.concatenate([np.append(np.nextafter(bins.edges[1:-1], 0), 1.0) for bins in positives])
    least, most = count_below(negatives, False, bottoms)[0], count_below(negatives, False, tops)[2]
    counts = np.concatenate([bins.positives for bins in positives])
    return np.array([least, _mean_below(positives, negatives, False), most]) @ counts


def _mean_below(all_bins: Sequence[Bins], others: Sequence[Bins], positive: bool) -> Floats:
    """Return, for each bin, how many of the others' class lie below its scores on average."""
    spans = np.concatenate([bins.spans for bins in all_bins])
    points = np.unique(np.concatenate([spans, *(other.spans for other in others)]))
    below = count_below(others, positive, points)[1]
    areas = np.append(np.diff(points) * (below[1:] + below[:-1]) / 2, 0)
    return np.add.reduceat(areas, np.searchsorted(points, spans))[::2] / np.diff(spans)[::2]


def _variance_part(sample: Sample, own: Bins, everyone: Sequence[Bins]) -> float:
    """Return this site's part of DeLong's variance of the AUC over all sites, summed by patient.

    Each image's score is replaced by its bin, so that no request can use this figure to probe a score.
    """
    positives, negatives = _total(everyone, True), _total(everyone, False)
    if not positives or not negatives:
        return 0.0
    centre = _binned_pairs(everyone, everyone)[1] / (positives * negatives)
    of_positive = (_mean_below([own], everyone, False) / negatives - centre) / positives
    of_negative = (1 - _mean_below([own], everyone, True) / positives - centre) / negatives
    index = np.searchsorted(own.edges[1:-1], sample.score, "right")
    totals = np.bincount(sample.patient, np.where(sample.truth, of_positive[index], of_negative[index]))
    return float(totals @ totals)


@dataclass(frozen=True)
class Heterogeneity:
    i_squared: float
    p: float
    unreliable: bool
    """Whether a site's AUC is so near 1 that Q finds differences too readily."""


def heterogeneity(aucs: Floats, variances: Floats) -> Heterogeneity | None:
    """Return I² and the p of Cochran's Q (Higgins 2002) for the sites' AUCs, on the logit scale.

    The result is None for a single site, or where a site's AUC has no variance, as at 1.
    """
    if len(aucs) < 2 or (variances < NO_VARIANCE).any():
        return None
    weights = (aucs * (1 - aucs)) ** 2 / variances
    q = float(weights @ (logit(aucs) - np.average(logit(aucs), weights=weights)) ** 2)
    freedom = len(aucs) - 1
    i_squared = 1 - freedom / q if q > freedom else 0.0
    return Heterogeneity(i_squared, float(chdtrc(freedom, q)), bool(aucs.max() > _HIGHEST_AUC_FOR_Q))
