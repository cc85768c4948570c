"""What a site holds during a study: its data, its checkpoints and one network at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ocufed.data.images import ImageCache
from ocufed.data.site import NO_CLASS, SiteData
from ocufed.messages import Message, Refusal, TaskConfig
from ocufed.models.given import GRAPH
from ocufed.models.unset import UnsetWeights
from ocufed.site.turns import taking_turns
from ocufed.strategies.given import Given, Source
from ocufed.study.plan import FittedModel, Phase, plan_study
from ocufed.study.policy import FEATURES, SiteSettings
from ocufed.study.schema import PretrainSettings, Study, TrainSettings
from ocufed.training.checkpoints import Checkpoints
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache
from ocufed.training.head import HeadFitter
from ocufed.training.trainer import Trainer
from ocufed.updates.keys import KeyRing
from ocufed.updates.weighting import Arrays, Tensors


class Aborted(Exception):
    """The job was aborted in the middle of a task."""


Work = Callable[[Any, TaskConfig, Tensors], Message]
"""What a site does for a task."""


class Site:
    def __init__(
        self, name: str, study: Study, settings: SiteSettings, run: str, keys: KeyRing | None
    ) -> None:
        if problems := settings.policy.problems(study, name):
            raise Refusal("policy", "\n".join(f"policy.{problem}" for problem in problems))
        if not settings.simulation and any(arm.method.place == "pool" for arm in study.arms.values()):
            raise Refusal(
                "policy", "A pooled arm would send this site's own model, and only a simulation has one."
            )
        self.run, self.keys = run, keys
        self.masked: dict[bytes, bytes] = {}
        self.name, self.study, self.settings = name, study, settings.for_study(study)
        self.plan = plan_study(study)
        self.folder = settings.output if settings.simulation else settings.output / run
        self.state = self.folder / "state"
        self.checkpoints = Checkpoints(self.state)
        self.device = choose_device(study.compute, study.all_sites.index(name) if settings.simulation else 0)
        self.turn = partial(taking_turns, settings.simulation, self.device)
        self.images = ImageCache(study.compute.cache_mb)
        self._trainer: Trainer | None = None
        self._fitter: tuple[Phase, HeadFitter] | None = None
        self._cache: tuple[object, FeatureCache] | None = None
        self._given_scores: dict[tuple[str, ...], np.ndarray] = {}
        self._rows: dict[tuple[str, str], pd.DataFrame] = {}
        self._step = -1
        self._aborted: Callable[[], bool] = lambda: False

    @cached_property
    def data(self) -> SiteData:
        return SiteData(self.settings.folder, self.study, external=self.name not in self.study.sites)

    @property
    def releases_models(self) -> bool:
        return self.study.share_local_models and self.settings.policy.share_local_models

    def turn_for(self, config: TaskConfig) -> AbstractContextManager[None]:
        """A head's tasks use about one core, so they wait for a turn only to compute features."""
        planned = 0 <= config.step < len(self.plan.steps)
        return (
            nullcontext()
            if planned and self.plan.phase_at(config.step).strategy.reads_features
            else self.turn()
        )

    def begin(self, config: TaskConfig, aborted: Callable[[], bool]) -> None:
        """The server records a step before it starts the next, so the rounds of earlier steps can go."""
        self._aborted = aborted
        if self.study.compute.threads:
            torch.set_num_threads(self.study.compute.threads)
        if config.step != self._step:
            self._step, self._rows = config.step, {}
            step = self.plan.steps[config.step] if config.step < len(self.plan.steps) else None
            in_progress = step.key if isinstance(step, Phase) else None
            self.checkpoints.prune(in_progress, self.plan.needed_from(config.step))

    def stop_if_aborted(self) -> None:
        if self._aborted():
            raise Aborted

    def phase(self, config: TaskConfig) -> Phase:
        step = self.plan.steps[config.step]
        assert isinstance(step, Phase)
        return step

    def fitted(self, config: TaskConfig) -> FittedModel:
        step = self.plan.steps[config.step]
        assert isinstance(step, FittedModel)
        return step

    def trainer(self, phase: Phase) -> Trainer:
        if self._trainer is None or self._trainer.phase != phase:
            self._trainer = None  # frees the old network before the new one is built
            rows, frozen = self.rows(phase, "train"), self.checkpoints.frozen_part(phase)
            with UnsetWeights():
                self._trainer = Trainer(self.study, phase, rows, self.images, self.device, frozen)
        return self._trainer

    def head_fitter(self, phase: Phase) -> HeadFitter:
        if self._fitter is None or self._fitter[0] != phase:
            assert isinstance(phase.fit, TrainSettings)
            classes, rows = len(self.data.classes.names), self.rows(phase, "train")
            self._fitter = phase, HeadFitter(phase.fit, classes, rows, self.features(phase))
        return self._fitter[1]

    def scorer(self, phase: Phase) -> Trainer | HeadFitter:
        return self.head_fitter(phase) if phase.strategy.reads_features else self.trainer(phase)

    def probabilities(self, phase: Phase, weights: Arrays, rows: pd.DataFrame) -> np.ndarray:
        if not isinstance(phase.strategy, Given) or not phase.strategy.source:
            return self.scorer(phase).probabilities(weights, rows)
        # At an external site, every fold asks a given model for the same images.
        if (asked := (phase.key, *rows["path"])) not in self._given_scores:
            source = phase.strategy.source
            self._given_scores[asked] = (
                self._run_graph(source, weights[GRAPH].tobytes(), rows)
                if source.onnx
                else self.trainer(phase).probabilities(weights, rows)
            )
        return self._given_scores[asked]

    def _run_graph(self, source: Source, content: bytes, rows: pd.DataFrame) -> np.ndarray:
        # Few studies need ONNX Runtime.
        from ocufed.models.onnx_graph import UnusableGraph
        from ocufed.models.onnx_trial import score_photographs

        def load(path: str) -> np.ndarray:
            assert source.onnx
            self.stop_if_aborted()
            return self.images.load([path], source.onnx.size)[0]

        try:
            return score_photographs(
                content,
                source,
                self.data.classes,
                labelled=self.data.rows[self.data.rows["target"] != NO_CLASS],
                paths=rows["path"],
                load=load,
                threads=torch.get_num_threads(),
            )
        except UnusableGraph as error:
            raise Refusal(error.cause, str(error)) from None

    def features(self, phase: Phase) -> FeatureCache:
        """Folds and arms with the same frozen encoder share one cache."""
        if self._cache is None or self._cache[0] != (phase.frozen_key, phase.model):
            simulation = self.settings.simulation
            folders = simulation.features if simulation else {self.name: self.settings.output / FEATURES}
            weights = self.checkpoints.frozen_part(phase)
            cache = FeatureCache(phase.model, weights, folders, self.device, self.stop_if_aborted, self.turn)
            self._cache = (phase.frozen_key, phase.model), cache
        return self._cache[1]

    def rows(self, phase: Phase, split: str) -> pd.DataFrame:
        """The only way in which a phase gets its images."""
        if (phase.key, split) not in self._rows:
            self._rows[phase.key, split] = self._find_rows(phase, split)
        return self._rows[phase.key, split]

    def _find_rows(self, phase: Phase, split: str) -> pd.DataFrame:
        if phase.fold is None:
            assert isinstance(phase.fit, PretrainSettings) and phase.fit.public
            rows = SiteData(self.settings.public[phase.fit.public.name], self.study).rows
            return rows if split == "train" else rows.iloc[:0]
        if phase.without == self.name:
            return self.data.rows.iloc[:0].assign(site=self.name)
        pool = self._pool if phase.strategy.place == "pool" else {}
        sources = {name: data for name, data in pool.items() if name != phase.without} or {
            self.name: self.data
        }
        parts = [
            data.split(phase.fold, split, unlabelled=phase.kind == "pretrain") for data in sources.values()
        ]
        return pd.concat(
            [
                rows.assign(site=name, patient=name + "/" + rows["patient"])
                for name, rows in zip(sources, parts, strict=True)
            ]
        )

    @cached_property
    def _pool(self) -> dict[str, SiteData]:
        folders: dict[str, Path] = self.settings.simulation.pool if self.settings.simulation else {}
        return {name: SiteData(folders[name], self.study) for name in sorted(folders)}
