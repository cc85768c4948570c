"""How much a site will send, worked out from the study's plan and its release."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ocufed.groups.head_sums import has_sums
from ocufed.methods.head_method import PUBLIC_BASIS
from ocufed.release import release_of
from ocufed.study.plan import Stage, sent_in, trainers
from ocufed.study.planner import plan_study
from ocufed.study.privacy import has_federated_arm
from ocufed.study.schema import Study
from ocufed.training.shapes import layout_of
from ocufed.updates.codec import Layout


@dataclass(frozen=True)
class Amount:
    """The most that one undisturbed run sends of one kind of content."""

    messages: int = 0
    bytes: int | None = 0
    """In all. None for text and tables, whose length depends on the site's data."""

    def __add__(self, other: "Amount") -> "Amount":
        sizes = None if self.bytes is None or other.bytes is None else self.bytes + other.bytes
        return Amount(self.messages + other.messages, sizes)


def amounts_of(study: Study, site: str, releases_models: bool) -> dict[str, Amount]:
    """Return what the site sends, by the kinds of its gate's log. Acknowledgements and errors are left out.

    `releases_models` says whether both the study and the site's policy let the site's own models leave.
    """
    totals: dict[str, Amount] = {}
    for kind, amount in _parts(study, site, releases_models):
        totals[kind] = totals.get(kind, Amount()) + amount
    return totals


def _parts(study: Study, site: str, releases_models: bool) -> Iterator[tuple[str, Amount]]:
    plan, release = plan_study(study), release_of(study)
    for stage in plan.stages.values():
        if site in trainers(study, stage):
            yield from _training(study, stage)
    for model in plan.models:
        if releases_models and model.kind != "global" and site in study.sites:
            for member in model.members:
                yield "local_model", Amount(1, _bytes(layout_of(study, member, "local_model")))
    yield release.summary, Amount(release.most_summaries, None)
    # A site that sends an exact head's sums is asked again, once it has heard of the other sites' cover.
    enrolments = 2 if has_sums(study) and site in study.sites else 1
    yield "description", Amount(enrolments, None)
    if study.privacy.secure_aggregation and has_federated_arm(study) and site in study.sites:
        yield "key", Amount(enrolments, None)
    yield "gate_log", Amount(1, None)


def _training(study: Study, stage: Stage) -> Iterator[tuple[str, Amount]]:
    """Yield what a site sends while it trains in one stage."""
    method = stage.method
    if stage.at_sites:
        # A head is solved in one task.
        yield "curves", Amount(1 if method.reads_features else stage.fit.rounds, None)
        return
    for task, kinds in sent_in(study, stage).items():
        codec = release_of(study).codec(stage, task)
        if not (times := method.most_answers(task, stage.fit)):
            continue
        if task == PUBLIC_BASIS:
            yield task, Amount(times, times * _bytes(layout_of(study, stage, task)))
            continue
        for kind in kinds:
            yield kind, Amount(times, times * _bytes(codec.encoded_layout(layout_of(study, stage, kind))))
        yield "curves", Amount(times, None)
    if not method.reads_features:
        # The last round's model is validated in a task of its own.
        yield "curves", Amount(1, None)


def _bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())
