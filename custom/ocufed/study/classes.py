"""Label schemes: which class of the model each label of a manifest stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ocufed.methods.head import rows_by_finding
from ocufed.study.positives import Meaning, meaning_of
from ocufed.study.schema import Finding, Task
from site_data_prep.labels.meaning import REFERRAL_WORDS, is_ungradable, says_nothing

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

    def read(self, labels: Iterable[str]) -> dict[str, int | None]:
        """Return the class of each of these labels that it knows. None is a label that gives no class."""
        known = self.known
        return {
            label: known.get(label)
            for label in labels
            if label in known or says_nothing(label) or is_ungradable(label)
        }

    def outcomes(self, target: np.ndarray) -> np.ndarray:
        """Return 1 for each positive class and 0 for the others, or the classes if none is positive."""
        return np.isin(target, self.positive).astype(int) if self.positive else target


@dataclass(frozen=True)
class PositiveValues(Classes):
    """Two classes, of which `of_label` need only list the positive one's labels."""

    def read(self, labels: Iterable[str]) -> dict[str, int | None]:
        target_of = {Meaning.NEGATIVE: 0, Meaning.POSITIVE: 1, Meaning.DOUBTFUL: None}
        ill, well = ([label for label, k in self.of_label.items() if k == side] for side in (1, 0))
        meanings = {label: meaning_of(label, ill, well) for label in labels}
        return {label: target_of[each] for label, each in meanings.items() if each in target_of}


def disease_score(probabilities: np.ndarray, positive: Sequence[int]) -> np.ndarray:
    """Return each image's score of disease, the summed probability of the `positive` classes.

    `probabilities` are (images, classes). The score is NaN where no class is positive.
    """
    if not positive:
        return np.full(len(probabilities), np.nan)
    # Rounding can take a sum just above 1.
    return np.minimum(probabilities[:, list(positive)].astype(float).sum(axis=1), 1.0)


def classes_of(task: Task) -> Classes:
    """Return the classes of the task's only finding."""
    return classes_by_finding(task)[task.name]


def classes_by_finding(task: Task) -> dict[str, Classes]:
    return {name: _classes(name, finding) for name, finding in task.by_name.items()}


def head_sizes(task: Task) -> tuple[int, ...]:
    """Return the number of each finding's classes. A model's one head has their rows, in this order."""
    return tuple(len(classes.names) for classes in classes_by_finding(task).values())


def head_rows(task: Task) -> dict[str, slice]:
    """Return each finding's rows in the head, by its name."""
    return dict(zip(task.by_name, rows_by_finding(head_sizes(task)), strict=True))


def positive_rows(task: Task) -> tuple[int, ...]:
    """Return the head's rows for every finding's classes of disease."""
    rows, classes = head_rows(task), classes_by_finding(task)
    return tuple(rows[name].start + target for name in rows for target in classes[name].positive)


def referring(task: Task) -> list[str]:
    """Return the findings that send a patient on. One without a score of disease cannot."""
    classes = classes_by_finding(task)
    return [name for name, finding in task.by_name.items() if finding.refer and classes[name].positive]


def _classes(name: str, finding: Finding) -> Classes:
    of_label: dict[str, int | None]
    if finding.positive:
        sides = enumerate((finding.negative, finding.positive))
        of_label = {label.casefold(): side for side, labels in sides for label in labels}
        return PositiveValues((f"no_{name}", name), of_label, (1,))
    if isinstance(finding.labels, tuple):
        of_label = {label.casefold(): i for i, label in enumerate(finding.labels)}
        return Classes(finding.labels, of_label, (1,) if len(finding.labels) == 2 else ())

    top = max(TOP_GRADE.values()) if finding.labels in ON_ANY_SCALE else TOP_GRADE[finding.scale]
    grades = range(top + 1)
    referable = grades[FIRST_REFERABLE_GRADE:]
    groups: dict[str, list[int]] = {
        "referable": {"non_referable": [0, 1], "referable": list(referable)},
        "any_retinopathy": {"no_retinopathy": [0], "retinopathy": list(grades[1:])},
        "grade_3_and_up": {"below_grade_3": [0, 1, 2], "grade_3_and_up": list(grades[3:])},
        "grades": {f"grade_{g}": [g] for g in grades},
        "grades_01_merged": {"grade_0_or_1": [0, 1]} | {f"grade_{g}": [g] for g in referable},
        "grade_0_against_3": {"grade_0": [0], "grade_3": [3]},
    }[finding.labels]
    class_of_grade = {grade: i for i, group in enumerate(groups.values()) for grade in group}
    first_grades = [group[0] for group in groups.values()]
    positive = (1,) if len(groups) == 2 else tuple(i for i, g in enumerate(first_grades) if g in referable)
    words = {word: i for i, word in enumerate(REFERRAL_WORDS)} if finding.labels == "referable" else {}
    return Classes(tuple(groups), {str(g): class_of_grade.get(g) for g in grades}, positive, words)


def class_title(name: str) -> str:
    """Return a class's name as a reader would write it, such as "non-referable" or "grade 3 and up"."""
    return name.replace("non_referable", "non-referable").replace("_", " ")
