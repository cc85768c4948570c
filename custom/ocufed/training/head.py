"""The linear head: its logits, its probabilities and its gradient, for studies and for `adapt` alike.

Features are (images, width) in float64. `methods/head.py` has the solver.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.methods.head import BIAS, WEIGHT
from ocufed.recipe import TrainSettings
from ocufed.study.records import Validation
from ocufed.training.features import FeatureCache
from ocufed.training.loop import NotFinite
from ocufed.training.losses import classification_loss
from ocufed.updates.weighting import Arrays

_LARGEST_LOGIT = 1e300


def head_logits(head: Arrays, features: Tensor) -> Tensor:
    """Return (images, classes)."""
    return functional.linear(features, torch.tensor(head[WEIGHT]).double(), torch.tensor(head[BIAS]).double())


def head_probabilities(head: Arrays, features: Tensor) -> np.ndarray:
    """Return (images, classes). They are finite whatever the head and the features are."""
    return head_logits(head, features).nan_to_num().clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).softmax(1).numpy()


def head_gradient(
    head: Arrays, features: Tensor, loss_of: Callable[[Tensor], Tensor]
) -> tuple[float, Arrays]:
    """Return the loss that `loss_of` gives for the head's logits, and its gradient by the head."""
    logits = _finite(head_logits(head, features)).requires_grad_()
    loss = loss_of(logits)
    (errors,) = torch.autograd.grad(loss, logits)
    return loss.item(), {
        WEIGHT: (errors.T @ features).float().numpy(),
        BIAS: errors.sum(dim=0).float().numpy(),
    }


class HeadFitter:
    """A site's cached features in one stage. It is the `TrainingImages` that a head's method is handed."""

    def __init__(
        self,
        fit: TrainSettings,
        classes: int,
        rows: pd.DataFrame,
        cache: FeatureCache,
        may_fail: bool = True,
        fewest_active: int = 1,
    ) -> None:
        """`rows` are the training images, with `site`, `path`, `patient` and `target`.

        Without `may_fail`, scoring raises nothing for a logit that is not finite. A feature that is zero for
        all but under `fewest_active` of a site's training patients is taken to be zero for those too, since
        its sums would be theirs alone. A ReLU network can have such features.
        """
        self._fewest_active = fewest_active
        self._fit, self._rows, self._cache, self._may_fail = fit, rows, cache, may_fail
        self.targets: np.ndarray = rows["target"].to_numpy()
        self.class_counts = np.bincount(self.targets, minlength=classes)
        self._loss = classification_loss(fit, self.class_counts.tolist())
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
        return head_probabilities(head, features)

    def gradient(self, head: Arrays, class_counts: np.ndarray) -> tuple[float, Arrays]:
        """Return the mean loss of a training image, and its gradient.

        `class_counts` set the loss's class weights, which `validate` then uses too.
        """
        self._loss, targets = (
            classification_loss(self._fit, class_counts.tolist()),
            torch.tensor(self.targets),
        )
        return head_gradient(head, self._features, lambda logits: self._loss(logits, targets))

    def validate(self, head: Arrays, rows: pd.DataFrame) -> Validation | None:
        """Return the head's loss on `rows`, or None if there are none."""
        if rows.empty:
            return None
        if self._validated is None or self._validated[0] is not rows:
            self._validated = rows, self._features_of(rows)
        logits, targets = (
            _finite(head_logits(head, self._validated[1])),
            torch.tensor(rows["target"].to_numpy()),
        )
        correct = int((logits.argmax(1) == targets).sum())
        return Validation(loss=self._loss(logits, targets).item(), images=len(rows), correct=correct)

    @cached_property
    def _features(self) -> Tensor:
        features = self._features_of(self._rows)
        if self._fewest_active == 1:
            return features
        for rows in self._rows.groupby("site").indices.values():
            active = pd.DataFrame(features.numpy()[rows] != 0).groupby(self.patients[rows]).any()
            rare = active.sum().to_numpy() < min(self._fewest_active, len(active))
            features.numpy()[np.ix_(rows, rare)] = 0
        return features

    def _features_of(self, rows: pd.DataFrame) -> Tensor:
        return torch.from_numpy(self._cache.of(rows)).double()


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise NotFinite
    return logits
