"""Which images go into which batch, and from there to tensors on the device."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

from ocufed.data.grades import grades_of
from ocufed.data.images import ImageCache, ImagesOnDevice
from ocufed.data.targets import targets_of
from ocufed.data.transforms import as_input, beside, to_tensor
from ocufed.recipe import Augmentation
from ocufed.training.device import Device


def cut_into_batches(order: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Return the batches. A last one of a single image joins the one before, since BatchNorm needs two."""
    return np.split(order, range(batch_size, len(order) - 1, batch_size)) if len(order) else []


def epoch_order(targets: np.ndarray, oversample: bool, seed: int) -> np.ndarray:
    """Return an epoch's positions in `targets`. Oversampling draws as many, with equal chances by class."""
    rng = np.random.default_rng(seed)
    if not oversample:
        return rng.permutation(len(targets))
    chances = 1 / np.bincount(targets)[targets]
    return rng.choice(len(targets), size=len(targets), p=chances / chances.sum())


def arrival(rows: pd.DataFrame, strata: np.ndarray, subsets: int, index: int, seed: int) -> pd.DataFrame:
    """Return the images that arrive for one round. The subsets are disjoint, and alike in size and strata."""
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    return rows.iloc[shuffled[np.argsort(strata[shuffled], kind="stable")][index::subsets]]


@dataclass(frozen=True)
class Batch:
    images: Tensor
    targets: Tensor
    """(images, findings)."""
    grades: Tensor
    """(images,)."""

    def slices(self, count: int) -> list["Batch"]:
        """Return so many of nearly equal size. More than one need a single view of each image."""
        columns = (each.tensor_split(count) for each in (self.images, self.targets, self.grades))
        return [Batch(*each) for each in zip(*columns, strict=True)]


class Batches:
    def __init__(self, cache: ImageCache, size: int, augment: Augmentation, device: Device) -> None:
        # MONAI takes seconds to import, and neither a server nor a site that solves a head needs it.
        from ocufed.data.augmentation import augmentation
        from ocufed.data.batch_augmentation import augment_batch, works_on_batches

        self._cache, self._size, self._device = cache, size, device
        self._on_card = ImagesOnDevice(cache, size, device.device)
        self._augment = augmentation(augment)
        self._augments_on_card = device.is_card and works_on_batches(self._augment)
        self._augment_batch = partial(augment_batch, self._augment)

    def seed(self, seed: int) -> None:
        self._augment.set_random_state(seed=seed)

    def of(self, parts: Iterable[pd.DataFrame], views: int) -> Iterator[Batch]:
        """Yield a batch for each part, with `views` augmented copies of each image. 0 is the image."""
        if not self._device.is_card:
            # Training has all the cores, so nothing is gained by working ahead.
            yield from (self._batch(*self._load(rows, views), views) for rows in parts)
            return
        # One thread, so that the random numbers are drawn in the same order.
        with ThreadPoolExecutor(1) as thread:
            ahead = []
            for rows in parts:
                ahead.append(thread.submit(self._load, rows, views))
                if len(ahead) > 1:
                    yield self._batch(*ahead.pop(0).result(), views)
            yield from (self._batch(*each.result(), views) for each in ahead)

    def _load(self, rows: pd.DataFrame, views: int) -> tuple[Tensor, pd.DataFrame]:
        """Return the images on the device, augmented unless a card does that, and their rows."""
        if self._augments_on_card:
            return as_input(self._on_card.load(list(rows["path"]) * max(views, 1))), rows
        images = self._cache.load(rows["path"], self._size) * max(views, 1)
        if views:
            images = [self._augment(image) for image in images]
        return to_tensor(np.stack(images), self._device.device), rows

    def _batch(self, images: Tensor, rows: pd.DataFrame, views: int) -> Batch:
        if views and self._augments_on_card:
            images = self._augment_batch(images)
        targets, grades = (beside(images, of(rows)) for of in (targets_of, grades_of))
        return Batch(images, targets, grades)
