"""FedAvg (McMahan et al. 2017): the mean of the sites' models, weighted by their training images."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ocufed.strategies.strategy import LocalSteps

if TYPE_CHECKING:
    from ocufed.study.schema import Arm


class FedAvg(LocalSteps):
    def sentence(self, arm: Arm) -> str:
        return "the sites' models were averaged after each round, weighted by training images (FedAvg)"
