"""One phase on one site's images: train a round, validate, score. It knows nothing of FLARE."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ocufed.data.images import ImageCache
from ocufed.models.encoder import Encoder
from ocufed.models.networks import build_network
from ocufed.study.classes import classes_of
from ocufed.study.plan import Phase
from ocufed.study.records import Training, Validation
from ocufed.study.schema import Study, TrainSettings
from ocufed.study.seeds import seed_for
from ocufed.training.batches import Batch, Batches, arrival, cut_into_batches, epoch_order
from ocufed.training.device import Device
from ocufed.training.kernels import use_fast_kernels
from ocufed.training.loop import NotFinite, Step, optimize
from ocufed.training.losses import build_objective
from ocufed.training.optimizers import build_optimizer, learning_rate, optimizer_state, trainable
from ocufed.updates.weighting import Arrays, Tensors


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: np.array(tensor.detach().cpu().numpy(), order="C") for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """They share the arrays' memory, so they are only for reading."""
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def images_at_once(study: Study, phase: Phase) -> int:
    return min(phase.fit.batch_size, study.compute.micro_batch or phase.fit.batch_size)


@dataclass(frozen=True)
class RoundResult:
    update: Tensors
    """The weights, and what else the strategy sends."""
    state: Tensors
    """What the site's next round goes on from: the optimizer's state and the strategy's."""
    training: Training


class Trainer:
    def __init__(
        self,
        study: Study,
        phase: Phase,
        rows: pd.DataFrame,
        images: ImageCache,
        device: Device,
        frozen: Arrays | None = None,
    ) -> None:
        """`rows` are the training images, with `path` and `target`.

        Every method takes and gives the weights that are not in `frozen`.
        """
        self.phase, self._rows, self._device = phase, rows, device
        # No seed depends on the arm or the strategy, so arms that are compared see the same batches.
        self._seed = partial(seed_for, study.seed, phase.kind, phase.fold, phase.member)
        classes = len(classes_of(study.task).names)
        self.network = build_network(phase.model, phase.method, classes)
        self.network.to(device.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        assert isinstance(self.network.encoder, Encoder)
        device.make_repeatable(attention=self.network.encoder.is_vit)
        use_fast_kernels(self.network, device.device, device.bfloat16)
        self.network.load_state_dict(to_tensors(frozen or {}), strict=False)
        self._moving = {
            k: tensor for k, tensor in self.network.state_dict().items() if k not in (frozen or {})
        }
        counts = [int((rows["target"] == target).sum()) for target in range(classes)]
        self._objective = build_objective(phase.fit, counts)
        self._batches = Batches(images, phase.model.size, phase.fit.augment, device.device)
        self._at_once = images_at_once(study, phase)

    def train_round(
        self,
        number: int,
        received: Tensors,
        state: Tensors,
        mu: float = 0.0,
        check_abort: Callable[[], None] = lambda: None,
    ) -> RoundResult:
        """Round `number`, from 1. `check_abort` is called before each step, and may raise to stop."""
        self._load(received["weights"], training=True)
        optimizer = build_optimizer(self.network, self.phase.fit, to_tensors(state.get("optimizer", {})))
        given = ({k: to_tensors(v) for k, v in each.items()} for each in (received, state))
        correction = self.phase.strategy.correction(trainable(self.network), next(given), next(given), mu)
        del state, given  # twice the model's size under Adam, and the optimizer has its own copy

        rows, fit = self._rows, self.phase.fit
        if isinstance(fit, TrainSettings) and fit.arriving:
            rows = arrival(rows, fit.rounds, number - 1, self._seed("arrival"))
        loss = optimize(self._steps(rows, number, check_abort), optimizer, correction)

        update = {
            kind: to_arrays(each) for kind, each in {"weights": self._moving, **correction.update()}.items()
        }
        if not all(np.isfinite(array).all() for arrays in update.values() for array in arrays.values()):
            raise NotFinite
        # The optimizer ends here, so its state needs no copy.
        new_state = {"optimizer": {k: each.cpu().numpy() for k, each in optimizer_state(optimizer).items()}}
        new_state |= {kind: to_arrays(each) for kind, each in correction.state().items()}
        return RoundResult(update, new_state, Training(loss=loss, images=len(rows)))

    def _steps(self, rows: pd.DataFrame, number: int, check_abort: Callable[[], None]) -> Iterator[Step]:
        fit = self.phase.fit
        oversample = isinstance(fit, TrainSettings) and fit.balance == "oversample"
        for epoch in range((number - 1) * fit.local_epochs, number * fit.local_epochs):
            self._reseed(epoch)
            order = epoch_order(rows["target"].to_numpy(), oversample, self._seed("order", epoch))
            cuts = [cut_into_batches(each, self._at_once) for each in cut_into_batches(order, fit.batch_size)]
            batches = self._batches.of(
                (rows.iloc[part] for parts in cuts for part in parts), self._objective.views
            )
            for position, parts in enumerate(cuts):
                rate, whole = learning_rate(fit, epoch + position / len(cuts)), sum(map(len, parts))
                for part in parts:
                    check_abort()
                    loss = partial(self._training_loss, next(batches))
                    yield Step(loss, len(part), rate, len(part) / whole, ends_batch=part is parts[-1])

    def _training_loss(self, batch: Batch) -> Tensor:
        return self._loss(batch)[0]

    @torch.no_grad()
    def validate(
        self, weights: Arrays, rows: pd.DataFrame, check_abort: Callable[[], None] = lambda: None
    ) -> Validation | None:
        """Pretraining's masks and views are the same at every round, so that its losses compare."""
        if rows.empty:
            return None
        self._load(weights, training=False)
        self._reseed("validation")
        total, correct, views = 0.0, 0, self._objective.views
        for batch in self._in_order(rows, views if views > 1 else 0):
            check_abort()
            loss, logits = self._loss(batch)
            total += loss.item() * len(batch.targets)
            if logits is not None:
                correct += int((logits.argmax(1) == batch.targets).sum())
        if not np.isfinite(total):
            raise NotFinite
        classifies = self.phase.method == "classify"
        return Validation(loss=total / len(rows), images=len(rows), correct=correct if classifies else None)

    @torch.no_grad()
    def probabilities(self, weights: Arrays, rows: pd.DataFrame) -> np.ndarray:
        """(images, classes). Always in float32, as `ocufed predict` computes them."""
        self._load(weights, training=False)
        # Plain numbers: a small tensor kept from each batch would fragment the heap.
        found = [row for batch in self._in_order(rows, 0) for row in self.network(batch.images).tolist()]
        logits = torch.tensor(found, dtype=torch.float64)
        if not logits.isfinite().all():
            raise NotFinite
        return logits.softmax(1).numpy()

    def _in_order(self, rows: pd.DataFrame, views: int) -> Iterator[Batch]:
        parts = cut_into_batches(np.arange(len(rows)), self._at_once)
        return self._batches.of((rows.iloc[part] for part in parts), views)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        with self._device.autocast():
            return self._objective.loss(self.network, batch.images, batch.targets)

    def _load(self, weights: Arrays, training: bool) -> None:
        for name, tensor in self._moving.items():
            tensor.copy_(torch.as_tensor(weights[name]))
        self.network.train(training)

    def _reseed(self, purpose: int | str) -> None:
        torch.manual_seed(self._seed("torch", purpose))
        self._batches.seed(self._seed("augment", purpose))
