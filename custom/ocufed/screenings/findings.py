"""What a grader can say of each finding, in labels that the model's own study can read."""

from collections import Counter

from ocufed.screenings.records import Choice, ScreenedFinding
from ocufed.study.classes import Classes, class_title, classes_by_finding
from ocufed.study.schema import Finding, Task


def screened_findings(task: Task) -> dict[str, ScreenedFinding]:
    """Return the task's findings that have a score of disease, by name."""
    readers, findings = Counter(each.column for each in task.by_name.values()), {}
    for name, classes in classes_by_finding(task).items():
        finding = task.by_name[name]
        if not classes.positive:
            continue
        # "Referable" is no grade, so it serves only where no other finding reads the column.
        in_words = bool(classes.of_word) and readers[finding.column] == 1
        findings[name] = ScreenedFinding(
            title=_as_written(class_title(name) or _title_of_unnamed(finding, classes)),
            column=finding.column,
            scale=finding.scale if finding.scheme and not in_words else None,
            choices=_choices(finding, classes, in_words),
        )
    return findings


def _as_written(title: str) -> str:
    """Return an abbreviation, such as amd or ted, in capitals."""
    return title.upper() if len(title) <= 3 else title


def _title_of_unnamed(finding: Finding, classes: Classes) -> str:
    if finding.scheme in ("referable", "grades", "grades_01_merged"):
        return "referable retinopathy"
    return class_title(classes.names[classes.positive[0]])


def _choices(finding: Finding, classes: Classes, in_words: bool) -> list[Choice]:
    """Return the choices, the healthiest first."""
    if finding.scheme and not in_words:
        grades = classes.of_label.items()
        return [Choice(grade, f"Grade {grade}", target in classes.positive) for grade, target in grades]
    if finding.positive:
        well = list(finding.negative) or ["no"]
        ill = [each for each in finding.positive if each.casefold() == "yes"] or list(finding.positive)
    else:
        well, ill = ([label] for label in classes.of_word or classes.names)
    return [
        Choice(label, word if len(labels) == 1 else f"{word}: {label}", labels is ill)
        for word, labels in (("No", well), ("Yes", ill))
        for label in labels
    ]
