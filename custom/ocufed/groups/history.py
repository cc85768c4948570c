"""A site's memory of what its studies released: over which photographs each count and each sum was taken.

It stays at the site. It holds digests in place of names and ids, and no label or other value of a patient.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ocufed.errors import OcufedError
from ocufed.groups.register import Count, EarlierCounts
from ocufed.groups.search import Bools, Ints
from ocufed.stored.checkpoints import write_durably
from ocufed.study.policy import SiteSettings
from ocufed.study.records import Cover
from site_data_prep.uses import USES_FOLDER, make_uses_folder

RECORD_FILE, HISTORY_FOLDER = "released.json", "released"


class Photograph(NamedTuple):
    """The digests by which a photograph is known again."""

    crop: str
    name: str
    """Of its patient's id and its file's name. It serves once the site was prepared in another way."""
    patient: str


class StoredCount(BaseModel, frozen=True):
    members: str
    """A bit for each of the record's photographs, in hexadecimal."""
    of_patients: bool
    drawn: bool
    main: bool


class SumName(NamedTuple):
    """Which of a head's sums is meant. At every site, the same name is part of the same masked sum."""

    design: str
    fold: int
    target: int
    """The class, as a row of the head."""


class Released(BaseModel):
    """What one run released at one site."""

    format_version: Literal[1] = 1
    identity: str
    study: str
    terms: str
    """The digest of the study."""
    began: str
    min_cell: int
    manifest: str
    """A digest of the site's manifest."""
    design: str
    """A digest of all that decides the classes and the splits."""
    photographs: list[Photograph]
    """The labelled ones."""
    splits: dict[str, list[str]]
    """By patient, the split in each fold."""
    held_back: list[str]
    set_aside: list[str] = []
    """Patients who were not tested, because a model had seen them. Later studies decide that afresh."""
    inherited: bool = False
    """Whether a release without this record began the run, which then goes on as it began."""
    counts: list[StoredCount] = []
    sums: list[tuple[SumName, str]] = []
    """Each of a head's sums of features, with its photographs as bits."""
    covers: dict[str, list[Cover]] = {}
    """Each site whose sums were added to these."""

    def with_counts(self, counts: Iterable[Count]) -> "Released":
        new = (
            StoredCount(
                members=as_bits(each.members), of_patients=each.of_patients, drawn=each.drawn, main=each.main
            )
            for each in counts
        )
        return self.model_copy(update={"counts": list(dict.fromkeys([*self.counts, *new]))})


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def photographs_of(cases: pd.DataFrame) -> list[Photograph]:
    """Return the digests of a manifest's rows. Identical photographs share a crop, and are numbered."""
    copies = cases.groupby("image").cumcount()
    return [
        Photograph(digest(Path(image).name, copy), digest(patient, source), digest(patient))
        for image, copy, patient, source in zip(
            cases["image"], copies, cases["patient"], cases["source"], strict=True
        )
    ]


def as_bits(members: Bools) -> str:
    return np.packbits(members).tobytes().hex()


@dataclass(frozen=True)
class Archive:
    """Where a site keeps its records. Each run's own folder has a copy of its record."""

    folder: Path
    runs: Path | None = None
    """At a hospital, the folder of its runs."""

    @classmethod
    def of(cls, settings: SiteSettings) -> "Archive":
        """Return a hospital's archive, which lies with its ledger, or else that of a simulation."""
        if settings.simulation or not settings.ledger:
            return cls.of_simulations(settings.folder)
        return cls(settings.ledger / HISTORY_FOLDER, settings.output)

    @classmethod
    def of_simulations(cls, site: Path) -> "Archive":
        return cls(site / USES_FOLDER / HISTORY_FOLDER)

    def read(self, manifest: str, design: str) -> list[Released]:
        """Return the records that bear on a study of this manifest and design, the oldest first.

        A simulation releases only its report and models, and is often repeated with other seeds. So it heeds
        earlier ones only once the site has changed, and then not their sums over other splits.
        """
        paths = list(self.folder.glob("*.json"))
        if self.runs:
            paths += self.runs.glob(f"*/{RECORD_FILE}")
        elif all(path.name.startswith(manifest) for path in paths):
            return []
        records = []
        for record in {each.identity: each for each in map(read_record, paths)}.values():
            if record.design != design:
                record.counts = [each for each in record.counts if not each.drawn]
                record.sums = [each for each in record.sums if self.runs or each[0].design != record.design]
            records.append(record)
        return sorted(records, key=lambda record: (record.began, record.identity))

    def write(self, record: Released, run: Path) -> None:
        """Store the record here and in the run's folder. A simulation goes on if the site is read-only."""
        text = record.model_dump_json().encode()
        try:
            if not self.runs:
                make_uses_folder(self.folder.parents[1])
            write_durably(self.folder / f"{record.manifest}-{record.identity}.json", text)
        except OSError:
            if self.runs:
                raise
        write_durably(run / RECORD_FILE, text)


def read_record(path: Path) -> Released:
    try:
        return Released.model_validate_json(path.read_bytes())
    except ValueError:
        raise OcufedError(
            f"{path} records what an earlier study released, and is damaged. Restore it from a backup, or "
            f"from {RECORD_FILE} in that run's folder."
        ) from None


class History:
    """Earlier records, laid over today's photographs. Those that are no longer there come after today's."""

    def __init__(self, today: Sequence[Photograph], records: Sequence[Released]) -> None:
        known = list(today)
        self._columns: dict[str, Ints] = {}
        self.records: list[Released] = []
        for record in records:
            if (columns := _find(record.photographs, known)) is not None:
                self._columns[record.identity] = columns
                self.records.append(record)
        self.patient: Ints = pd.factorize(np.array([each.patient for each in known]))[0]
        """Each photograph's patient. Today's patients have the lowest numbers."""

    def columns(self, record: Released) -> Ints:
        """Return where each of a record's photographs stands among all that are known."""
        return self._columns[record.identity]

    def members(self, record: Released, bits: str) -> Bools:
        """Return, for every known photograph, whether it is among a record's `bits`."""
        columns, members = self.columns(record), np.zeros(len(self.patient), dtype=bool)
        members[columns] = np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8), count=len(columns))
        return members

    def counts(self) -> EarlierCounts:
        counts = [
            Count(self.members(record, each.members), each.of_patients, each.drawn, each.main)
            for record in self.records
            for each in record.counts
        ]
        lowest = min((record.min_cell for record in self.records if record.counts), default=1)
        return EarlierCounts(self.patient, counts, lowest)


def _find(earlier: Sequence[Photograph], known: list[Photograph]) -> Ints | None:
    """Return where each earlier photograph stands in `known`, to which those that it lacks are added.

    The result is None if they have no photograph in common, as with another of the hospital's site folders.
    """
    for key in ("crop", "name"):
        place = {getattr(each, key): position for position, each in enumerate(known)}
        if any(getattr(each, key) in place for each in earlier):
            for each in earlier:
                if place.setdefault(getattr(each, key), len(known)) == len(known):
                    known.append(each)
            return np.array([place[getattr(each, key)] for each in earlier])
    return None
