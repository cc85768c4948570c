"""The AUC and its variance after DeLong et al. (1988), summed by patient after Obuchowski (1997)."""

from dataclasses import dataclass

import numpy as np

from ocufed.evaluation.estimates import Bools, Estimate, Floats, Ints, Note, count_patients, on_logit_scale

RELIABLE_PATIENTS = 20


@dataclass(frozen=True)
class Area:
    """The area under a ROC curve, with what its variance is computed from."""

    value: float
    influence: Floats
    """Each patient's influence on the area. The dot product of two areas' influences is their covariance."""
    patients: int
    """The number of patients in the smaller class."""

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence)

    def estimate(self) -> Estimate:
        return auc_estimate(self.value, self.variance, self.patients)


def auc_estimate(value: float, variance: float, patients: int) -> Estimate:
    """Return an AUC with its 95% interval, and a note if that interval is unreliable.

    `patients` is the number in the smaller class.
    """
    note = None
    if value in (0.0, 1.0):
        note = Note.SEPARATED
    elif patients < RELIABLE_PATIENTS:
        note = Note.FEW_PATIENTS
    return on_logit_scale(value, variance, patients).model_copy(update={"note": note})


def share_below(scores: Floats, others: Floats) -> Floats:
    """Return, for each score, the share of `others` below it. A tie counts half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / (
        2 * len(others)
    )


def area(truth: Bools, score: Floats, patient: Ints) -> Area | None:
    """Return the AUC of the scores, or None if all images are of one class."""
    if truth.all() or not truth.any():
        return None
    placement = np.empty(len(truth))
    placement[truth] = share_below(score[truth], score[~truth])
    placement[~truth] = 1 - share_below(score[~truth], score[truth])
    value = float(placement[truth].mean())
    influence = placement - value
    sizes = []
    for side in (truth, ~truth):
        sizes.append(count_patients(patient[side]))
        # With one image a patient, this factor gives DeLong's variance exactly.
        influence[side] *= np.sqrt(sizes[-1] / max(sizes[-1] - 1, 1)) / side.sum()
    return Area(value, np.bincount(patient, influence).astype(float), min(sizes))


def mean_area(target: Ints, probabilities: Floats, patient: Ints) -> Area | None:
    """Return the mean of each class's AUC against the rest, or None if a class has no images."""
    classes = probabilities.shape[1]
    areas = [found for k in range(classes) if (found := area(target == k, probabilities[:, k], patient))]
    if len(areas) < classes:
        return None
    return Area(
        float(np.mean([one.value for one in areas])),
        np.mean([one.influence for one in areas], axis=0),
        min(one.patients for one in areas),
    )
