"""What the plain and the private release share, and the questions that each answers in its own way."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.evaluation.record import StudyEvaluation
from ocufed.messages import Curves, Message, Refusal, TaskConfig
from ocufed.methods.head_method import MOMENTS, PUBLIC_BASIS
from ocufed.seen.study import unseen_at_site
from ocufed.study.plan import Plan, Stage, is_compressed, sent_in
from ocufed.study.policy import SiteSettings
from ocufed.study.privacy import is_masked
from ocufed.study.records import Lesson, SiteDescription
from ocufed.study.schema import Study
from ocufed.training.shapes import layout_of, shapes_of
from ocufed.updates.codec import Codec, Layout, Question
from ocufed.updates.compression import Int8, ShortMasks
from ocufed.updates.masks import Masks
from ocufed.updates.weighting import Arrays, Tensors

AskForSummaries = Callable[[Sequence[str], Mapping[str, object]], dict[str, Message]]
"""Sends sites the task `summarise` with these fields of `TaskConfig`, and returns their answers by name."""


@dataclass(frozen=True)
class SiteRun:
    """One site in one run."""

    name: str
    settings: SiteSettings
    run: str
    """The run's id."""
    lineage: tuple[Lesson, ...] = ()
    """All that the study's given and starting models have learned from."""


class Release(ABC):
    tasks: ClassVar[Collection[str]]
    """The tasks that a site answers. It refuses any other."""
    summary: ClassVar[str]
    """The document in which a site summarises its scores."""
    tells_failures: ClassVar[bool]
    """Whether a site may report a failure that one patient's image could have caused."""

    def __init__(self, study: Study) -> None:
        self.study = study

    # How updates are summed.

    def codec(self, stage: Stage, content: str = "weights") -> Codec:
        """Return how a stage's updates travel, without a site's secrets. `content` is their task or kind."""
        masked = is_masked(self.study, stage)
        if stage.method.reads_features or content == MOMENTS:
            return Masks(64) if masked else Codec()
        if is_compressed(self.study, stage):
            parameters = shapes_of(self.study, stage).parameters
            rate = max(stage.tuning.lr, stage.tuning.head_lr) if stage.tuning else math.inf
            return ShortMasks(32, parameters=parameters, rate=rate) if masked else Int8(parameters=parameters)
        return Masks(32) if masked else Codec()

    def question(self, stage: Stage, task: str, config: TaskConfig, tensors: Tensors) -> Question:
        """Return the task as the codec sees it. The server and every site arrive at the same."""
        kinds = sent_in(self.study, stage).get(task, ())
        layouts = {kind: layout_of(self.study, stage, kind) for kind in kinds}
        text, parameters = (
            f"{task} {config.model_dump_json()}".encode(),
            shapes_of(self.study, stage).parameters,
        )
        return Question(text, tensors, layouts, parameters, self.divisor(config))

    def tensor_fault(self, stage: Stage, kind: str, arrays: Arrays) -> str | None:
        """Return what is wrong with a message's tensors of this kind, or None if they are sound."""
        layout = layout_of(self.study, stage, kind)
        if kind not in ("local_model", PUBLIC_BASIS):
            layout = self.codec(stage, kind).encoded_layout(layout)
        if layout_in(arrays) != layout:
            return f"{kind} of the wrong names, shapes or types"
        if not all(np.isfinite(array).all() for array in arrays.values()):
            return f"{kind} that are not finite (NaN or infinity)"
        return None

    @abstractmethod
    def weight(self, curves: Curves) -> int:
        """Return the weight in the mean of the update that came with these curves."""

    @abstractmethod
    def divisor(self, config: TaskConfig) -> int:
        """Return what a site divides its weighted update by before masking, to keep the sum in range."""

    # At the server.

    @property
    @abstractmethod
    def may_lose_sites(self) -> bool:
        """Whether the study may go on without a site that has stopped answering."""

    @property
    @abstractmethod
    def sigma(self) -> float:
        """The noise at which one sum of sensitivity 1 would spend an arm's privacy budget, or 0."""

    @property
    @abstractmethod
    def most_summaries(self) -> int:
        """How often, at most, `evaluate` asks a site for its `summary`."""

    @abstractmethod
    def enrolled_images(self, stage: Stage, sites: Mapping[str, SiteDescription]) -> dict[str, int]:
        """Return the images that each site trains on in a stage, for the sites that have told them."""

    @abstractmethod
    def evaluate(self, labellers: Mapping[str, list[str]], ask: AskForSummaries) -> StudyEvaluation:
        """Return the study's figures, from the summaries of the sites that take part in each finding."""

    # At a site.

    @abstractmethod
    def run_folder(self, site: SiteRun) -> Path:
        """Return the folder in which the site keeps its checkpoints, scores and models of the run."""

    @abstractmethod
    def check_site(self, site: SiteRun) -> None:
        """Raise `Refusal` if the site's data do not fit the study."""

    @abstractmethod
    def check_task(self, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Raise `Refusal` if the site must not work on this task. It is called before any data are read."""

    @abstractmethod
    def note_task(self, site: SiteRun, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Record what a task is about, and raise `Refusal` if that is at odds with an earlier task."""

    @abstractmethod
    def open_data(self, site: SiteRun) -> SiteData:
        """Return the site's data, split for this run."""

    def offered_data(self, site: SiteRun) -> SiteData:
        """Return the site's data as the study alone would split them, with seen patients set aside."""
        data = SiteData(
            site.settings.folder, self.study, site.name not in self.study.sites, site.settings.policy
        )
        try:
            return unseen_at_site(data, site.name, site.settings, site.lineage)
        except OcufedError as error:
            raise Refusal("history", str(error)) from error

    @abstractmethod
    def counts(self, site: SiteRun, data: SiteData) -> dict[str, object]:
        """Return the counts that the site adds to its description."""

    @abstractmethod
    def head_update(
        self, site: SiteRun, stage: Stage, task: str, config: TaskConfig, exact: Callable[[], Arrays]
    ) -> Arrays:
        """Return what leaves for a head's task, where `exact` computes the method's answer."""

    @abstractmethod
    def curves(self, exact: Callable[[], Curves]) -> Curves:
        """Return what leaves of a round's losses and counts, which `exact` computes."""

    @abstractmethod
    def summarise(self, site: SiteRun, data: SiteData, config: TaskConfig) -> Message:
        """Return the summary of the site's scores that the server has asked for."""

    @abstractmethod
    def gate_fault(self, settings: SiteSettings, message: Message) -> str | None:
        """Return why the gate must stop a message, beyond its own checks, or None."""


def layout_in(arrays: Arrays) -> Layout:
    return {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
