"""Label schemes: which class of the model each label of a manifest stands for."""

from dataclasses import dataclass

from ocufed.study.schema import Task

TOP_GRADE = {"icdr": 4, "messidor": 3}
FIRST_REFERABLE_GRADE = 2


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    of_label: dict[str, int | None]
    """The class of each known label, in lower case. None is a grade that the scheme leaves out."""
    positive: tuple[int, ...]
    """The classes whose probabilities add up to the score of disease. Empty if there is no such score."""


def classes_of(task: Task) -> Classes:
    if isinstance(task.labels, tuple):
        of_label: dict[str, int | None] = {label.casefold(): i for i, label in enumerate(task.labels)}
        return Classes(task.labels, of_label, (1,) if len(task.labels) == 2 else ())

    top = max(TOP_GRADE.values()) if task.labels == "referable" else TOP_GRADE[task.scale]
    grades = range(top + 1)
    referable = grades[FIRST_REFERABLE_GRADE:]
    groups: dict[str, list[int]] = {
        "referable": {"non_referable": [0, 1], "referable": list(referable)},
        "grades": {f"grade_{g}": [g] for g in grades},
        "grades_01_merged": {"grade_0_or_1": [0, 1]} | {f"grade_{g}": [g] for g in referable},
        "grade_0_against_3": {"grade_0": [0], "grade_3": [3]},
    }[task.labels]
    class_of_grade = {grade: i for i, group in enumerate(groups.values()) for grade in group}
    positive = tuple(i for i, group in enumerate(groups.values()) if group[0] in referable)
    return Classes(tuple(groups), {str(g): class_of_grade.get(g) for g in grades}, positive)
