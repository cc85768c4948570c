"""Confusion matrices, and the thresholds that made them."""

import textwrap
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle

from ocufed.evaluation.estimates import Note
from ocufed.evaluation.messages import ModelFigures
from ocufed.evaluation.models import Model
from ocufed.report.answers import answer_for
from ocufed.report.figure import Figure, Panel, Strip, drawing, text_width
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Section
from ocufed.report.table import Entry, Row, Table, missing, whole
from ocufed.report.wording import (
    NOTES,
    capital,
    class_titles,
    has_grades,
    listed,
    outcome_titles,
    site_title,
    title_at,
)

_SHADES = LinearSegmentedColormap.from_list("shades", ["#f5f7f9", "#6db1dc"])
_COUNTS = ["True negative", "False positive", "False negative", "True positive"]


def confusion_section(run: FinishedRun) -> Section:
    """Return a matrix for each site's main model, and tables of every model's counts."""
    study, graded = run.study, len(run.classes.names) > 2
    repeated = ""
    if any(map(run.tests_final, study.external)):
        repeated = " At an external site, the counts are those of the final models."
    elif study.evaluation.folds > 1 and study.external:
        repeated = " At an external site, each image counts once for every fold's model."
    legend = "Each is of the model named above it. Shading shows the share of the row." + repeated
    panels = list(_panels(run))
    strips = [Strip(panels)] if panels else []
    blocks: list[Block] = [Figure("confusion", "Confusion matrices", strips, legend)]
    if run.classes.positive:
        rows = [
            Row(label, [_threshold(run, model, site), *_counts(run, found)], site_title(study, site))
            for site in study.all_sites
            for label, model, found in run.titled_at(site)
        ]
        legend = "An image is called positive where its score is at least the threshold." + repeated
        title, columns = "Thresholds and counts for every model", ["Threshold", *_COUNTS]
        blocks.append(Table("confusion", title, ("Site", "Model"), columns, rows, legend, "folded"))
    if graded:
        rows = [
            Row(true, [whole(count) for count in counts], f"{site_title(study, site)}: {label}")
            for site in study.all_sites
            for label, _, found in run.titled_at(site)
            for true, counts in _matrix(run, found).items()
        ]
        columns = [f"Called {name}" for name in class_titles(study)]
        title, headings = "Confusion matrices of every model", ("Site and model", "True class")
        blocks.append(Table("class-confusion", title, headings, columns, rows, repeated.strip(), "file"))
    return Section("confusion", "Confusion matrices", blocks)


def _threshold(run: FinishedRun, model: Model, site: str) -> Entry:
    folds = range(run.study.evaluation.folds)
    points = [p for fold in folds if (p := run.evaluation.operating_point(model.arm, model.name, fold, site))]
    values = sorted(point.threshold for point in points)
    ends = dict.fromkeys(f"{value:.3g}" for value in (values[0], values[-1]))
    note = ""
    if any(point.problem for point in points):
        note = "the study's rule gave no usable threshold"
        if len(folds) > 1 and not run.evaluation.within_folds:
            note += " in one fold or more"
    data = {"": values[0]} | ({"highest": values[-1]} if len(values) > 1 else {})
    return Entry(" to ".join(ends), note=note, data=data)


def _counts(run: FinishedRun, found: ModelFigures) -> list[Entry]:
    if found.confusion is None:
        few = Note.SMALL_CLASS if found.pooled.size else Note.SMALL_GROUP
        return [missing(NOTES[Note.PRIVATE if run.evaluation.private else few])] * len(_COUNTS)
    return [whole(count) for count in found.confusion]


def _matrix(run: FinishedRun, found: ModelFigures) -> dict[str, list[int]]:
    """Return the rows of a model's confusion matrix, by the true class's title. It is empty if withheld."""
    if len(run.classes.names) == 2:
        counts = found.confusion
        return dict(zip(outcome_titles(run.study), (counts[:2], counts[2:]), strict=True)) if counts else {}
    return {
        listed((class_titles(run.study)[k] for k in row.classes), "or"): row.predicted
        for row in found.class_confusion
    }


def _panels(run: FinishedRun) -> Iterator[Panel]:
    for site in run.study.all_sites:
        model = answer_for(run, site).model
        if model and (matrix := _matrix(run, run.tested_at(site)[model])):
            yield _panel(run, site, model, matrix)


def _panel(run: FinishedRun, site: str, model: Model, matrix: dict[str, list[int]]) -> Panel:
    graded = has_grades(run.study) and len(run.classes.names) > 2
    true = [_short(name, graded) for name in matrix]
    called = [_short(name, graded) for name in class_titles(run.study)]
    with drawing():
        cell = max(100 / len(called), 26, *(text_width(name) + 4 for name in called))
    return Panel(
        site_title(run.study, site),
        f"Confusion matrix at {site}",
        partial(_draw_matrix, list(matrix.values()), true, called, "grade" if graded else "class"),
        size=(cell * len(called), min(cell, 36) * len(true)),
        subtitle=title_at(model, site),
    )


def _draw_matrix(rows: list[list[int]], true: list[str], called: list[str], noun: str, axes: Axes) -> None:
    for y, counts in enumerate(rows):
        for x, (count, share) in enumerate(zip(counts, np.divide(counts, max(sum(counts), 1)), strict=True)):
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=_SHADES(share), edgecolor="white"))
            axes.text(x, y, f"{count:,}", ha="center", va="center")
    axes.set(xlim=(-0.5, len(called) - 0.5), ylim=(len(true) - 0.5, -0.5))
    axes.set(xlabel=f"Model's {noun}", ylabel=capital(f"true {noun}"))
    axes.set_xticks(range(len(called)), called)
    axes.set_yticks(range(len(true)), true)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _short(title: str, graded: bool) -> str:
    title = title.replace("grade ", "") if graded else title
    return textwrap.fill(title, 10, max_lines=3, placeholder="\N{HORIZONTAL ELLIPSIS}") or "?"
