"""A linear head under differential privacy for each patient: full-batch gradient descent on noised sums.

It depends on the patients only through those sums. The first rounds find the features' centre and spread, so
that each patient's gradient wastes little of its clipped norm, and the last ones calibrate the scores. Public
photographs, if a site holds them, give it fewer features to read and a head to start from.

Several findings share every round. A patient's gradient is clipped as a whole, so each of their findings gets
as much of its norm as that finding has of their errors.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import BIAS, WEIGHT, joined, part_of, rows_by_finding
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
# With several findings, this share of its squared norm counts the patients who have each one's label.
_LABELS_SHARE = 0.15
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
        sides, columns = CALIBRATION_SHAPE
        shapes = {
            "noised_moments": (width + 2 + len(_label_weights(len(sizes))),),
            "noised_gradient": (classes - len(sizes), width + 1),
            "noised_calibration": (sides * len(sizes), columns),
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

    def rows_about(self, task: str, sizes: Sequence[int], chosen: Sequence[bool]) -> np.ndarray:
        """Return whether each row of a task's sum is about one of the chosen findings alone.

        The result broadcasts against the sum. Such a row is zero unless a patient has that finding's label.
        """
        if task == MOMENTS:
            return np.array(False)
        return np.repeat(chosen, np.subtract(sizes, 1) if task == GRADIENT else CALIBRATION_SHAPE[0])[:, None]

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
                return Answer({"sum": _calibration_sums(images, received["weights"], positive)})
            frame, features = received["frame"], images.features
            if "basis" in received:
                features = features @ received["basis"][COMPONENTS].T
            centred = (features - frame[CENTRE]) / frame["spread"]
            if task == MOMENTS:
                total = _centring_sum(centred, images.targets >= 0, images.patients)
            else:
                vectors = np.hstack([centred, np.full((len(centred), 1), _CONSTANT)])
                total = clipped_sum(_errors(images, received["weights"]), vectors, images.patients, self.clip)
        # The study alone decides the size of an answer, so zeros fill the places that a basis leaves unused.
        used, width = features.shape[1], images.features.shape[1]
        return Answer({"sum": np.insert(total, [used] * (width - used), 0, axis=-1)})

    # At the server.

    def solve(self, sites: Sites, start: Arrays, train: TrainSettings) -> Solution:
        public = sites.public_basis(self.public.name) if self.public else None
        if public:
            findings = rows_by_finding(sites.sizes)
            start = joined(
                [part_of(start if start[WEIGHT][rows].any() else public, rows) for rows in findings]
            )
        frame = _Frame(start[WEIGHT].shape[1], sites.sizes, public)
        patients = _find_frame(sites, frame)
        calibration_rounds = self.calibration_rounds if sites.may_calibrate else 0
        head = self._descend(sites, frame, start, patients, self.steps - calibration_rounds)
        return Solution(self._calibrate(sites, head, calibration_rounds), CENTRING_ROUNDS + self.steps)

    def _descend(
        self, sites: Sites, frame: "_Frame", start: Arrays, labelled: np.ndarray, steps: int
    ) -> Arrays:
        """Return the mean head of the later half of so many steps of gradient descent.

        Each finding's gradient is a mean over its own `labelled` patients, so no others shorten its steps.
        """
        patients = np.repeat(labelled, np.subtract(sites.sizes, 1))[:, None]
        rate = self.step_size * self.clip * np.minimum(np.sqrt(patients / sites.sigma / _USUAL_SIGNAL), 1.5)
        point, velocity, later = np.zeros((3, len(patients), len(frame.centre) + 1))
        for step in range(steps):
            gradient = frame.noised_sum(sites, GRADIENT, {"weights": frame.head(start, point)})
            velocity = _MOMENTUM * velocity + gradient / patients
            point = point - rate * velocity
            if step >= steps // 2:
                later += point
        return frame.head(start, later / (steps - steps // 2))

    def _calibrate(self, sites: Sites, head: Arrays, rounds: int) -> Arrays:
        """Return the head with each finding's slope and intercept, as so many rounds find them."""
        positive = np.isin(np.arange(len(head[BIAS])), sites.positive).astype(np.float64)
        findings = rows_by_finding(sites.sizes)

        def calibrated(found: list[Calibration]) -> Arrays:
            pairs = zip(found, findings, strict=True)
            return joined([each.applied_to(part_of(head, rows), positive[rows]) for each, rows in pairs])

        # The server is not told whether the sites share the noise, so it allows for all of it.
        noise = sites.sigma * math.sqrt(sites.count / self.share(CALIBRATION))
        found = [Calibration() for _ in findings]
        for _ in range(rounds):
            tensors = {"weights": calibrated(found), "classes": {"positive": positive}}
            totals = np.split(sites.next_round(CALIBRATION, tensors)[1]["sum"] * sites.count, len(findings))
            found = [each.improved(total, noise) for each, total in zip(found, totals, strict=True)]
        return calibrated(found)


