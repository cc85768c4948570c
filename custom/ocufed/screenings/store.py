"""The home's screenings, in one SQLite file that the app and the command line can share."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ocufed.errors import OcufedError
from ocufed.screenings.records import BY_URGENCY, Day, DrawnBox, Reading, ScreenedPatient
from ocufed.stored.home import Home
from site_data_prep.digests import digest, exact_digest

FORMAT_VERSION = 1
_PATIENCE_SECONDS = 60
# A number is never used twice, so a page that was left open cannot come to show another patient.
_TABLES = (
    "TABLE days (number INTEGER PRIMARY KEY AUTOINCREMENT, record)",
    "TABLE patients (number INTEGER PRIMARY KEY AUTOINCREMENT, day, exact_id, id, urgency, position, "
    "is_graded, has_verdicts, record, UNIQUE (day, exact_id))",
    "INDEX worklist ON patients (day, urgency, position, is_graded)",
    "INDEX by_id ON patients (id)",
    # The patients' photographs that could be read. Blank and damaged files are alike whoever's they are.
    "TABLE pictures (patient, mark, PRIMARY KEY (patient, mark))",
    "INDEX by_mark ON pictures (mark)",
    "TABLE readings (day, mark, box, record, fingerprint, PRIMARY KEY (day, mark, box))",
    "TABLE boxes (day, mark, record, PRIMARY KEY (day, mark))",
    # Digests alone.
    "TABLE withdrawn (day, id, mark, PRIMARY KEY (day, id, mark))",
)

Record = TypeVar("Record", bound=BaseModel)
ReadingKey = tuple[str, str]
"""A photograph's mark, and its drawn box as text or else ""."""


class NotScreened(OcufedError):
    """The home has no such day or patient."""


class Count(NamedTuple):
    patients: int
    graded: int


def reading_key(mark: str, box: DrawnBox | None) -> ReadingKey:
    return mark, box.model_dump_json() if box else ""


def screenings_folder(home: Home) -> Path:
    return home.records / "screenings"


def has_screenings(home: Home) -> bool:
    return _file(home).is_file()


def _file(home: Home) -> Path:
    return screenings_folder(home) / "screenings.sqlite"


@contextmanager
def reading(home: Home) -> Iterator["Store"]:
    """Yield the store as it is at one moment."""
    with _transaction(home, "DEFERRED") as store:
        yield store


@contextmanager
def changing(home: Home) -> Iterator["Store"]:
    """Yield the store, which nobody else can change meanwhile. An error undoes every change."""
    with _transaction(home, "IMMEDIATE") as store:
        yield store


def read_day(home: Home, number: int) -> Day:
    with reading(home) as store:
        return store.day(number)


@contextmanager
def _transaction(home: Home, kind: str) -> Iterator["Store"]:
    path = _file(home)
    path.parent.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(path, _PATIENCE_SECONDS, isolation_level=None)) as database:
            # Otherwise a withdrawn patient would stay in the file's free pages.
            database.execute("PRAGMA secure_delete = ON")
            _settle_format(database, path)
            with database:
                database.execute(f"BEGIN {kind}")
                yield Store(database)
    except sqlite3.OperationalError as error:
        raise OcufedError(f"{path} cannot be used: {error}. Nothing was changed.") from None
    except sqlite3.DatabaseError:
        raise OcufedError(f"{path} is damaged. Restore it from a backup.") from None


