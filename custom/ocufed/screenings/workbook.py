"""A day as an Excel workbook: its patients, its photographs and every verdict."""

import io
from collections.abc import Iterator, Sequence
from datetime import datetime

from openpyxl import Workbook

from ocufed.report.workbook import BOLD, set_widths, text_cells
from ocufed.screenings import wording
from ocufed.screenings.folder import state_of
from ocufed.screenings.records import Day, ScreenedPatient, now
from ocufed.screenings.store import reading
from ocufed.stored.home import Home

Rows = Iterator[Sequence[object]]


def day_workbook(home: Home, number: int) -> bytes:
    """Return the day's workbook. Every sheet names the model and the date, since sheets get printed alone."""
    with reading(home) as store:
        day, patients = store.day(number), store.worklist(number)
    state = state_of(home, day)
    about = [
        f"{day.title}, exported on {_time(now())}. Model: {day.model.name}.",
        " ".join(filter(None, (wording.RESEARCH_ONLY, day.model.data_note, wording.STATES[state]))),
    ]
    sheets = {
        "Patients": _patients(patients, state.can_clear),
        "Photographs": _photographs(day, patients),
        "Verdicts": _verdicts(patients),
        "Thresholds": _thresholds(day),
    }
    book = Workbook(write_only=True)
    for title, table in sheets.items():
        sheet, (headings, *rows) = book.create_sheet(title), table
        set_widths(sheet, [headings, *rows])
        sheet.freeze_panes = f"A{len(about) + 2}"
        for line in about:
            sheet.append(text_cells(sheet, [line]))
        sheet.append(text_cells(sheet, headings, BOLD))
        for row in rows:
            sheet.append(text_cells(sheet, row))
    written = io.BytesIO()
    book.save(written)
    return written.getvalue()


def _time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"


def _patients(patients: list[ScreenedPatient], can_clear: bool) -> Rows:
    yield "Patient", "Result", "Grading", "When", "The model says", "Its reason", "Note"
    for patient in patients:
        verdict, said = patient.verdict, patient.said
        yield (
            said.patient,
            wording.outcome_in_words(patient.outcome, can_clear),
            wording.grading_in_words(patient) or "Not graded",
            verdict and _time(verdict.time),
            wording.outcome_in_words(said.decision, can_clear),
            said.reason,
            verdict and verdict.note,
        )


def _photographs(day: Day, patients: list[ScreenedPatient]) -> Rows:
    yield "Patient", "File", "Shows", "Finding", "Score", "Threshold", "In words", "The grader saw", "Caution"
    for patient in patients:
        for each in patient.said.photographs:
            whose = patient.said.patient, each.source, wording.photograph_title(day, each)
            caution = each.reading and each.reading.caution
            if not each.scores:
                yield *whose, None, None, None, "No score", None, caution
            seen = patient.verdict.labels.get(each.mark, {}) if patient.verdict else {}
            for name, score in each.scores.items():
                finding, threshold = day.model.findings[name], day.thresholds[name]
                side, _ = wording.score_in_words(score, threshold)
                label = next((c.title for c in finding.choices if c.label == seen.get(name)), None)
                value = threshold.value if threshold.is_chosen else None
                yield *whose, finding.title, score, value, side, label, caution


def _verdicts(patients: list[ScreenedPatient]) -> Rows:
    yield "Patient", "Verdict", "Grader", "When", "The model had said", "It stands", "Note"
    for patient in patients:
        for each in patient.verdicts:
            said, stands = wording.DECISIONS[each.model_decision], "Yes" if each is patient.verdict else "No"
            verdict = wording.DECISIONS[each.decision]
            yield patient.said.patient, verdict, each.grader, _time(each.time), said, stands, each.note


def _thresholds(day: Day) -> Rows:
    yield "Finding", "It refers", "Threshold"
    for name, each in day.thresholds.items():
        yield day.model.findings[name].title, "Yes" if each.refers else "No", each.origin
