"""Where a model looks: Grad-CAM for convolutional networks, attention for ViTs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ocufed.data.border import inside_border
from ocufed.models.classifier import Classifier
from ocufed.models.encoder import Tokens, summarise
from ocufed.models.ensemble import Ensemble

PICTURE_SIDE = 384
OPACITY = 0.65
# A cell of a map with less of the picture in it belongs to the border.
_LEAST_INSIDE = 0.25

LogOdds = Callable[[Tensor], Tensor]
"""From a head's logits, (N, classes), to the log odds of the class to explain in each image, (N,)."""


def attention_maps(
    ensemble: Ensemble, images: Tensor, classes: Tensor, known: dict[int, Tokens] | None = None
) -> np.ndarray:
    """Images (N, 3, size, size) and the class to explain in each -> maps (N, h, w) from 0 to 1.

    A class is a row of the head, and is explained against the other classes of its finding.
    A map is 0 in the image's black border, and is scaled to what lies inside.
    `known` keeps these images' tokens by member, for another head on the same frozen backbone.
    """
    draw, known, maps = _method(ensemble), {} if known is None else known, []
    pixels = (255 * images).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    picture = torch.from_numpy(np.array([inside_border(each) for each in pixels])).to(images)
    log_odds = partial(_log_odds, classes=classes, sizes=ensemble.sizes)
    for number, member in enumerate(ensemble.members):
        if draw is _evidence:
            if number not in known:
                with torch.no_grad():
                    known[number] = member.encoder.tokens(images)
            drawn = draw(member, known[number], log_odds, picture)
        else:
            drawn = draw(member, images, log_odds)
        maps.append(_stretched(drawn, picture))
    return _stretched(torch.stack(maps).mean(dim=0), picture).cpu().numpy()


def map_description(ensemble: Ensemble) -> str:
    descriptions: dict[object, str] = {
        _grad_cam: "Grad-CAM for the class that the model chose",
        _attend: "attention in the last block",
        _evidence: "each patch's evidence for the class that the model chose",
    }
    return descriptions[_method(ensemble)]


def explains_a_class(ensemble: Ensemble) -> bool:
    """Return whether the maps depend on the class. A ViT's attention is the same for every finding."""
    return _method(ensemble) is not _attend


def _method(ensemble: Ensemble) -> Callable[..., Tensor]:
    member = ensemble.members[0]
    assert isinstance(member, Classifier)
    if member.encoder.layers:
        return _evidence
    return _grad_cam if _last_attention(member) is None else _attend


def _last_attention(classifier: Classifier) -> Any:
    """Return the last block's attention, or None unless one sequence of tokens runs through the network."""
    trunk = classifier.encoder.trunk
    if not hasattr(trunk, "num_prefix_tokens") or not hasattr(trunk, "blocks"):
        return None
    attention = getattr(trunk.blocks[-1], "attn", None)
    return attention if hasattr(attention, "fused_attn") and hasattr(attention, "attn_drop") else None


def map_beside_photograph(photograph: np.ndarray, attention: np.ndarray, finding: str = "") -> np.ndarray:
    """Return an RGB picture: the photograph, and to its right the map in colour on a grey copy.

    The name of the `finding` that it explains is written in the map's corner.
    """
    size = (PICTURE_SIDE, PICTURE_SIDE)
    shrinking = len(photograph) > PICTURE_SIDE
    photograph = cv2.resize(photograph, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)
    heat = cv2.resize(attention, size, interpolation=cv2.INTER_CUBIC).clip(0, 1) * inside_border(photograph)
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_PLASMA)[..., ::-1]
    grey = cv2.cvtColor(photograph, cv2.COLOR_RGB2GRAY)[..., None]
    opacity = OPACITY * np.sqrt(heat)[..., None]
    drawn = ((1 - opacity) * grey + opacity * colours).astype(np.uint8)
    for shade, thickness in ((0, 3), (255, 1)):
        cv2.putText(
            drawn, finding, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, [shade] * 3, thickness, cv2.LINE_AA
        )
    return np.hstack([photograph, drawn])


def _grad_cam(classifier: Classifier, images: Tensor, log_odds: LogOdds) -> Tensor:
    """Return Grad-CAM (Selvaraju et al. 2017) on the last feature maps, for each image's class."""
    trunk = classifier.encoder.trunk
    with torch.no_grad():
        features = trunk.forward_features(classifier.encoder.normalise(images))
    with torch.enable_grad():
        logits = classifier.head(trunk.forward_head(features.requires_grad_()))
        (gradient,) = torch.autograd.grad(log_odds(logits).sum(), features)
    maps, gradient = _channels_last(features.detach(), trunk), _channels_last(gradient, trunk)
    return (maps * gradient.mean(dim=(1, 2), keepdim=True)).sum(dim=3).relu()


