"""The two files of a privacy ledger: its database, and a summary by which a lost entry is noticed.

The database lies outside the kit, and the summary in the site's `output`. The summary is written after the
database, so a database that lacks something in the summary has been emptied, or replaced by an older copy.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ocufed.messages import Refusal
from ocufed.study.policy import SiteSettings
from site_data_prep.files import write_atomically

LEDGER_FILE, SUMMARY_FILE = "privacy-ledger.sqlite", "privacy-spent.json"
TABLES = (
    "runs (run PRIMARY KEY, study, digest, epsilon, delta, split_key, charged)",
    "answers (run, question, answer, shared_noise, PRIMARY KEY (run, question))",
    "questions (run, question, sketch, PRIMARY KEY (run, question))",
)


class RunSummary(BaseModel):
    study: str
    epsilon: float
    delta: float
    charged: str | None
    """The date of the run's first noised answer."""
    answers: int


Summary = dict[str, RunSummary]
"""By the run's id."""
_SUMMARY = TypeAdapter(Summary)


def ledger_path(settings: SiteSettings) -> Path:
    if settings.ledger is None:
        raise Refusal("ledger", "The site's settings name no folder for the privacy ledger.")
    return settings.ledger / LEDGER_FILE


@contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a transaction that is on disk when it ends. Jobs take turns, and a missing file is not made."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=60)) as ledger, ledger:
        ledger.executescript("PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE;")
        yield ledger


def summarise(ledger: sqlite3.Connection) -> Summary:
    query = """
        SELECT run, study, epsilon, delta, charged, (SELECT count(*) FROM answers WHERE run = runs.run)
        FROM runs ORDER BY rowid
    """
    return {
        run: RunSummary(study=study, epsilon=epsilon, delta=delta, charged=charged, answers=answers)
        for run, study, epsilon, delta, charged, answers in ledger.execute(query)
    }


def lost_runs(found: Summary, expected: Summary) -> list[str]:
    """Return the runs of which the database once held more than it does now."""
    return [
        run
        for run, before in expected.items()
        if run not in found
        or found[run].answers < before.answers
        or (before.charged and not found[run].charged)
    ]


def read_summary(output: Path) -> Summary | None:
    """Return the summary, or None if it is missing or damaged."""
    try:
        return _SUMMARY.validate_json((output / SUMMARY_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_summary(output: Path, summary: Summary) -> None:
    output.mkdir(parents=True, exist_ok=True)
    write_atomically(output / SUMMARY_FILE, _SUMMARY.dump_json(summary, indent=2), sync=True)
