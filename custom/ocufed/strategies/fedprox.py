"""FedProx (Li et al. 2020): a pull towards the round's global model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from ocufed.settings import NotNegative
from ocufed.strategies.strategy import Correction, LocalSteps
from ocufed.updates.weighting import Losses, loss_change

if TYPE_CHECKING:
    from torch import Tensor

    from ocufed.strategies.strategy import TensorsByKind
    from ocufed.study.schema import Arm

_MU_STEP = 0.1
_FALLS_BEFORE_EASING = 5


class FedProx(LocalSteps):
    mu: NotNegative | Literal["adaptive"] = 0.01

    def sentence(self, arm: Arm) -> str:
        mu = "that adapted to the training loss from 0.1" if self.mu == "adaptive" else f"of {self.mu:g}"
        return f"the models were averaged, and training had a proximal term with a mu {mu} (FedProx)"

    def correction(
        self, parameters: Mapping[str, Tensor], received: TensorsByKind, state: TensorsByKind, mu: float
    ) -> Correction:
        return Proximal(parameters, mu) if mu else Correction()

    def next_mu(self, losses: Sequence[Losses]) -> float:
        if self.mu != "adaptive":
            return self.mu
        steps, falls = 1, 0
        for change in (loss_change(*pair) or 0.0 for pair in pairwise(losses)):
            falls = falls + 1 if change < 0 else 0
            if change > 0:
                steps += 1
            elif falls == _FALLS_BEFORE_EASING:
                steps, falls = max(steps - 1, 0), 0
        return round(steps * _MU_STEP, 6)


class Proximal(Correction):
    """Adds mu (w - w_global), the gradient of (mu / 2) ||w - w_global||^2."""

    def __init__(self, parameters: Mapping[str, Tensor], mu: float) -> None:
        self._pairs = [(parameter, parameter.detach().clone()) for parameter in parameters.values()]
        self._mu = mu

    def correct(self, rate: float) -> None:
        for parameter, anchor in self._pairs:
            assert parameter.grad is not None
            parameter.grad.add_(parameter.detach() - anchor, alpha=self._mu)
