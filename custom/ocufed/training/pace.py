"""How fast this machine trains and scores a phase's network, from a few timed steps."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from ocufed.data.images import ImageCache
from ocufed.strategies import build_strategy
from ocufed.study.plan import Phase
from ocufed.study.schema import Study
from ocufed.training.device import choose_device
from ocufed.training.trainer import Trainer, images_at_once, to_arrays

# The heap grows over the first three steps, which makes them slow.
_ENOUGH_SECONDS = 6.0
_MOST_SECONDS = 10.0
_MOST_STEPS = 8


@dataclass(frozen=True)
class Pace:
    training: float
    """Seconds an image."""
    scoring: float
    more_bytes: float
    """The memory of the images in a batch that were not part of the timing."""


def measure_pace(study: Study, phase: Phase, rows: pd.DataFrame) -> Pace:
    """Timed on two images, and again on a whole batch if that is quick."""
    if study.compute.threads:
        torch.set_num_threads(study.compute.threads)
    whole = images_at_once(study, phase)
    probe = _timed(study, phase, rows, 2)
    if phase.strategy.reads_features:
        return probe
    if probe.training * whole < _MOST_SECONDS:
        return replace(_timed(study, phase, rows, whole), more_bytes=0)
    return replace(probe, more_bytes=probe.more_bytes * (whole - 2))


def _timed(study: Study, phase: Phase, rows: pd.DataFrame, batch: int) -> Pace:
    """With random weights, which are as fast as any, and at a rate at which they cannot diverge."""
    brief = {"rounds": 1, "local_epochs": 1, "arriving": False, "lr": 1e-9, "min_lr": 0, "batch_size": batch}
    alone = build_strategy("local", phase.fit.optimizer)
    phase = replace(phase, strategy=alone, fit=phase.fit.model_copy(update=brief))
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
            trainer.train_round(1, {"weights": weights}, {}, check_abort=step)

    training = 0.0 if phase.strategy.reads_features else _step_seconds(train)
    scoring = _step_seconds(lambda tick: trainer.validate(weights, rows, check_abort=tick))
    return Pace(training / batch, scoring / batch, max(sum(each.values()) for each in saved) / batch)


class _Enough(Exception):
    pass


def _step_seconds(work: Callable[[Callable[[], None]], object]) -> float:
    """The median step. The first, which allocates, counts only if it is too slow to wait for another."""
    ticks: list[float] = []

    def tick() -> None:
        ticks.append(time.perf_counter())
        steps = np.diff(ticks)
        if steps[1:].sum() > _ENOUGH_SECONDS or steps.sum() > _MOST_SECONDS:
            raise _Enough

    with suppress(_Enough):
        work(tick)
    return float(np.median(np.diff(ticks)[1:] if len(ticks) > 2 else np.diff(ticks)))
