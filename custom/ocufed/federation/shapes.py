"""Which tensors a phase's network has, for checking a message against."""

from functools import lru_cache

import numpy as np
import torch

from ocufed.models.networks import build_network
from ocufed.study.classes import classes_of
from ocufed.study.plan import Phase
from ocufed.study.schema import Method, ModelSettings, Study
from ocufed.training.averaging import Arrays

Layout = dict[str, tuple[tuple[int, ...], str]]


@lru_cache(maxsize=8)
def _layouts(model: ModelSettings, method: Method, classes: int) -> tuple[Layout, Layout]:
    with torch.device("meta"):
        network = build_network(model, method, classes)
    whole = {
        name: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        for name, tensor in network.state_dict().items()
    }
    return whole, {name: whole[name] for name, p in network.named_parameters() if p.requires_grad}


def encoder_shapes(model: ModelSettings) -> dict[str, tuple[int, ...]]:
    whole, _ = _layouts(model, "classify", 2)
    return {name: shape for name, (shape, _) in whole.items() if name.startswith("encoder.")}


def tensor_fault(study: Study, phase: Phase, kind: str, arrays: Arrays) -> str | None:
    """What is wrong with a message's tensors of this kind, if anything."""
    whole, trained = _layouts(phase.model, phase.method, len(classes_of(study.task).names))
    found = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    if found != (trained if kind == "variates" else whole):
        return f"{kind} of the wrong names, shapes or types"
    if not all(np.isfinite(array).all() for array in arrays.values()):
        return f"{kind} that are not finite (NaN or infinity)"
    return None
