"""FedProx (Li et al. 2020): a pull towards the round's global model."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

from ocufed.methods.local_steps import Correction, LocalSteps, RoundSettings, Tensor, TensorsByKind
from ocufed.recipe import Recipe
from ocufed.settings import NotNegative
from ocufed.updates.weighting import Losses, loss_change

_MU_STEP = 0.1
_FALLS_BEFORE_EASING = 5


class FedProx(LocalSteps):
    name = "fedprox"
    largest = {"mu": 10_000}

    mu: NotNegative | Literal["adaptive"] = 0.01

    def sentence(self, arm: Recipe) -> str:
        mu = "that adapted to the training loss from 0.1" if self.mu == "adaptive" else f"of {self.mu:g}"
        return f"the models were averaged, and training had a proximal term with a mu {mu} (FedProx)"

    def correction(
        self,
        parameters: Mapping[str, Tensor],
        received: TensorsByKind,
        state: TensorsByKind,
        settings: RoundSettings,
    ) -> Correction:
        mu = settings.get("mu")
        return Proximal(parameters, mu) if mu else Correction()

    def round_settings(self, losses: Sequence[Losses]) -> dict[str, float]:
        return {"mu": self.next_mu(losses)}

    def next_mu(self, losses: Sequence[Losses]) -> float:
        """Return the next round's mu. An adaptive one rises with the loss, and eases after five falls."""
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
