"""One stage on one site's images: train a round, validate, score. It knows nothing of FLARE."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ocufed.data.images import ImageCache
from ocufed.data.targets import NO_CLASS, class_members, strata_of, targets_of
from ocufed.methods.head import BIAS, WEIGHT
from ocufed.methods.local_steps import LocalSteps, RoundSettings
from ocufed.models.classifier import Classifier, softmax_by_finding
from ocufed.models.encoder import Encoder
from ocufed.models.networks import build_network
from ocufed.recipe import TrainSettings
from ocufed.study.classes import head_sizes
from ocufed.study.plan import Stage
from ocufed.study.records import Training, Validation
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for
from ocufed.training.batches import Batch, Batches, arrival, cut_into_batches, epoch_order
from ocufed.training.device import Device
from ocufed.training.kernels import use_fast_kernels
from ocufed.training.loop import NotFinite, Step, optimize
from ocufed.training.losses import build_objective, count_correct
from ocufed.training.optimizers import build_optimizer, learning_rate, optimizer_state, trainable
from ocufed.training.shapes import shapes_of
from ocufed.training.side_by_side import draws_at_random, side_by_side
from ocufed.updates.weighting import Arrays, Tensors

_IMAGES_FOR_A_THREAD = 4


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: np.array(tensor.detach().cpu().numpy(), order="C") for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Return tensors that share the arrays' memory, and so must only be read."""
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def _by_kind(tensors: Tensors) -> dict[str, dict[str, Tensor]]:
    return {kind: to_tensors(arrays) for kind, arrays in tensors.items()}


def images_at_once(study: Study, stage: Stage, device: Device) -> int:
    """Return the size of the parts in which a batch is computed.

    A ViT's gradient is the same in parts, and a few images keep a core as busy as many. So a processor tunes
    one in small parts, whose activations need not be claimed anew from the system, by gigabytes, each round.
    """
    most = min(stage.fit.batch_size, study.compute.micro_batch or stage.fit.batch_size)
    if _tunes_a_vit_on_a_processor(study, stage, device):
        return min(most, _IMAGES_FOR_A_THREAD * torch.get_num_threads())
    return most


def _tunes_a_vit_on_a_processor(study: Study, stage: Stage, device: Device) -> bool:
    return bool(stage.tuning) and not device.is_card and shapes_of(study, stage).is_vit


@dataclass(frozen=True)
class RoundResult:
    update: Tensors
    """The weights, and what else the method sends."""
    state: Tensors
    """What the site's next round goes on from: the optimizer's state and the method's."""
    training: Training


