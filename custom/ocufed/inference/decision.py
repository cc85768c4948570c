"""From a finding's probabilities, (N, classes), to its answer, and what is known of its threshold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.study.classes import disease_score

if TYPE_CHECKING:
    # A stored screening is read, and withdrawn from, without torch.
    from ocufed.models.model_file import FindingInfo, ModelInfo


@dataclass(frozen=True)
class UsedThreshold:
    """The threshold that one finding is screened at."""

    value: float
    is_chosen: bool
    """Whether it was chosen on data, or given. Otherwise it neither refers nor clears a patient."""
    refers: bool
    """False for a finding that is only reported."""
    origin: str
    """A sentence on how it came about."""

    def is_reached_by(self, score: float) -> bool:
        # Written so that a score of NaN is never below the threshold.
        return self.is_chosen and not score < self.value


@dataclass(frozen=True)
class FindingScore:
    """A photograph's score for one finding, or the highest of a patient's."""

    score: float | None
    reaches: bool | None
    """Whether it reaches the threshold. None without a score, or without a chosen threshold."""


def highest_score(scores: list[float], threshold: UsedThreshold) -> FindingScore:
    """Return the highest of the scores, of which there may be none, with its call."""
    reaches = any(map(threshold.is_reached_by, scores)) if scores and threshold.is_chosen else None
    return FindingScore(max(scores, default=None), reaches)


def used_thresholds(info: ModelInfo, given: Mapping[str, float]) -> dict[str, UsedThreshold]:
    """Return the threshold of each finding that has a score: the `given` one, or else the model's own."""
    used = {}
    for finding in (each for each in info.findings if each.positive):
        own, value = threshold_of(finding), given.get(finding.name)
        if value is None:
            origin = about_threshold(finding, info.fold is None)
            used[finding.name] = UsedThreshold(own, has_chosen_threshold(finding), finding.refers, origin)
        else:
            origin = f"The threshold of {value:g} was given, in place of the model's {own:.3g}."
            used[finding.name] = UsedThreshold(value, True, finding.refers, origin)
    return used


def column_of(heading: str, finding: str) -> str:
    """Return a table's heading for one finding, such as `score:glaucoma`. An unnamed one adds nothing."""
    return f"{heading}:{finding}" if finding else heading


def headed(finding: str, text: str) -> str:
    """Return a line about one finding, under its name if it has one."""
    return f"{finding}: {text}" if finding else text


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


def finding_that_matters(probabilities: np.ndarray, info: ModelInfo) -> FindingInfo:
    """Return the finding to explain in one image, given its probabilities of all findings, (classes,)."""
    thresholds = used_thresholds(info, {})

    def weight(finding: FindingInfo) -> tuple[bool, bool, float]:
        if not finding.positive:
            return False, False, -np.inf
        (score,) = disease_score(probabilities[None, info.rows[finding.name]], finding.positive)
        return finding_weight(score, thresholds[finding.name])

    return max(info.findings, key=weight)


def finding_weight(score: float, threshold: UsedThreshold) -> tuple[bool, bool, float]:
    """Return a key that is highest for the finding that matters most.

    One that reaches a chosen threshold comes first, then one that refers, then the highest log odds over
    its threshold.
    """
    over, limit = logit(np.clip([score, threshold.value], 1e-9, 1 - 1e-9))
    return over >= limit and threshold.is_chosen, threshold.refers, over - limit
