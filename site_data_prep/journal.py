"""What has been prepared so far, so that a run continues where the last one stopped."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from site_data_prep.errors import PrepError
from site_data_prep.outcome import Outcome

JOURNAL_FILE = "journal.sqlite"
_OUTCOME = TypeAdapter(Outcome)


def stored_fingerprints(site: Path) -> dict[str, np.ndarray]:
    """By source, from a finished site, which may be read-only. Empty if it has no sound journal."""
    try:
        address = f"{(site / JOURNAL_FILE).resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as database:
            rows = database.execute("SELECT source, fingerprint FROM done").fetchall()
    except sqlite3.DatabaseError:
        return {}
    return {os.fsdecode(source): np.frombuffer(print_, np.uint8) for source, print_ in rows if print_}


class Journal:
    """An outcome and a fingerprint for each source, under a key that holds all that they depend on."""

    def __init__(self, site: Path) -> None:
        path = site / JOURNAL_FILE
        self._database = sqlite3.connect(path, isolation_level=None, timeout=0)
        try:
            # The exclusive lock keeps a second run out, and lets the write-ahead log work on a network drive.
            self._database.executescript(
                """
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = ON;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS done
                    (source BLOB PRIMARY KEY, key TEXT, outcome BLOB, fingerprint BLOB);
                CREATE TABLE IF NOT EXISTS origin (folder BLOB);
                COMMIT;
                """
            )
        except sqlite3.DatabaseError as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise PrepError(f"Another `ocufed prepare` is writing {site}. Wait until it ends.") from None
            raise PrepError(
                f"{path} cannot be used ({error}). Delete it and run the command again."
            ) from None

    def outcome(self, source: str, key: str) -> Outcome | None:
        query = "SELECT outcome FROM done WHERE source = ? AND key = ?"
        row = self._database.execute(query, (os.fsencode(source), key)).fetchone()
        return _OUTCOME.validate_json(row[0]) if row else None

    def fingerprint(self, source: str) -> np.ndarray:
        query = "SELECT fingerprint FROM done WHERE source = ?"
        return np.frombuffer(self._database.execute(query, (os.fsencode(source),)).fetchone()[0], np.uint8)

    def record(self, source: str, key: str, outcome: Outcome, fingerprint: bytes) -> None:
        row = (os.fsencode(source), key, _OUTCOME.dump_json(outcome), fingerprint)
        try:
            self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?, ?)", row)
        except sqlite3.OperationalError as error:
            raise PrepError(
                f"The site cannot be written: {error}. Mend that and run the command again."
            ) from None

    def sizes(self) -> dict[str, int]:
        """By source, the bytes that its file had."""
        rows = self._database.execute("SELECT source, outcome FROM done")
        return {os.fsdecode(source): _OUTCOME.validate_json(row).file_size for source, row in rows}

    def origin(self) -> Path | None:
        """The folder from which the photographs last came."""
        row = self._database.execute("SELECT folder FROM origin").fetchone()
        return Path(os.fsdecode(row[0])) if row else None

    def set_origin(self, folder: Path) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO origin (rowid, folder) VALUES (1, ?)", (os.fsencode(folder),)
        )

    def keep_only(self, sources: set[str]) -> None:
        """Forget photographs that are no longer part of the site."""
        rows = self._database.execute("SELECT source FROM done").fetchall()
        gone = [row for row in rows if os.fsdecode(row[0]) not in sources]
        self._database.executemany("DELETE FROM done WHERE source = ?", gone)

    def close(self) -> None:
        self._database.close()
