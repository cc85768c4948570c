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
from ocufed.training.start import fresh_weights
from ocufed.training.trainer import Trainer

# What is not timed here: a process's start, and checking, sending and saving a site's update.
_START_SECONDS = 6.0
_TASK_SECONDS = 0.03
_BYTES_A_SECOND = 50e6
_CONVEX_ROUNDS = 40
_ENOUGH_SECONDS = 2.0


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
    """Seconds an image."""

    training: float
    scoring: float


def estimate(study: Study, folders: Mapping[str, Path], public: Mapping[str, Path]) -> Estimate:
    data = {site: SiteData(folders[site], study, site in study.external) for site in study.all_sites}
    result = Estimate(seconds=_START_SECONDS * (len(data) + 2))
    paces: dict[object, _Pace] = {}
    cached: set[object] = set()

    def count(fold: int, split: str, sites: tuple[str, ...], unlabelled: bool = False) -> int:
        return sum(len(data[site].split(fold, split, unlabelled=unlabelled)) for site in sites)

    for step in plan_study(study).steps:
        phase = step.members[0] if isinstance(step, Outcome) else step
        key = phase.model, phase.method, phase.fit.batch_size, phase.is_convex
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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    result.site_bytes = peak + min(pixels, study.compute.cache_mb * 2**20)
    return result


def _message_bytes(study: Study, phase: Phase) -> int:
    frozen, whole = frozen_names(study, phase), shapes_of(study, phase).whole
    return sum(
        int(np.prod(shape)) * np.dtype(kind).itemsize for n, (shape, kind) in whole.items() if n not in frozen
    )


def _pace(study: Study, phase: Phase, rows: pd.DataFrame) -> _Pace:
    """With random weights, which are as fast as any."""
    if study.compute.threads:
        torch.set_num_threads(study.compute.threads)
    # The rate does not change the time, and a real one might diverge on so few images.
    brief = {
        "rounds": 1,
        "local_epochs": 1,
        "arriving": False,
        "warmup_epochs": 0.0,
        "lr": 1e-9,
        "min_lr": 0.0,
    }
    phase, convex = replace(phase, fit=phase.fit.model_copy(update=brief)), phase.is_convex
    batch = 1 if convex else phase.fit.batch_size
    rows = rows.sample(batch, replace=True, random_state=0)
    many = pd.concat([rows] * 12)
    trainer = Trainer(study, phase, many, ImageCache(study.compute.cache_mb), choose_device(study.compute))
    weights = fresh_weights(study, phase, pretrained=False)
    with reusing_memory():
        training = (
            0.0
            if convex
            else _step_seconds(lambda tick: trainer.train_round(1, weights, {}, checkpoint=tick))
        )
        scoring = _step_seconds(lambda tick: trainer.validate(weights, many, checkpoint=tick))
    return _Pace(training / batch, scoring / batch)


class _Enough(Exception):
    pass


def _step_seconds(work: Callable[[Callable[[], None]], object]) -> float:
    """The median step. The first, which allocates, counts only if it is too slow to wait for another."""
    ticks: list[float] = []

    def tick() -> None:
        ticks.append(time.perf_counter())
        steps = np.diff(ticks)
        if steps[1:].sum() > _ENOUGH_SECONDS or steps.sum() > 5 * _ENOUGH_SECONDS:
            raise _Enough

    with suppress(_Enough):
        work(tick)
    return float(np.median(np.diff(ticks)[1:] if len(ticks) > 2 else np.diff(ticks)))
