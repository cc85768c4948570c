"""The exact head: logistic regression on frozen features, solved by L-BFGS.

The loss is a sum over images, so the sites' gradients add up to that of the pooled images, and a federation
reaches the very optimum that pooling does.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ocufed.methods.head import WEIGHT, moments, solve_findings
from ocufed.methods.head_method import GRADIENT, MOMENTS, Answer, HeadMethod, Sites, TrainingImages
from ocufed.methods.method import WITHOUT_FEDERATION, Solution
from ocufed.recipe import FitSettings, Personalize, Recipe, TrainSettings
from ocufed.updates.codec import Layout
from ocufed.updates.weighting import Arrays, Tensors

_USUAL_ROUNDS = 100
_LOSSES = "losses"
"""With several findings, a gradient comes with each one's loss. Their sum is the round's."""
_STEP_SETTINGS = (
    "local_epochs",
    "batch_size",
    "lr",
    "momentum",
    "weight_decay",
    "augment",
    "keep",
    "patience",
)
_SCHEDULE_SETTINGS = ("schedule", "min_lr", "warmup_epochs", "warmup_start")


class ExactHead(HeadMethod):
    name = "exact_head"
    sends = {MOMENTS: ("moments",), GRADIENT: ("gradient",)}
    ignores = (
        *(f"train.{name}" for name in _STEP_SETTINGS + _SCHEDULE_SETTINGS),
        *("model.dropout", "personalize.epochs", "personalize.lr"),
    )

    def sentence(self, arm: Recipe) -> str:
        summed = (
            "the sites' gradients were summed in each round, which gives the gradient of their pooled images"
        )
        rounds = "1 round" if arm.train.rounds == 1 else f"{arm.train.rounds} rounds"
        return (
            f"{WITHOUT_FEDERATION.get(arm.scope, summed)}; a linear head on standardised features, without "
            f"augmentation, was solved by L-BFGS in at most {rounds}, with an L2 penalty of "
            f"{arm.train.penalty:g} on the summed loss"
        )

    def problems(self, arm: Recipe) -> Iterator[tuple[str, bool]]:
        train = arm.train
        for wrong, remedy in (
            (arm.model.trainable != "head", "trains a head alone. Set model.trainable to head."),
            (arm.scope == "local" and arm.pretrain, "needs one encoder for all sites. Remove pretrain."),
            (arm.model.ensemble > 1, "would find the same head for each member. Remove model.ensemble."),
            (train.balance == "oversample", "draws no batches. Set train.balance to class_weights."),
            (train.loss == "ordinal", "needs a smooth loss. Set train.loss to cross_entropy or focal."),
            (train.arriving, "needs all images in every round. Remove train.arriving."),
        ):
            if wrong:
                yield f"the optimizer lbfgs {remedy}", False
        if train.rounds < _USUAL_ROUNDS:
            yield f"lbfgs may not converge in {train.rounds} rounds. Allow {_USUAL_ROUNDS}.", True

    def layout(self, kind: str, parameters: Layout, sizes: Sequence[int]) -> Layout:
        if kind != "moments":
            return parameters | ({_LOSSES: ((len(sizes),), "float64")} if len(sizes) > 1 else {})
        classes, width = parameters[WEIGHT][0]
        return {
            "mean": ((width,), "float64"),
            "square": ((width,), "float64"),
            "classes": ((classes,), "float64"),
        }

    def most_answers(self, task: str, fit: FitSettings) -> int:
        return 1 if task == MOMENTS else fit.rounds

    def personalization(self, fit: FitSettings, settings: Personalize) -> dict[str, object]:
        return {"penalty": settings.penalty}

    # At a site.

    def answer(self, task: str, received: Tensors, images: TrainingImages) -> Answer:
        if task == MOMENTS:
            class_shares = images.class_counts / len(images.targets)
            return Answer(moments(images.features) | {"classes": class_shares})
        losses, gradient = images.gradient(received["weights"], received["classes"]["counts"])
        return Answer(gradient | ({_LOSSES: losses} if len(losses) > 1 else {}), float(losses.sum()))

    # At the server.

    def solve(self, sites: Sites, start: Arrays, train: TrainSettings) -> Solution:
        pooled, images = sites.mean(MOMENTS)
        # Class weights must be those of the pooled images too.
        counts = np.rint(pooled["classes"] * images)

        def objective(head: Arrays) -> tuple[np.ndarray, Arrays]:
            loss, gradient = sites.next_round(GRADIENT, {"weights": head, "classes": {"counts": counts}})
            return gradient.get(_LOSSES, np.array([loss])), gradient

        return solve_findings(
            objective, start, pooled, train.penalty, images, counts, sites.sizes, train.rounds
        )
