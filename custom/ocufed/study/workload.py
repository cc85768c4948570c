"""The one model of a study's time: the images that each step goes through, times a pace."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ocufed.study.plan import FittedModel, Phase, contributors
from ocufed.study.records import SplitSizes
from ocufed.study.schema import PretrainSettings, Study, TrainSettings


@dataclass(frozen=True)
class Pace:
    training: float
    """Seconds an image."""
    scoring: float


@dataclass(frozen=True)
class Workload:
    study: Study
    sizes: Mapping[str, Sequence[SplitSizes]]
    """By site, then by fold."""
    releasing: Collection[str]
    """The sites whose own models the others score."""
    public: Mapping[str, int] = field(default_factory=dict)
    """The images of each public set."""

    def seconds(self, step: Phase | FittedModel, pace: Pace, rounds: int | None = None) -> float:
        """Of a step, or of so many of its rounds. A head on cached features takes next to none."""
        phase = step.members[0] if isinstance(step, FittedModel) else step
        if phase.strategy.reads_features:
            return 0.0
        if isinstance(step, FittedModel):
            return self.scored(step) * pace.scoring
        a_round = self.trained(phase) * pace.training + self.validated(phase) * pace.scoring
        return a_round * (phase.fit.rounds if rounds is None else rounds)

    def trained(self, phase: Phase) -> float:
        """In one round."""
        if phase.kind == "public" and isinstance(phase.fit, PretrainSettings) and phase.fit.public:
            return self.public.get(phase.fit.public.name, 0)
        split = "pretrain" if phase.kind == "pretrain" else "train"
        images = self._count(split, phase, contributors(self.study, phase))
        arriving = isinstance(phase.fit, TrainSettings) and phase.fit.arriving
        return images * phase.fit.local_epochs / (phase.fit.rounds if arriving else 1)

    def validated(self, phase: Phase) -> int:
        """In one round."""
        return 0 if phase.fold is None else self._count("validation", phase, contributors(self.study, phase))

    def scored(self, fitted: FittedModel) -> int:
        study, phase = self.study, fitted.members[0]
        sites = study.all_sites if fitted.kind == "global" else study.sites
        images = sum(self._count(split, phase, [s]) for s in sites for split in fitted.splits_at(study, s))
        if fitted.kind == "local":
            hosts = [site for holder in self.releasing for site in study.all_sites if site != holder]
            images += self._count("test", phase, hosts)
        return images * len(fitted.members)

    def _count(self, split: str, phase: Phase, sites: Sequence[str]) -> int:
        return sum(getattr(self.sizes[site][phase.fold or 0], split) for site in sites)
