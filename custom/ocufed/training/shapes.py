"""Which tensors a phase's network has, for checking a message against."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from pydantic import BaseModel

from ocufed.models.classifier import Classifier
from ocufed.models.networks import build_network
from ocufed.study.classes import classes_of
from ocufed.study.plan import Phase, is_compressed, trainers
from ocufed.study.schema import Method, ModelSettings, Study
from ocufed.updates.codec import Codec, Layout, Question
from ocufed.updates.compression import Int8, ShortMasks
from ocufed.updates.masks import Masks
from ocufed.updates.weighting import Arrays, Tensors


@dataclass(frozen=True)
class Shapes:
    whole: Layout
    parameters: Layout
    """Those that are trained."""
    frozen: set[str]


@lru_cache(maxsize=8)
def _shapes(model: ModelSettings, method: Method, classes: int) -> Shapes:
    with torch.device("meta"):
        network = build_network(model, method, classes)
    whole = {
        name: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in network.state_dict().items()
    }
    parameters = {name: whole[name] for name, p in network.named_parameters() if p.requires_grad}
    return Shapes(whole, parameters, network.frozen_names() if isinstance(network, Classifier) else set())


def shapes_of(study: Study, phase: Phase) -> Shapes:
    return _shapes(phase.model, phase.method, len(classes_of(study.task).names))


def encoder_shapes(model: ModelSettings) -> dict[str, tuple[int, ...]]:
    whole = _shapes(model, "classify", 2).whole
    return {name: shape for name, (shape, _) in whole.items() if name.startswith("encoder.")}


def frozen_names(study: Study, phase: Phase) -> set[str]:
    """The tensors that are stored under `phase.frozen_key`, and so in no round and no result."""
    return shapes_of(study, phase).frozen if phase.frozen_key else set()


def layout_of(study: Study, phase: Phase, kind: str) -> Layout:
    """Of one kind of a message's tensors, before encoding. Most have an entry for each parameter."""
    shapes = shapes_of(study, phase)
    if kind in ("weights", "local_model"):
        frozen = frozen_names(study, phase)
        return {name: form for name, form in shapes.whole.items() if name not in frozen}
    return phase.strategy.layout(kind, shapes.parameters)


def codec_of(study: Study, phase: Phase) -> Codec:
    """Without a site's secrets. A phase at one site has public images, or is a simulation's pooled one."""
    masked = study.privacy.secure_aggregation and len(trainers(study, phase)) > 1
    if is_compressed(study, phase):
        parameters = shapes_of(study, phase).parameters
        return ShortMasks(32, parameters=parameters) if masked else Int8(parameters=parameters)
    return Masks(64 if phase.strategy.reads_features else 32) if masked else Codec()


def question_of(
    study: Study, phase: Phase, task: str, config: BaseModel, tensors: Tensors, images: int
) -> Question:
    layouts = {kind: layout_of(study, phase, kind) for kind in phase.strategy.sends[task]}
    text = f"{task} {config.model_dump_json()}".encode()
    return Question(text, tensors, layouts, shapes_of(study, phase).parameters, images)


def tensor_fault(study: Study, phase: Phase, kind: str, arrays: Arrays) -> str | None:
    """What is wrong with a message's tensors of this kind, if anything."""
    layout = layout_of(study, phase, kind)
    if kind != "local_model":
        layout = codec_of(study, phase).encoded_layout(layout)
    if {name: (array.shape, array.dtype.name) for name, array in arrays.items()} != layout:
        return f"{kind} of the wrong names, shapes or types"
    if not all(np.isfinite(array).all() for array in arrays.values()):
        return f"{kind} that are not finite (NaN or infinity)"
    return None
