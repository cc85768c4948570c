"""The privacy ledger of release 0.2.0, which lay in the site's `output` and made itself on first use."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from ocufed.errors import OcufedError

Rows = list[tuple[Any, ...]]


def earlier_ledger(output: Path) -> Path | None:
    """Return the ledger that release 0.2.0 left in `output`, if there is one."""
    path = output / "privacy-ledger.sqlite"
    return path if path.exists() else None


def read_earlier_ledger(path: Path, whole_noise: bool) -> tuple[Rows, Rows]:
    """Return its runs and its answers, as rows of today's tables.

    Unless its policy said `whole_noise`, a site then shared the noise of a masked round with any peers.
    """
    try:
        with closing(sqlite3.connect(path)) as ledger:
            runs = ledger.execute("SELECT run, study, digest, epsilon, delta, split_key, charged FROM runs")
            answers = ledger.execute(
                "SELECT run, question, answer, ? AND question LIKE 'step %' FROM answers", [not whole_noise]
            )
            return runs.fetchall(), answers.fetchall()
    except sqlite3.Error as error:
        raise OcufedError(f"The earlier ledger {path} is empty or damaged ({error}). Restore it.") from None
