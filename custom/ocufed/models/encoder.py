"""A backbone with its scaling of pixels: the part that pretraining hands to fine-tuning."""

from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from ocufed.errors import OcufedError
from ocufed.models.backbones import find_backbone
from ocufed.recipe import ModelSettings

Tokens = list[tuple[Tensor, Tensor]]
"""By block: the patches' tokens, and those before them."""


class Encoder(nn.Module):
    mean: Tensor
    std: Tensor
    trunk: Any

    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        backbone = find_backbone(model)
        self.trunk = backbone.create(model.size)
        self.layers = [layer - 1 for layer in model.layers]
        self.width: int = self.trunk.head_hidden_size
        if model.layers:
            _check_layers(self, model)
            self.width = 3 * self.trunk.embed_dim * len(model.layers)
        # Stored with the weights, so that a model's meaning does not hang on timm's defaults.
        self.register_buffer("mean", torch.tensor(backbone.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(backbone.std).view(-1, 1, 1))

    @property
    def is_vit(self) -> bool:
        """Whether it is a plain ViT. Subclasses, hybrids and DeiT's among them, arrange tokens otherwise."""
        return type(self.trunk) is VisionTransformer and not hasattr(self.trunk.patch_embed, "backbone")

    @property
    def unread(self) -> list[nn.Module]:
        """The modules that come after all that `model.layers` reads, and so get no gradient."""
        if not self.layers:
            return []
        later = [*self.trunk.blocks[max(self.layers) + 1 :], self.trunk.fc_norm, self.trunk.attn_pool]
        return [each for module in later if module is not None for each in module.modules()]

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> (N, width)."""
        if self.layers:
            in_order = sorted(set(self.layers))
            tokens = dict(zip(in_order, self.tokens(images, in_order), strict=True))
            return summarise([tokens[layer] for layer in self.layers]).flatten(1)
        return self.trunk(self.normalise(images))

    def summaries(self, images: Tensor) -> Tensor:
        """Return the summary of every block, (N, blocks, 3 x tokens' width)."""
        return summarise(self.tokens(images))

    def tokens(self, images: Tensor, blocks: list[int] | None = None) -> Tokens:
        """Return the tokens of these blocks, counted from 0 and in rising order, or of all."""
        tokens: Tokens = self.trunk.forward_intermediates(
            self.normalise(images),
            blocks,
            stop_early=True,
            norm=True,
            return_prefix_tokens=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return tokens


def summarise(tokens: Tokens) -> Tensor:
    """Return each block's class token, and its patches' mean and maximum.

    The maximum keeps a lesion of one patch, which the mean would drown.
    """
    parts = [torch.cat([first[:, 0], patches.mean(1), patches.amax(1)], 1) for patches, first in tokens]
    return torch.stack(parts, dim=1)


def _check_layers(encoder: Encoder, model: ModelSettings) -> None:
    if not (encoder.is_vit and encoder.trunk.num_prefix_tokens):
        raise OcufedError(
            f"model.layers needs a ViT with a class token, and {model.name} is none. Remove it."
        )
    if max(model.layers) > (blocks := len(encoder.trunk.blocks)):
        raise OcufedError(
            f"{model.name} has {blocks} blocks. Set model.layers to numbers from 1 to {blocks}."
        )
