"""The points of the ROC, calibration and decision curves, from score bins."""

import numpy as np

from ocufed.evaluation.bins import Bins, count_below
from ocufed.evaluation.estimates import Floats

_MOST_GROUPS = 10
# A share of fewer images is mostly noise.
_IMAGES_A_GROUP = 25


def roc_points(bins: Bins) -> tuple[Floats, Floats]:
    """One less the specificity, and the sensitivity. Both are exact at every edge."""
    negatives, positives = bins.below(False), bins.below(True)
    return 1 - negatives / negatives[-1], 1 - positives / positives[-1]


def calibration_points(bins: Bins) -> tuple[Floats, Floats]:
    """The mean score and the share of positive images, in groups of whole bins of about equal size."""
    sizes = np.add(bins.positives, bins.negatives)
    groups = int(np.clip(sizes.sum() // _IMAGES_A_GROUP, 3, _MOST_GROUPS))
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    group = np.unique((middles * groups).astype(int), return_inverse=True)[1]
    images = np.bincount(group, sizes)
    return np.bincount(group, sizes * bins.means) / images, np.bincount(group, bins.positives) / images


def net_benefit(bins: Bins, thresholds: Floats) -> Floats:
    """Vickers and Elkin's (2006). Exact at the edges of the bins, and estimated between them."""
    true, false = (
        bins.below(positive)[-1] - count_below([bins], positive, thresholds)[1] for positive in (True, False)
    )
    return (true - false * thresholds / (1 - thresholds)) / (sum(bins.positives) + sum(bins.negatives))
