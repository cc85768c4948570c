"""Methods that fit a linear head on a frozen backbone's features, from sums over the sites' images."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ocufed.methods.method import Method, Solution
from ocufed.recipe import TrainSettings
from ocufed.updates.weighting import Arrays, Tensors

MOMENTS, GRADIENT = "moments", "gradient"
"""The two tasks of such a method: to describe the features, and to say how a head should change."""
CALIBRATION = "calibration"
"""The task of saying how far a head's scores are from being risks."""
PUBLIC_BASIS = "public_basis"
"""The task of summarising a public set, which one site does, and the kind of tensor that it answers with."""


class TrainingImages(Protocol):
    """What a site hands to its half of the method."""

    @property
    def features(self) -> np.ndarray:
        """(images, width)."""

    @property
    def targets(self) -> np.ndarray:
        """Each image's classes, (images, findings). An unknown one is -1."""

    @property
    def sizes(self) -> Sequence[int]:
        """The number of each finding's classes. Wherever all classes are meant, they lie side by side."""

    @property
    def patients(self) -> np.ndarray:
        """Each image's patient."""

    @property
    def class_counts(self) -> np.ndarray:
        """The number of images in each class."""

    def probabilities(self, head: Arrays) -> np.ndarray:
        """Return the head's probabilities, (images, classes). They are finite whatever the head."""

    def gradient(self, head: Arrays, class_counts: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """Return each finding's mean loss, and the gradient. `class_counts` set the losses' class weights."""


class Sites(Protocol):
    """What the server hands to its half of the method. Every site answers every task."""

    @property
    def count(self) -> int:
        """The number of sites that train."""

    @property
    def sigma(self) -> float:
        """The noise at which one sum of sensitivity 1 would spend the arm's privacy budget, or 0."""

    @property
    def sizes(self) -> Sequence[int]:
        """The number of each finding's classes."""

    @property
    def positive(self) -> tuple[int, ...]:
        """The head's rows for the classes that count as disease."""

    @property
    def may_calibrate(self) -> bool:
        """False if the stage began without a calibration, and must end as it began."""

    def public_basis(self, name: str) -> Arrays | None:
        """Return one site's summary of the public set of that name, or None if no training site holds it."""

    def mean(self, task: str) -> tuple[Arrays, int]:
        """Return the mean answer to a task that is no round, and the number of training images."""

    def next_round(self, task: str, tensors: Tensors) -> tuple[float, Arrays]:
        """Send the sites a round's task, and return the means of their losses and of their answers."""


class Answer(NamedTuple):
    update: Arrays
    loss: float = 0.0


class HeadMethod(Method):
    reads_features = True

    def answer(self, task: str, received: Tensors, images: TrainingImages) -> Answer:
        """At a site: return its answer to one of the tasks in `sends`, before any noise or mask."""
        raise NotImplementedError

    def solve(self, sites: Sites, start: Arrays, train: TrainSettings) -> Solution:
        """At the server: ask the sites until the head is found, and return it."""
        raise NotImplementedError

    def solve_alone(self, images: TrainingImages, start: Arrays, train: TrainSettings) -> Solution:
        """At a site: return the head for its own images. The two halves then talk to each other directly."""
        return self.solve(_OneSite(self, images), start, train)


class _OneSite:
    count, sigma, positive, may_calibrate = 1, 0.0, (), False

    def __init__(self, method: HeadMethod, images: TrainingImages) -> None:
        self._method, self._images, self.sizes = method, images, images.sizes

    def public_basis(self, name: str) -> None:
        return None

    def mean(self, task: str) -> tuple[Arrays, int]:
        return self._method.answer(task, {}, self._images).update, len(self._images.targets)

    def next_round(self, task: str, tensors: Tensors) -> tuple[float, Arrays]:
        answer = self._method.answer(task, tensors, self._images)
        return answer.loss, answer.update
