"""The page: the answers, then the sections in their order."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ocufed.report.answers import answer_for
from ocufed.report.cautions import cautions
from ocufed.report.figure import Figure, drawing
from ocufed.report.rendering import render
from ocufed.report.run import FinishedRun
from ocufed.report.section import Block, Section
from ocufed.report.sections import (
    calibration,
    checklists,
    cohort,
    comparisons,
    confusion,
    flow,
    methods,
    performance,
    roc,
    rounds,
    subgroups,
    traffic,
)
from ocufed.report.table import Table
from ocufed.report.wording import DISCLAIMER, capital, counted, task_title

_IN_ORDER = (
    cohort,
    flow,
    performance,
    comparisons,
    roc,
    calibration,
    confusion,
    subgroups,
    rounds,
    methods,
    traffic,
)


def sections_of(run: FinishedRun) -> list[Section]:
    with drawing():
        sections = [module.section(run) for module in _IN_ORDER]
    sections = [replace(each, blocks=list(filter(_has_content, each.blocks))) for each in sections]
    sections = [each for each in sections if each.blocks]
    return [*sections, checklists.section(run, sections)]


def page(run: FinishedRun, sections: Sequence[Section]) -> str:
    answers = [answer_for(run, site) for site in run.study.all_sites]
    ends = [0.0, *(end for answer in answers for end in answer.span or ())]
    return render(
        "report.html",
        study=run.study,
        task=capital(task_title(run.study)),
        facts=_facts(run),
        answers=answers,
        scale=(min(ends), max(max(ends) - min(ends), 1e-9)),
        cautions=cautions(run),
        sections=sections,
        disclaimer=DISCLAIMER,
    )


def _has_content(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows and block.columns)
    return bool(block.strips) if isinstance(block, Figure) else True


def _facts(run: FinishedRun) -> list[str]:
    study, folds = run.study, run.study.evaluation.folds
    finished = datetime.fromisoformat(run.record.finished or "")
    return [
        counted(len(study.sites), "training site"),
        *[counted(len(study.external), "external site")] * bool(study.external),
        counted(len(study.arms), "arm"),
        f"{folds}-fold cross-validation" if folds > 1 else "a fifth of the patients held out",
        "simulated on one machine" if run.record.simulated else "run as a FLARE job",
        f"finished {finished:%Y-%m-%d}",
    ]
