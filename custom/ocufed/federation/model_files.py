"""Writing a study's finished models, at the server and at the sites."""

from collections.abc import Sequence
from pathlib import Path

import torch

from ocufed.models.model_file import ModelInfo, save_model
from ocufed.study.classes import classes_of
from ocufed.study.plan import Outcome
from ocufed.study.schema import Study
from ocufed.training.averaging import Arrays
from site_data_prep.site import Preprocessing


def write_model(
    path: Path,
    study: Study,
    outcome: Outcome,
    site: str,
    members: Sequence[Arrays],
    preprocessing: Preprocessing,
    threshold: float | None,
) -> None:
    """`site` holds the model, if it is a local or personalized one."""
    classes = classes_of(study.task)
    info = ModelInfo(
        study=study.name,
        arm=outcome.arm,
        kind=outcome.kind,
        site=None if outcome.kind == "global" else site,
        fold=outcome.fold,
        model=study.arms[outcome.arm].model,
        classes=classes.names,
        positive=classes.positive,
        preprocessing=preprocessing,
        threshold=threshold,
        operating_point=study.evaluation.operating_point,
        trained_at=(site,) if outcome.kind == "local" else study.sites,
        data_note=study.data_note,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    save_model(path, [{name: torch.tensor(a) for name, a in weights.items()} for weights in members], info)
