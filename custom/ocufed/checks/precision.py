"""How wide a site's intervals will be, from its test patients alone, for a model of a usual quality."""

import math

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, owens_t

from ocufed.data.site import SiteData
from ocufed.evaluation.estimates import Estimate, on_logit_scale, wilson
from ocufed.evaluation.private import NoisedCounts, histogram
from ocufed.study.privacy import shares_of_counts, sigma_of
from ocufed.study.schema import UNNAMED

AUC, SHARE = 0.9, 0.85
_QUANTILES = ndtri((np.arange(2000) + 0.5) / 2000)


def expected_figures(positives: int, negatives: int, sigma: float | None = None) -> dict[str, Estimate]:
    """Return the intervals to expect of AUC, sensitivity and specificity with this many patients.

    It assumes one score for each patient, normally distributed with equal spread in both classes. `sigma` is
    the noise of differential privacy.
    """
    if sigma:
        # Scores of that AUC, cut where sensitivity and specificity are equal.
        shift, who = ndtri(AUC) / np.sqrt(2), np.arange(len(_QUANTILES))
        counts = [
            histogram(who >= 0 if ill else who < 0, expit(_QUANTILES + (shift if ill else -shift)), who)
            * size
            for ill, size in ((True, positives), (False, negatives))
        ]
        return NoisedCounts.of([np.sum(counts, axis=0) / len(who)], [sigma]).figures()
    # The chance that two patients of one class both lie on the right side of one of the other.
    both = AUC - 2 * float(owens_t(ndtri(AUC), 1 / np.sqrt(3)))
    variance = (AUC * (1 - AUC) + (positives + negatives - 2) * (both - AUC**2)) / (positives * negatives)
    return {
        "auc": on_logit_scale(AUC, variance, min(positives, negatives)),
        "sensitivity": wilson(SHARE, positives),
        "specificity": wilson(SHARE, negatives),
    }


def noise_on_counts(data: SiteData, finding: str, split: str) -> float:
    """Return the noise on a site's counts of one finding, which shares the budget with the site's others."""
    return sigma_of(data.study) / math.sqrt(shares_of_counts(data.study, data.findings, split)[finding])


def expected_intervals(whole: SiteData, min_cell: int, finding: str = UNNAMED) -> str:
    """Return one line on the site's test patients of one finding, and on the intervals that they will give.

    The line holds exact counts, so it is shown only at the site or in a simulation.
    """
    data = whole.about(finding)
    study, positive = data.study, data.classes.positive
    tested = [data.split(fold, "test") for fold in range(1 if data.external else study.evaluation.folds)]
    rows = pd.concat(tested)
    is_positive, patients = rows["target"].isin(positive), rows["patient"].nunique()
    # An AUC compares photographs, so a patient with one of each class counts on both sides.
    cases, others = (rows["patient"][side].nunique() for side in (is_positive, ~is_positive))
    # A private run draws its own split, of which this is one like it.
    about = "about " if study.privacy.epsilon else ""
    start = f"tests {about}{patients:,} patient{'' if patients == 1 else 's'}"
    if not study.privacy.epsilon and patients < max(min_cell, 1):
        return f"{start}, under the minimum cell size, so its figures will be withheld."
    if not positive:
        return f"{start}: {_told('accuracy', wilson(SHARE, patients))}."
    start += f", {cases:,} of them positive"
    if cases + others > patients and patients - cases < min_cell:
        start += f" and {others:,} with a negative photograph"
    if not (cases and others):
        return f"{start}, which gives no AUC."
    if not study.privacy.epsilon and min(cases, others) < min_cell:
        tests_a_part = len(tested) == 1 and not data.external
        remedy = " With evaluation.folds: 5, every patient is tested." if tests_a_part else ""
        return f"{start}. A class is under the minimum cell size, so only accuracy will be given.{remedy}"
    sigma = noise_on_counts(whole, finding, "test") if study.privacy.epsilon else None
    figures = expected_figures(cases, others, sigma)
    return f"{start}: {'; '.join(_told(name, found) for name, found in figures.items())}."


def _told(metric: str, found: Estimate) -> str:
    name = "AUC" if metric == "auc" else metric
    if found.value is None:
        return f"{name} lost in the noise"
    return f"{name} {found.value:.2f} ({found.low:.2f} to {found.high:.2f})"
