"""A linear head under differential privacy for each patient: full-batch gradient descent on noised sums.

It depends on the patients only through those sums. The first rounds find the features' centre and spread, so
that each patient's gradient wastes little of its clipped norm, and the last ones calibrate the scores. Public
photographs, if a site holds them, give it fewer features to read and a head to start from.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import BIAS, WEIGHT
from ocufed.methods.head_method import (
    CALIBRATION,
    GRADIENT,
    MOMENTS,
    PUBLIC_BASIS,
    Answer,
    HeadMethod,
    Sites,
    TrainingImages,
)
from ocufed.methods.method import Solution
from ocufed.methods.private_calibration import CALIBRATION_SHAPE, Calibration, calibration_sum
from ocufed.methods.public_basis import CENTRE, COMPONENTS, PublicPhotographs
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
_STEPS_FOR_EACH_CALIBRATION = 10


class PrivateHead(HeadMethod):
    name = "private_head"
    largest = {"clip": 100, "step_size": 10_000}

    steps: Annotated[Count, Field(le=1000)] = 60
    """The rounds after the centring. The last tenth of them calibrate, and the others descend."""
    clip: Annotated[Number, Field(ge=0.001)] = 0.1
    """The largest norm of a patient's gradient. Far below 0.001, squared norms would underflow unclipped."""
    step_size: Positive = 32.0
    # Left out of dumps when empty, since the ledgers of earlier runs hold a digest of the dump.
    public: PublicPhotographs | None = Field(default=None, exclude_if=lambda public: public is None)

    sends = {
        PUBLIC_BASIS: (PUBLIC_BASIS,),
        MOMENTS: ("noised_moments",),
        GRADIENT: ("noised_gradient",),
        CALIBRATION: ("noised_calibration",),
    }
    ignores = (*ExactHead.ignores, "train.optimizer", "train.rounds", "train.penalty")

    @property
    def calibration_rounds(self) -> int:
        return self.steps // _STEPS_FOR_EACH_CALIBRATION

    def sentence(self, arm: Recipe) -> str:
        return (
            "a linear head on centred features, without augmentation, was fitted by gradient descent on all "
            f"training patients (step size {self.step_size:g}), with each patient's gradient clipped to a "
            f"norm of {self.clip:g} and noise added to the sum; the mean of the later half of the steps "
            "was kept"
        )

    def account(self, public_site: str | None, may_calibrate: bool) -> Iterator[str]:
        """Yield the report's sentences on what only a run's record knows, in the form of `sentence`."""
        if self.public and public_site:
            yield (
                f"the head learned along at most {self.public.components} principal components of the public "
                f"set {self.public.name} at {public_site}, and started from that set's exact head if the set "
                "had labels of every class and no other head was given"
            )
        elif self.public:
            yield f"no training site held the public set {self.public.name}, so the head trained without it"
        if rounds := self.calibration_rounds * may_calibrate:
            yield (
                f"the head took {self.steps - rounds} steps, and was then calibrated on noised sums of the "
                "training patients' errors (Platt scaling)"
            )
        else:
            yield f"the head took {self.steps} steps, and was not calibrated"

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
        return {
            PUBLIC_BASIS: int(self.public is not None),
            MOMENTS: CENTRING_ROUNDS,
            GRADIENT: self.steps - self.calibration_rounds,
            CALIBRATION: self.calibration_rounds,
        }[task]

    def layout(self, kind: str, parameters: Layout, sizes: Sequence[int]) -> Layout:
        classes, width = parameters[WEIGHT][0]
        if kind == PUBLIC_BASIS:
            return parameters | (self.public.layout(width) if self.public else {})
        shapes = {
            "noised_moments": (width + 2,),
            "noised_gradient": (classes - 1, width + 1),
            "noised_calibration": CALIBRATION_SHAPE,
        }
        return {"sum": (shapes[kind], "float64")}

    # At a site.

    def pays_for(self, task: str, number: int) -> bool:
        """Return whether the budget pays for this task in round `number`. It pays for one answer a round."""
        last = CENTRING_ROUNDS + self.steps
        rounds = {
            MOMENTS: range(1, CENTRING_ROUNDS + 1),
            GRADIENT: range(CENTRING_ROUNDS + 1, last + 1),
            CALIBRATION: range(last - self.calibration_rounds + 1, last + 1),
        }
        return number in rounds.get(task, ())

    def share(self, task: str) -> float:
        """Return the share of the arm's privacy budget that one round of this task spends."""
        return _CENTRING_SHARE / CENTRING_ROUNDS if task == MOMENTS else (1 - _CENTRING_SHARE) / self.steps

    def received_layouts(self, task: str, head: Layout, with_basis: bool) -> dict[str, Layout]:
        """Return the shapes and types of the tensors that come with a task."""
        classes, width = head[WEIGHT][0]
        if task == CALIBRATION:
            return {"weights": head, "classes": {"positive": ((classes,), "float64")}}
        layouts: dict[str, Layout] = {"frame": {CENTRE: ((width,), "float64"), "spread": ((), "float64")}}
        if with_basis and self.public:
            public = self.public.layout(width)
            layouts["frame"][CENTRE] = public[CENTRE]
            layouts["basis"] = {COMPONENTS: public[COMPONENTS]}
        return layouts if task == MOMENTS else layouts | {"weights": head}

    def answer(self, task: str, received: Tensors, images: TrainingImages) -> Answer:
        """Return a sum that one patient moves by at most 1, whatever the server sent."""
        with np.errstate(all="ignore"):
            if task == CALIBRATION:
                positive = received["classes"]["positive"]
                scores = images.probabilities(received["weights"]) @ positive
                return Answer(
                    {"sum": calibration_sum(scores, positive[images.targets[:, 0]], images.patients)}
                )
            frame, features = received["frame"], images.features
            if "basis" in received:
                features = features @ received["basis"][COMPONENTS].T
            centred = (features - frame[CENTRE]) / frame["spread"]
            if task == MOMENTS:
                total = _centring_sum(centred, images.patients)
            else:
                errors = images.probabilities(received["weights"])
                errors[np.arange(len(errors)), images.targets[:, 0]] -= 1
                vectors = np.hstack([centred, np.full((len(centred), 1), _CONSTANT)])
                # The first class's row of the head stays as it is: only differences between rows matter.
                total = clipped_sum(errors[:, 1:], vectors, images.patients, self.clip)
        # The study alone decides the size of an answer, so zeros fill the places that a basis leaves unused.
        used, width = features.shape[1], images.features.shape[1]
        return Answer({"sum": np.insert(total, [used] * (width - used), 0, axis=-1)})

    # At the server.

    def solve(self, sites: Sites, start: Arrays, train: TrainSettings) -> Solution:
        public = sites.public_basis(self.public.name) if self.public else None
        if public and not start[WEIGHT].any():
            start = {name: public[name] for name in (WEIGHT, BIAS)}
        frame = _Frame(start[WEIGHT].shape[1], public)
        patients = _find_frame(sites, frame)
        calibration_rounds = self.calibration_rounds if sites.may_calibrate else 0
        head = self._descend(sites, frame, start, patients, self.steps - calibration_rounds)
        return Solution(self._calibrate(sites, head, calibration_rounds), CENTRING_ROUNDS + self.steps)

    def _descend(self, sites: Sites, frame: "_Frame", start: Arrays, patients: float, steps: int) -> Arrays:
        """Return the mean head of the later half of so many steps of gradient descent."""
        rate = self.step_size * self.clip * min(math.sqrt(patients / sites.sigma / _USUAL_SIGNAL), 1.5)
        point, velocity, later = np.zeros((3, len(start[BIAS]) - 1, len(frame.centre) + 1))
        for step in range(steps):
            gradient = frame.noised_sum(sites, GRADIENT, {"weights": frame.head(start, point)})
            velocity = _MOMENTUM * velocity + gradient / patients
            point = point - rate * velocity
            if step >= steps // 2:
                later += point
        return frame.head(start, later / (steps - steps // 2))

    def _calibrate(self, sites: Sites, head: Arrays, rounds: int) -> Arrays:
        """Return the head with the slope and intercept that so many rounds find."""
        positive = np.isin(np.arange(len(head[BIAS])), sites.positive).astype(np.float64)
        # The server is not told whether the sites share the noise, so it allows for all of it.
        noise, found = sites.sigma * math.sqrt(sites.count / self.share(CALIBRATION)), Calibration()
        for _ in range(rounds):
            tensors = {"weights": found.applied_to(head, positive), "classes": {"positive": positive}}
            found = found.improved(sites.next_round(CALIBRATION, tensors)[1]["sum"] * sites.count, noise)
        return found.applied_to(head, positive)


class _Frame:
    """The coordinates in which sites clip: the features or their public components, centred and scaled."""

    def __init__(self, width: int, public: Arrays | None) -> None:
        self._width = width
        self._components = public[COMPONENTS] if public else None
        self.centre = public[CENTRE] if public else np.zeros(width)
        self.spread = math.sqrt(len(self.centre))

    def noised_sum(self, sites: Sites, task: str, tensors: Tensors) -> np.ndarray:
        """Run a round in this frame, and return the sum over the sites, without its unused places."""
        tensors = tensors | {"frame": {CENTRE: self.centre, "spread": np.array(self.spread)}}
        if self._components is not None:
            tensors["basis"] = {COMPONENTS: self._components}
        total = sites.next_round(task, tensors)[1]["sum"] * sites.count
        return np.delete(total, np.s_[len(self.centre) : self._width], axis=-1)

    def head(self, start: Arrays, point: np.ndarray) -> Arrays:
        """Return `start` plus a point, (classes - 1, coordinates + 1), as a head on the raw features."""
        weight = np.vstack([np.zeros(len(self.centre)), point[:, :-1] / self.spread])
        bias = np.append(0, _CONSTANT * point[:, -1]) - weight @ self.centre
        if self._components is not None:
            weight = weight @ self._components
        return {
            name: (start[name] + each).astype(np.float32) for name, each in ((WEIGHT, weight), (BIAS, bias))
        }


def _centring_sum(centred: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return the sum over patients of their direction from the centre, a count, and their log distance."""
    distance = np.linalg.norm(centred, axis=1, keepdims=True)
    far = np.clip(np.log(distance), -_FARTHEST, _FARTHEST)
    vectors = np.hstack([_DIRECTION * centred / distance, np.full_like(far, _COUNT), _DISTANCE * far])
    return np.asarray(clipped_sum(np.ones_like(far), vectors, patients, 1)[0])


def _find_frame(sites: Sites, frame: _Frame) -> float:
    """Move the frame to the centre and spread of the sites' features, and return the patients' count."""
    counts = []
    for _ in range(CENTRING_ROUNDS):
        total = frame.noised_sum(sites, MOMENTS, {})
        counts.append(total[-2] / _COUNT)
        # Where the noise drowns the count, a floor keeps the steps from growing without bound.
        patients = max(float(np.mean(counts)), sites.sigma / _COUNT / math.sqrt(_CENTRING_SHARE), 1)
        frame.spread *= math.exp(np.clip(total[-1] / _DISTANCE / patients, -_FARTHEST, _FARTHEST))
        direction = total[:-2] / _DIRECTION / patients
        frame.centre = frame.centre + frame.spread * direction / max(float(np.linalg.norm(direction)), 1)
    return patients
