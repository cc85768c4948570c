"""Which tensors a stage's network has, and which of them it trains."""

from dataclasses import dataclass
from functools import lru_cache

import torch

from ocufed.methods.head import WEIGHT
from ocufed.methods.head_method import MOMENTS
from ocufed.models.classifier import Classifier
from ocufed.models.encoder import Encoder
from ocufed.models.networks import build_network
from ocufed.recipe import FinetuneFit, ModelSettings, ObjectiveName
from ocufed.study.classes import head_sizes
from ocufed.study.plan import Stage
from ocufed.study.schema import Study
from ocufed.updates.codec import Layout


@dataclass(frozen=True)
class Shapes:
    whole: Layout
    parameters: Layout
    """The parameters that the stage trains."""
    frozen: set[str]
    is_vit: bool


@lru_cache(maxsize=8)
def _shapes(
    model: ModelSettings, objective: ObjectiveName, classes: int, tuning: FinetuneFit | None = None
) -> Shapes:
    with torch.device("meta"):
        network = build_network(model, objective, classes, tuning)
    whole = {
        name: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in network.state_dict().items()
    }
    parameters = {name: whole[name] for name, p in network.named_parameters() if p.requires_grad}
    frozen = network.frozen_names() if isinstance(network, Classifier) else set()
    assert isinstance(network.encoder, Encoder)
    return Shapes(whole, parameters, frozen, network.encoder.is_vit)


def shapes_of(study: Study, stage: Stage) -> Shapes:
    return _shapes(stage.model, stage.objective, sum(head_sizes(study.task)), stage.tuning)


def encoder_shapes(model: ModelSettings) -> dict[str, tuple[int, ...]]:
    whole = _shapes(model, "classify", 2).whole
    return {name: shape for name, (shape, _) in whole.items() if name.startswith("encoder.")}


def frozen_names(study: Study, stage: Stage) -> set[str]:
    """Return the tensors that are stored under `stage.frozen_key`, and so in no round and no result."""
    return shapes_of(study, stage).frozen if stage.frozen_key else set()


def layout_of(study: Study, stage: Stage, kind: str) -> Layout:
    """Return the shapes and types of one kind of a message's tensors, before encoding."""
    shapes = shapes_of(study, stage)
    if kind in ("weights", "local_model"):
        frozen = frozen_names(study, stage)
        return {name: form for name, form in shapes.whole.items() if name not in frozen}
    if kind == MOMENTS and stage.tuning:
        (_, width), _ = shapes.whole[WEIGHT]
        return dict.fromkeys(("mean", "square"), ((width,), "float64"))
    return stage.method.layout(kind, shapes.parameters, head_sizes(study.task))
