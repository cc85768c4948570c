"""Prepared images at the model's size, decoded once where memory allows."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import torch

from ocufed.data.transforms import to_model_size


class UnreadableImage(Exception):
    """Its text is the path, which must stay at the site."""


def read_image(path: str) -> np.ndarray:
    """Return a prepared image as uint8 RGB, (height, width, 3)."""
    try:
        image = cv2.imdecode(np.frombuffer(Path(path).read_bytes(), np.uint8), cv2.IMREAD_COLOR_RGB)
    except (OSError, cv2.error) as error:
        raise UnreadableImage(path) from error
    if image is None:
        raise UnreadableImage(path)
    return image


class ImageCache:
    """Fills up and then evicts nothing: under shuffled passes, eviction would only lower the hit rate."""

    def __init__(self, megabytes: int) -> None:
        self.limit = megabytes * 2**20
        self._size = 0
        self._images: dict[str, np.ndarray] = {}

    def load(self, paths: Iterable[str], size: int) -> list[np.ndarray]:
        if size != self._size:
            self._size, self._images = size, {}
        return [self._images[path] if path in self._images else self._read(path) for path in paths]

    def _read(self, path: str) -> np.ndarray:
        image = to_model_size(read_image(path), self._size)
        if (len(self._images) + 1) * image.nbytes <= self.limit:
            self._images[path] = image
        return image


class ImagesOnDevice:
    """As many images again as the cache holds, on a card, so that each travels there only once."""

    def __init__(self, cache: ImageCache, size: int, device: torch.device) -> None:
        self._cache, self._size, self._device = cache, size, device
        self._images: dict[str, torch.Tensor] = {}

    def load(self, paths: Iterable[str]) -> torch.Tensor:
        """Return uint8 (N, size, size, 3)."""
        return torch.stack(
            [self._images[path] if path in self._images else self._send(path) for path in paths]
        )

    def _send(self, path: str) -> torch.Tensor:
        image = torch.from_numpy(self._cache.load([path], self._size)[0]).to(self._device)
        if (len(self._images) + 1) * image.nbytes <= self._cache.limit:
            self._images[path] = image
        return image
