"""Writing a run's report: its page, with the answers and then the sections, and its files."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.report.answers import about_auc, about_decisions, joining, validations
from ocufed.report.cautions import cautions
from ocufed.report.figure import Figure, render, to_svg
from ocufed.report.latex import to_latex
from ocufed.report.recommendation import recommendations
from ocufed.report.results import results_frame
from ocufed.report.run import FinishedRun, open_run
from ocufed.report.sections import Block, Section
from ocufed.report.sections.abstract import abstract_section
from ocufed.report.sections.baselines import baselines_section
from ocufed.report.sections.checklists import checklists_section
from ocufed.report.sections.cohort import cohort_section, flow_section
from ocufed.report.sections.compared import compared_section
from ocufed.report.sections.confusion import confusion_section
from ocufed.report.sections.curves import calibration_section, roc_section
from ocufed.report.sections.final import final_section
from ocufed.report.sections.methods import methods_section
from ocufed.report.sections.performance import comparisons_section, performance_section
from ocufed.report.sections.rounds import rounds_section
from ocufed.report.sections.subgroups import subgroups_section
from ocufed.report.sections.traffic import traffic_section
from ocufed.report.sections.unseen import unseen_section
from ocufed.report.sections.update import update_section
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.report.table import Table
from ocufed.report.update import update_answer
from ocufed.report.wording import DISCLAIMER, capital, counted
from ocufed.report.workbook import WORKBOOK, to_workbook
from ocufed.study.schema import SplitColumn
from site_data_prep.files import write_atomically
from site_data_prep.tables import write_csv

_IN_ORDER = (
    abstract_section,
    update_section,
    cohort_section,
    flow_section,
    performance_section,
    baselines_section,
    comparisons_section,
    unseen_section,
    compared_section,
    roc_section,
    calibration_section,
    confusion_section,
    subgroups_section,
    final_section,
    rounds_section,
    methods_section,
    traffic_section,
)
_NOT_UNDER_PRIVACY = (cohort_section, flow_section, comparisons_section, subgroups_section, rounds_section)


def sections_of(run: FinishedRun) -> list[Section]:
    """Return the report's sections in order, without those that have nothing to show."""
    left_out = _NOT_UNDER_PRIVACY if run.evaluation.private else ()
    sections = [section(run) for section in _IN_ORDER if section not in left_out]
    sections = [replace(each, blocks=list(filter(_has_content, each.blocks))) for each in sections]
    sections = [each for each in sections if each.blocks]
    return [*sections, checklists_section(run, sections)]


def page(run: FinishedRun, sections: Sequence[Section]) -> str:
    """Return the HTML of the report's page."""
    answers = [joining(run, site) for site in run.study.all_sites if run.study.trained_arms]
    given = [answer for site in run.study.all_sites for answer in validations(run, site)]
    questions = [
        ("Did joining help?", "site", answers),
        ("Does it work here?", "given" if answers else "site", given),
    ]
    recommended, alarms = recommendations(run), shortcut_warnings(run)
    ends = [0.0, *(end for answer in answers for end in answer.span or ())]
    return render(
        "report.html",
        study=run.study,
        task=capital(run.task_title),
        facts=_facts(run),
        update=update_answer(run),
        alarms=alarms,
        recommended=recommended,
        # Without a recommendation, the model that was given is the one that the reader asks about.
        questions=[each for each in (questions if recommended else reversed(questions)) if each[2]],
        about_decisions=about_decisions(run),
        about_auc=about_auc(run),
        several_joined=len(
            {pair.model for pairs in run.comparisons.values() for pair in pairs if pair.joining}
        )
        > 1,
        scale=(min(ends), max(max(ends) - min(ends), 1e-9)),
        cautions=[text for text in cautions(run) if text not in alarms],
        sections=sections,
        disclaimer=DISCLAIMER,
    )


def _has_content(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows and block.columns)
    return any(strip.panels for strip in block.strips) if isinstance(block, Figure) else True


def _facts(run: FinishedRun) -> list[str]:
    """Return the short facts about the run that stand under the page's title."""
    study, folds = run.study, run.study.evaluation.folds
    finished = datetime.fromisoformat(run.record.finished or "")
    held_out = "a fifth of the patients held out" if study.sites else "every patient tested"
    if not study.sites and any(told.set_aside for told in run.record.sites.values()):
        held_out = "patients tested whom no model had seen"
    elif study.sites and (study.evaluation.split == "stable" or study.privacy.epsilon):
        held_out = f"about {held_out}"
    elif study.sites and isinstance(study.evaluation.split, SplitColumn):
        held_out = "test patients named by the sites"
    facts = []
    if study.sites:
        facts.append(counted(len(study.sites), "training site" if study.trained_arms else "site"))
    if study.external:
        facts.append(counted(len(study.external), "external site"))
    arms = counted(len(study.arms), "arm")
    return [
        *facts,
        f"{arms} (primary: {study.primary_arm})" if study.primary_arm else arms,
        f"{folds}-fold cross-validation" if folds > 1 else held_out,
        "simulated on one machine" if run.record.simulated else "run as a FLARE job",
        f"finished {finished:%Y-%m-%d}",
    ]


def build_report(run: str | Path) -> Path:
    """Write `metrics.csv`, `tables/`, `figures/`, the workbook and the page from the run's summaries.

    Returns the page's path.
    """
    finished = open_run(run)
    folder, sections = finished.folder, sections_of(finished)
    try:
        write_csv(folder / "metrics.csv", results_frame(finished))
        for name in ("tables", "figures"):
            (folder / name).mkdir(exist_ok=True)
        blocks: list[Block] = [each.table for each in recommendations(finished) if _has_content(each.table)]
        blocks += [block for section in sections for block in section.blocks]
        for block in blocks:
            _export(finished, block)
        write_atomically(folder / WORKBOOK, _workbook(finished, blocks))
        write_atomically(folder / "report.html", page(finished, sections).encode())
    except OSError as error:
        raise OcufedError(
            f"The report cannot be written in {folder} ({error.strerror}). The run's results are safe: "
            "mend that, and run `ocufed report` on it."
        ) from None
    return folder / "report.html"


def _workbook(run: FinishedRun, blocks: Sequence[Block]) -> bytes:
    tables = [block for block in blocks if isinstance(block, Table)]
    title, finished = f"{run.study.name}: {run.task_title}", datetime.fromisoformat(run.record.finished or "")
    return to_workbook(title, tables, run.study.data_note, finished)


def _export(run: FinishedRun, block: Block) -> None:
    """Write a table's CSV and LaTeX files, or a figure's SVG file."""
    note = run.study.data_note
    if isinstance(block, Table):
        path = run.folder / "tables" / block.name
        write_csv(path.with_suffix(".csv"), block.frame(note))
        write_atomically(path.with_suffix(".tex"), to_latex(block, note).encode())
    elif isinstance(block, Figure):
        write_atomically(run.folder / "figures" / f"{block.name}.svg", to_svg(block, note).encode())
