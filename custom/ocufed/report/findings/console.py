"""A run of several findings in a few lines, for the console."""

from collections.abc import Iterator

import pandas as pd

from ocufed.report.cautions import cautions
from ocufed.report.findings.cards import Card, model_cards
from ocufed.report.run import RunOfFindings
from ocufed.report.table import Table
from ocufed.report.wording import capital, model_title


def console_text(run: RunOfFindings) -> str:
    """Return the first screen's tables, and the cautions, as plain text."""
    lines = [run.study.data_note, *(line for card in model_cards(run) for line in _of_card(card))]
    lines += [f"Caution: {text}" for text in cautions(run)]
    return "\n".join(filter(None, lines))


def _of_card(card: Card) -> Iterator[str]:
    file = f" Its file is {card.file.path}, {card.file.place}." if card.file else ""
    yield f"{card.heading}.{file}"
    yield from card.sentences if card.is_given else ()
    yield from _as_text(card.findings[0], model_title(card.model))
    yield " ".join(card.about_referrals)
    for table in card.referrals:
        yield from _as_text(table, model_title(card.model))
    yield from (f"Caution: {text}" for text in card.warnings)


def _as_text(table: Table, model: str) -> Iterator[str]:
    """Yield a table without its intervals, and then its footnotes."""
    cells = [
        [entry.text + (f" ({table.marks[entry.note]})" if entry.note else "") for entry in row.entries]
        for row in table.rows
    ]
    frame = pd.DataFrame(cells, [row.label for row in table.rows], list(table.columns))
    yield f"{table.title} ({model})"
    yield frame.to_string(line_width=120)
    yield from (f"({mark}) {capital(note)}." for note, mark in table.marks.items())
