"""Writing a run's report: its page, with the answers and then the sections, and its files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from ocufed.errors import OcufedError
from ocufed.report.answers import about_auc, about_decisions, questions_of
from ocufed.report.cautions import cautions
from ocufed.report.chapters import chapter_of
from ocufed.report.figure import Figure, render, to_svg
from ocufed.report.findings.cards import model_cards
from ocufed.report.findings.gains import ABOUT_GAINS, gains_table, site_gains
from ocufed.report.latex import to_latex
from ocufed.report.recommendation import recommendations
from ocufed.report.results import results_frame
from ocufed.report.run import FinishedRun, Run, RunOfFindings, open_run
from ocufed.report.sections import EACH_FINDING, Block, Section, has_content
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
# Several findings share these, and each has the other sections to itself.
_SHARED = (abstract_section, flow_section, final_section, rounds_section, methods_section, traffic_section)
_OF_A_FINDING = [each for each in _IN_ORDER if each not in _SHARED or each is final_section]
_NOT_UNDER_PRIVACY = (cohort_section, flow_section, comparisons_section, subgroups_section, rounds_section)
SomeRun = TypeVar("SomeRun", bound=Run)


def _written(run: SomeRun, writers: Sequence[Callable[[SomeRun], Section]]) -> list[Section]:
    """Return these sections, without those that have nothing to show."""
    left_out = _NOT_UNDER_PRIVACY if run.private else ()
    sections = [write(run) for write in writers if write not in left_out]
    sections = [replace(each, blocks=list(filter(has_content, each.blocks))) for each in sections]
    return [each for each in sections if each.blocks]


def page(run: FinishedRun, sections: Sequence[Section]) -> str:
    """Return the HTML of the page of one finding."""
    return _page(
        "report.html",
        run,
        sections,
        update=update_answer(run),
        recommended=recommendations(run),
        questions=questions_of(run),
        about_decisions=about_decisions(run),
        about_auc=about_auc(run),
    )


def _page(template: str, run: Run, sections: Sequence[Section], **values: object) -> str:
    alarms = list(run.of_each(shortcut_warnings))
    return render(
        template,
        study=run.study,
        task=capital(run.task_title),
        facts=_facts(run),
        alarms=alarms,
        cautions=[text for text in cautions(run) if text not in alarms],
        sections=sections,
        disclaimer=DISCLAIMER,
        **values,
    )


def compose(run: FinishedRun | RunOfFindings) -> tuple[str, list[Block]]:
    """Return the HTML of the report's page, and the blocks whose tables and figures get files."""
    text, blocks = _of_findings(run) if isinstance(run, RunOfFindings) else _of_one_finding(run)
    return text, list(filter(has_content, blocks))


def _of_one_finding(run: FinishedRun) -> tuple[str, list[Block]]:
    sections = _written(run, _IN_ORDER)
    sections.append(checklists_section(run, sections))
    blocks: list[Block] = [each.table for each in recommendations(run)]
    return page(run, sections), blocks + [block for section in sections for block in section.blocks]


def _of_findings(run: RunOfFindings) -> tuple[str, list[Block]]:
    shared, cards = _written(run, _SHARED), model_cards(run)
    own = {part: _written(part, _OF_A_FINDING) for part in run.parts}
    shared.append(checklists_section(run, shared, [each for found in own.values() for each in found]))
    chapters = [chapter_of(part, sections) for part, sections in own.items()]
    gains = site_gains(run)
    blocks: list[Block] = [table for card in cards for table in card.tables]
    blocks += [gains_table(run, gains), *(block for each in chapters for block in each.blocks)]
    blocks += [block for section in shared for block in section.blocks]
    values = {"cards": cards, "gains": gains, "about_gains": ABOUT_GAINS, "chapters": chapters}
    return _page("findings.html", run, shared, each_finding=EACH_FINDING, **values), blocks


def _facts(run: Run) -> list[str]:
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
    folder, (text, blocks) = finished.folder, compose(finished)
    try:
        write_csv(folder / "metrics.csv", results_frame(finished))
        for name in ("tables", "figures"):
            (folder / name).mkdir(exist_ok=True)
        for block in blocks:
            _export(finished, block)
        write_atomically(folder / WORKBOOK, _workbook(finished, blocks))
        write_atomically(folder / "report.html", text.encode())
    except OSError as error:
        raise OcufedError(
            f"The report cannot be written in {folder} ({error.strerror}). The run's results are safe: "
            "mend that, and run `ocufed report` on it."
        ) from None
    return folder / "report.html"


def _workbook(run: Run, blocks: Sequence[Block]) -> bytes:
    tables = [block for block in blocks if isinstance(block, Table)]
    title, finished = f"{run.study.name}: {run.task_title}", datetime.fromisoformat(run.record.finished or "")
    return to_workbook(title, tables, run.study.data_note, finished)


def _export(run: Run, block: Block) -> None:
    """Write a table's CSV and LaTeX files, or a figure's SVG file."""
    note = run.study.data_note
    if isinstance(block, Table):
        write_csv(run.folder / "tables" / f"{block.name}.csv", block.frame(note))
        write_atomically(run.folder / "tables" / f"{block.name}.tex", to_latex(block, note).encode())
    elif isinstance(block, Figure):
        write_atomically(run.folder / "figures" / f"{block.name}.svg", to_svg(block, note).encode())
