"""How much disk a simulation fills. Nearly all of it is weights, whose shapes the plan gives."""

from dataclasses import dataclass

import numpy as np

from ocufed.study.plan import FittedModel, Plan, Stage, trainers
from ocufed.study.planner import plan_study
from ocufed.study.schema import Study
from ocufed.training.shapes import layout_of, shapes_of
from ocufed.updates.codec import Layout

# Above this many bytes, a user is told how to keep fewer models.
_MUCH = 1e9
# While a stage trains, the server and each site keep two or three rounds, with the optimizer's two moments.
_COPIES_IN_TRAINING = 6


@dataclass(frozen=True)
class Disk:
    """Sizes in bytes."""

    models: int
    """The model files that the run leaves."""
    final_models: int
    """What would be left of those under `keep_models: final`. 0 if the study has no final models."""
    checkpoints: int
    """The most that the run needs besides, until it ends."""

    def __str__(self) -> str:
        text = (
            f"The run leaves {_size(self.models)} of model files on disk, and needs up to "
            f"{_size(self.checkpoints)} more while it runs."
        )
        if self.models > _MUCH and 0 < self.final_models < self.models:
            text += f" With keep_models: final, it leaves {_size(self.final_models)}."
        return text


def disk_of(study: Study) -> Disk:
    """Return the disk that the study's simulation needs, for its server and all its sites together."""
    plan, everyone = plan_study(study), len(study.all_sites) + 1
    fewer = study.model_copy(update={"keep_models": "final"})
    models, final_models = (
        sum(_in_files(each, plan, model) for model in plan.models) for each in (study, fewer)
    )
    stages = plan.stages.values()
    frozen = {each.frozen_key: _whole(study, each) - _trained(study, each) for each in stages}
    results = sum(
        _holders(study, model) * _trained(study, stage) for model in plan.models for stage in model.members
    )
    in_training = max(_trained(study, each) * (len(trainers(study, each)) + 1) for each in stages)
    checkpoints = everyone * sum(frozen.values()) + results + _COPIES_IN_TRAINING * in_training
    return Disk(models, final_models, checkpoints)


def bytes_in(layout: Layout) -> int:
    return sum(int(np.prod(shape)) * np.dtype(kind).itemsize for shape, kind in layout.values())


def _whole(study: Study, stage: Stage) -> int:
    return bytes_in(shapes_of(study, stage).whole)


def _trained(study: Study, stage: Stage) -> int:
    return bytes_in(layout_of(study, stage, "weights"))


def _holders(study: Study, model: FittedModel) -> int:
    """Return how many copies of a model the server and the sites hold. Each site has its own local one."""
    at_sites = sum(model.is_kept_at(study, site) for site in study.all_sites)
    return at_sites + (1 if model.kind == "global" else len(study.sites) * study.share_local_models)


def _in_files(study: Study, plan: Plan, model: FittedModel) -> int:
    """Return the bytes of all the files that are written of a model."""
    if not model.has_file(study):
        return 0
    # The sites of a simulation then write no copy of what the run's own folder has.
    is_spared = model.kind == "global" and not study.keeps_all_models
    files = 1 if is_spared else _holders(study, model)
    borrowing = len(study.sites) if plan.lender_of(study, model) else 0
    return sum(
        (files - borrowing) * _whole(study, stage) + borrowing * _trained(study, stage)
        for stage in model.members
    )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):,.0f} MB"
