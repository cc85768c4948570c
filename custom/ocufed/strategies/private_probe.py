"""A linear head under differential privacy for each patient: full-batch gradient descent on noised sums.

Nothing that it does depends on the data but through those sums. The first rounds find the features' centre
and spread, so that each patient's gradient wastes little of its clipped norm.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from ocufed.settings import Count, Number, Positive
from ocufed.strategies.head import BIAS, WEIGHT
from ocufed.strategies.linear_probe import LinearProbe
from ocufed.strategies.strategy import Strategy
from ocufed.updates.codec import Layout
from ocufed.updates.noise import clipped_sum
from ocufed.updates.weighting import Arrays, Tensors

if TYPE_CHECKING:
    from ocufed.server.phases import PhaseServer
    from ocufed.study.schema import Arm

CENTRING_ROUNDS = 4
_CENTRING_SHARE = 0.15
# A patient's vector in a centring round: a direction, a count and a log distance. Its norm is at most 1.
_DIRECTION, _COUNT, _DISTANCE, _FARTHEST = 0.95, 0.2, 0.12, 2.0
# The feature that stands for the bias, beside features of norm about 1.
_CONSTANT = 0.2
_MOMENTUM = 0.9
# The patients for each unit of noise at which `step_size` holds. Fewer take shorter steps.
_USUAL_SIGNAL = 650


class PrivateProbe(Strategy):
    steps: Annotated[Count, Field(le=1000)] = 60
    clip: Annotated[Number, Field(ge=0.001)] = 0.1
    """Far below that, squared norms would underflow, and nobody would be clipped."""
    step_size: Positive = 32.0

    reads_features = True
    sends = {"moments": ("noised_moments",), "gradient": ("noised_gradient",)}
    defaults = {"model": {"trainable": "head"}}
    ignores = (*LinearProbe.ignores, "train.optimizer", "train.rounds", "train.penalty")

    def sentence(self, arm: Arm) -> str:
        return (
            f"a linear head on centred features, without augmentation, took {self.steps} steps of gradient "
            f"descent on all training patients, with each patient's gradient clipped to a norm of "
            f"{self.clip:g} and noise added to the sum; the mean of the later half of the steps was kept"
        )

    def problems(self, arm: Arm) -> Iterator[tuple[str, bool]]:
        train = arm.train
        for wrong, remedy in (
            (arm.model.trainable != "head", "trains a head alone. Set model.trainable to head."),
            (arm.pretrain, "does not cover pretraining. Remove pretrain."),
            (arm.personalize, "does not cover the figures of personalized models. Remove personalize."),
            (arm.model.ensemble > 1, "pays for one head an arm. Remove model.ensemble."),
            (train.balance != "none", "keeps class counts at the sites. Remove train.balance."),
            (train.loss != "cross_entropy", "needs cross-entropy. Remove train.loss."),
            (train.arriving, "needs all images in every round. Remove train.arriving."),
        ):
            if wrong:
                yield f"differential privacy {remedy}", False

    def layout(self, kind: str, parameters: Layout) -> Layout:
        classes, width = parameters[WEIGHT][0]
        return {"sum": ((width + 2,) if kind == "noised_moments" else (classes - 1, width + 1), "float64")}

    # At a site.

    def task_of(self, number: int) -> str | None:
        """What round `number` releases. There are no other rounds."""
        if 1 <= number <= CENTRING_ROUNDS + self.steps:
            return "moments" if number <= CENTRING_ROUNDS else "gradient"
        return None

    def share(self, task: str) -> float:
        """Of the arm's rho, for one round. All rounds' add up to 1."""
        return _CENTRING_SHARE / CENTRING_ROUNDS if task == "moments" else (1 - _CENTRING_SHARE) / self.steps

    def exact_sum(
        self, task: str, received: Tensors, features: np.ndarray, targets: np.ndarray, patient: np.ndarray
    ) -> np.ndarray:
        """Before the noise. It has sensitivity 1, whatever the server sent."""
        frame = received["frame"]
        with np.errstate(all="ignore"):
            centred = (features - frame["centre"]) / frame["spread"]
            if task == "moments":
                distance = np.linalg.norm(centred, axis=1, keepdims=True)
                far = np.clip(np.log(distance), -_FARTHEST, _FARTHEST)
                vectors = np.hstack(
                    [_DIRECTION * centred / distance, np.full_like(far, _COUNT), _DISTANCE * far]
                )
                return clipped_sum(np.ones_like(far), vectors, patient, 1)[0]
            # The first class's row of the head stays as it is: only differences between rows matter.
            errors = probabilities(received["weights"], features)
            errors[np.arange(len(targets)), targets] -= 1
            vectors = np.hstack([centred, np.full((len(centred), 1), _CONSTANT)])
            return clipped_sum(errors[:, 1:], vectors, patient, self.clip)

    # At the server.

    def fit(self, server: PhaseServer) -> None:
        start = server.first_weights()
        classes, width = start[WEIGHT].shape
        centre, spread, counts = np.zeros(width), math.sqrt(width), []

        def noised_sum(task: str, tensors: Tensors) -> np.ndarray:
            frame = {"centre": centre, "spread": np.array(spread)}
            return server.next_round(task, tensors | {"frame": frame})[1]["sum"] * len(server.sites)

        for _ in range(CENTRING_ROUNDS):
            total = noised_sum("moments", {})
            counts.append(total[-2] / _COUNT)
            # Where the noise drowns the count, a floor keeps the steps from growing without bound.
            patients = max(float(np.mean(counts)), server.sigma / _COUNT / math.sqrt(_CENTRING_SHARE), 1)
            spread *= math.exp(np.clip(total[-1] / _DISTANCE / patients, -_FARTHEST, _FARTHEST))
            direction = total[:-2] / _DIRECTION / patients
            centre = centre + spread * direction / max(float(np.linalg.norm(direction)), 1)

        def head(point: np.ndarray) -> Arrays:
            weight = np.vstack([np.zeros(width), point[:, :-1] / spread])
            bias = np.append(0, _CONSTANT * point[:, -1]) - weight @ centre
            return {
                name: (start[name] + each).astype(np.float32)
                for name, each in ((WEIGHT, weight), (BIAS, bias))
            }

        rate = self.step_size * self.clip * min(math.sqrt(patients / server.sigma / _USUAL_SIGNAL), 1.5)
        point, velocity, later = np.zeros((3, classes - 1, width + 1))
        for step in range(self.steps):
            velocity = _MOMENTUM * velocity + noised_sum("gradient", {"weights": head(point)}) / patients
            point = point - rate * velocity
            later += point * (step >= self.steps // 2)
        server.finish(head(later / (self.steps - self.steps // 2)), CENTRING_ROUNDS + self.steps)


def probabilities(head: Arrays, features: np.ndarray) -> np.ndarray:
    """Finite whatever the head, since an error would tell of the patient who caused it."""
    with np.errstate(all="ignore"):
        logits = np.clip(
            np.nan_to_num(features.astype(np.float64) @ head[WEIGHT].T + head[BIAS]), -1e300, 1e300
        )
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
