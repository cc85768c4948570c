"""The limit: one process, tensors in memory, one affine warp a batch, and Ocufed's kernels."""

import math

import cv2
import numpy as np
import torch
from torch.nn import functional

import work
from ocufed.training.kernels import use_fast_kernels
from work import FIT, SITES, SPEC


def load(rows):
    size = (SPEC["model"]["size"],) * 2
    images = [
        cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), size, interpolation=cv2.INTER_AREA)
        for path, _ in rows
    ]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), torch.tensor(
        [target for _, target in rows]
    )


class Batches:
    def __init__(self, data, augment=False):
        (self.images, self.targets), self.augment = data, augment

    def __len__(self):
        return math.ceil((len(self.targets) - self.augment) / FIT["batch_size"])

    def __iter__(self):
        order = (torch.randperm if self.augment else torch.arange)(len(self.targets))
        for batch in order.split(FIT["batch_size"])[: len(self)]:
            images = self.images[batch].to(SPEC["device"]) / 255
            yield warped(images) if self.augment else images, self.targets[batch]


def warped(images):
    angle = (2 * torch.rand(len(images)) - 1) * math.radians(30)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    matrix = functional.pad(turn * (2 * torch.randint(2, (len(images), 1, 2)) - 1), (0, 1))
    grid = functional.affine_grid(matrix.to(images.device), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)


def main():
    model = work.network(start=True)
    use_fast_kernels(model, torch.device(SPEC["device"]), SPEC["bfloat16"])
    training = {site: Batches(load(SPEC["train"][site]), augment=True) for site in SITES}
    validation = Batches(load([row for site in SITES for row in SPEC["validation"][site]]))
    optimizers = {site: work.optimizer_for(model) for site in SITES}
    images = sum(len(SPEC["train"][site]) for site in SITES)
    frozen = model.frozen_names() if work.TUNING else ()
    moving = {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}
    for number in range(1, FIT["rounds"] + 1):
        start = {name: tensor.clone() for name, tensor in moving.items()}
        mean = dict.fromkeys(start, 0)
        for site in SITES:
            model.load_state_dict(start, strict=False)
            work.train(model, optimizers[site], training[site], number)
            share = len(SPEC["train"][site]) / images
            mean = {name: mean[name] + share * tensor for name, tensor in moving.items()}
        model.load_state_dict(mean, strict=False)
        work.note(round=number, sent=0)
        work.validate(model, validation)
    if work.CLASSIFIES:
        work.test(model, lambda rows: Batches(load(rows)))


if __name__ == "__main__":
    main()
