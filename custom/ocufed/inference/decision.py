"""From a finding's probabilities, (N, classes), to its answer, and what is known of its threshold."""

import numpy as np

from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.models.model_file import FindingInfo
from ocufed.study.classes import disease_score


def threshold_of(finding: FindingInfo) -> float:
    return DEFAULT_THRESHOLD if finding.threshold is None else finding.threshold


def has_chosen_threshold(finding: FindingInfo) -> bool:
    """Return whether the threshold was chosen on data, so that a patient may be cleared under it."""
    if finding.threshold is None or finding.threshold in (0, 1) or finding.threshold_problem:
        return False
    may_be_default = finding.operating_point == "default" or finding.threshold_unexplained
    return bool(finding.adapted) or not (may_be_default and finding.threshold == DEFAULT_THRESHOLD)


def about_threshold(finding: FindingInfo, is_final: bool) -> str:
    """Return a sentence on how the threshold came about. `is_final` is whether the model is a final one."""
    threshold, rule = threshold_of(finding), finding.operating_point
    aim = "by Youden's index" if rule == "youden" else f"for the study's target of {rule}"
    if (adapted := finding.adapted) and adapted.get("threshold") == "kept":
        return (
            f"The threshold of {threshold:.3g} was kept from the model before: {adapted['patients']} "
            f"patients of {adapted['site']} did not show that it misses a sensitivity of {finding.target}."
        )
    if adapted:
        return (
            f"The threshold of {threshold:.3g} was chosen on {adapted['patients']} patients of "
            f"{adapted['site']}, for a sensitivity of {adapted['target']}."
        )
    if finding.threshold_problem:
        few = finding.threshold_problem == "no_validation"
        why = "the validation data were too few" if few else "no useful one met the study's rule"
        return f"No threshold could be chosen, because {why}, so {threshold:g} stands in."
    if threshold in (0, 1):
        return f"The threshold of {threshold:g} gives every image the same answer: no other met the target."
    if rule == "default":
        return f"The threshold of {threshold:g} was fixed beforehand, and not chosen on data."
    if threshold == DEFAULT_THRESHOLD and finding.threshold_unexplained:
        return "The threshold of 0.5 may stand in for one that could not be chosen: see the run's report."
    out_of_fold = finding.threshold_chosen_on == "out_of_fold" or (
        is_final and not finding.threshold_chosen_on
    )
    data = "the study's out-of-fold predictions" if out_of_fold else "validation data"
    unit = " It counted patients, each by their highest score." if finding.threshold_by_patient else ""
    if unit and rule == "sensitivity":
        unit += " The sensitivity by photograph can lie under that target."
    return f"The threshold of {threshold:.3g} was chosen on {data}, {aim}.{unit}"


def predicted_classes(probabilities: np.ndarray, finding: FindingInfo) -> np.ndarray:
    """Return each image's class, (N,): the most probable one on its score's side of the threshold."""
    if not finding.positive:
        return probabilities.argmax(axis=1)
    is_positive = np.isin(np.arange(len(finding.classes)), finding.positive)
    reaches = disease_score(probabilities, finding.positive) >= threshold_of(finding)
    return np.where(is_positive == reaches[:, None], probabilities, -1).argmax(axis=1)
