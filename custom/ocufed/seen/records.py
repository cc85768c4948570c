"""A site's records of whom it put into each study and adaptation. They never leave the hospital.

A record is written in several places, so that it outlasts any one: in the site folder, with a kit's ledger,
and in the user's own settings folder. The last two serve a site that was prepared again in a new folder.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
from click import get_app_dir
from pydantic import BaseModel

from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.seen.photographs import Trace, traces_of
from ocufed.study.policy import SiteSettings
from ocufed.study.records import Lesson
from site_data_prep.files import write_atomically
from site_data_prep.uses import USES_FOLDER, make_uses_folder, read_uses

SEEN_FOLDER, SUFFIX = "seen", ".seen"


class Taught(BaseModel):
    """Whom one site put into one study or adaptation."""

    format_version: Literal[1] = 1
    site: str
    """The site's name at the time."""
    photographs: list[Trace]
    unlabelled: list[str] = []
    """The patients who had no label, and so could only pretrain."""
    untouched: list[list[str]] = []
    """By fold: the patients who neither trained nor validated in it."""

    @classmethod
    def of(cls, data: SiteData, site: str, folds: int = 0) -> "Taught":
        """Return the record of these data. Without `folds`, every patient counts as seen."""
        traces = traces_of(data.folder, data.manifest)
        keys = pd.Series([trace.patient for trace in traces], data.rows.index)

        def all_but(rows: pd.Series) -> list[str]:
            return sorted(set(keys) - set(keys[rows]))

        learning = (data.split_of_row(fold).isin(["train", "validation"]) for fold in range(folds))
        return cls(
            site=site,
            photographs=traces,
            unlabelled=all_but(data.is_labelled),
            untouched=[all_but(rows) for rows in learning],
        )

    def seen_in(self, lesson: Lesson) -> set[str]:
        """Return the patients from whom a model with this lesson has learned, as `Trace.patient`."""
        seen = {trace.patient for trace in self.photographs}
        if lesson.fold is not None and 0 <= lesson.fold < len(self.untouched):
            seen -= set(self.untouched[lesson.fold])
        return seen if lesson.pretrained else seen - set(self.unlabelled)


@dataclass(frozen=True)
class Memory:
    """The places in which one site's records lie."""

    site: Path
    ledger: Path | None = None
    """At a hospital, the folder of its ledger."""
    runs: tuple[tuple[str, Path], ...] = ()
    """Folders that runs have at a site, each after that site's name. They stand in for older records."""

    @classmethod
    def of(cls, settings: SiteSettings, name: str) -> "Memory":
        """Return the memory of the site with these settings and this name."""
        if settings.simulation:
            return cls(settings.folder, runs=tuple((run.name, run) for run in settings.simulation.earlier))
        return cls(settings.folder, settings.ledger, tuple((name, run) for run in settings.output.glob("*/")))

    def write(self, mark: str, record: Taught) -> bool:
        """Store the record wherever that is possible, and return whether it was possible anywhere."""
        text, stored = record.model_dump_json().encode(), False
        name = f"{mark}-{hashlib.sha256(text).hexdigest()[:16]}{SUFFIX}"
        with suppress(OSError):
            make_uses_folder(self.site)
            # A kit keeps its own files private, and whoever validates a model must be able to read this one.
            write_atomically(self.site / USES_FOLDER / name, text, sync=True, mode=0o644)
            stored = True
        for folder in filter(None, [self.ledger, _users_folder()]):
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / SEEN_FOLDER).mkdir(mode=0o700, exist_ok=True)
                write_atomically(folder / SEEN_FOLDER / name, text, sync=True)
                stored = True
        return stored

    def read(self, mark: str) -> Iterator[tuple[Taught, bool]]:
        """Yield each record with this mark, and whether it is known to be this hospital's own."""
        copies: dict[str, list[tuple[Path, bool]]] = {}
        for folder, is_own in self._folders():
            with suppress(OSError):
                for path in sorted(folder.glob(f"{mark}-*{SUFFIX}")):
                    copies.setdefault(path.name, []).append((path, is_own))
        for found in copies.values():
            yield _first_sound([path for path, _ in found]), any(is_own for _, is_own in found)

    def _folders(self) -> Iterator[tuple[Path, bool]]:
        yield self.site / USES_FOLDER, True
        for use in read_uses(self.site, set())[0]:
            if use.kind in ("part", "whole"):
                yield Path(use.place, USES_FOLDER), False
        if self.ledger:
            yield self.ledger / SEEN_FOLDER, True
        yield _users_folder() / SEEN_FOLDER, False


def _users_folder() -> Path:
    return Path(get_app_dir("ocufed"))


def _first_sound(copies: list[Path]) -> Taught:
    for path in copies:
        with suppress(OSError, ValueError):
            return Taught.model_validate_json(path.read_bytes())
    raise OcufedError(
        f"{copies[0]} records whom a model has seen, and is damaged or cannot be read. Restore it from a "
        "backup."
    )
