"""The AUC and its variance after DeLong et al. (1988), summed by patient after Obuchowski (1997)."""

from dataclasses import dataclass

import numpy as np

from ocufed.evaluation.estimates import Bools, Estimate, Floats, Ints, Note, count_patients, on_logit_scale

RELIABLE_PATIENTS = 20
# Within this many standard errors of 0.5, the folds' models may have learned nothing but noise.
_NEAR_CHANCE = 3


@dataclass(frozen=True)
class Area:
    """The area under a ROC curve, with what its variance is computed from."""

    value: float
    influence: Floats
    """Each patient's influence on the area. The dot product of two areas' influences is their covariance."""
    patients: int
    """The number of patients in the smaller class, of those who were compared with the other."""
    cross_validated: bool = False

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence)

    def estimate(self) -> Estimate:
        return auc_estimate(self.value, self.variance, self.patients, self.cross_validated)


def auc_estimate(value: float, variance: float, patients: int, cross_validated: bool = False) -> Estimate:
    """Return an AUC with its 95% interval, and a note if that interval is unreliable.

    `patients` is the number in the smaller class.

    In cross-validation, two folds that resemble each other by chance flatter each other's models. That
    doubles the variance where the models learned only noise, and fades as they learn more: see
    benchmarks/cross_validation.py.
    """
    if cross_validated and variance:
        errors_from_chance = abs(value - 0.5) / np.sqrt(variance)
        variance *= 1 + (_NEAR_CHANCE / max(errors_from_chance, _NEAR_CHANCE)) ** 2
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


def area(truth: Bools, score: Floats, patient: Ints, model: Ints | None = None) -> Area | None:
    """Return the AUC of the scores, or None if no positive image can be compared with a negative one.

    `model` numbers the model that gave each score, such as its fold. Only scores of one model are compared,
    so the result is the mean of the models' AUCs, weighted by their pairs of a positive and a negative image.
    """
    model = np.zeros(len(truth), dtype=int) if model is None else model
    placement, opponents = np.zeros((2, len(truth)))
    for number in np.unique(model):
        ill, well = truth & (model == number), ~truth & (model == number)
        if ill.any() and well.any():
            placement[ill], opponents[ill] = share_below(score[ill], score[well]), well.sum()
            placement[well], opponents[well] = 1 - share_below(score[well], score[ill]), ill.sum()
    if not (pairs := opponents[truth].sum()):
        return None
    value = float((placement * opponents)[truth].sum() / pairs)
    # Placements are centred on the one AUC, since a small fold's own would leave them no spread.
    influence = (placement - value) * opponents / pairs
    sizes = []
    for side in (truth, ~truth):
        sizes.append(count_patients(patient[side & (opponents > 0)]))
        # With one image a patient, this factor gives DeLong's variance exactly.
        influence[side] *= np.sqrt(sizes[-1] / max(sizes[-1] - 1, 1))
    return Area(value, np.bincount(patient, influence).astype(float), min(sizes), bool(np.ptp(model)))


def mean_area(target: Ints, probabilities: Floats, patient: Ints, model: Ints | None = None) -> Area | None:
    """Return the mean of each class's AUC against the rest, or None if a class has no images."""
    classes = probabilities.shape[1]
    each = (area(target == k, probabilities[:, k], patient, model) for k in range(classes))
    areas = [found for found in each if found]
    if len(areas) < classes:
        return None
    return Area(
        float(np.mean([one.value for one in areas])),
        np.mean([one.influence for one in areas], axis=0),
        min(one.patients for one in areas),
        areas[0].cross_validated,
    )
