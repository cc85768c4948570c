"""What a simulation will cost on this machine."""

import resource
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from ocufed.data.site import SiteData
from ocufed.progress import duration
from ocufed.site.memory import reusing_memory
from ocufed.study.plan import FittedModel, Phase, plan_study, trainers
from ocufed.study.schema import PretrainSettings, Study
from ocufed.study.workload import Workload
from ocufed.training.pace import Pace, measure_pace
from ocufed.training.shapes import frozen_names, shapes_of

# What is not timed here: the start and the report, and checking, sending and saving a site's update.
_START_SECONDS, _SITE_SECONDS = 25.0, 2.5
_TASK_SECONDS = 0.03
_BYTES_A_SECOND = 50e6
_CONVEX_ROUNDS = 40


@dataclass(frozen=True)
class Estimate:
    seconds: float
    site_bytes: float
    """The memory of the largest site's process."""
    sent_bytes: float
    """What the sites send in all. About as much comes back."""

    def __str__(self) -> str:
        return (
            f"About {duration(self.seconds)} on this machine, if nothing stops early or is cached. "
            f"A site needs about {self.site_bytes / 1e9:.1f} GB of memory, "
            f"and the sites send {self.sent_bytes / 1e6:,.0f} MB in all."
        )


def estimate(study: Study, folders: Mapping[str, Path], public: Mapping[str, Path]) -> Estimate:
    costs = _Costs(study, folders, public)
    for step in plan_study(study).steps:
        if isinstance(step, FittedModel):
            costs.add_scoring(step)
        else:
            costs.add_training(step)
    return Estimate(costs.seconds, costs.site_bytes(), costs.sent_bytes)


class _Costs:
    def __init__(self, study: Study, folders: Mapping[str, Path], public: Mapping[str, Path]) -> None:
        self._study, self._public = study, public
        self._data = {
            site: SiteData(folders[site], study, site in study.external) for site in study.all_sites
        }
        sizes = {site: data.sizes() for site, data in self._data.items()}
        self._work = Workload(study, sizes, study.sites if study.share_local_models else ())
        self._paces: dict[object, Pace] = {}
        self._encoders: set[object] = set()
        self.seconds, self.sent_bytes = _START_SECONDS + _SITE_SECONDS * len(self._data), 0.0

    def add_scoring(self, fitted: FittedModel) -> None:
        phase = fitted.members[0]
        if not phase.strategy.reads_features:
            self.seconds += self._work.scored(fitted) * self._pace(phase).scoring
        if fitted.kind != "global":
            models = len(self._work.releasing) * len(fitted.members)
            self.sent_bytes += models * _message_bytes(self._study, phase)

    def add_training(self, phase: Phase) -> None:
        pace, rounds = self._pace(phase), phase.fit.rounds
        if phase.strategy.reads_features:
            rounds = 1 if phase.at_sites else min(rounds, _CONVEX_ROUNDS)
            if (encoder := (phase.frozen_key, phase.model.size)) not in self._encoders:
                self._encoders.add(encoder)
                self.seconds += sum(len(data.rows) for data in self._data.values()) * pace.scoring
        else:
            a_round = self._trained(phase) * pace.training + self._work.validated(phase) * pace.scoring
            self.seconds += rounds * a_round
        size = _message_bytes(self._study, phase) * len(phase.strategy.sends.get("train", [0]))
        tasks = rounds * len(trainers(self._study, phase))
        self.seconds += tasks * (_TASK_SECONDS + size / _BYTES_A_SECOND)
        self.sent_bytes += 0 if phase.at_sites else tasks * size

    def site_bytes(self) -> float:
        """This process, which has trained as a site does, and the largest cache of images."""
        study, images = self._study, [len(data.rows) for data in self._data.values()]
        if any(arm.method.place == "pool" for arm in study.arms.values()):
            images.append(sum(images[: len(study.sites)]))
        pixels = max(images) * 3 * max(arm.model.size for arm in study.arms.values()) ** 2
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
        untimed = max(each.more_bytes for each in self._paces.values())
        return peak + untimed + min(pixels, study.compute.cache_mb * 2**20)

    def _trained(self, phase: Phase) -> float:
        if phase.kind == "public" and isinstance(phase.fit, PretrainSettings) and phase.fit.public:
            return len(SiteData(self._public[phase.fit.public.name], self._study).rows)
        return self._work.trained(phase)

    def _pace(self, phase: Phase) -> Pace:
        model = phase.model
        key = (
            model.name,
            model.size,
            model.trainable,
            phase.method,
            phase.fit.batch_size,
            phase.strategy.reads_features,
        )
        if key not in self._paces:
            rows = self._data[self._study.sites[0]].split(0, "train")
            with reusing_memory():
                self._paces[key] = measure_pace(self._study, phase, rows)
        return self._paces[key]


def _message_bytes(study: Study, phase: Phase) -> int:
    frozen, whole = frozen_names(study, phase), shapes_of(study, phase).whole
    return sum(
        int(np.prod(shape)) * np.dtype(kind).itemsize for n, (shape, kind) in whole.items() if n not in frozen
    )
