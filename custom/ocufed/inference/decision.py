"""From a model's probabilities, (N, classes), to its answer, and what is known of its threshold."""

import numpy as np

from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.models.model_file import ModelInfo
from ocufed.study.classes import disease_score


def threshold_of(info: ModelInfo) -> float:
    return DEFAULT_THRESHOLD if info.threshold is None else info.threshold


def has_chosen_threshold(info: ModelInfo) -> bool:
    """Return whether the threshold was chosen on data, so that a patient may be cleared under it."""
    if info.threshold is None or info.threshold in (0, 1) or info.threshold_problem:
        return False
    may_be_default = info.operating_point == "default" or info.threshold_unexplained
    return bool(info.adapted) or not (may_be_default and info.threshold == DEFAULT_THRESHOLD)


def about_threshold(info: ModelInfo) -> str:
    """Return a sentence on how the threshold came about."""
    threshold, rule = threshold_of(info), info.operating_point
    aim = "by Youden's index" if rule == "youden" else f"for the study's target of {rule}"
    if info.adapted and info.adapted.get("threshold") == "kept":
        return (
            f"The threshold of {threshold:.3g} was kept from the model before: {info.adapted['patients']} "
            f"patients of {info.adapted['site']} did not show that it misses a sensitivity of {info.target}."
        )
    if info.adapted:
        return (
            f"The threshold of {threshold:.3g} was chosen on {info.adapted['patients']} patients of "
            f"{info.adapted['site']}, for a sensitivity of {info.adapted['target']}."
        )
    if info.threshold_problem:
        few = info.threshold_problem == "no_validation"
        why = "the validation data were too few" if few else "no useful one met the study's rule"
        return f"No threshold could be chosen, because {why}, so {threshold:g} stands in."
    if threshold in (0, 1):
        return f"The threshold of {threshold:g} gives every image the same answer: no other met the target."
    if rule == "default":
        return f"The threshold of {threshold:g} was fixed beforehand, and not chosen on data."
    if threshold == DEFAULT_THRESHOLD and info.threshold_unexplained:
        return "The threshold of 0.5 may stand in for one that could not be chosen: see the run's report."
    out_of_fold = info.threshold_chosen_on == "out_of_fold" or (
        info.fold is None and not info.threshold_chosen_on
    )
    data = "the study's out-of-fold predictions" if out_of_fold else "validation data"
    unit = " It counted patients, each by their highest score." if info.threshold_by_patient else ""
    if unit and rule == "sensitivity":
        unit += " The sensitivity by photograph can lie under that target."
    return f"The threshold of {threshold:.3g} was chosen on {data}, {aim}.{unit}"


def predicted_classes(probabilities: np.ndarray, info: ModelInfo) -> np.ndarray:
    """Return each image's class, (N,): the most probable one on its score's side of the threshold."""
    if not info.positive:
        return probabilities.argmax(axis=1)
    is_positive = np.isin(np.arange(len(info.classes)), info.positive)
    reaches = disease_score(probabilities, info.positive) >= threshold_of(info)
    return np.where(is_positive == reaches[:, None], probabilities, -1).argmax(axis=1)
