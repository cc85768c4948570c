"""What a simulation will cost on this machine, from a few timed steps."""

import resource
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch

from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.federation.shapes import frozen_names, shapes_of
from ocufed.federation.site.memory import reusing_memory
from ocufed.progress import duration
from ocufed.study.plan import Outcome, Phase, plan_study
from ocufed.study.schema import PretrainSettings, Study, TrainSettings
from ocufed.training.device import choose_device
from ocufed.training.trainer import Trainer, to_arrays

# What is not timed here: a process's start, and checking, sending and saving a site's update.
_START_SECONDS = 6.0
_TASK_SECONDS = 0.03
_BYTES_A_SECOND = 50e6
_CONVEX_ROUNDS = 40

_ENOUGH_SECONDS = 1.5
_LONGEST_STEP_SECONDS = 4.0
_MOST_STEPS = 8


@dataclass
class Estimate:
    seconds: float = 0.0
    site_bytes: float = 0.0
    """The memory of the largest site's process."""
    sent_bytes: float = 0.0
    """What the sites send in all. About as much comes back."""

    def __str__(self) -> str:
        return (
            f"About {duration(self.seconds)} on this machine, if nothing stops early or is cached. "
            f"A site needs about {self.site_bytes / 1e9:.1f} GB of memory, "
            f"and the sites send {self.sent_bytes / 1e6:,.0f} MB in all."
        )


@dataclass(frozen=True)
class _Pace:
    training: float
    """Seconds an image."""
    scoring: float
    more_bytes: float
    """The memory of the images in a batch that were not part of the timing."""


def estimate(study: Study, folders: Mapping[str, Path], public: Mapping[str, Path]) -> Estimate:
    data = {site: SiteData(folders[site], study, site in study.external) for site in study.all_sites}
    result = Estimate(seconds=_START_SECONDS * (len(data) + 2))
    paces: dict[object, _Pace] = {}
    cached: set[object] = set()

    def count(fold: int, split: str, sites: tuple[str, ...], unlabelled: bool = False) -> int:
        return sum(len(data[site].split(fold, split, unlabelled=unlabelled)) for site in sites)

    for step in plan_study(study).steps:
        phase = step.members[0] if isinstance(step, Outcome) else step
        model = phase.model
        key = model.name, model.size, model.trainable, phase.method, phase.fit.batch_size, phase.is_convex
        if key not in paces:
            paces[key] = _pace(study, phase, data[study.sites[0]].split(0, "train"))
        pace, size = paces[key], _message_bytes(study, phase)
        if isinstance(step, Outcome):
            images = count(step.fold, "validation", study.sites)
            images += count(step.fold, "test", study.all_sites if step.kind == "global" else study.sites)
            if step.kind != "global" and study.share_local_models:
                result.sent_bytes += size * len(study.sites) * len(step.members)
            if step.kind == "local" and study.share_local_models:
                images += count(step.fold, "test", study.all_sites) * len(study.sites)
                images -= count(step.fold, "test", study.sites)
            result.seconds += 0 if phase.is_convex else images * pace.scoring * len(step.members)
            continue

        senders = 1 if phase.strategy == "pooled" or phase.fold is None else len(study.sites)
        rounds = phase.fit.rounds
        if phase.is_convex:
            rounds = 1 if phase.at_sites else min(rounds, _CONVEX_ROUNDS)
            if (encoder := (phase.frozen_key, phase.model.size)) not in cached:
                cached.add(encoder)
                result.seconds += sum(len(each.rows) for each in data.values()) * pace.scoring
        elif phase.fold is None:
            assert isinstance(phase.fit, PretrainSettings) and phase.fit.public
            result.seconds += (
                rounds * len(SiteData(public[phase.fit.public.name], study).rows) * pace.training
            )
        else:
            images = count(phase.fold, "train", study.sites, unlabelled=phase.kind == "pretrain")
            passes = 1 if isinstance(phase.fit, TrainSettings) and phase.fit.arriving else rounds
            result.seconds += passes * phase.fit.local_epochs * images * pace.training
            result.seconds += rounds * count(phase.fold, "validation", study.sites) * pace.scoring
        size *= 2 if phase.strategy == "scaffold" else 1
        result.seconds += rounds * senders * (_TASK_SECONDS + size / _BYTES_A_SECOND)
        result.sent_bytes += 0 if phase.at_sites else rounds * senders * size

    pooled = any(arm.strategy == "pooled" for arm in study.arms.values())
    sizes = [len(each.rows) for each in data.values()]
    pixels = (
        max(*sizes, pooled * sum(sizes[: len(study.sites)]))
        * 3
        * max(a.model.size for a in study.arms.values()) ** 2
    )
    peak: float = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    peak += max(each.more_bytes for each in paces.values())
    result.site_bytes = peak + min(pixels, study.compute.cache_mb * 2**20)
    return result


