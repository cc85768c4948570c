"""A figure with its 95% interval, and the strict types from which all that leaves a site is built.

The patient is the independent unit. Most intervals start from *influence*: for each image, the rate at which
the figure changes with that image's weight. Summed by patient and squared, it gives the
cluster-robust variance.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, Strict
from scipy.special import expit, logit, ndtri

Count = Annotated[int, Strict(), Field(ge=0, le=10**9)]
Real = Annotated[float, Strict()]
Share = Annotated[Real, Field(ge=0, le=1)]
Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))
# A smaller variance is rounding error.
NO_VARIANCE = 1e-20


class Summary(BaseModel):
    """The base of all statistics that leave a site. It refuses unknown fields, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Note(StrEnum):
    """Why a figure is empty or unreliable. Stored runs hold these codes, so none may be renamed."""

    SMALL_GROUP = "small_group"
    SMALL_CLASS = "small_class"
    TOO_TELLING = "too_telling"
    MISSING_CLASS = "missing_class"
    NO_POSITIVES = "no_positives"
    NO_NEGATIVES = "no_negatives"
    NONE_CALLED_POSITIVE = "none_called_positive"
    NONE_CALLED_NEGATIVE = "none_called_negative"
    NO_FIT = "no_fit"
    NO_SPREAD = "no_spread"
    FEW_PATIENTS = "few_patients"
    SEPARATED = "separated"
    COARSE_BINS = "coarse_bins"
    TOO_FEW_SITES = "too_few_sites"
    PRIVATE = "private"
    NOISE = "noise"
    FEW_WITH_SEVERAL = "few_with_several"
    FEW_MISTAKES = "few_mistakes"
    FEW_DISAGREE = "few_disagree"
    NO_THRESHOLD = "no_threshold"
    SMALL_FOLDS = "small_folds"
    OWN_MODELS = "own_models"


class Estimate(Summary):
    """A figure with the ends of its 95% interval. `note` says why either is empty or unreliable."""

    value: Real | None = None
    low: Real | None = None
    high: Real | None = None
    note: Note | None = None


def count_patients(patient: Ints) -> int:
    """Return the number of different patients.

    Here and throughout this package, `patient` gives each image's patient as a small whole number.
    """
    return int(np.count_nonzero(np.bincount(patient)))


def clustered_variance(influence: Floats, patient: Ints) -> float:
    """Return the cluster-robust variance of a figure, from each image's influence on it."""
    patients = count_patients(patient)
    totals = np.bincount(patient, influence)
    return float(totals @ totals) * patients / (patients - 1) if patients > 1 else 0.0


def wilson(share: float, size: float) -> Estimate:
    """Return a share of `size` independent trials, with Wilson's (1927) score interval."""
    centre = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    half = Z * np.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return Estimate(value=share, low=float(low), high=float(high))


def proportion(hit: Bools, patient: Ints, if_empty: Note) -> Estimate:
    """Return the share of hits, with Wilson's interval at the effective sample size."""
    if not len(hit):
        return Estimate(note=if_empty)
    share = float(hit.mean())
    residuals = np.bincount(patient, hit - share) / len(hit)
    variance = float(residuals @ residuals)
    if share in (0.0, 1.0):
        # The data say nothing of how alike a patient's images are, so they count as fully alike.
        images = np.bincount(patient)
        return wilson(share, float(len(hit) ** 2 / (images @ images)))
    return wilson(share, min(len(hit), share * (1 - share) / max(variance, NO_VARIANCE)))


def share_over_sites(shares: Sequence[Estimate], sizes: Sequence[int] | None = None) -> Estimate:
    """Return the share over several sites, from each one's share with Wilson's interval.

    `sizes` are the numbers that the shares are of. Without them, each trial is taken to be independent.
    """
    values, trials = np.array([(each.value, _effective_size(each)) for each in shares]).T
    weights = trials / trials.sum() if sizes is None else np.divide(sizes, sum(sizes))
    return wilson(min(round(float(weights @ values), 12), 1.0), float(1 / (weights**2 / trials).sum()))


def _effective_size(share: Estimate) -> float:
    """Return the number of independent trials for which `wilson` gives this interval."""
    assert share.value is not None and share.low is not None and share.high is not None
    end = share.low if share.value > 0.5 else share.high
    return Z**2 * end * (1 - end) / (share.value - end) ** 2


def on_logit_scale(value: float, variance: float, patients: int) -> Estimate:
    """Return a figure from 0 to 1, with a normal interval on the logit scale.

    At 0 or 1, or without variance, Wilson's interval for `patients` trials stands in.
    """
    if not 0 < value < 1 or variance < NO_VARIANCE:
        return wilson(value, patients)
    half = Z * np.sqrt(variance) / (value * (1 - value))
    low, high = expit(logit(value) - half), expit(logit(value) + half)
    return Estimate(value=value, low=float(low), high=float(high))


def on_own_scale(value: float, variance: float) -> Estimate:
    """Return a figure with its symmetric normal interval."""
    if variance < NO_VARIANCE:
        return Estimate(value=value, note=Note.NO_SPREAD)
    half = Z * float(np.sqrt(variance))
    return Estimate(value=value, low=value - half, high=value + half)
