"""What a federation is measured against: each site alone, and all images in one place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ocufed.strategies.strategy import LocalSteps, Strategy

if TYPE_CHECKING:
    from ocufed.server.phases import PhaseServer
    from ocufed.study.schema import Arm


class Local(Strategy):
    place = "sites"

    def sentence(self, arm: Arm) -> str:
        return "each site trained alone"

    def fit(self, server: PhaseServer) -> None:
        server.leave_to_sites()


class Pooled(LocalSteps):
    """A federation of one site, which in a simulation reads every site's folder."""

    place = "pool"

    def sentence(self, arm: Arm) -> str:
        return "one model was trained on all sites' images in one place, for reference"
