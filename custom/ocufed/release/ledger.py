"""The site's ledger of privacy spent. It outlives runs and site folders, and no job can change it."""

import hashlib
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from ocufed.messages import Refusal, TaskId
from ocufed.study.policy import SiteSettings
from ocufed.study.schema import Study

LEDGER_FILE = "privacy-ledger.sqlite"
_TABLES = """
CREATE TABLE IF NOT EXISTS runs (run PRIMARY KEY, study, digest, epsilon, delta, split_key, charged);
CREATE TABLE IF NOT EXISTS answers (run, question, answer, PRIMARY KEY (run, question));
"""


@dataclass(frozen=True)
class Charge:
    run: str
    study: str
    epsilon: float
    delta: float
    date: str


def study_digest(study: Study) -> bytes:
    """Return a digest of all that decides what a site releases. Ledgers hold it, so it must not change."""
    return hashlib.sha256(study.model_dump_json(exclude={"federation", "compute"}).encode()).digest()


def question_of_round(task: TaskId) -> str:
    return f"step {task.step}, round {task.round}"


class Ledger:
    def __init__(self, settings: SiteSettings) -> None:
        self._path, self._total = settings.output / LEDGER_FILE, settings.policy.total_epsilon

    def charges(self) -> list[Charge]:
        if not self._path.exists():
            return []
        with self._transaction() as ledger:
            return _charges(ledger)

    def overspending(self, study: Study, run: str = "") -> str | None:
        """Return why the study cannot be paid for, or None. A run that has paid does not pay again."""
        return self._overspending(self.charges(), study, run)

    def open_run(self, study: Study, run: str) -> bytes:
        """Return the secret by which the run's patients are split. Nothing is charged yet."""
        privacy, digest = study.privacy, study_digest(study)
        with self._transaction() as ledger:
            self._require_funds(ledger, study, run)
            new = run, study.name, digest, privacy.epsilon, privacy.delta, secrets.token_bytes(32)
            ledger.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, NULL)", new)
            known, key = ledger.execute("SELECT digest, split_key FROM runs WHERE run = ?", [run]).fetchone()
        if known != digest:
            raise Refusal("budget", f"The run {run} is in the ledger for another study.")
        return bytes(key)

    def release(self, study: Study, run: str, question: str, noised: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the noised answer, and the same again if asked again. A run's first costs its epsilon."""
        if self.answer(run, question) is None:
            answer, today = np.asarray(noised(), "<f8").tobytes(), datetime.now(UTC).date().isoformat()
            with self._transaction() as ledger:
                self._require_funds(ledger, study, run)
                ledger.execute("UPDATE runs SET charged = ? WHERE run = ? AND charged IS NULL", [today, run])
                ledger.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", [run, question, answer])
        stored = self.answer(run, question)
        assert stored is not None
        return stored

    def answer(self, run: str, question: str) -> np.ndarray | None:
        with self._transaction() as ledger:
            query = "SELECT answer FROM answers WHERE run = ? AND question = ?"
            row = ledger.execute(query, [run, question]).fetchone()
        return np.frombuffer(row[0], "<f8").copy() if row else None

    def _require_funds(self, ledger: sqlite3.Connection, study: Study, run: str) -> None:
        if reason := self._overspending(_charges(ledger), study, run):
            raise Refusal("budget", reason)

    def _overspending(self, charges: list[Charge], study: Study, run: str) -> str | None:
        asked, spent = study.privacy.epsilon or 0, sum(each.epsilon for each in charges)
        if (
            self._total is None
            or run in [each.run for each in charges]
            or spent + asked <= self._total + 1e-9
        ):
            return None
        return (
            f"the study costs epsilon {asked:g}, and {spent:g} of policy.total_epsilon {self._total:g} is "
            "spent. Ask for a study that costs less."
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction that is on disk when it ends. Jobs that run at the same time take turns."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as ledger, ledger:
                ledger.executescript(f"PRAGMA synchronous = EXTRA; {_TABLES} BEGIN IMMEDIATE;")
                yield ledger
        except sqlite3.Error as error:
            raise Refusal("ledger", f"{self._path} cannot be used ({error}). Restore it.") from None


def _charges(ledger: sqlite3.Connection) -> list[Charge]:
    query = "SELECT run, study, epsilon, delta, charged FROM runs WHERE charged IS NOT NULL"
    return [Charge(*row) for row in ledger.execute(query)]
