"""The linear head: its logits, its probabilities and its gradient, for studies and for `adapt` alike.

Features are (images, width) in float64. `methods/head.py` has the solver.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.data.targets import class_members, targets_of
from ocufed.methods.head import BIAS, WEIGHT
from ocufed.models.classifier import softmax_by_finding
from ocufed.recipe import TrainSettings
from ocufed.study.records import Validation
from ocufed.training.features import FeatureCache
from ocufed.training.loop import NotFinite
from ocufed.training.losses import count_correct, finding_losses
from ocufed.updates.weighting import Arrays

_LARGEST_LOGIT = 1e300


def head_logits(head: Arrays, features: Tensor) -> Tensor:
    """Return (images, classes)."""
    return functional.linear(features, torch.tensor(head[WEIGHT]).double(), torch.tensor(head[BIAS]).double())


def head_probabilities(head: Arrays, features: Tensor, sizes: Sequence[int]) -> np.ndarray:
    """Return (images, classes), for findings of `sizes` classes. They are finite whatever goes in."""
    logits = head_logits(head, features).nan_to_num().clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    return softmax_by_finding(logits, sizes).numpy()


def head_gradient(
    head: Arrays, features: Tensor, loss_of: Callable[[Tensor], Tensor]
) -> tuple[np.ndarray, Arrays]:
    """Return the losses that `loss_of` gives for the head's logits, and their sum's gradient by the head."""
    logits = _finite(head_logits(head, features)).requires_grad_()
    loss = loss_of(logits)
    (errors,) = torch.autograd.grad(loss.sum(), logits)
    return loss.detach().double().numpy(), {
        WEIGHT: (errors.T @ features).float().numpy(),
        BIAS: errors.sum(dim=0).float().numpy(),
    }


def silence_rare_features(features: np.ndarray, rows: pd.DataFrame, fewest: int) -> None:
    """Set to zero each feature that is zero for all but under `fewest` of a site's patients.

    Its sums would be theirs alone. A ReLU network can have such features.
    """
    for own in rows.groupby("site").indices.values():
        active = pd.DataFrame(features[own] != 0).groupby(rows["patient"].to_numpy()[own]).any()
        rare = active.sum().to_numpy() < min(fewest, len(active))
        features[np.ix_(own, rare)] = 0


class HeadFitter:
    """A site's cached features in one stage. It is the `TrainingImages` that a head's method is handed."""

    def __init__(
        self,
        fit: TrainSettings,
        sizes: Sequence[int],
        rows: pd.DataFrame,
        cache: FeatureCache,
        may_fail: bool = True,
        fewest_active: int = 1,
    ) -> None:
        """`rows` are the training images, with `site`, `path`, `patient` and their targets.

        `sizes` are the numbers of each finding's classes.

        Without `may_fail`, scoring raises nothing for a logit that is not finite. `fewest_active` is for
        `silence_rare_features`.
        """
        self._fewest_active = fewest_active
        self._fit, self._rows, self._cache, self._may_fail = fit, rows, cache, may_fail
        self.sizes, self.targets = sizes, targets_of(rows)
        self.class_counts: np.ndarray = class_members(self.targets, sizes).sum(axis=0)
        self._loss = finding_losses(fit, self.class_counts.tolist(), sizes)
        self._validated: tuple[pd.DataFrame, Tensor] | None = None

    @property
    def features(self) -> np.ndarray:
        return self._features.numpy()

    @property
    def patients(self) -> np.ndarray:
        return self._rows["patient"].to_numpy()

    def probabilities(self, head: Arrays, rows: pd.DataFrame | None = None) -> np.ndarray:
        """Return (images, classes) for `rows`, or else for the training images."""
        features = self._features if rows is None else self._features_of(rows)
        if self._may_fail:
            _finite(head_logits(head, features))
        return head_probabilities(head, features, self.sizes)

    def gradient(self, head: Arrays, class_counts: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """Return each finding's loss, as a mean over all training images, and the gradient of their sum.

        `class_counts` set the loss's class weights, which `validate` then uses too.
        """
        self._loss = finding_losses(self._fit, class_counts.tolist(), self.sizes)
        targets = torch.tensor(self.targets)
        return head_gradient(head, self._features, lambda logits: self._loss(logits, targets))

    def validate(self, head: Arrays, rows: pd.DataFrame) -> Validation | None:
        """Return the head's loss on `rows`, or None if there are none."""
        if rows.empty:
            return None
        if self._validated is None or self._validated[0] is not rows:
            self._validated = rows, self._features_of(rows)
        logits, targets = _finite(head_logits(head, self._validated[1])), torch.tensor(targets_of(rows))
        loss, correct = self._loss(logits, targets).sum().item(), count_correct(logits, targets, self.sizes)
        return Validation(loss=loss, images=len(rows), correct=correct)

    @cached_property
    def _features(self) -> Tensor:
        features = self._features_of(self._rows)
        if self._fewest_active > 1:
            silence_rare_features(features.numpy(), self._rows, self._fewest_active)
        return features

    def _features_of(self, rows: pd.DataFrame) -> Tensor:
        return torch.from_numpy(self._cache.of(rows)).double()


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise NotFinite
    return logits
