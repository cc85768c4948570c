"""How many images each step of a plan goes through, at all sites together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ocufed.study.plan import FittedModel, Phase
from ocufed.study.records import SplitSizes
from ocufed.study.schema import Study, TrainSettings


@dataclass(frozen=True)
class Workload:
    study: Study
    sizes: Mapping[str, Sequence[SplitSizes]]
    """By site, then by fold."""
    releasing: Collection[str]
    """The sites whose own models the others score."""

    def trained(self, phase: Phase) -> float:
        """In one round, on the sites' own images."""
        images = self._count("pretrain" if phase.kind == "pretrain" else "train", phase, self.study.sites)
        arriving = isinstance(phase.fit, TrainSettings) and phase.fit.arriving
        return images * phase.fit.local_epochs / (phase.fit.rounds if arriving else 1)

    def validated(self, phase: Phase) -> int:
        """In one round."""
        return 0 if phase.fold is None else self._count("validation", phase, self.study.sites)

    def scored(self, fitted: FittedModel) -> int:
        study, phase = self.study, fitted.members[0]
        testing = list(study.all_sites if fitted.kind == "global" else study.sites)
        if fitted.kind == "local":
            testing += [site for holder in self.releasing for site in study.all_sites if site != holder]
        return (self.validated(phase) + self._count("test", phase, testing)) * len(fitted.members)

    def _count(self, split: str, phase: Phase, sites: Sequence[str]) -> int:
        return sum(getattr(self.sizes[site][phase.fold or 0], split) for site in sites)
