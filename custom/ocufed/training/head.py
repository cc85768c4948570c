"""One site's part in solving a head on cached features. Like `Trainer`, it knows nothing of FLARE."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.strategies.head import BIAS, WEIGHT, moments, solve_head
from ocufed.study.records import Training, Validation
from ocufed.study.schema import TrainSettings
from ocufed.training.features import FeatureCache
from ocufed.training.loop import NotFinite
from ocufed.training.losses import classification_loss
from ocufed.updates.weighting import Arrays


class HeadFitter:
    def __init__(self, fit: TrainSettings, classes: int, rows: pd.DataFrame, cache: FeatureCache) -> None:
        """`rows` are the training images, with `site`, `path` and `target`."""
        self._fit, self._rows, self._cache = fit, rows, cache
        self._own_counts = np.bincount(rows["target"], minlength=classes)
        self._validated: tuple[pd.DataFrame, Tensor] | None = None
        self.weigh_classes_by(self._own_counts)

    def weigh_classes_by(self, counts: np.ndarray) -> None:
        self._criterion = classification_loss(self._fit, counts.tolist())

    @property
    def images(self) -> int:
        return len(self._rows)

    def moments(self) -> Arrays:
        return moments(self._features.numpy()) | {"classes": self._own_counts / self.images}

    def gradient(self, head: Arrays) -> tuple[float, Arrays]:
        """The mean loss of a training image, and its gradient."""
        logits = _logits(head, self._features).requires_grad_()
        loss = self._criterion(logits, _targets(self._rows))
        (of_logits,) = torch.autograd.grad(loss, logits)
        gradient = {WEIGHT: of_logits.T @ self._features, BIAS: of_logits.sum(dim=0)}
        return loss.item(), {name: each.float().numpy() for name, each in gradient.items()}

    def solve_alone(self, origin: Arrays) -> tuple[Arrays, Training, bool]:
        """The optimum for this site's images, with the penalty on its distance from `origin`.

        Also its loss, and whether the search converged.
        """
        fit = self._fit
        head, _, converged = solve_head(
            self.gradient, origin, self.moments(), fit.penalty, self.images, fit.rounds
        )
        return head, Training(loss=self.gradient(head)[0], images=self.images), converged

    def validate(self, head: Arrays, rows: pd.DataFrame) -> Validation | None:
        if rows.empty:
            return None
        if self._validated is None or self._validated[0] is not rows:
            self._validated = rows, self._features_of(rows)
        logits, targets = _logits(head, self._validated[1]), _targets(rows)
        correct = int((logits.argmax(1) == targets).sum())
        return Validation(loss=self._criterion(logits, targets).item(), images=len(rows), correct=correct)

    def probabilities(self, head: Arrays, rows: pd.DataFrame) -> np.ndarray:
        return _logits(head, self._features_of(rows)).softmax(1).numpy()

    @cached_property
    def _features(self) -> Tensor:
        return self._features_of(self._rows)

    def _features_of(self, rows: pd.DataFrame) -> Tensor:
        return torch.from_numpy(self._cache.of(rows)).double()


def _targets(rows: pd.DataFrame) -> Tensor:
    return torch.tensor(rows["target"].to_numpy())


def _logits(head: Arrays, features: Tensor) -> Tensor:
    logits = functional.linear(features, *(torch.tensor(head[name]).double() for name in (WEIGHT, BIAS)))
    if not logits.isfinite().all():
        raise NotFinite
    return logits
