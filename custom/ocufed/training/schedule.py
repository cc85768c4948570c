"""The learning rate over a whole phase, across its rounds."""

import math

from ocufed.study.schema import FitSettings


def learning_rate(fit: FitSettings, epoch: float) -> float:
    """The rate after `epoch` epochs. Counting epochs, not steps, keeps sites of unequal size in step."""
    if epoch < fit.warmup_epochs:
        return fit.lr * (fit.warmup_start + (1 - fit.warmup_start) * epoch / fit.warmup_epochs)
    if fit.schedule == "constant":
        return fit.lr
    progress = (epoch - fit.warmup_epochs) / (fit.rounds * fit.local_epochs - fit.warmup_epochs)
    return fit.min_lr + (fit.lr - fit.min_lr) * (1 + math.cos(math.pi * progress)) / 2
