"""FedAdam (Reddi et al. 2021, algorithm 2): the server takes Adam's step along the sites' mean change."""

from collections.abc import Collection

import numpy as np

from ocufed.methods.local_steps import LocalSteps
from ocufed.recipe import Recipe
from ocufed.settings import BelowOne, Positive
from ocufed.updates.weighting import Arrays, Tensors


class FedAdam(LocalSteps):
    name = "fedadam"
    largest = {"server_lr": 100, "tau": 100}

    server_lr: Positive = 0.01
    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.99
    tau: Positive = 0.001

    def sentence(self, arm: Recipe) -> str:
        return (
            f"the server stepped along the sites' mean change with Adam (FedAdam: rate {self.server_lr:g}, "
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
            new[name] = weights[name] + self.server_lr * m[name] / (np.sqrt(v[name]) + self.tau)
        return new, {"m": m, "v": v}