def _settle_format(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise OcufedError(f"{path} was written by a newer Ocufed. Install that one.")
    if not version:
        tables = "".join(f"CREATE {each.replace(' ', ' IF NOT EXISTS ', 1)};" for each in _TABLES)
        database.executescript(f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")


def _dump(record: BaseModel) -> str:
    # Not pydantic's own JSON, which refuses a file's name that is not UTF-8.
    return json.dumps(
        record.model_dump(),
        default=lambda each: str(each) if isinstance(each, Path) else to_jsonable_python(each),
    )


def _load(kind: type[Record], text: str, **more: object) -> Record:
    return kind.model_validate(json.loads(text) | more)


class Store:
    """The screenings, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    # Days.

    def days(self) -> list[Day]:
        """Return every day, the latest first."""
        rows = self._rows("SELECT number, record FROM days ORDER BY number DESC")
        return [_load(Day, record, number=number) for number, record in rows]

    def day(self, number: int) -> Day:
        for (record,) in self._rows("SELECT record FROM days WHERE number = ?", number):
            return _load(Day, record, number=number)
        raise NotScreened(f"There is no screening number {number}.")

    def put_day(self, day: Day) -> Day:
        """Store the day, and return it with its number."""
        rows = self._rows("REPLACE INTO days VALUES (?, ?) RETURNING number", day.number or None, _dump(day))
        return day.model_copy(update={"number": rows[0][0]})

    def delete_day(self, number: int) -> None:
        self._rows(
            "DELETE FROM pictures WHERE patient IN (SELECT number FROM patients WHERE day = ?)", number
        )
        for table in ("patients", "readings", "boxes"):
            self._rows(f"DELETE FROM {table} WHERE day = ?", number)
        self._rows("DELETE FROM days WHERE number = ?", number)

    # Patients.

    def _patients(self, condition: str, *values: object) -> list[ScreenedPatient]:
        rows = self._rows(f"SELECT number, record FROM patients WHERE {condition}", *values)
        return [_load(ScreenedPatient, record, number=number) for number, record in rows]

    def patient(self, number: int) -> ScreenedPatient:
        for patient in self._patients("number = ?", number):
            return patient
        raise NotScreened("This patient is no longer in the screening.")

    def patient_called(self, day: int, id_: str) -> ScreenedPatient | None:
        """Return the day's patient with exactly this id, if there is one."""
        return next(iter(self._patients("day = ? AND exact_id = ?", day, exact_digest(id_))), None)

    def worklist(self, day: int, rows: slice = slice(0, None)) -> list[ScreenedPatient]:
        """Return these rows of the day's patients, the most urgent first."""
        count = -1 if rows.stop is None else rows.stop - rows.start
        return self._patients("day = ? ORDER BY urgency, position LIMIT ? OFFSET ?", day, count, rows.start)

    def order(self, day: int) -> dict[int, bool]:
        """Return the patients' numbers in the worklist's order, each with whether a verdict stands."""
        query = "SELECT number, is_graded FROM patients WHERE day = ? ORDER BY urgency, position"
        return dict(self._rows(query, day))

    def counts(self, day: int) -> dict[str, Count]:
        """Return how many patients have each outcome that occurs, the most urgent first."""
        query = "SELECT urgency, count(*), sum(is_graded) FROM patients WHERE day = ? GROUP BY 1 ORDER BY 1"
        return {BY_URGENCY[urgency]: Count(*count) for urgency, *count in self._rows(query, day)}

    def has_verdicts(self, day: int) -> bool:
        return bool(self._rows("SELECT 1 FROM patients WHERE day = ? AND has_verdicts LIMIT 1", day))

    def patients_with(self, ids: Iterable[str] = (), marks: Iterable[str] = ()) -> list[ScreenedPatient]:
        """Return, of every day, those with one of these ids in any spelling, or of these photographs."""
        listed = "(SELECT value FROM json_each(?))"
        return self._patients(
            f"id IN {listed} OR number IN (SELECT patient FROM pictures WHERE mark IN {listed}) ORDER BY 1",
            json.dumps([digest(each) for each in ids]),
            json.dumps(list(marks)),
        )

    def put_patient(self, patient: ScreenedPatient) -> None:
        id_ = patient.said.patient
        ((number,),) = self._rows(
            "REPLACE INTO patients VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
            *(patient.number or None, patient.day, exact_digest(id_), digest(id_)),
            *(BY_URGENCY.index(patient.outcome), patient.position),
            *(bool(patient.verdict), bool(patient.verdicts), _dump(patient)),
        )
        graded = {mark for verdict in patient.verdicts for mark in verdict.labels}
        readable = (each for each in patient.said.photographs if each.scores or not each.reading)
        self._rows("DELETE FROM pictures WHERE patient = ?", number)
        for mark in graded.union(each.mark for each in readable) - {""}:
            self._rows("INSERT INTO pictures VALUES (?, ?)", number, mark)

    def pictures_of(self, patient: int) -> set[str]:
        """Return the marks of the patient's readable photographs, and of earlier ones that were labelled."""
        return {mark for (mark,) in self._rows("SELECT mark FROM pictures WHERE patient = ?", patient)}

    def delete_patient(self, number: int) -> None:
        self._rows("DELETE FROM pictures WHERE patient = ?", number)
        self._rows("DELETE FROM patients WHERE number = ?", number)

    # Photographs.

    def readings(self, day: int) -> dict[ReadingKey, Reading]:
        rows = self._rows("SELECT mark, box, record FROM readings WHERE day = ?", day)
        return {(mark, box): _load(Reading, record) for mark, box, record in rows}

    def fingerprints(self, day: int) -> dict[ReadingKey, bytes]:
        query = "SELECT mark, box, fingerprint FROM readings WHERE day = ? AND fingerprint IS NOT NULL"
        return {(mark, box): fingerprint for mark, box, fingerprint in self._rows(query, day)}

    def put_reading(self, day: int, key: ReadingKey, found: Reading, fingerprint: bytes | None) -> None:
        self._rows("REPLACE INTO readings VALUES (?, ?, ?, ?, ?)", day, *key, _dump(found), fingerprint)

    def boxes(self, day: int) -> dict[str, DrawnBox]:
        """Return the day's drawn boxes, by their photographs' marks."""
        rows = self._rows("SELECT mark, record FROM boxes WHERE day = ?", day)
        return {mark: _load(DrawnBox, record) for mark, record in rows}

    def put_box(self, day: int, mark: str, box: DrawnBox | None) -> None:
        self._rows("DELETE FROM boxes WHERE day = ? AND mark = ?", day, mark)
        if box:
            self._rows("INSERT INTO boxes VALUES (?, ?, ?)", day, mark, _dump(box))

    def forget_photographs(self, day: int, marks: Iterable[str]) -> None:
        for mark in marks:
            for table in ("readings", "boxes"):
                self._rows(f"DELETE FROM {table} WHERE day = ? AND mark = ?", day, mark)

    # Withdrawals.

    def withdrawn(self) -> list[tuple[int, str, str]]:
        """Return a day, the digest of an id, and a photograph's mark or "", for all who have withdrawn."""
        return self._rows("SELECT day, id, mark FROM withdrawn")

    def put_withdrawn(self, day: int, id_: str, marks: Iterable[str]) -> None:
        for mark in ("", *marks):
            self._rows("REPLACE INTO withdrawn VALUES (?, ?, ?)", day, digest(id_), mark)
