"""Label schemes: which class of the model each label of a manifest stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ocufed.study.schema import Task
from site_data_prep.labels.meaning import REFERRAL_WORDS

TOP_GRADE = {"icdr": 4, "messidor": 3}
FIRST_REFERABLE_GRADE = 2
# The cuts that mean the same on both scales.
ON_ANY_SCALE = ("referable", "any_retinopathy")


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    of_label: dict[str, int | None]
    """The class of each known label, in lower case. None is a grade that the scheme leaves out."""
    positive: tuple[int, ...]
    """The classes whose probabilities add up to the score of disease. Empty if there is no such score."""
    of_word: dict[str, int] = field(default_factory=dict)
    """The classes of the words that a site without grades may have in their place."""

    @property
    def known(self) -> dict[str, int | None]:
        return {**self.of_label, **self.of_word}

    def outcomes(self, target: np.ndarray) -> np.ndarray:
        """Return 1 for each positive class and 0 for the others, or the classes if none is positive."""
        return np.isin(target, self.positive).astype(int) if self.positive else target


def disease_score(probabilities: np.ndarray, positive: Sequence[int]) -> np.ndarray:
    """Return each image's score of disease, the summed probability of the `positive` classes.

    `probabilities` are (images, classes). The score is NaN where no class is positive.
    """
    if not positive:
        return np.full(len(probabilities), np.nan)
    # Rounding can take a sum just above 1.
    return np.minimum(probabilities[:, list(positive)].astype(float).sum(axis=1), 1.0)


def classes_of(task: Task) -> Classes:
    """Return the model's classes under the task's labels."""
    if isinstance(task.labels, tuple):
        of_label: dict[str, int | None] = {label.casefold(): i for i, label in enumerate(task.labels)}
        return Classes(task.labels, of_label, (1,) if len(task.labels) == 2 else ())

    top = max(TOP_GRADE.values()) if task.labels in ON_ANY_SCALE else TOP_GRADE[task.scale]
    grades = range(top + 1)
    referable = grades[FIRST_REFERABLE_GRADE:]
    groups: dict[str, list[int]] = {
        "referable": {"non_referable": [0, 1], "referable": list(referable)},
        "any_retinopathy": {"no_retinopathy": [0], "retinopathy": list(grades[1:])},
        "grade_3_and_up": {"below_grade_3": [0, 1, 2], "grade_3_and_up": list(grades[3:])},
        "grades": {f"grade_{g}": [g] for g in grades},
        "grades_01_merged": {"grade_0_or_1": [0, 1]} | {f"grade_{g}": [g] for g in referable},
        "grade_0_against_3": {"grade_0": [0], "grade_3": [3]},
    }[task.labels]
    class_of_grade = {grade: i for i, group in enumerate(groups.values()) for grade in group}
    first_grades = [group[0] for group in groups.values()]
    positive = (1,) if len(groups) == 2 else tuple(i for i, g in enumerate(first_grades) if g in referable)
    words = {word: i for i, word in enumerate(REFERRAL_WORDS)} if task.labels == "referable" else {}
    return Classes(tuple(groups), {str(g): class_of_grade.get(g) for g in grades}, positive, words)


def class_title(name: str) -> str:
    """Return a class's name as a reader would write it, such as "non-referable" or "grade 3 and up"."""
    return name.replace("non_referable", "non-referable").replace("_", " ")
