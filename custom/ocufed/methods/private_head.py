"""A linear head under differential privacy for each patient: full-batch gradient descent on noised sums.

It depends on the data only through those sums. The first rounds find the features' centre
and spread, so that each patient's gradient wastes little of its clipped norm.
"""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import BIAS, WEIGHT
from ocufed.methods.head_method import GRADIENT, MOMENTS, Answer, HeadMethod, Sites, TrainingImages
from ocufed.methods.method import Solution
from ocufed.recipe import FitSettings, Recipe, TrainSettings
from ocufed.settings import Count, Number, Positive
from ocufed.updates.codec import Layout
from ocufed.updates.noise import clipped_sum
from ocufed.updates.weighting import Arrays, Tensors

CENTRING_ROUNDS = 4
_CENTRING_SHARE = 0.15
# A patient's vector in a centring round: a direction, a count and a log distance. Its norm is at most 1.
_DIRECTION, _COUNT, _DISTANCE, _FARTHEST = 0.95, 0.2, 0.12, 2.0
# The feature that stands for the bias, beside features of norm about 1.
_CONSTANT = 0.2
_MOMENTUM = 0.9
# The patients for each unit of noise at which `step_size` holds. Fewer take shorter steps.
_USUAL_SIGNAL = 650


class PrivateHead(HeadMethod):
    name = "private_head"
    largest = {"clip": 100, "step_size": 10_000}

    steps: Annotated[Count, Field(le=1000)] = 60
    clip: Annotated[Number, Field(ge=0.001)] = 0.1
    """The largest norm of a patient's gradient. Far below 0.001, squared norms would underflow unclipped."""
    step_size: Positive = 32.0

    sends = {MOMENTS: ("noised_moments",), GRADIENT: ("noised_gradient",)}
    ignores = (*ExactHead.ignores, "train.optimizer", "train.rounds", "train.penalty")

    def sentence(self, arm: Recipe) -> str:
        return (
            f"a linear head on centred features, without augmentation, took {self.steps} steps of gradient "
            f"descent on all training patients, with each patient's gradient clipped to a norm of "
            f"{self.clip:g} and noise added to the sum; the mean of the later half of the steps was kept"
        )

    def problems(self, arm: Recipe) -> Iterator[tuple[str, bool]]:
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

    def most_answers(self, task: str, fit: FitSettings) -> int:
        return CENTRING_ROUNDS if task == MOMENTS else self.steps

    def layout(self, kind: str, parameters: Layout) -> Layout:
        classes, width = parameters[WEIGHT][0]
        return {"sum": ((width + 2,) if kind == "noised_moments" else (classes - 1, width + 1), "float64")}

    # At a site.

    def task_of(self, number: int) -> str | None:
        """Return the task of round `number`, or None if the budget pays for no such round."""
        if 1 <= number <= CENTRING_ROUNDS + self.steps:
            return MOMENTS if number <= CENTRING_ROUNDS else GRADIENT
        return None

    def share(self, task: str) -> float:
        """Return the share of the arm's privacy budget that one round of this task spends."""
        return _CENTRING_SHARE / CENTRING_ROUNDS if task == MOMENTS else (1 - _CENTRING_SHARE) / self.steps

    def received_layouts(self, task: str, head: Layout) -> dict[str, Layout]:
        """Return the shapes and types of the tensors that come with a task."""
        _, width = head[WEIGHT][0]
        frame: Layout = {"centre": ((width,), "float64"), "spread": ((), "float64")}
        return {"frame": frame} if task == MOMENTS else {"frame": frame, "weights": head}

    def answer(self, task: str, received: Tensors, images: TrainingImages) -> Answer:
        """Return a sum that one patient moves by at most 1, whatever the server sent."""
        frame = received["frame"]
        with np.errstate(all="ignore"):
            centred = (images.features - frame["centre"]) / frame["spread"]
            if task == MOMENTS:
                distance = np.linalg.norm(centred, axis=1, keepdims=True)
                far = np.clip(np.log(distance), -_FARTHEST, _FARTHEST)
                vectors = np.hstack(
                    [_DIRECTION * centred / distance, np.full_like(far, _COUNT), _DISTANCE * far]
                )
                return Answer({"sum": clipped_sum(np.ones_like(far), vectors, images.patients, 1)[0]})
            errors = images.probabilities(received["weights"])
            errors[np.arange(len(errors)), images.targets] -= 1
            vectors = np.hstack([centred, np.full((len(centred), 1), _CONSTANT)])
            # The first class's row of the head stays as it is: only differences between rows matter.
            return Answer({"sum": clipped_sum(errors[:, 1:], vectors, images.patients, self.clip)})

    # At the server.

    def solve(self, sites: Sites, start: Arrays, train: TrainSettings) -> Solution:
        classes, width = start[WEIGHT].shape
        centre, spread, counts = np.zeros(width), math.sqrt(width), []

        def noised_sum(task: str, tensors: Tensors) -> np.ndarray:
            frame = {"centre": centre, "spread": np.array(spread)}
            return sites.next_round(task, tensors | {"frame": frame})[1]["sum"] * sites.count

        for _ in range(CENTRING_ROUNDS):
            total = noised_sum(MOMENTS, {})
            counts.append(total[-2] / _COUNT)
            # Where the noise drowns the count, a floor keeps the steps from growing without bound.
            patients = max(float(np.mean(counts)), sites.sigma / _COUNT / math.sqrt(_CENTRING_SHARE), 1)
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

        rate = self.step_size * self.clip * min(math.sqrt(patients / sites.sigma / _USUAL_SIGNAL), 1.5)
        point, velocity, later = np.zeros((3, classes - 1, width + 1))
        for step in range(self.steps):
            velocity = _MOMENTUM * velocity + noised_sum(GRADIENT, {"weights": head(point)}) / patients
            point = point - rate * velocity
            if step >= self.steps // 2:
                later += point
        return Solution(head(later / (self.steps - self.steps // 2)), CENTRING_ROUNDS + self.steps)