def _evidence(classifier: Classifier, tokens: Tokens, log_odds: LogOdds, picture: Tensor) -> Tensor:
    """Return what each patch adds to the log odds of a head on `model.layers`, over the picture's mean patch.

    The frozen backbone's attention is the same whatever the head has learnt, so it would explain nothing.
    """
    encoder = classifier.encoder
    read = [(tokens[layer][0].detach().requires_grad_(), tokens[layer][1]) for layer in encoder.layers]
    blocks = [patches for patches, _ in read]
    with torch.enable_grad():
        logits = classifier.head(summarise(read).flatten(1))
        gradients = torch.autograd.grad(log_odds(logits).sum(), blocks)
    side = encoder.trunk.patch_embed.grid_size
    patches, gradient = (
        torch.cat(list(each), dim=2).detach().unflatten(1, side) for each in (blocks, gradients)
    )
    inside = _cells_inside(picture, side)[..., None]
    mean = (patches * inside).sum(dim=(1, 2), keepdim=True) / inside.sum(dim=(1, 2), keepdim=True)
    return _capped(((patches - mean) * gradient * inside).sum(dim=3).relu())


def _capped(maps: Tensor) -> Tensor:
    """Cap the highest hundredth. DINOv2 keeps facts of the whole image in a few outshining patches."""
    values = maps.flatten(1)
    cap = values.topk(values.shape[1] // 100 + 1).values[:, -1, None, None]
    return torch.where(cap > 0, maps.minimum(cap), maps)


def _log_odds(logits: Tensor, classes: Tensor, sizes: tuple[int, ...]) -> Tensor:
    own = classes[:, None]
    finding = torch.repeat_interleave(torch.tensor(sizes)).to(classes.device)
    rivals = logits.scatter(1, own, -torch.inf).masked_fill(finding != finding[own], -torch.inf)
    return logits.gather(1, own)[:, 0] - rivals.logsumexp(dim=1)


@torch.no_grad()
def _attend(classifier: Classifier, images: Tensor, log_odds: LogOdds) -> Tensor:
    """Return the attention that each patch gets from the tokens that the head reads, over all heads."""
    trunk, attention = classifier.encoder.trunk, _last_attention(classifier)
    seen: list[Tensor] = []
    # The fused kernel never forms the matrix.
    fused, attention.fused_attn = attention.fused_attn, False
    try:
        with attention.attn_drop.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0])):
            classifier.encoder(images)
    finally:
        attention.fused_attn = fused
    weights = seen[0].mean(dim=1)
    readers = weights[:, :1] if trunk.global_pool == "token" else weights[:, trunk.num_prefix_tokens :]
    return _on_grid(readers.mean(dim=1), trunk)


def _channels_last(features: Tensor, trunk: Any) -> Tensor:
    """Features in any of timm's three layouts -> (N, h, w, channels)."""
    if features.ndim == 3:
        return _on_grid(features, trunk)
    return features if getattr(trunk, "output_fmt", "NCHW") == "NHWC" else features.permute(0, 2, 3, 1)


def _on_grid(tokens: Tensor, trunk: Any) -> Tensor:
    """(N, tokens, ...) -> (N, side, side, ...), without the class and register tokens, which come first."""
    side = math.isqrt(tokens.shape[1] - getattr(trunk, "num_prefix_tokens", 0))
    return tokens[:, -side * side :].unflatten(1, (side, side))


def _cells_inside(picture: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return which cells of a map, (N, h, w), lie on the picture, given its pixels as ones in (N, H, W)."""
    shares = torch.nn.functional.adaptive_avg_pool2d(picture, grid)
    return shares >= shares.amax(dim=(1, 2), keepdim=True).clamp_max(_LEAST_INSIDE)


def _stretched(maps: Tensor, picture: Tensor) -> Tensor:
    """Return the maps from 0 to 1 on the picture, and 0 in its border."""
    inside = _cells_inside(picture, (maps.shape[1], maps.shape[2]))
    maps = (maps - maps.where(inside, torch.inf).amin(dim=(1, 2), keepdim=True)) * inside
    return maps / maps.amax(dim=(1, 2), keepdim=True).clamp_min(1e-20)
