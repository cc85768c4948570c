"""The one model of a study's time: the images that each step goes through, times a pace."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ocufed.recipe import TrainSettings
from ocufed.study.plan import FittedModel, Stage, contributors, sends_tuned_moments
from ocufed.study.records import SplitSizes
from ocufed.study.schema import Study


@dataclass(frozen=True)
class Pace:
    training: float
    """In seconds an image, as is `scoring`."""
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

    def seconds(self, step: Stage | FittedModel, pace: Pace, rounds: int | None = None) -> float:
        """Return the time of a step, or of so many of its rounds. A head on cached features takes none."""
        stage = step.members[0] if isinstance(step, FittedModel) else step
        if stage.method.reads_features:
            return 0.0
        if isinstance(step, FittedModel):
            return self.scored(step) * pace.scoring
        a_round = self.trained(stage) * pace.training + self.validated(stage) * pace.scoring
        if rounds is not None:
            return a_round * rounds
        described = self.trained(stage) / stage.fit.local_epochs * sends_tuned_moments(self.study, stage)
        return a_round * stage.fit.rounds + described * pace.scoring

    def trained(self, stage: Stage) -> float:
        """Return the images that the sites train on in one round."""
        if stage.public_set:
            return self.public.get(stage.public_set.name, 0)
        split = "pretrain" if stage.kind == "pretrain" else "train"
        images = self._count(split, stage, contributors(self.study, stage))
        arriving = isinstance(stage.fit, TrainSettings) and stage.fit.arriving
        return images * stage.fit.local_epochs / (stage.fit.rounds if arriving else 1)

    def validated(self, stage: Stage) -> int:
        """Return the images that the sites validate on in one round."""
        return 0 if stage.fold is None else self._count("validation", stage, contributors(self.study, stage))

    def scored(self, fitted: FittedModel) -> int:
        """Return the images that the sites score with a model, counted once for each member."""
        study, stage = self.study, fitted.members[0]
        sites = study.all_sites if fitted.kind == "global" else study.sites
        images = sum(self._count(split, stage, [s]) for s in sites for split in fitted.splits_at(study, s))
        if fitted.kind == "local":
            hosts = [site for holder in self.releasing for site in study.all_sites if site != holder]
            images += self._count("test", stage, hosts)
        return images * len(fitted.members)

    def _count(self, split: str, stage: Stage, sites: Sequence[str]) -> int:
        return sum(getattr(self.sizes[site][stage.fold or 0], split) for site in sites)
