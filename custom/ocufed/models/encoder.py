"""A backbone with its scaling of pixels: the part that pretraining hands to fine-tuning."""

from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from ocufed.models.backbones import find_backbone
from ocufed.study.schema import ModelSettings


class Encoder(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        backbone = find_backbone(model)
        self.trunk: Any = backbone.create(model.size)
        self.width: int = self.trunk.head_hidden_size
        # Stored with the weights, so that a model's meaning does not hang on timm's defaults.
        self.register_buffer("mean", torch.tensor(backbone.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(backbone.std).view(-1, 1, 1))

    @property
    def is_vit(self) -> bool:
        """Whether it is a plain ViT. Subclasses, hybrids and DeiT's among them, arrange tokens otherwise."""
        return type(self.trunk) is VisionTransformer and not hasattr(self.trunk.patch_embed, "backbone")

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> (N, width)."""
        return self.trunk(self.normalise(images))
