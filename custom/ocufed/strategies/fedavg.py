"""FedAvg (McMahan et al. 2017): the mean of the sites' models, weighted by their training images."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from ocufed.strategies.strategy import Strategy

if TYPE_CHECKING:
    from ocufed.server.phases import PhaseServer
    from ocufed.study.schema import Arm


class FedAvg(Strategy):
    sends: ClassVar[Mapping[str, tuple[str, ...]]] = {"train": ("weights",)}

    def sentence(self, arm: Arm) -> str:
        return "the sites' models were averaged after each round, weighted by training images (FedAvg)"

    def fit(self, server: PhaseServer) -> None:
        server.scatter_and_gather()
