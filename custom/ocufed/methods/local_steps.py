"""Methods in which, in each round, every site takes steps on batches of its images and sends its weights."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from ocufed.methods.head_method import MOMENTS
from ocufed.methods.method import Method
from ocufed.recipe import Finetune, FitSettings, Personalize, Recipe
from ocufed.updates.weighting import Arrays, Losses, Tensors

Tensor: TypeAlias = Any
"""A `torch.Tensor`. This package does not import torch, so that reading a study file stays quick."""
TensorsByKind = Mapping[str, Mapping[str, Tensor]]
RoundSettings = Mapping[str, float]
"""Numbers that the server sets anew for each round, by name. Only the method knows what they mean."""

PERSONALIZE_LR_SHARE = 0.1


class Correction:
    """What a site does in one round against its drift away from the federation. This one does nothing."""

    def correct(self, rate: float) -> None:
        """Change the gradients, just before the optimizer takes a step at this rate."""

    def state(self) -> TensorsByKind:
        """Return what the site keeps for its next round."""
        return {}

    def update(self) -> TensorsByKind:
        """Return what the site sends beside its weights."""
        return {}


class LocalSteps(Method):
    """Each step has FedAvg's behaviour. A subclass overrides those in which it differs."""

    sends: ClassVar[Mapping[str, tuple[str, ...]]] = {"train": ("weights",)}
    broadcasts: ClassVar[tuple[str, ...]] = ()
    """The parts of the server's state that go to the sites with the model."""
    over_enrolled: ClassVar[tuple[str, ...]] = ()
    """The kinds of tensor whose mean is over all enrolled sites, and not over those that answered."""

    def problems(self, arm: Recipe) -> Iterator[tuple[str, bool]]:
        if arm.train.optimizer == "lbfgs":
            yield "the optimizer lbfgs has no drift to correct. Use strategy fedavg.", False

    def most_answers(self, task: str, fit: FitSettings) -> int:
        return 1 if task == MOMENTS else fit.rounds

    def personalization(self, fit: FitSettings, settings: Personalize) -> dict[str, object]:
        lr = settings.lr or fit.lr * PERSONALIZE_LR_SHARE
        rates = {"lr": lr, "min_lr": min(lr, fit.min_lr)}
        if isinstance(fit, Finetune):
            rates["head_lr"] = fit.head_lr * lr / fit.lr
        return {
            "rounds": settings.epochs,
            "local_epochs": 1,
            "warmup_epochs": 0.0,
            "arriving": False,
            **rates,
        }

    # At a site.

    def correction(
        self,
        parameters: Mapping[str, Tensor],
        received: TensorsByKind,
        state: TensorsByKind,
        settings: RoundSettings,
    ) -> Correction:
        """Return the site's correction for one round.

        `parameters` hold the global model. `state` is what the site kept, and is empty in its first round.
        """
        return Correction()

    # At the server.

    def first_state(self, parameters: Arrays) -> Tensors:
        """Return the server's state before the first round. It is saved after each round."""
        return {}

    def round_settings(self, losses: Sequence[Losses]) -> dict[str, float]:
        """Return the next round's settings, given the sites' training losses in the rounds so far."""
        return {}

    def step(
        self, weights: Arrays, means: Tensors, state: Tensors, parameters: Collection[str]
    ) -> tuple[Arrays, Tensors]:
        """Return the next global model and the next state, given the means of what the sites sent.

        `parameters` name the weights that gradients train. The others are statistics and counters.
        """
        return means["weights"], state
