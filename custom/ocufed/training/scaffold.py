"""SCAFFOLD (Karimireddy et al. 2020), option II.

Under plain SGD, the paper's c_site - c + (w_global - w_local) / (sum of step sizes) is the mean of the
site's own gradients, weighted by step size. That mean is what we keep. It stays an estimate of the
gradient under momentum and Adam, where the paper's formula overstates it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class ControlVariates:
    """Adds c - c_site to each gradient. It sees parameters alone, so BatchNorm's buffers are left be."""

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], server: Mapping[str, Tensor], site: Mapping[str, Tensor]
    ) -> None:
        """`site` is empty before the site's first round."""
        self._parameters = parameters
        self._old = {name: site[name] if site else torch.zeros(p.shape) for name, p in parameters.items()}
        self._shift = {
            name: torch.empty_like(p).copy_(server[name] - self._old[name]) for name, p in parameters.items()
        }
        self._gradients = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self._rates = 0.0

    @torch.no_grad()
    def correct(self, rate: float) -> None:
        self._rates += rate
        for name, parameter in self._parameters.items():
            assert parameter.grad is not None
            self._gradients[name].add_(parameter.grad, alpha=rate)
            parameter.grad.add_(self._shift[name])

    def variate(self) -> dict[str, Tensor]:
        """The site's new variate."""
        if not self._rates:
            return self._old
        return {name: (total / self._rates).cpu() for name, total in self._gradients.items()}

    def change(self) -> dict[str, Tensor]:
        return {name: new - self._old[name] for name, new in self.variate().items()}
