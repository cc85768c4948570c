"""What a private head learns from public photographs, at no cost to any patient.

Noise grows with the number of directions in which the features vary. So the head reads only their principal
components in the public photographs (Pinto et al. 2023), and starts from the exact head of those photographs,
if they have labels (Golatkar et al. 2022).
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import blank_head, joined, part_of, rows_by_finding
from ocufed.methods.head_method import TrainingImages
from ocufed.recipe import TrainSettings
from ocufed.settings import Count, Name, Settings
from ocufed.updates.codec import Layout
from ocufed.updates.weighting import Arrays

CENTRE, COMPONENTS = "centre", "components"
_SMALLEST_SD = 1e-5
# The few strongest components would use up each patient's clipped norm, so none may vary more than this one.
_STRONGEST_KEPT = 6
# The public head's L2 penalty grows with the features, as does the squared norm of standardised ones.
_PENALTY_A_FEATURE = 1 / 7
_MOST_ROUNDS = 200


class PublicPhotographs(Settings):
    """A public set that a private head uses, if one of the training sites holds it."""

    name: Name
    components: Annotated[Count, Field(le=1024)] = 128

    def layout(self, width: int) -> Layout:
        """Return the shapes and types of the components, and of the centre, for so many features."""
        count = min(self.components, width)
        return {COMPONENTS: ((count, width), "float32"), CENTRE: ((count,), "float64")}

    def summary(self, features: np.ndarray, labelled: TrainingImages) -> Arrays:
        """Return the components of the public `features`, their centre along those, and the public head.

        A finding's rows of the head are blank unless `labelled` has images of each of its classes.
        """
        features, width = np.asarray(features, np.float64), features.shape[1]
        components = _components(features, min(self.components, width))
        head = blank_head(len(labelled.class_counts), width)
        findings = [(rows, labelled.class_counts[rows].all()) for rows in rows_by_finding(labelled.sizes)]
        if any(is_complete for _, is_complete in findings):
            fit = TrainSettings(optimizer="lbfgs", rounds=_MOST_ROUNDS, penalty=_PENALTY_A_FEATURE * width)
            exact = ExactHead().solve_alone(labelled, head, fit).weights
            head = joined([part_of(exact if is_complete else head, rows) for rows, is_complete in findings])
        return head | {COMPONENTS: components, CENTRE: components @ features.mean(axis=0)}


def _components(features: np.ndarray, count: int) -> np.ndarray:
    """Return (count, width): the principal components of the standardised features, as rows for raw ones.

    The photographs' mean variance along them is 1. Rows that so few photographs do not define are zero.
    """
    sd = features.std(axis=0)
    sd = np.where(sd > _SMALLEST_SD, sd, 1)
    _, singular, directions = np.linalg.svd((features - features.mean(axis=0)) / sd, full_matrices=False)
    spreads = singular[:count] / np.sqrt(len(features))
    spreads = spreads[spreads > _SMALLEST_SD]
    components = np.zeros((count, features.shape[1]), np.float32)
    if len(spreads):
        capped = np.minimum(spreads, spreads[:_STRONGEST_KEPT][-1])
        scales = capped / spreads / np.sqrt(np.square(capped).sum() / count)
        components[: len(spreads)] = scales[:, None] * directions[: len(spreads)] / sd
    return components
