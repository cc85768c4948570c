"""FedProx (Li et al. 2020): a pull towards the round's global model."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

_MU_STEP = 0.1
_FALLS_BEFORE_EASING = 5


class Proximal:
    """Adds mu (w - w_global), the gradient of (mu / 2) ||w - w_global||^2. Build it at the global model."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], mu: float) -> None:
        self._pairs = [(parameter, parameter.detach().clone()) for parameter in parameters.values()]
        self._mu = mu

    @torch.no_grad()
    def correct(self, rate: float) -> None:
        for parameter, anchor in self._pairs:
            assert parameter.grad is not None
            parameter.grad.add_(parameter - anchor, alpha=self._mu)


def adaptive_mu(changes: Sequence[float]) -> float:
    """The next round's mu, from the change of the training loss from each round to the next."""
    steps, falls = 1, 0
    for change in changes:
        falls = falls + 1 if change < 0 else 0
        if change > 0:
            steps += 1
        elif falls == _FALLS_BEFORE_EASING:
            steps, falls = max(steps - 1, 0), 0
    return round(steps * _MU_STEP, 6)
