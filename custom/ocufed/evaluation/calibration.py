"""Whether scores can be read as probabilities: the Brier score, and Cox's (1958) intercept and slope."""

import numpy as np
from scipy.special import expit, logit

from ocufed.evaluation.estimates import (
    Bools,
    Estimate,
    Floats,
    Ints,
    Note,
    clustered_variance,
    count_patients,
    on_logit_scale,
    on_own_scale,
)

# Single precision rounds a probability to 1 about here, and the logit of 1 is infinite.
SMALLEST_PROBABILITY = 1e-7
NEWTON_STEPS = 100


def brier(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    error = (score - truth) ** 2
    value = float(error.mean())
    variance = clustered_variance((error - value) / len(error), patient)
    return on_logit_scale(value, variance, count_patients(patient))


def calibration_intercept(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    """With the slope held at 1. Above 0, the scores are too low."""
    if truth.all() or not truth.any():
        return Estimate(note=Note.MISSING_CLASS)
    return _last_coefficient(truth, np.ones((len(truth), 1)), _log_odds(score), patient)


def calibration_slope(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    """Below 1, the scores are too extreme."""
    if truth.all() or not truth.any():
        return Estimate(note=Note.MISSING_CLASS)
    x = _log_odds(score)
    if x[truth].min() >= x[~truth].max() or x[truth].max() <= x[~truth].min():
        return Estimate(note=Note.NO_FIT)
    return _last_coefficient(truth, np.column_stack([np.ones(len(x)), x - x.mean()]), 0 * x, patient)


def _log_odds(score: Floats) -> Floats:
    return logit(np.clip(score, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))


def _last_coefficient(truth: Bools, design: Floats, offset: Floats, patient: Ints) -> Estimate:
    """Logistic regression with a sandwich variance. scikit-learn's has neither that nor an offset."""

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
