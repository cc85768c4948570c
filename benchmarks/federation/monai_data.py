"""The peers' data, as MONAI's tutorials teach: a CacheDataset, with the random transforms after the cache."""

import math
from functools import cache

import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, set_track_meta

from work import FIT, SPEC

set_track_meta(False)


def loader(rows, augment=False):
    size = SPEC["model"]["size"]
    steps = [
        transforms.LoadImaged("image", ensure_channel_first=True, reverse_indexing=False),
        transforms.Resized("image", (size, size), mode="area"),
        transforms.ScaleIntensityRanged("image", 0, 255, 0, 1),
    ]
    if augment:
        steps += [
            transforms.RandFlipd("image", 0.5, 0),
            transforms.RandFlipd("image", 0.5, 1),
            transforms.RandRotated(
                "image", math.radians(30), prob=1, padding_mode="zeros", dtype=torch.float32
            ),
        ]
    items = [{"image": path, "target": target} for path, target in rows]
    data = CacheDataset(items, transforms.Compose(steps), progress=False, copy_cache=False)
    lone = augment and len(rows) % FIT["batch_size"] == 1
    return DataLoader(data, batch_size=FIT["batch_size"], shuffle=augment, drop_last=lone, collate_fn=_batch)


def _batch(items):
    images = torch.stack([torch.as_tensor(item["image"]).as_subclass(torch.Tensor) for item in items])
    return images, torch.tensor([item["target"] for item in items])


@cache
def site_loaders(site):
    return loader(SPEC["train"][site], augment=True), loader(SPEC["validation"][site])
