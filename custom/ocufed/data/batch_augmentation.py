"""Augmenting a whole batch where it lies, on a GPU, with the random numbers that a CPU would draw."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor
from torch.nn import functional

from ocufed.data.augmentation import RandCamera, RandColour, RandGeometry, RandResolution
from ocufed.data.transforms import beside


def works_on_batches(augmentation: Compose) -> bool:
    """Return whether it can run on a GPU. RandAugment's operations are Pillow's, and stay on the CPU."""
    return all(type(each) in _ON_BATCHES for each in augmentation.transforms)


def augment_batch(augmentation: Compose, images: Tensor) -> Tensor:
    """Return augmented images, (N, 3, H, W) in [0, 1], as one at a time would be but for rounding."""
    for transform in augmentation.transforms:
        images = _ON_BATCHES[type(transform)](transform, images)
    return images.contiguous(memory_format=torch.channels_last)


def _warp(transform: RandGeometry, images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    # PyTorch counts places from -1 to 1, and the matrices count pixels.
    across, down = (width - 1) / 2, (height - 1) / 2
    to_pixels = np.array([[across, 0, across], [0, down, down], [0, 0, 1]])
    in_pixels = np.stack([transform.draw(height, width) for _ in range(count)]) @ to_pixels
    matrices = (in_pixels - to_pixels[:2] * [0, 0, 1]) / [[across], [down]]
    grid = functional.affine_grid(beside(images, matrices), list(images.shape), align_corners=True)
    return functional.grid_sample(images, grid, align_corners=True)


def _recolour(transform: RandColour, images: Tensor) -> Tensor:
    of_pixel, of_mean = beside(images, np.stack([transform.draw() for _ in range(len(images))], axis=1))
    offset = of_mean @ images.mean((2, 3))[..., None]
    return (torch.einsum("noc,nchw->nohw", of_pixel, images) + offset[..., None]).clamp(0, 1)


def _change_camera(transform: RandCamera, images: Tensor) -> Tensor:
    drawn = zip(*(transform.draw() for _ in range(len(images))), strict=True)
    gammas, colours = (beside(images, each) for each in drawn)
    return torch.einsum("noc,nchw->nohw", colours, images ** gammas[:, None, None, None]).clamp(0, 1)


def _lower_resolution(transform: RandResolution, images: Tensor) -> Tensor:
    def lowered(image: Tensor, scale: float) -> Tensor:
        down, across = (_resampling(side, round(side * scale), image.device) for side in image.shape[1:])
        return down @ image @ across.T

    scales = [transform.draw() for _ in range(len(images))]
    return torch.stack([each if s == 1 else lowered(each, s) for each, s in zip(images, scales, strict=True)])


@lru_cache(maxsize=256)
def _resampling(side: int, smaller: int, device: torch.device) -> Tensor:
    """Return the matrix that shrinks a column of pixels and enlarges it again, just as OpenCV does."""
    return torch.from_numpy(RandResolution.through(np.eye(side, dtype=np.float32), side, smaller)).to(device)


_ON_BATCHES: dict[type, Callable[[Any, Tensor], Tensor]] = {
    RandGeometry: _warp,
    RandColour: _recolour,
    RandCamera: _change_camera,
    RandResolution: _lower_resolution,
}
