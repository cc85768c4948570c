"""Average precision: the mean, over the positive images, of the precision at each one's score."""

import numpy as np

from ocufed.evaluation.estimates import (
    Bools,
    Estimate,
    Floats,
    Ints,
    Note,
    clustered_variance,
    count_patients,
    on_logit_scale,
)


def average_precision(truth: Bools, score: Floats, patient: Ints) -> Estimate:
    if truth.all() or not truth.any():
        return Estimate(note=Note.MISSING_CLASS)
    _, rank = np.unique(score, return_inverse=True)
    positives = np.bincount(rank, truth)
    called = np.cumsum(np.bincount(rank)[::-1])[::-1]
    precision = np.cumsum(positives[::-1])[::-1] / called
    value = float(precision[rank[truth]].mean())
    # An image also moves the precision at every positive image that scores no higher than it does.
    on_others = truth * np.cumsum(positives / called)[rank] - np.cumsum(positives * precision / called)[rank]
    influence = (truth * (precision[rank] - value) + on_others) / truth.sum()
    return on_logit_scale(value, clustered_variance(influence, patient), count_patients(patient[truth]))