class Trainer:
    def __init__(
        self,
        study: Study,
        stage: Stage,
        rows: pd.DataFrame,
        images: ImageCache,
        device: Device,
        frozen: Arrays | None = None,
    ) -> None:
        """`rows` are the training images, with `path` and their targets.

        The weights that go in and out are those that are not in `frozen`.
        """
        self.stage, self._rows, self._device = stage, rows, device
        # No seed depends on the arm or the method, so arms that are compared see the same batches.
        self._seed = partial(seed_for, study.seed, stage.kind, stage.fold, stage.member)
        self._sizes, targets = head_sizes(study.task), targets_of(rows)
        self.network = build_network(stage.model, stage.objective, sum(self._sizes), stage.tuning)
        self._unlabelled = np.flatnonzero(np.repeat((targets == NO_CLASS).all(axis=0), self._sizes)).tolist()
        """The head's rows for the findings that the site does not label."""
        if stage.kind == "personalize" and self._unlabelled:
            # Another backbone would move those findings' scores, with no labels here to set a new threshold.
            assert isinstance(self.network, Classifier)
            self.network.freeze_encoder()
        self.network.to(device.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        assert isinstance(self.network.encoder, Encoder)
        device.make_repeatable(attention=self.network.encoder.is_vit)
        use_fast_kernels(self.network, device.device, device.bfloat16)
        self.network.load_state_dict(to_tensors(frozen or {}), strict=False)
        self._moving = {
            k: tensor for k, tensor in self.network.state_dict().items() if k not in (frozen or {})
        }
        counts = class_members(targets, self._sizes).sum(axis=0).tolist()
        self._objective = build_objective(stage.fit, counts, self._sizes)
        self._batches = Batches(images, stage.model.size, stage.fit.augment, device)
        self._at_once = images_at_once(study, stage, device)
        self._in_slices = _tunes_a_vit_on_a_processor(study, stage, device) and not draws_at_random(
            self.network
        )
        self._last_optimizer: tuple[Arrays, Optimizer] | None = None
        """On a card: the optimizer's state as the last round returned it, and that optimizer."""

    def train_round(
        self,
        number: int,
        received: Tensors,
        state: Tensors,
        settings: RoundSettings | None = None,
        check_abort: Callable[[], None] = lambda: None,
    ) -> RoundResult:
        """Train round `number`, counted from 1, and return what to send and what to keep.

        `received` and `settings` are the server's, and `state` is what the site kept from its last round.
        `check_abort` is called before each step, and may raise to stop.
        """
        self._load(received["weights"], training=True)
        optimizer = self._optimizer_at(state.get("optimizer", {}))
        method = self.stage.method
        assert isinstance(method, LocalSteps)
        correction = method.correction(
            trainable(self.network), _by_kind(received), _by_kind(state), settings or {}
        )
        del state  # Twice the model's size under Adam, and the optimizer has its own copy.

        rows, fit = self._rows, self.stage.fit
        if isinstance(fit, TrainSettings) and fit.arriving:
            rows = arrival(rows, self._strata(rows), fit.rounds, number - 1, self._seed("arrival"))
        clip_norm = self.stage.tuning.clip_norm if self.stage.tuning else None
        loss = optimize(self._steps(rows, number, check_abort), optimizer, correction, clip_norm)
        self._restore_unlabelled(received["weights"])

        update = {
            kind: to_arrays(each) for kind, each in {"weights": self._moving, **correction.update()}.items()
        }
        if not all(np.isfinite(array).all() for arrays in update.values() for array in arrays.values()):
            raise NotFinite
        new_state = {"optimizer": self._state_of(optimizer)}
        new_state |= {kind: to_arrays(each) for kind, each in correction.state().items()}
        return RoundResult(update, new_state, Training(loss=loss, images=len(rows)))

    def _optimizer_at(self, state: Arrays) -> Optimizer:
        """Return an optimizer with this state: the last round's own, if the state is the one that it gave."""
        last, self._last_optimizer = self._last_optimizer, None
        if last and last[0] is state:
            return last[1]
        del last
        return build_optimizer(self.network, self.stage.fit, to_tensors(state))

    def _state_of(self, optimizer: Optimizer) -> Arrays:
        """Return the optimizer's state. On a card, the optimizer also stays there for the next round."""
        if not self._device.is_card:
            # The optimizer ends here, so its state needs no copy.
            return {name: each.numpy() for name, each in optimizer_state(optimizer).items()}
        state = {name: each.to("cpu", copy=True).numpy() for name, each in optimizer_state(optimizer).items()}
        self._last_optimizer = state, optimizer
        return state

    def _restore_unlabelled(self, received: Arrays) -> None:
        """Undo what weight decay or the method's correction did to the findings that have no label here."""
        for name in (WEIGHT, BIAS) if self._unlabelled and self.stage.objective == "classify" else ():
            before = torch.as_tensor(received[name][self._unlabelled], device=self._device.device)
            self._moving[name][self._unlabelled] = before

    def _strata(self, rows: pd.DataFrame) -> np.ndarray:
        return strata_of(targets_of(rows), self._sizes)

    def _steps(self, rows: pd.DataFrame, number: int, check_abort: Callable[[], None]) -> Iterator[Step]:
        fit = self.stage.fit
        oversample = isinstance(fit, TrainSettings) and fit.balance == "oversample"
        for epoch in range((number - 1) * fit.local_epochs, number * fit.local_epochs):
            self._reseed(epoch)
            order = epoch_order(self._strata(rows), oversample, self._seed("order", epoch))
            cuts = [cut_into_batches(each, self._at_once) for each in cut_into_batches(order, fit.batch_size)]
            batches = self._batches.of(
                (rows.iloc[part] for parts in cuts for part in parts), self._objective.views
            )
            for position, parts in enumerate(cuts):
                rate, whole = learning_rate(fit, epoch + position / len(cuts)), sum(map(len, parts))
                for part in parts:
                    check_abort()
                    losses = [partial(self._part_of_mean, s, len(part)) for s in self._slices(next(batches))]
                    yield Step(losses, len(part), rate, len(part) / whole, ends_batch=part is parts[-1])

    def _part_of_mean(self, batch: Batch, images: int) -> Tensor:
        """Return what a slice adds to the mean loss of so many images."""
        return self._loss(batch)[0] * (len(batch.targets) / images)

    def _slices(self, batch: Batch) -> list[Batch]:
        """Cut a batch for `side_by_side`. Each slice holds a gradient of its own, so none is very small."""
        most = max(len(batch.targets) // _IMAGES_FOR_A_THREAD, 1) if self._in_slices else 1
        return batch.slices(math.gcd(most, torch.get_num_threads()))

    @torch.no_grad()
    def validate(
        self, weights: Arrays, rows: pd.DataFrame, check_abort: Callable[[], None] = lambda: None
    ) -> Validation | None:
        """Return the loss on `rows`, or None if there are none. Pretraining's masks and views never vary."""
        if rows.empty:
            return None
        self._load(weights, training=False)
        self._reseed("validation")
        total, correct, views = 0.0, 0, self._objective.views
        for batch in self._in_order(rows, views if views > 1 else 0):
            check_abort()
            slices = self._slices(batch)
            for each, (loss, logits) in zip(slices, side_by_side(self._loss, slices), strict=True):
                total += loss.item() * len(each.targets)
                if logits is not None:
                    correct += count_correct(logits, each.targets, self._sizes)
        if not np.isfinite(total):
            raise NotFinite
        classifies = self.stage.objective == "classify"
        return Validation(loss=total / len(rows), images=len(rows), correct=correct if classifies else None)

    @torch.no_grad()
    def probabilities(self, weights: Arrays, rows: pd.DataFrame) -> np.ndarray:
        """Return (images, classes), computed in float32 as `ocufed predict` does."""
        self._load(weights, training=False)
        # Plain numbers: a small tensor kept from each batch would fragment the heap.
        found = [
            row for each in self._in_order(rows, 0) for row in self._through(self.network, each).tolist()
        ]
        logits = torch.tensor(found, dtype=torch.float64)
        if not logits.isfinite().all():
            raise NotFinite
        return softmax_by_finding(logits, self._sizes).numpy()

    @torch.no_grad()
    def features(self, weights: Arrays, rows: pd.DataFrame, check_abort: Callable[[], None]) -> np.ndarray:
        """Return what the head reads, (images, width), computed in float32 as `ocufed predict` does."""
        self._load(weights, training=False)
        encoder, done = self.network.encoder, 0
        assert isinstance(encoder, Encoder)
        found = np.empty((len(rows), encoder.width), np.float32)
        for batch in self._in_order(rows, 0):
            check_abort()
            found[done : done + len(batch.images)] = self._through(encoder, batch).cpu().numpy()
            done += len(batch.images)
        return found

    def _through(self, network: nn.Module, batch: Batch) -> Tensor:
        return torch.cat(side_by_side(network, [each.images for each in self._slices(batch)]))

    def _in_order(self, rows: pd.DataFrame, views: int) -> Iterator[Batch]:
        parts = cut_into_batches(np.arange(len(rows)), self._at_once)
        return self._batches.of((rows.iloc[part] for part in parts), views)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        with self._device.autocast():
            return self._objective.loss(self.network, batch)

    def _load(self, weights: Arrays, training: bool) -> None:
        for name, tensor in self._moving.items():
            tensor.copy_(torch.as_tensor(weights[name]))
        self.network.train(training)

    def _reseed(self, purpose: int | str) -> None:
        torch.manual_seed(self._seed("torch", purpose))
        self._batches.seed(self._seed("augment", purpose))
