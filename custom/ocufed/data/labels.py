"""The label columns that a study asks of a site, and what the site says that they mean."""

from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd

from ocufed.data.targets import NO_CLASS
from ocufed.stored.upgrades.sites import upgrade_scale
from ocufed.study.classes import Classes, classes_by_finding
from ocufed.study.policy import Policy
from ocufed.study.schema import Finding, Task
from site_data_prep.labels import messidor
from site_data_prep.labels.meaning import (
    is_ungradable,
    is_usual_heading,
    names_another_finding,
    names_retinopathy,
    says_nothing,
    spelling,
    whole,
    why_not_grades,
)
from site_data_prep.sheets.columns import plain
from site_data_prep.site import OWN_COLUMNS, SiteInfo


@dataclass(frozen=True)
class LabelColumn:
    name: str
    """In the manifest."""
    heading: str
    """In the sheet. Empty if the folders gave the labels, or the site did not record it."""
    cells: pd.Series
    scale: str | None
    """None unless the site says that the numbers are retinopathy grades."""
    declared_scale: str | None
    """The same, by the site's record and the heading alone, whatever the cells hold."""


@dataclass(frozen=True)
class FindingLabels:
    """What a site knows of one finding."""

    classes: Classes
    column: LabelColumn | None
    """None if the site has none that its policy allows. Every label is then unknown."""
    labels: pd.Series
    """Each image's, in lower case."""
    targets: pd.Series
    """Each image's class, or `NO_CLASS`."""

    @property
    def has_any(self) -> bool:
        return bool((self.targets != NO_CLASS).any())

    @property
    def unread(self) -> list[str]:
        """The labels that the study does not know."""
        return sorted(set(self.labels) - self.classes.read(set(self.labels)).keys())

    def without_unread(self) -> "FindingLabels":
        """Return the same, with an empty label for each image that has no class."""
        return replace(self, labels=self.labels.where(self.targets != NO_CLASS, ""))

    def without_labels(self) -> "FindingLabels":
        """Return the same classes and column, with every label empty."""
        return replace(self, labels=pd.Series("", self.labels.index))

    def read_cell_by_cell(self, finding: Finding) -> "FindingLabels":
        """Return the same on the column's declared scale. Without one, no number is a grade."""
        if not self.column:
            return self
        scale, targets = self.column.declared_scale, self.targets
        if finding.scheme and not scale:
            targets = targets.where(~self.labels.str.isdecimal(), NO_CLASS)
        return replace(self, column=replace(self.column, scale=scale), targets=targets)


def read_findings(
    info: SiteInfo, manifest: pd.DataFrame, task: Task, policy: Policy | None
) -> dict[str, FindingLabels]:
    """Return each finding's labels, from the first of its columns that the site has and its policy allows."""
    found = {}
    for name, classes in classes_by_finding(task).items():
        wanted = [each for each in task.by_name[name].columns if not policy or policy.allows_labels(each)]
        if _is_about_another(info.label_column or "", task, name):
            wanted = [each for each in wanted if plain(each) != "label"]
        column = next(filter(None, (find_labels(info, manifest, each) for each in wanted)), None)
        labels = column.cells.str.strip().str.casefold() if column else pd.Series("", manifest.index)
        targets = labels.map(classes.read(set(labels))).astype(float).fillna(NO_CLASS).astype(int)
        found[name] = FindingLabels(classes, column, labels, targets)
    return found


def _is_about_another(heading: str, task: Task, name: str) -> bool:
    """Return whether the site's `label`, which had this heading, is of another of several findings.

    A glaucoma clinic has prepared its site with that column, and has no grades.
    """
    if len(task.by_name) == 1:
        return False
    own, others = task.by_name[name], (each for key, each in task.by_name.items() if key != name)
    claimed = {plain(column) for each in others for column in each.columns} - set(map(plain, own.columns))
    is_no_grade = names_another_finding(heading) and not names_retinopathy(heading)
    return plain(heading) in claimed - {""} or bool(own.scheme and is_no_grade)


def sheet_columns(manifest: pd.DataFrame) -> list[str]:
    return [name for name in manifest if name not in OWN_COLUMNS]


def find_column(manifest: pd.DataFrame, wanted: str) -> str | None:
    """Return the sheet's column of this name, or else the only one that is spelt much like it."""
    others = sheet_columns(manifest)
    fitting = [name for name in others if name == wanted] or [
        name for name in others if "" != plain(name) == plain(wanted)
    ]
    return fitting[0] if len(fitting) == 1 else None


def find_labels(info: SiteInfo, manifest: pd.DataFrame, wanted: str) -> LabelColumn | None:
    """Return the column of this name. The one that `prepare` read is `label`, and has its heading too."""
    others, name = sheet_columns(manifest), find_column(manifest, wanted)
    heading = info.label_column or ""
    if plain(wanted) == "label" or (wanted not in others and "" != plain(heading) == plain(wanted)):
        scale = upgrade_scale(info, set(manifest["label"]))
        return LabelColumn("label", heading, manifest["label"], scale, info.grading_scale)
    if name is None:
        return None
    cells = manifest[name].str.strip().map(whole)
    usual = is_usual_heading(name, [heading, *others])
    scale = "messidor" if messidor.has_its_columns(others) else info.grading_scale or "icdr"
    are_grades = not why_not_grades(count_labels(cells), usual)
    return LabelColumn(name, name, cells, scale if are_grades else None, scale if usual else None)


def count_labels(cells: pd.Series) -> Counter[str]:
    """Return how often each label stands in the cells that hold one."""
    return Counter(spelling(cell) for cell in cells if not (says_nothing(cell) or is_ungradable(cell)))
