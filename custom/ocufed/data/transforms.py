"""From a prepared image to a network's input. Images are uint8 RGB arrays, (H, W, 3)."""

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike


def to_model_size(image: np.ndarray, size: int) -> np.ndarray:
    """(H, W, 3) -> (size, size, 3). Shrinking averages areas, so that a small lesion is not skipped."""
    shrinking = min(image.shape[:2]) >= size
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def to_tensor(batch: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    """uint8 (N, H, W, 3) -> float (N, 3, H, W) in [0, 1], laid out channels last. It travels as bytes."""
    return as_input(torch.from_numpy(np.require(batch, requirements=("C", "W"))).to(device))


def as_input(batch: torch.Tensor) -> torch.Tensor:
    """As `to_tensor`, for bytes that are on their device already."""
    return batch.float().div_(255).permute(0, 3, 1, 2)


def beside(tensor: torch.Tensor, numbers: ArrayLike) -> torch.Tensor:
    """Return a few numbers on a tensor's device, fractions in its type, without waiting for a card's work."""
    made = torch.tensor(np.asarray(numbers))
    return (made.to(tensor.dtype) if made.is_floating_point() else made).to(tensor.device, non_blocking=True)