def _message_bytes(study: Study, phase: Phase) -> int:
    frozen, whole = frozen_names(study, phase), shapes_of(study, phase).whole
    return sum(
        int(np.prod(shape)) * np.dtype(kind).itemsize for n, (shape, kind) in whole.items() if n not in frozen
    )


def _pace(study: Study, phase: Phase, rows: pd.DataFrame) -> _Pace:
    """Timed on two images, and again on a whole batch if that is quick."""
    if study.compute.threads:
        torch.set_num_threads(study.compute.threads)
    whole = min(phase.fit.batch_size, study.compute.micro_batch or phase.fit.batch_size)
    probe = _timed(study, phase, rows, 2)
    if phase.is_convex:
        return probe
    if probe.training * whole < _LONGEST_STEP_SECONDS:
        return replace(_timed(study, phase, rows, whole), more_bytes=0)
    return replace(probe, more_bytes=probe.more_bytes * (whole - 2))


def _timed(study: Study, phase: Phase, rows: pd.DataFrame, batch: int) -> _Pace:
    """With random weights, which are as fast as any, and at a rate at which they cannot diverge."""
    brief = {"rounds": 1, "local_epochs": 1, "arriving": False, "lr": 1e-9, "min_lr": 0, "batch_size": batch}
    phase = replace(phase, fit=phase.fit.model_copy(update=brief))
    rows = pd.concat([rows.sample(batch, replace=True, random_state=0)] * _MOST_STEPS)
    trainer = Trainer(study, phase, rows, ImageCache(study.compute.cache_mb), choose_device(study.compute))
    weights = to_arrays(trainer.network.state_dict())
    parameters = {each.data_ptr() for each in trainer.network.parameters()}
    saved: list[dict[int, int]] = [{}]

    def count(tensor: torch.Tensor) -> torch.Tensor:
        """What the backward pass holds on to."""
        if tensor.data_ptr() not in parameters:
            saved[-1][tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    def train(tick: Callable[[], None]) -> None:
        def step() -> None:
            saved.append({})
            tick()

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            trainer.train_round(1, weights, {}, checkpoint=step)

    with reusing_memory():
        training = 0.0 if phase.is_convex else _step_seconds(train)
        scoring = _step_seconds(lambda tick: trainer.validate(weights, rows, checkpoint=tick))
    return _Pace(training / batch, scoring / batch, max(sum(each.values()) for each in saved) / batch)


class _Enough(Exception):
    pass


def _step_seconds(work: Callable[[Callable[[], None]], object]) -> float:
    """The median step. The first, which allocates, counts only if it is too slow to wait for another."""
    ticks: list[float] = []

    def tick() -> None:
        ticks.append(time.perf_counter())
        steps = np.diff(ticks)
        if steps[1:].sum() > _ENOUGH_SECONDS or steps.sum() > 2 * _LONGEST_STEP_SECONDS:
            raise _Enough

    with suppress(_Enough):
        work(tick)
    return float(np.median(np.diff(ticks)[1:] if len(ticks) > 2 else np.diff(ticks)))
