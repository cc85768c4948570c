"""Cohen's (1968) kappa with quadratic weights, for ordered classes."""

import numpy as np

from ocufed.evaluation.estimates import NO_VARIANCE, Estimate, Ints, Note, Z, clustered_variance


def quadratic_kappa(target: Ints, predicted: Ints, patient: Ints) -> Estimate:
    """The interval is the delta method's, on Fisher's z scale."""
    if np.ptp(target) == 0:
        return Estimate(note=Note.MISSING_CLASS)
    observed = (target - predicted) ** 2.0
    # The disagreement that chance gives each image's true class, and each image's predicted class.
    of_target = (target - predicted.mean()) ** 2 + predicted.var()
    of_predicted = (predicted - target.mean()) ** 2 + target.var()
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
