"""One model's predictions for a set of images, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ocufed.evaluation.delong import Area, area, mean_area
from ocufed.evaluation.estimates import Bools, Floats, Ints

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Sample:
    """Every array has one entry a prediction. An external site's image has one prediction a fold."""

    case: Ints
    """The image's position in the site's cases."""
    fold: Ints
    patient: Ints
    target: Ints
    probabilities: Floats
    threshold: Floats
    positive: tuple[int, ...]

    def where(self, chosen: Bools) -> "Sample":
        arrays = ("case", "fold", "patient", "target", "probabilities", "threshold")
        return replace(self, **{name: getattr(self, name)[chosen] for name in arrays})

    @cached_property
    def truth(self) -> Bools:
        return np.isin(self.target, self.positive)

    @cached_property
    def score(self) -> Floats:
        return np.minimum(self.probabilities[:, list(self.positive)].sum(axis=1), 1.0)

    @cached_property
    def called(self) -> Bools:
        """Whether the model calls the image positive."""
        return self.score >= self.threshold

    @cached_property
    def predicted(self) -> Ints:
        """The threshold decides between two classes; among more, the most probable wins."""
        if self.probabilities.shape[1] == 2:
            return self.called.astype(int)
        return self.probabilities.argmax(axis=1)

    @cached_property
    def area(self) -> Area | None:
        if self.positive:
            return area(self.truth, self.score, self.patient)
        return mean_area(self.target, self.probabilities, self.patient)
