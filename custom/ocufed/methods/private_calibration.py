"""Platt scaling of a private head, from noised sums over the training patients.

Clipped gradients leave a head far too sure of itself (Zhang et al. 2022). A calibrated head makes as many
errors, on each side of a score of one half, as its scores predict. Each round measures the excess, and takes
a step of Newton's method on the slope and the intercept of the scores' log-odds.
"""

import math
from dataclasses import dataclass

import numpy as np

from ocufed.methods.head import BIAS, WEIGHT
from ocufed.updates.noise import clipped_sum
from ocufed.updates.weighting import Arrays

CALIBRATION_SHAPE = (2, 2)
"""Of a site's sum for one finding: below and above one half, the scores' errors and their variances."""
# With this weight on p (1 - p), an image's error and variance together keep a norm of at most 1.
_VARIANCE = 3.0
# The mean distance of the log-odds from 0, weighted by p (1 - p). Evenly spread ones have 2 ln 2.
_USUAL_DISTANCE = 1.3


def calibration_sum(scores: np.ndarray, ill: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return a site's sum, which one patient moves by at most 1. Each argument has an entry an image."""
    sides = np.column_stack([scores < 0.5, scores >= 0.5])
    return clipped_sum(sides, np.column_stack([scores - ill, _VARIANCE * scores * (1 - scores)]), patients, 1)


@dataclass(frozen=True)
class Calibration:
    """The calibrated log-odds are `slope` times the head's own, plus `intercept`."""

    slope: float = 1.0
    intercept: float = 0.0
    rounds: int = 0

    def applied_to(self, head: Arrays, positive: np.ndarray) -> Arrays:
        """Return the calibrated head. `positive` is 1 for each class that counts as disease, and else 0."""
        bias = self.slope * head[BIAS] + self.intercept * positive
        return {WEIGHT: (self.slope * head[WEIGHT]).astype(np.float32), BIAS: bias.astype(np.float32)}

    def improved(self, total: np.ndarray, noise: float) -> "Calibration":
        """Return the next calibration, from the sites' sum under this one, and the noise on each entry."""
        (below, above), variance = total[:, 0], max(float(total[:, 1].sum()) / _VARIANCE, 0)

        def step(excess: float, response: float) -> float:
            # The first two rounds come near the solution, and later ones average the noise away. Where the
            # noise drowns the response, the head stays much as it is.
            damped = max(self.rounds, 1) * response**2 + 2 * noise**2
            return float(np.clip(excess * response / damped, -1, 1))

        factor = math.exp(-step(above - below, _USUAL_DISTANCE * variance))
        shift = -step(above + below, variance)
        return Calibration(self.slope * factor, self.intercept * factor + shift, self.rounds + 1)