class _Frame:
    """The coordinates in which sites clip: the features or their public components, centred and scaled."""

    def __init__(self, width: int, sizes: Sequence[int], public: Arrays | None) -> None:
        self._width = width
        # Where each finding's first class, which does not move, belongs among the rows of a point.
        self._firsts = [rows.start for rows in rows_by_finding([size - 1 for size in sizes])]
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
        """Return `start` plus a point, (classes - findings, coordinates + 1), as a head on raw features."""
        point = np.insert(point, self._firsts, 0, axis=0)
        weight = point[:, :-1] / self.spread
        bias = _CONSTANT * point[:, -1] - weight @ self.centre
        if self._components is not None:
            weight = weight @ self._components
        return {
            name: (start[name] + each).astype(np.float32) for name, each in ((WEIGHT, weight), (BIAS, bias))
        }


def _errors(images: TrainingImages, head: Arrays) -> np.ndarray:
    """Return the probabilities less the labels, (images, classes - findings). An unknown label gives zeros.

    Each finding's first class is left out: only differences between its rows of the head matter.
    """
    probabilities, errors = images.probabilities(head), []
    for rows, target in zip(rows_by_finding(images.sizes), images.targets.T, strict=True):
        others = probabilities[:, rows][:, 1:]
        is_of_class = target[:, None] == 1 + np.arange(others.shape[1])
        errors.append(np.where(target[:, None] >= 0, others - is_of_class, 0))
    return np.hstack(errors)


def _calibration_sums(images: TrainingImages, head: Arrays, positive: np.ndarray) -> np.ndarray:
    """Return the findings' sums below each other, scaled so that one patient moves them all by at most 1."""
    probabilities, sums = images.probabilities(head), []
    for rows, target in zip(rows_by_finding(images.sizes), images.targets.T, strict=True):
        scores, known = probabilities[:, rows] @ positive[rows], target >= 0
        sums.append(calibration_sum(scores[known], positive[rows][target[known]], images.patients[known]))
    return np.vstack(sums) / math.sqrt(len(sums))


def _label_weights(findings: int) -> np.ndarray:
    """Return each finding's weight in a centring round. A lone finding needs none: all have its label."""
    return np.full(findings if findings > 1 else 0, math.sqrt(_LABELS_SHARE / findings))


def _weight_beside(labels: np.ndarray) -> float:
    """Return the weight that `_label_weights` leave to the rest of a vector of norm 1."""
    return math.sqrt(1 - labels @ labels)


def _centring_sum(centred: np.ndarray, known: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return the sum over patients of their direction from the centre, a count, and their log distance.

    With several findings, a count of each one's labels follows. `known` is (images, findings).
    """
    distance = np.linalg.norm(centred, axis=1, keepdims=True)
    far = np.clip(np.log(distance), -_FARTHEST, _FARTHEST)
    vectors = np.hstack([_DIRECTION * centred / distance, np.full_like(far, _COUNT), _DISTANCE * far])
    labels = _label_weights(known.shape[1])
    vectors = np.hstack([_weight_beside(labels) * vectors, labels * known[:, : len(labels)]])
    return np.asarray(clipped_sum(np.ones_like(far), vectors, patients, 1)[0])


def _find_frame(sites: Sites, frame: _Frame) -> np.ndarray:
    """Move the frame to the centre and spread of the sites' features, and return each finding's patients."""
    labels, counts, labelled = _label_weights(len(sites.sizes)), [], []
    for _ in range(CENTRING_ROUNDS):
        total, of_labels = np.split(frame.noised_sum(sites, MOMENTS, {}), [len(frame.centre) + 2])
        total = total / _weight_beside(labels)
        counts.append(total[-2] / _COUNT)
        labelled.append(of_labels / labels)
        # Where the noise drowns the count, a floor keeps the steps from growing without bound.
        patients = max(float(np.mean(counts)), sites.sigma / _COUNT / math.sqrt(_CENTRING_SHARE), 1)
        frame.spread *= math.exp(np.clip(total[-1] / _DISTANCE / patients, -_FARTHEST, _FARTHEST))
        direction = total[:-2] / _DIRECTION / patients
        frame.centre = frame.centre + frame.spread * direction / max(float(np.linalg.norm(direction)), 1)
    if not len(labels):
        return np.array([patients])
    fewest = np.maximum(sites.sigma / labels / math.sqrt(_CENTRING_SHARE), 1)
    return np.minimum(np.maximum(np.mean(labelled, axis=0), fewest), patients)
