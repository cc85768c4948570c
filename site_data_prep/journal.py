"""What has been prepared so far, so that a run continues where the last one stopped."""

import hashlib
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from site_data_prep.digests import digest, exact_digest
from site_data_prep.errors import PrepError
from site_data_prep.image_record import ImageRecord

JOURNAL_FILE = "journal.sqlite"
_RECORD = TypeAdapter(ImageRecord)


def stored_fingerprints(site: Path) -> dict[str, np.ndarray]:
    """Return a finished site's fingerprints by source, or none if it has no sound journal."""
    try:
        with closing(_open_to_read(site)) as database:
            rows = database.execute("SELECT source, fingerprint FROM done").fetchall()
    except sqlite3.DatabaseError:
        return {}
    return {os.fsdecode(source): np.frombuffer(print_, np.uint8) for source, print_ in rows if print_}


def stored_marks(site: Path) -> dict[str, str]:
    """Return the content marks of a finished site's originals by source, as far as its journal has them."""
    try:
        with closing(_open_to_read(site)) as database:
            rows = database.execute("SELECT source, outcome FROM done").fetchall()
    except sqlite3.DatabaseError:
        return {}
    return {os.fsdecode(source): _RECORD.validate_json(outcome).mark for source, outcome in rows}


def stored_crops(site: Path) -> "list[StoredCrop]":
    """Return every image that has been in a finished site's manifest, or none if it has no sound journal."""
    try:
        with closing(_open_to_read(site)) as database:
            return _crops(database)
    except sqlite3.DatabaseError:
        return []


def stored_origin(site: Path) -> Path | None:
    """Return the folder from which a finished site's photographs came, or None if it has no sound journal."""
    try:
        with closing(_open_to_read(site)) as database:
            return _origin(database)
    except sqlite3.DatabaseError:
        return None


def _origin(database: sqlite3.Connection) -> Path | None:
    row = database.execute("SELECT folder FROM origin").fetchone()
    return Path(os.fsdecode(row[0])) if row else None


def _open_to_read(site: Path) -> sqlite3.Connection:
    """Open the journal without writing anything, so that the site may be read-only."""
    return sqlite3.connect(f"{(site / JOURNAL_FILE).resolve().as_uri()}?mode=ro&immutable=1", uri=True)


class StoredCrop(NamedTuple):
    """An image that has been in the manifest. Cached features and runs outlast it, and know it by hash."""

    name: str
    sha256: str
    # Digests of its source's path and of its patient's id.
    source: str
    patient: str
    # Its source's content mark. Empty if it was noted by release 0.2.0.
    mark: str


def _crops(database: sqlite3.Connection) -> list[StoredCrop]:
    query = "SELECT 1 FROM sqlite_master WHERE name = 'crops'"
    if not database.execute(query).fetchone():  # A read-only journal of release 0.1.0.
        return []
    rows = database.execute("SELECT image, sha256, source, patient FROM crops")
    return [
        StoredCrop(name, sha256, source, patient, mark)
        for name, sha256, photograph, patient in rows
        for source, _, mark in [photograph.partition(" ")]
    ]


class Journal:
    """Stores each source's record and fingerprint, under a key made of its file's stamp and the settings."""

    def __init__(self, site: Path) -> None:
        path = site / JOURNAL_FILE
        if path.exists() and not (os.access(site, os.W_OK) and os.access(path, os.W_OK)):
            self._database = _open_to_read(site)
            return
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

    def note_crops(self, site: Path, manifest: pd.DataFrame, records: dict[str, ImageRecord]) -> None:
        """Note whose each image of the manifest is, so that a withdrawal can trace it after it is replaced.

        A photograph's earlier crops follow it if its id is corrected, but not if its file is replaced.
        """
        known, paths = {crop.name: crop for crop in self.crops()}, set(manifest["source"])
        with self._database:
            self._database.execute("BEGIN")
            for image, source, patient in manifest[["image", "source", "patient"]].to_numpy():
                path, mark = site / image, records[source].mark if source in records else ""
                photograph = f"{exact_digest(source)} {mark}"
                # A patient without an id is named by a path, in which case matters.
                whose = exact_digest(patient) if patient in paths else digest(patient)
                earlier = known.get(path.name)
                if earlier and (f"{earlier.source} {earlier.mark}", earlier.patient) == (photograph, whose):
                    continue
                if earlier or path.is_file():
                    sha256 = earlier.sha256 if earlier else hashlib.sha256(path.read_bytes()).hexdigest()
                    self._database.execute(
                        "INSERT OR REPLACE INTO crops (image, source, patient, sha256) VALUES (?, ?, ?, ?)",
                        (path.name, photograph, whose, sha256),
                    )
                self._database.execute("UPDATE crops SET patient = ? WHERE source = ?", (whose, photograph))

    def crops(self) -> list[StoredCrop]:
        """Return every image that has been in the manifest, but for those of withdrawn patients."""
        return _crops(self._database)

    def erase(self, crops: set[str]) -> None:
        """Forget these crops, and leave nothing of any deleted row in free pages or in the log."""
        self._database.executemany("DELETE FROM crops WHERE image = ?", [(image,) for image in crops])
        self._database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def origin(self) -> Path | None:
        """Return the folder from which the photographs last came."""
        return _origin(self._database)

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
