"""The masked autoencoder (He et al. 2022), on any plain ViT.

Shapes: N images, L patches an image, K of them visible, P prefix tokens (class and registers),
D the encoder's width, V the pixel values of one patch.
"""

from functools import partial
from typing import Any

import torch
from timm.layers import build_sincos2d_pos_embed
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ocufed.errors import OcufedError
from ocufed.models.encoder import Encoder
from ocufed.recipe import ModelSettings

HEAD_WIDTH = 32
MOST_HEADS = 16
MOST_BLOCKS = 8


class Decoder(nn.Module):
    """Two thirds of the encoder's width and depth, up to the paper's 512 by 8, which ViT-B reaches."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        heads = max(1, min(vit.embed_dim * 2 // 3 // HEAD_WIDTH, MOST_HEADS))
        depth = max(1, min(len(vit.blocks) * 2 // 3, MOST_BLOCKS))
        width = heads * HEAD_WIDTH
        first_norm: Any = vit.get_submodule("blocks.0.norm1")
        norm: Any = partial(nn.LayerNorm, eps=first_norm.eps)
        self.prefix = vit.num_prefix_tokens
        self.embed = nn.Linear(vit.embed_dim, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        places = build_sincos2d_pos_embed(vit.patch_embed.grid_size, width)
        self.pos_embed = nn.Parameter(torch.cat([places.new_zeros(self.prefix, width), places])[None])
        self.blocks = nn.Sequential(
            *(Block(width, heads, qkv_bias=True, norm_layer=norm) for _ in range(depth))
        )
        self.norm = norm(width)
        self.pred = nn.Linear(width, 3 * vit.patch_embed.patch_size[0] ** 2)

    def forward(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        """The encoder's tokens (N, P + K, D) and the mask (N, L) -> every patch's pixels (N, L, V)."""
        tokens = self.embed(tokens)
        everywhere = self.mask_token.to(tokens.dtype).repeat(len(tokens), self.pos_embed.shape[1], 1)
        everywhere[_shown(hidden, self.prefix)] = tokens.flatten(0, 1)
        return self.pred(self.norm(self.blocks(everywhere + self.pos_embed))[:, self.prefix :])


class MaskedAutoencoder(nn.Module):
    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        self.encoder = Encoder(model)
        if not self.encoder.is_vit:
            raise OcufedError(
                f"MAE pretraining needs a plain ViT, and {model.name} is none. "
                "Set model.name to vit_base_mae or another ViT, or pretrain.method to simclr."
            )
        vit = self.encoder.trunk
        self.patch: int = vit.patch_embed.patch_size[0]
        self.decoder = Decoder(vit)
        if vit.attn_pool is not None:
            vit.attn_pool.requires_grad_(False)

    def mask(self, images: Tensor, mask_ratio: float) -> Tensor:
        """(N, L), true where a patch is hidden. At least one is hidden, and at least one is not."""
        patches = self.encoder.trunk.patch_embed.num_patches
        visible = min(max(round(patches * (1 - mask_ratio)), 1), patches - 1)
        # Beside a GPU, the thread that augments the next batch has the CPU's generator.
        places = torch.rand(len(images), patches, device=images.device).argsort(dim=1)
        return places >= visible

    def encode(self, images: Tensor, hidden: Tensor) -> Tensor:
        """Images in [0, 1] and their mask -> the tokens of the visible patches alone, (N, P + K, D)."""
        vit = self.encoder.trunk
        tokens = vit._pos_embed(vit.patch_embed(self.encoder.normalise(images)))
        tokens = tokens[_shown(hidden, vit.num_prefix_tokens)].unflatten(0, (len(images), -1))
        # A timm ViT keeps its last norm under one of these two names; the other does nothing.
        return vit.fc_norm(vit.norm(vit.blocks(vit.norm_pre(tokens))))

    def loss(self, images: Tensor, hidden: Tensor) -> Tensor:
        """The mean squared error of the hidden patches' normalised pixels."""
        rebuilt = self.decoder(self.encode(images, hidden), hidden)
        true = self._to_patches(self.encoder.normalise(images))
        return nn.functional.mse_loss(rebuilt[hidden].float(), true[hidden].float())

    def forward(self, images: Tensor, mask_ratio: float) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> the loss under a fresh random mask."""
        return self.loss(images, self.mask(images, mask_ratio))

    def rebuild(self, images: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The images with their hidden patches in grey, and with the decoder's patches there. In [0, 1]."""
        rebuilt = self.decoder(self.encode(images, hidden), hidden)
        pixels = self._to_images(rebuilt.float()) * self.encoder.std + self.encoder.mean
        covered = self._to_images(hidden[..., None].expand_as(rebuilt))
        return images.masked_fill(covered, 0.5), torch.where(covered, pixels.clamp(0, 1), images)

    def _to_patches(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) -> (N, L, V), each patch by row, column and colour, as the checkpoint has it."""
        tiles = images.unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch)
        return tiles.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)

    def _to_images(self, patches: Tensor) -> Tensor:
        grid = self.encoder.trunk.patch_embed.grid_size
        tiles = patches.reshape(-1, *grid, self.patch, self.patch, 3)
        return tiles.permute(0, 5, 1, 3, 2, 4).flatten(4).flatten(2, 3)


def _shown(hidden: Tensor, prefix: int) -> Tensor:
    """(N, L) -> (N, P + L), true for the tokens that the encoder sees."""
    return nn.functional.pad(~hidden, (prefix, 0), value=True)
