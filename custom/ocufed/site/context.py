"""What a site holds during a study: its data, its checkpoints and one network at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from ocufed.data.grades import with_grades
from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.data.usage import record_use
from ocufed.groups.head_sums import has_sums, sends_sums
from ocufed.groups.history import Archive
from ocufed.groups.run import cohort_in
from ocufed.messages import Message, Refusal, TaskConfig
from ocufed.models.unset import UnsetWeights
from ocufed.recipe import TrainSettings
from ocufed.release import release_of
from ocufed.release.release import SiteRun
from ocufed.site.digests import what_changed
from ocufed.site.turns import taking_turns
from ocufed.stored.background import BackgroundCheckpoints
from ocufed.stored.checkpoints import Checkpoints, remove_partial_files
from ocufed.stored.plans import read_site_plan, renamed_keys, write_site_plan
from ocufed.stored.runs import STATE_FOLDER
from ocufed.stored.scores import ScoreFiles
from ocufed.study.classes import head_sizes
from ocufed.study.plan import FittedModel, Stage
from ocufed.study.planner import plan_study
from ocufed.study.policy import FEATURES, SiteSettings
from ocufed.study.privacy import tells_own_losses
from ocufed.study.schema import Study
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache
from ocufed.training.head import HeadFitter
from ocufed.training.trainer import Trainer
from ocufed.updates.codec import digest_of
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
        if not settings.simulation and any(arm.scope == "pooled" for arm in study.arms.values()):
            raise Refusal(
                "policy", "A pooled arm would send this site's own model, and only a simulation has one."
            )
        self.name, self.study, self.settings = name, study, settings.for_study(study)
        self.run, self.keys = run, keys
        self.masked: dict[bytes, bytes] = {}
        """What the site's keys have masked so far, so that no mask ever hides two different updates."""
        self.plan, self.release = plan_study(study), release_of(study)
        self.in_run = SiteRun(name, self.settings, run)
        self.folder = self.release.run_folder(self.in_run)
        self.state = self.folder / STATE_FOLDER
        self.scores = ScoreFiles(self.folder)
        self.given_scores: dict[tuple[str, ...], np.ndarray] = {}
        """A given model's probabilities, by its stage's key and the images' paths."""
        self.device = choose_device(study.compute, study.all_sites.index(name) if settings.simulation else 0)
        self.checkpoints = (BackgroundCheckpoints if self.device.is_card else Checkpoints)(self.state)
        self.turn = partial(taking_turns, settings.simulation, self.device)
        self.images = ImageCache(study.compute.cache_mb)
        self._trainer: Trainer | None = None
        self._fitter: tuple[Stage, HeadFitter] | None = None
        self._cache: tuple[object, FeatureCache] | None = None
        self._rows: dict[tuple[str, str], pd.DataFrame] = {}
        self._frozen: dict[str | None, bytes] = {}
        self._step = -1
        self._aborted: Callable[[], bool] = lambda: False

    @cached_property
    def data(self) -> SiteData:
        """The site's images and their splits. They are checked and recorded when a task first reads them."""
        data, settings = self.release.open_data(self.in_run), self.settings
        # With other patient ids, for example, one person could train in one job and be tested in the next.
        if changed := what_changed(
            self.study, self.name, settings.folder, settings.public, self.folder, settings.policy
        ):
            raise Refusal(f"changed_{changed}")
        record_use(self.folder, data, settings)
        write_site_plan(self.folder, self.plan)
        return data

    def take_over_folder(self) -> None:
        """Make what an earlier job of this run left here usable, whichever release wrote it."""
        remove_partial_files(self.folder)
        if self.state.exists():
            self.checkpoints.rename(dict(renamed_keys(read_site_plan(self.folder, self.study), self.plan)))

    @cached_property
    def study_text(self) -> str:
        """Every setting of the study, as the site has read it from its job."""
        return self.study.model_dump_json()

    def tells_own_losses(self, stage: Stage) -> bool:
        return tells_own_losses(self.study, stage, self.settings.policy.secure_aggregation)

    @property
    def releases_models(self) -> bool:
        return self.study.share_local_models and self.settings.policy.share_local_models

    def turn_for(self, config: TaskConfig) -> AbstractContextManager[None]:
        """Return the wait for the cores. A head's tasks use one core, and wait only to compute features."""
        planned = 0 <= config.step < len(self.plan.steps)
        return (
            nullcontext()
            if planned and self.plan.stage_at(config.step).method.reads_features
            else self.turn()
        )

    def begin(self, config: TaskConfig, aborted: Callable[[], bool]) -> None:
        """Start on a task. The server has recorded every earlier step, so their rounds are deleted."""
        self._aborted = aborted
        if self.study.compute.threads:
            torch.set_num_threads(self.study.compute.threads)
        if config.step != self._step:
            self._step, self._rows = config.step, {}
            step = self.plan.steps[config.step] if config.step < len(self.plan.steps) else None
            in_progress = step.key if isinstance(step, Stage) else None
            self.checkpoints.prune(in_progress, self.plan.needed_from(config.step))

    def stop_if_aborted(self) -> None:
        if self._aborted():
            raise Aborted

    def stage(self, config: TaskConfig) -> Stage:
        step = self.plan.steps[config.step]
        assert isinstance(step, Stage)
        return step

    def fitted(self, config: TaskConfig) -> FittedModel:
        step = self.plan.steps[config.step]
        assert isinstance(step, FittedModel)
        return step

    def trainer(self, stage: Stage) -> Trainer:
        if self._trainer is None or self._trainer.stage != stage:
            self._trainer = None  # frees the old network before the new one is built
            rows, frozen = self.rows(stage, "train"), self._frozen_part(stage)
            with UnsetWeights():
                self._trainer = Trainer(self.study, stage, rows, self.images, self.device, frozen)
        return self._trainer

    def head_fitter(self, stage: Stage) -> HeadFitter:
        if self._fitter is None or self._fitter[0] != stage:
            assert isinstance(stage.fit, TrainSettings)
            sizes, rows = head_sizes(self.study.task), self.rows(stage, "train")
            fewest = self.settings.policy.min_cell if sends_sums(stage) and has_sums(self.study) else 1
            fitter = HeadFitter(
                stage.fit, sizes, rows, self.features(stage), self.release.tells_failures, fewest
            )
            self._fitter = stage, fitter
        return self._fitter[1]

    def scorer(self, stage: Stage) -> Trainer | HeadFitter:
        """Return what validates and scores with the stage's weights."""
        return self.head_fitter(stage) if stage.method.reads_features else self.trainer(stage)

    def features(self, stage: Stage) -> FeatureCache:
        """Return the cache of the stage's features. Folds and arms with the same frozen encoder share it."""
        if self._cache is None or self._cache[0] != (stage.frozen_key, stage.model):
            simulation = self.settings.simulation
            folders = simulation.features if simulation else {self.name: self.settings.output / FEATURES}
            weights = self._frozen_part(stage)
            cache = FeatureCache(stage.model, weights, folders, self.device, self.stop_if_aborted, self.turn)
            self._cache = (stage.frozen_key, stage.model), cache
        return self._cache[1]

    def frozen_digest(self, stage: Stage) -> bytes:
        """Return the digest of the frozen weights with which the site computes in a masked stage."""
        self.scorer(stage)
        return self._frozen[stage.frozen_key]

    def _frozen_part(self, stage: Stage) -> Arrays:
        """Return a stage's frozen weights. Under masks they may not change, since networks are cached."""
        weights = self.checkpoints.frozen_part(stage)
        if self.keys:
            digest = digest_of(b"", {"weights": weights})
            if self._frozen.setdefault(stage.frozen_key, digest) != digest:
                raise Refusal("keys", "The server replaced frozen weights that the site had computed with.")
        return weights

    def rows(self, stage: Stage, split: str) -> pd.DataFrame:
        """Return the images of one split in a stage. A stage gets images in no other way."""
        if (stage.key, split) not in self._rows:
            self._rows[stage.key, split] = self._find_rows(stage, split)
        return self._rows[stage.key, split]

    def _find_rows(self, stage: Stage, split: str) -> pd.DataFrame:
        if stage.public_set:
            rows = SiteData(self.settings.public[stage.public_set.name], self.study).rows
            return rows if split == "train" else rows.iloc[:0]
        assert stage.fold is not None
        if stage.without == self.name:
            return self.data.rows.iloc[:0].assign(site=self.name)
        sources = {self.name: self.data}
        if stage.scope == "pooled":
            sources = {name: data for name, data in self._pool.items() if name != stage.without}
        parts = [
            with_grades(data.split(stage.fold, split, unlabelled=stage.kind == "pretrain"), data, stage)
            for data in sources.values()
        ]
        return pd.concat(
            [
                rows.assign(site=name, patient=name + "/" + rows["patient"])
                for name, rows in zip(sources, parts, strict=True)
            ]
        )

    @cached_property
    def _pool(self) -> dict[str, SiteData]:
        """Every training site's data in a simulation, as that site has settled them for this run."""
        simulation, min_cell = self.settings.simulation, self.settings.policy.min_cell
        assert simulation
        return {
            name: cohort_in(
                simulation.runs[name],
                SiteData(folder, self.study, policy=self.settings.policy),
                min_cell,
                Archive.of_simulations(folder),
            ).data
            for name, folder in sorted(simulation.pool.items())
        }
