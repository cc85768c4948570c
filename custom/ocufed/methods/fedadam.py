"""FedAdam (Reddi et al. 2021, algorithm 2): the server takes Adam's step along the sites' mean change.

No fixed rate suits every study, since the sites' changes scale with their own rate and schedule. So under
`server_lr: auto`, Adam gives each tensor's direction, and the mean change its length (Agarwal et al. 2020).
"""

from collections.abc import Collection
from typing import Literal

import numpy as np

from ocufed.methods.local_steps import LocalSteps
from ocufed.recipe import Recipe
from ocufed.settings import BelowOne, Positive
from ocufed.updates.weighting import Arrays, Tensors


class FedAdam(LocalSteps):
    name = "fedadam"
    largest = {"server_lr": 100, "tau": 100}

    # Every arm's dump has this default, so it stays. The strategy's own is `auto`.
    server_lr: Positive | Literal["auto"] = 0.01
    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.99
    tau: Positive = 0.001

    def sentence(self, arm: Recipe) -> str:
        rate = "steps as long as that change" if self.server_lr == "auto" else f"rate {self.server_lr:g}"
        return (
            f"the server stepped along the sites' mean change with Adam (FedAdam: {rate}, "
            f"betas {self.beta1:g} and {self.beta2:g}, tau {self.tau:g})"
        )

    def first_state(self, parameters: Arrays) -> Tensors:
        return {
            "m": {name: np.zeros_like(array) for name, array in parameters.items()},
            "v": {name: np.full_like(array, self.tau**2) for name, array in parameters.items()},
        }

    def step(
        self, weights: Arrays, means: Tensors, state: Tensors, parameters: Collection[str]
    ) -> tuple[Arrays, Tensors]:
        # BatchNorm's statistics stay averaged: a step could make a variance negative.
        new, m, v = dict(means["weights"]), {}, {}
        for name in parameters:
            change = new[name] - weights[name]
            m[name] = self.beta1 * state["m"][name] + (1 - self.beta1) * change
            v[name] = self.beta2 * state["v"][name] + (1 - self.beta2) * change**2
            spread = np.sqrt(v[name]) + self.tau
            rate = _rate_to_match(change, m[name] / spread) if self.server_lr == "auto" else self.server_lr
            new[name] = weights[name] + rate * m[name] / spread
        return new, {"m": m, "v": v}


def _rate_to_match(change: np.ndarray, direction: np.ndarray) -> float:
    """Return the rate at which a step in this direction is as long as the change."""
    wanted, given = (float(np.square(each, dtype=np.float64).sum()) for each in (change, direction))
    return (wanted / given) ** 0.5 if given else 0.0
