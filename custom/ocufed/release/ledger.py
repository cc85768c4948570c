"""The site's ledger of privacy spent. It outlives runs and kits. No job can make one or refund it."""

import hashlib
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from ocufed.messages import Refusal, TaskId
from ocufed.release.ledger_file import (
    ledger_path,
    lost_runs,
    read_summary,
    summarise,
    transaction,
    write_summary,
)
from ocufed.stored.upgrades.ledgers import earlier_ledger
from ocufed.study.policy import SiteSettings
from ocufed.study.schema import Study

# A server that resumes on another processor asks the same questions, but for their last digits.
_SAME_WITHIN = 1e-5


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


def sketch_of(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return two numbers for each array, its norm and one projection, by which another array is told from it.

    A server that forges a match gains only the answer that it has had already.
    """
    with np.errstate(all="ignore"):
        flat = (np.ravel(array).astype(np.float64) for array in arrays)
        pairs = [(np.linalg.norm(each), each @ np.sin(np.arange(1, each.size + 1))) for each in flat]
    return np.nan_to_num(np.reshape(pairs, (-1, 2))).clip(-1e300, 1e300)


class Ledger:
    """Every method refuses a ledger that is missing, damaged, or older than the site's last use of it."""

    def __init__(self, settings: SiteSettings) -> None:
        self.path = ledger_path(settings)
        self._output, self._total = settings.output, settings.policy.total_epsilon

    def charges(self) -> list[Charge]:
        with self._transaction() as ledger:
            return _charges(ledger)

    def overspending(self, study: Study, run: str = "") -> str | None:
        """Return why the study cannot be paid for, or None. A run that has paid does not pay again."""
        return self._overspending(self.charges(), study, run)

    def open_run(self, study: Study, run: str, begun: bool = False) -> bytes:
        """Return the secret by which the run's patients are split. Nothing is charged yet.

        A run that has `begun` at this site gets no new secret, under which its test patients could train.
        """
        privacy, digest = study.privacy, study_digest(study)
        with self._transaction() as ledger:
            self._require_funds(ledger, study, run)
            if not begun:
                new = run, study.name, digest, privacy.epsilon, privacy.delta, secrets.token_bytes(32)
                ledger.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, NULL)", new)
            row = ledger.execute("SELECT digest, split_key FROM runs WHERE run = ?", [run]).fetchone()
        known, key = row or (None, None)
        if key is None:
            raise Refusal("ledger", f"{self.path} has lost the run {run}, which cannot resume. Start afresh.")
        if known != digest:
            raise Refusal("budget", f"The run {run} is in the ledger for another study.")
        return bytes(key)

    def require_same(self, run: str, question: str, sketch: np.ndarray) -> None:
        """Note what a question is about, and refuse it if it was about something else before.

        The stored answer would be wrong for it, and a new one has not been paid for.
        """
        with self._transaction() as ledger:
            row = run, question, sketch.astype("<f8").tobytes()
            ledger.execute("INSERT OR IGNORE INTO questions VALUES (?, ?, ?)", row)
            query = "SELECT sketch FROM questions WHERE run = ? AND question = ?"
            first = np.frombuffer(ledger.execute(query, row[:2]).fetchone()[0], "<f8").reshape(-1, 2)
        if first.shape != sketch.shape or (np.abs(sketch - first) > _SAME_WITHIN * first[:, :1]).any():
            raise Refusal("repeated", f"The server asked '{question}' again, with other numbers.")

    def release(
        self,
        study: Study,
        run: str,
        question: str,
        noised: Callable[[], np.ndarray],
        shared_noise: bool = False,
    ) -> np.ndarray:
        """Return the noised answer, and the same again if asked again. A run's first costs its epsilon.

        `shared_noise` notes that `noised` adds only this site's share of the noise.
        """
        if self.answer(run, question) is None:
            answer, today = np.asarray(noised(), "<f8").tobytes(), datetime.now(UTC).date().isoformat()
            with self._transaction() as ledger:
                self._require_funds(ledger, study, run)
                ledger.execute("UPDATE runs SET charged = ? WHERE run = ? AND charged IS NULL", [today, run])
                row = run, question, answer, shared_noise
                ledger.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", row)
        # This second look also brings the summary up to date, before the answer leaves.
        stored = self.answer(run, question)
        assert stored is not None
        return stored

    def answer(self, run: str, question: str) -> np.ndarray | None:
        with self._transaction() as ledger:
            query = "SELECT answer FROM answers WHERE run = ? AND question = ?"
            row = ledger.execute(query, [run, question]).fetchone()
        return np.frombuffer(row[0], "<f8").copy() if row else None

    def has_shared_noise(self, run: str, question: str) -> bool:
        """Return whether the ledger holds an answer with only this site's share of the noise."""
        with self._transaction() as ledger:
            query = "SELECT 1 FROM answers WHERE run = ? AND question = ? AND shared_noise"
            return ledger.execute(query, [run, question]).fetchone() is not None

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
        """Open a transaction on a ledger that holds all that its summary does, and update the summary."""
        try:
            with transaction(self.path) as ledger:
                found, expected = summarise(ledger), read_summary(self._output)
                if expected is None or earlier_ledger(self._output):
                    raise self._refusal("has not been set up for this kit")
                if lost_runs(found, expected):
                    raise self._refusal("has been emptied, or replaced by an older copy")
                if found != expected:
                    write_summary(self._output, found)
                yield ledger
        except sqlite3.Error as error:
            fault = f"cannot be used ({error})" if self.path.exists() else "is missing"
            raise self._refusal(fault) from None

    def _refusal(self, fault: str) -> Refusal:
        remedy = "Run `ocufed site setup KIT SITE`, which makes a first one, and otherwise says what to do."
        return Refusal("ledger", f"The privacy ledger {self.path} {fault}. {remedy}")


def _charges(ledger: sqlite3.Connection) -> list[Charge]:
    query = "SELECT run, study, epsilon, delta, charged FROM runs WHERE charged IS NOT NULL"
    return [Charge(*row) for row in ledger.execute(query)]
