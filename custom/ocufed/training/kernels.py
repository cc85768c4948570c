"""Choosing among PyTorch's ways to compute a layer. A network's tensors and their names stay as they are."""

import torch
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn import functional

from ocufed.training.winograd import use_winograd


def use_fast_kernels(network: nn.Module, device: torch.device, bfloat16: bool) -> None:
    if device.type != "cpu":
        return
    if not bfloat16:
        use_winograd(network)
    if not _onednn_beats_mkl():
        return
    for layer in network.modules():
        if bfloat16 and isinstance(layer, Attention):
            # Fused attention multiplies in MKL, and plain products in bfloat16 go to oneDNN.
            layer.fused_attn = False  # type: ignore[misc]
        elif type(layer) is nn.Linear:
            layer.__class__ = _LinearByConvolution


def _onednn_beats_mkl() -> bool:
    """Return whether oneDNN multiplies faster here, as on AMD's since Zen 4 (twice on a Zen 5)."""
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


class _LinearByConvolution(nn.Linear):
    """In float32, PyTorch hands only convolutions to oneDNN."""

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.dim() != 3 or torch.is_autocast_enabled("cpu"):
            return super().forward(tokens)
        # Dilation does nothing to a 1x1 kernel, but keeps PyTorch from taking it back to MKL.
        out = functional.conv2d(
            tokens[:, None].movedim(3, 1), self.weight[..., None, None], self.bias, dilation=2
        )
        return out.movedim(1, 3)[:, 0]
