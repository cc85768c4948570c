"""What has been prepared so far, so that a run continues where the last one stopped."""

import hashlib
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from site_data_prep.digests import digest
from site_data_prep.errors import PrepError
from site_data_prep.image_record import ImageRecord

JOURNAL_FILE = "journal.sqlite"
_RECORD = TypeAdapter(ImageRecord)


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
    """A record and a fingerprint for each source, under a key that holds all that they depend on."""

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
                CREATE TABLE IF NOT EXISTS crops
                    (image TEXT PRIMARY KEY, source TEXT, patient TEXT, sha256 TEXT);
                CREATE INDEX IF NOT EXISTS crops_by_source ON crops (source);
                COMMIT;
                """
            )
        except sqlite3.DatabaseError as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise PrepError(f"Another `ocufed prepare` is writing {site}. Wait until it ends.") from None
            if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise
            raise PrepError(
                f"{path} cannot be used ({error}). Delete it and run the command again."
            ) from None

    def record(self, source: str, key: str) -> ImageRecord | None:
        query = "SELECT outcome FROM done WHERE source = ? AND key = ?"
        row = self._database.execute(query, (os.fsencode(source), key)).fetchone()
        return _RECORD.validate_json(row[0]) if row else None

    def fingerprint(self, source: str) -> np.ndarray:
        query = "SELECT fingerprint FROM done WHERE source = ?"
        return np.frombuffer(self._database.execute(query, (os.fsencode(source),)).fetchone()[0], np.uint8)

    def store(self, source: str, key: str, record: ImageRecord, fingerprint: bytes) -> None:
        row = (os.fsencode(source), key, _RECORD.dump_json(record), fingerprint)
        self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?, ?)", row)

    def records(self) -> dict[str, ImageRecord]:
        rows = self._database.execute("SELECT source, outcome FROM done")
        return {os.fsdecode(source): _RECORD.validate_json(row) for source, row in rows}

    def note_crops(self, site: Path, manifest: pd.DataFrame) -> None:
        """Cached features are named after a crop's content, and outlast the crop. A withdrawal needs both."""
        known = {image for (image,) in self._database.execute("SELECT image FROM crops")}
        with self._database:
            self._database.execute("BEGIN")
            for image, source, patient in manifest[["image", "source", "patient"]].to_numpy():
                path, whose = site / image, (digest(patient), digest(source))
                if path.name not in known and path.is_file():
                    row = (*whose, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
                    self._database.execute(
                        "INSERT INTO crops (patient, source, image, sha256) VALUES (?, ?, ?, ?)", row
                    )
                self._database.execute(
                    "UPDATE crops SET patient = ? WHERE source = ? AND patient != ?", (*whose, whose[0])
                )

    def knows_crops(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM crops LIMIT 1").fetchone())

    def crops_of(self, patients: set[str], sources: set[str]) -> list[tuple[str, str, str]]:
        """For these digests, the name, the source's digest and the SHA-256 of every crop there has been."""
        rows = self._database.execute("SELECT image, source, sha256, patient FROM crops")
        return [row[:3] for row in rows if row[3] in patients or row[1] in sources]

    def erase(self, crops: set[str]) -> None:
        """Forget these crops, and leave nothing of any deleted row in free pages or in the log."""
        self._database.executemany("DELETE FROM crops WHERE image = ?", [(image,) for image in crops])
        self._database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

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
