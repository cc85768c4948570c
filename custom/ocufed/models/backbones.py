"""The table of backbones. A name that is not in it is looked up in timm."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from ocufed.errors import OcufedError
from ocufed.models.tiny_cnn import TinyCnn
from ocufed.recipe import ModelSettings


@dataclass(frozen=True)
class Backbone:
    architecture: str | Callable[[], nn.Module]
    """A timm name, or a class with the same methods."""
    weights: str | None = None
    """The hub name of its usual pretrained weights."""
    options: Mapping[str, Any] = field(default_factory=dict)
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD

    def create(self, size: int, **loading: Any) -> nn.Module:
        """The network without a classifier, for square images of this side. `loading` goes to timm."""
        if not isinstance(self.architecture, str):
            return self.architecture()
        config = timm.get_pretrained_cfg(self.architecture)
        side = size if config and config.fixed_input_size else None
        return timm.create_model(self.architecture, num_classes=0, img_size=side, **self.options, **loading)


# MAE never trains the class token, so these classify from the mean of the patch tokens.
_PATCH_MEAN = {"global_pool": "avg", "fc_norm": False}

# Stored models name these entries: add to the table, and never change what an entry builds.
BACKBONES = {
    "resnet18": Backbone("resnet18", "timm/resnet18.a1_in1k"),
    "resnet50": Backbone("resnet50", "timm/resnet50.a1_in1k"),
    "vit_base_mae": Backbone(
        "vit_base_patch16_224",
        "facebook/vit-mae-base",
        {**_PATCH_MEAN, "norm_layer": partial(nn.LayerNorm, eps=1e-12)},
    ),
    "dinov2_small": Backbone("vit_small_patch14_dinov2", "facebook/dinov2-small"),
    "dinov2_small_registers": Backbone(
        "vit_small_patch14_reg4_dinov2", "facebook/dinov2-with-registers-small"
    ),
    "dinov2_base": Backbone("vit_base_patch14_dinov2", "facebook/dinov2-base"),
    "tiny_cnn": Backbone(TinyCnn),
    "tiny_vit": Backbone(
        "vit_tiny_patch16_224", options={**_PATCH_MEAN, "patch_size": 8, "embed_dim": 96, "depth": 4}
    ),
}


def find_backbone(model: ModelSettings) -> Backbone:
    if model.name in BACKBONES:
        return BACKBONES[model.name]
    if not timm.is_model(model.name):
        raise _unknown(model.name)
    try:
        config = timm.get_pretrained_cfg(model.name)
    except RuntimeError:
        raise _unknown(model.name) from None
    if config is None:
        return Backbone(model.name)
    return Backbone(model.name, config.hf_hub_id or None, mean=tuple(config.mean), std=tuple(config.std))


def _unknown(name: str) -> OcufedError:
    known = [*BACKBONES, *timm.list_models(), *timm.list_pretrained()]
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return OcufedError(
        f"There is no backbone named '{name}'.{hint} "
        f"Set model.name to one of {', '.join(BACKBONES)}, or to the name of a timm model."
    )
