"""Checkpoints of the `transformers` library (ViT, ViT-MAE, DINOv2) under timm's names."""

import re
from collections.abc import Mapping

import torch
from timm.layers import resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor

# A classifier keeps its encoder under its family's name.
_FAMILY = re.compile(r"^(vit|dinov2|dinov2_with_registers)\.")
_UNUSED = re.compile(r"embeddings\.mask_token|pooler\.|classifier\.")
_RENAMINGS = (
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"^layernorm\.", "norm."),
    (r"^decoder\.decoder_layers\.", "decoder.blocks."),
    (r"^decoder\.decoder_", "decoder."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
)


def is_from_transformers(checkpoint: Mapping[str, Tensor]) -> bool:
    return any(key.endswith("embeddings.position_embeddings") for key in checkpoint)


def port(checkpoint: Mapping[str, Tensor], vit: VisionTransformer) -> dict[str, Tensor]:
    """Return the tensors as `vit` names them, for its input size. An MAE decoder's start with `decoder.`."""
    ported = {}
    for key, tensor in checkpoint.items():
        key = _FAMILY.sub("", key)
        if not _UNUSED.match(key):
            for pattern, replacement in _RENAMINGS:
                key = re.sub(pattern, replacement, key)
            ported[key] = tensor.float()
    for key in list(ported):
        if ".attn.query." in key:
            parts = [ported.pop(key.replace("query", part)) for part in ("query", "key", "value")]
            ported[key.replace("query", "qkv")] = torch.cat(parts)
        elif key.endswith("pos_embed"):
            # transformers antialiases these, as it resizes them, only where there are registers.
            ported[key] = resample_abs_pos_embed(
                ported[key], list(vit.patch_embed.grid_size), antialias="reg_token" in ported
            )
    if "reg_token" in ported:
        # There, timm gives the class token no position.
        ported["cls_token"] = ported["cls_token"] + ported["pos_embed"][:, :1]
        ported["pos_embed"] = ported["pos_embed"][:, 1:]
    return ported
