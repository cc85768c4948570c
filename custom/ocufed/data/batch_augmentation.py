"""Augmenting a whole batch where it lies, on a GPU, with the random numbers that a CPU would draw."""

import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor
from torch.nn import functional

from ocufed.data.augmentation import RandColour, RandGeometry


def works_on_batches(augmentation: Compose) -> bool:
    """Return whether it can run on a GPU. RandAugment's operations are Pillow's, and stay on the CPU."""
    return all(isinstance(each, RandGeometry | RandColour) for each in augmentation.transforms)


def augment_batch(augmentation: Compose, images: Tensor) -> Tensor:
    """Return augmented images, (N, 3, H, W) in [0, 1], as one at a time would be but for rounding."""
    for transform in augmentation.transforms:
        if isinstance(transform, RandGeometry):
            images = _warp(transform, images)
        else:
            assert isinstance(transform, RandColour)
            images = _recolour(transform, images)
    return images.contiguous(memory_format=torch.channels_last)


def _warp(transform: RandGeometry, images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    # PyTorch counts places from -1 to 1, and the matrices count pixels.
    across, down = (width - 1) / 2, (height - 1) / 2
    to_pixels = np.array([[across, 0, across], [0, down, down], [0, 0, 1]])
    in_pixels = np.stack([transform.draw(height, width) for _ in range(count)]) @ to_pixels
    matrices = (in_pixels - to_pixels[:2] * [0, 0, 1]) / [[across], [down]]
    grid = functional.affine_grid(images.new_tensor(matrices), list(images.shape), align_corners=True)
    return functional.grid_sample(images, grid, align_corners=True)


def _recolour(transform: RandColour, images: Tensor) -> Tensor:
    of_pixel, of_mean = images.new_tensor(np.stack([transform.draw() for _ in range(len(images))], axis=1))
    offset = of_mean @ images.mean((2, 3))[..., None]
    return (torch.einsum("noc,nchw->nohw", of_pixel, images) + offset[..., None]).clamp(0, 1)
