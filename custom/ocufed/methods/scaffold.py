"""SCAFFOLD (Karimireddy et al. 2020), option II.

Under plain SGD, the paper's c_site - c + (w_global - w_local) / (sum of step sizes) is the mean of the
site's own gradients, weighted by step size. That mean is what we keep. It stays an estimate of the
gradient under momentum and Adam, where the paper's formula overstates it.
"""

from collections.abc import Collection, Mapping

import numpy as np

from ocufed.methods.local_steps import Correction, LocalSteps, RoundSettings, Tensor, TensorsByKind
from ocufed.recipe import Recipe
from ocufed.updates.weighting import Arrays, Tensors


class Scaffold(LocalSteps):
    name = "scaffold"
    sends = {"train": ("weights", "variates")}
    broadcasts = ("variate",)
    # The server's variate is the mean of all the sites' variates, and an absent site's has not changed.
    over_enrolled = ("variates",)

    def sentence(self, arm: Recipe) -> str:
        return "the models were averaged, and control variates corrected each gradient (SCAFFOLD)"

    def correction(
        self,
        parameters: Mapping[str, Tensor],
        received: TensorsByKind,
        state: TensorsByKind,
        settings: RoundSettings,
    ) -> Correction:
        return ControlVariates(parameters, received["variate"], state.get("variate", {}))

    def first_state(self, parameters: Arrays) -> Tensors:
        return {"variate": {name: np.zeros_like(array) for name, array in parameters.items()}}

    def step(
        self, weights: Arrays, means: Tensors, state: Tensors, parameters: Collection[str]
    ) -> tuple[Arrays, Tensors]:
        variate = {name: state["variate"][name] + change for name, change in means["variates"].items()}
        return means["weights"], {"variate": variate}


class ControlVariates(Correction):
    """Adds c - c_site to each gradient. BatchNorm's buffers have no gradient, and are not touched."""

    def __init__(
        self, parameters: Mapping[str, Tensor], server: Mapping[str, Tensor], site: Mapping[str, Tensor]
    ) -> None:
        self._parameters = parameters
        self._old = site or {name: server[name].new_zeros(p.shape) for name, p in parameters.items()}
        # Clones have their parameter's device and memory layout.
        self._shift = {n: p.detach().clone().copy_(server[n] - self._old[n]) for n, p in parameters.items()}
        self._gradients = {name: p.detach().clone().zero_() for name, p in parameters.items()}
        self._rates = 0.0

    def correct(self, rate: float) -> None:
        self._rates += rate
        for name, parameter in self._parameters.items():
            assert parameter.grad is not None
            self._gradients[name].add_(parameter.grad, alpha=rate)
            parameter.grad.add_(self._shift[name])

    def state(self) -> TensorsByKind:
        if not self._rates:
            return {"variate": self._old}
        return {"variate": {name: (total / self._rates).cpu() for name, total in self._gradients.items()}}

    def update(self) -> TensorsByKind:
        return {"variates": {name: new - self._old[name] for name, new in self.state()["variate"].items()}}
