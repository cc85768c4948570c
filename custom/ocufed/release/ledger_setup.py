"""Making a site's privacy ledger. `ocufed site setup` does it, and a simulation for its sites; no job can."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.release.ledger_file import (
    TABLES,
    Summary,
    ledger_path,
    lost_runs,
    read_summary,
    summarise,
    transaction,
    write_summary,
)
from ocufed.stored.upgrades.ledgers import Rows, earlier_ledger, read_earlier_ledger
from ocufed.study.policy import SiteSettings

PRIVATE_RUN = "private-"
"""A private run's folder in `output` is named with this and the run's id."""


def set_up_ledger(settings: SiteSettings, rebuild: bool = False) -> None:
    """Make the ledger if the site has had none, and move an earlier release's into it.

    A ledger that has lost entries is refused. With `rebuild`, it is charged again with all that the summary
    says was spent, and the runs that it lost can never resume.
    """
    path, output = ledger_path(settings), settings.output
    earlier = earlier_ledger(output)
    runs, answers = read_earlier_ledger(earlier, settings.policy.whole_noise) if earlier else ([], [])
    summary, found = read_summary(output), _read(path)
    expected = summary or {}
    if not rebuild:
        _refuse_lost_runs(path, found or {}, expected)
        if summary is None:
            _refuse_unrecorded_runs(path, output, found, runs)

    if found is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size:
            path.replace(path.with_suffix(".damaged"))
        path.touch(mode=0o600)
    with transaction(path) as ledger:
        for table in TABLES:
            ledger.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        ledger.executemany("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", runs)
        ledger.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", answers)
        for run in lost_runs(summarise(ledger), expected):
            lost = expected[run]
            # Without its key for the split, the run is closed.
            row = run, lost.study, lost.epsilon, lost.delta, lost.charged
            ledger.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, NULL, ?, ?, NULL, ?)", row)
    with transaction(path) as ledger:
        write_summary(output, summarise(ledger))
    if earlier:
        earlier.unlink()


def _read(path: Path) -> Summary | None:
    """Return what the database holds, or None if it is missing, empty or damaged."""
    with suppress(sqlite3.Error), transaction(path) as ledger:
        return summarise(ledger)
    if path.exists():
        # A sound database that this user may not open raises here, and is not taken for a damaged one.
        path.open("r+b").close()
    return None


def _refuse_lost_runs(path: Path, found: Summary, expected: Summary) -> None:
    if lost_runs(found, expected):
        spent = sum(run.epsilon for run in expected.values() if run.charged)
        raise OcufedError(
            f"The privacy ledger {path} is missing, damaged or older than this site's last study, when "
            f"epsilon {spent:g} was spent. Restore its newest copy; if it has moved, name its folder under "
            "`ledger` in the site's settings. If it is lost, run `ocufed site setup --rebuild-ledger`: what "
            "was spent stays spent, and the unfinished private runs cannot resume."
        )


def _refuse_unrecorded_runs(path: Path, output: Path, found: Summary | None, earlier: Rows) -> None:
    """Without a summary, refuse an unreadable ledger, or one that lacks a run whose folder is in `output`."""
    begun = {folder.name.removeprefix(PRIVATE_RUN) for folder in output.glob(f"{PRIVATE_RUN}*")}
    known = {*(found or {}), *(run for run, *_ in earlier)}
    if begun - known or (found is None and path.exists()):
        raise OcufedError(
            f"This site has had a privacy ledger, and {path} is missing, damaged or lacks some of its runs. "
            "Restore it. If it is lost, nothing here records what was spent: lower policy.total_epsilon by "
            "that much, and run `ocufed site setup --rebuild-ledger`."
        )
