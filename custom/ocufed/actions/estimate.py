"""What a simulation will cost on this machine, from a few timed steps."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch

from ocufed.actions.disk import Disk, bytes_in, disk_of
from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.methods import choose_method
from ocufed.progress import duration
from ocufed.release import release_of
from ocufed.site.memory import reusing_memory
from ocufed.study.plan import FittedModel, Stage, trainers
from ocufed.study.planner import plan_study
from ocufed.study.schema import Study
from ocufed.study.workload import Pace, Workload
from ocufed.training.device import choose_device
from ocufed.training.shapes import layout_of
from ocufed.training.trainer import Trainer, images_at_once, to_arrays

# The heap grows over the first three steps, which makes them slow.
_ENOUGH_SECONDS = 6.0
_MOST_SECONDS = 10.0
_MOST_STEPS = 8
# What is not timed here: the start and the report, and checking, sending and saving a site's update.
_START_SECONDS, _SITE_SECONDS = 25.0, 2.5
_TASK_SECONDS = 0.03
_BYTES_A_SECOND = 50e6
_HEAD_ROUNDS = 40


@dataclass(frozen=True)
class Timing(Pace):
    more_bytes: float
    """The memory of the images in a batch that were not part of the timing."""


def measure_pace(study: Study, stage: Stage, rows: pd.DataFrame) -> Timing:
    """Return the stage's pace, timed on two images, and again on a whole batch if that is quick."""
    if study.compute.threads:
        torch.set_num_threads(study.compute.threads)
    whole = images_at_once(study, stage, choose_device(study.compute))
    probe = _timed(study, stage, rows, 2)
    if stage.method.reads_features:
        return probe
    if probe.training * whole < _MOST_SECONDS:
        return replace(_timed(study, stage, rows, whole), more_bytes=0)
    return replace(probe, more_bytes=probe.more_bytes * (whole - 2))


def _timed(study: Study, stage: Stage, rows: pd.DataFrame, batch: int) -> Timing:
    """Time a batch with random weights, which are as fast as any, at a rate at which they cannot diverge."""
    brief = {"rounds": 1, "local_epochs": 1, "arriving": False, "lr": 1e-9, "min_lr": 0, "batch_size": batch}
    alone = choose_method("local", stage.fit.optimizer)
    stage = replace(stage, method=alone, fit=stage.fit.model_copy(update=brief))
    rows = pd.concat([rows.sample(batch, replace=True, random_state=0)] * _MOST_STEPS)
    trainer = Trainer(study, stage, rows, ImageCache(study.compute.cache_mb), choose_device(study.compute))
    weights = to_arrays(trainer.network.state_dict())
    parameters = {each.data_ptr() for each in trainer.network.parameters()}
    saved: list[dict[int, int]] = [{}]

    def count(tensor: torch.Tensor) -> torch.Tensor:
        """Note the size of a tensor that the backward pass holds on to."""
        if tensor.data_ptr() not in parameters:
            saved[-1][tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    def train(tick: Callable[[], None]) -> None:
        def step() -> None:
            saved.append({})
            tick()

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            trainer.train_round(1, {"weights": weights}, {}, check_abort=step)

    training = 0.0 if stage.method.reads_features else _step_seconds(train)
    scoring = _step_seconds(lambda tick: trainer.validate(weights, rows, check_abort=tick))
    return Timing(training / batch, scoring / batch, max(sum(each.values()) for each in saved) / batch)


class _Enough(Exception):
    pass


def _step_seconds(work: Callable[[Callable[[], None]], object]) -> float:
    """Return the median step's time. The first, which allocates, counts only if there is no other."""
    ticks: list[float] = []

    def tick() -> None:
        ticks.append(time.perf_counter())
        steps = np.diff(ticks)
        if steps[1:].sum() > _ENOUGH_SECONDS or steps.sum() > _MOST_SECONDS:
            raise _Enough

    with suppress(_Enough):
        work(tick)
    return float(np.median(np.diff(ticks)[1:] if len(ticks) > 2 else np.diff(ticks)))


@dataclass(frozen=True)
class Estimate:
    seconds: float
    site_bytes: float
    """The memory of the largest site's process."""
    sent_bytes: float
    """What the sites send in all. About as much comes back."""
    disk: Disk

    def __str__(self) -> str:
        return (
            f"About {duration(self.seconds)} on this machine, if nothing stops early or is cached. "
            f"A site needs about {self.site_bytes / 1e9:.1f} GB of memory, "
            f"and the sites send {self.sent_bytes / 1e6:,.0f} MB in all. {self.disk}"
        )


def estimate(study: Study, folders: Mapping[str, Path], public: Mapping[str, Path]) -> Estimate:
    """Return the time, memory, traffic and disk of the study's simulation on this machine."""
    import resource  # Only Unix has it, and the other checks do without.

    data = {site: SiteData(folders[site], study, site in study.external) for site in study.all_sites}
    sizes = {site: each.sizes() for site, each in data.items()}
    public_sizes = {name: len(SiteData(folder, study).rows) for name, folder in public.items()}
    work = Workload(study, sizes, study.sites if study.share_local_models else (), public_sizes)
    plan, images = plan_study(study), [len(each.rows) for each in data.values()]
    first = next(iter(data.values()))
    paces: dict[object, Timing] = {}
    encoders: dict[object, float] = {}
    seconds, sent = _START_SECONDS + _SITE_SECONDS * len(data), 0.0
    for position, step in enumerate(plan.steps):
        stage = plan.stage_at(position)
        model, head, size = stage.model, stage.method.reads_features, _message_bytes(study, stage)
        trains = stage.trainable, stage.tuning and (stage.tuning.blocks, stage.tuning.rank)
        key = model.name, model.size, trains, stage.objective, stage.fit.batch_size, head
        if key not in paces:
            with reusing_memory():
                paces[key] = measure_pace(study, stage, first.rows[first.is_labelled])
        seconds += work.seconds(step, paces[key])
        if head:
            encoders[stage.frozen_key, model.size] = sum(images) * paces[key].scoring
        if isinstance(step, FittedModel):
            if step.kind != "global":
                sent += len(work.releasing) * len(step.members) * size
            continue
        rounds = (1 if stage.at_sites else _HEAD_ROUNDS) if head else stage.fit.rounds
        tasks = rounds * len(trainers(study, stage))
        # SCAFFOLD sends its variates beside the weights, and they are as large.
        size *= len(stage.method.sends.get("train", ["weights"]))
        seconds += tasks * (_TASK_SECONDS + size / _BYTES_A_SECOND)
        sent += 0 if stage.at_sites else tasks * size

    # This process has trained as a site does. A site also caches images.
    if any(stage.scope == "pooled" for stage in plan.stages.values()):
        images.append(sum(images[: len(study.sites)]))
    pixels = max(images) * 3 * max(arm.model.size for arm in study.arms.values()) ** 2
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    memory = (
        peak + max(each.more_bytes for each in paces.values()) + min(pixels, study.compute.cache_mb * 2**20)
    )
    return Estimate(seconds + sum(encoders.values()), memory, sent, disk_of(study))


def _message_bytes(study: Study, stage: Stage) -> int:
    return bytes_in(release_of(study).codec(stage).encoded_layout(layout_of(study, stage, "weights")))
