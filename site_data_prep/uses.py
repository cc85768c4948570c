"""Where a site's photographs went: the runs, kits, caches, models and partitions that have used them.

Each use is a file of its own in the site's `uses` folder, so any number of processes can record at once, and
the records travel with a site that is moved or copied. They hold paths and hashes, and never leave the site.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from site_data_prep.digests import exact_digest
from site_data_prep.files import write_atomically

USES_FOLDER = "uses"

Kind = Literal["run", "folder", "kit", "model", "part", "whole"]
"""A run's folder at the site; a folder of runs or features; a kit; an adapted model's file; a partition of
this site; or the site of which this one is a partition."""


class Use(BaseModel):
    format_version: Literal[1] = 1
    kind: Kind
    place: str
    # The site's own folder at the time. With it, a place is found again that has moved along with the site.
    site: str
    # What tells this run, model or partition from a later one in the same place.
    identity: str = ""
    study: str = ""
    # The names of the site's images that were used. None where that is not known.
    images: list[str] | None = None

    @property
    def file_name(self) -> str:
        return f"{self.kind}-{exact_digest(f'{self.identity} {self.place}')}.json"

    def beside(self, site: Path) -> Path:
        """Return where the place would be if it had been moved or copied together with the site."""
        try:
            return (site.resolve() / os.path.relpath(self.place, self.site)).resolve()
        except ValueError:  # They were on different Windows drives.
            return Path(self.place)


def make_uses_folder(site: Path) -> None:
    """Make the folder of records, to which everyone who may read the site may add.

    A kit's user may only read the rest of the site. The sticky bit keeps users from removing others' records.
    """
    folder = site / USES_FOLDER
    with suppress(FileExistsError):
        folder.mkdir()
        mode = folder.stat().st_mode
        write_where_readable = (mode & (stat.S_IRGRP | stat.S_IROTH)) >> 1
        # A network drive may have no such permissions.
        with suppress(OSError):
            folder.chmod(mode | write_where_readable | stat.S_ISVTX)


def record(
    site: Path,
    kind: Kind,
    place: Path,
    *,
    identity: str = "",
    study: str = "",
    images: list[str] | None = None,
) -> None:
    """Add a use to the site's records, unless it is there. Raises OSError if it cannot be written."""
    use = Use(
        kind=kind,
        place=str(place.resolve()),
        site=str(site.resolve()),
        identity=identity,
        study=study,
        images=images,
    )
    path, text = site / USES_FOLDER / use.file_name, use.model_dump_json().encode()
    make_uses_folder(site)
    if not (path.is_file() and path.read_bytes() == text):
        # A kit keeps its own files private, and whoever withdraws a patient must be able to read this one.
        write_atomically(path, text, sync=True, mode=0o644)


def read_uses(site: Path) -> tuple[list[Use], list[Path]]:
    """Return the site's records, and the files among them that cannot be read."""
    uses, unreadable = [], []
    for path in sorted((site / USES_FOLDER).glob("*.json")):
        try:
            uses.append(Use.model_validate_json(path.read_bytes()))
        except (OSError, ValidationError):
            unreadable.append(path)
    return uses, unreadable


def forget(site: Path, use: Use) -> None:
    """Remove the record of a use that has been recorded again in another place."""
    (site / USES_FOLDER / use.file_name).unlink(missing_ok=True)
