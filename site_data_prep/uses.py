"""Where a site's photographs went: the runs, kits, caches, models and partitions that have used them.

Each use is a file of its own in the site's `uses` folder, so any number of processes can record at once, and
the records travel with a site that is moved or copied. They hold paths and hashes, and never leave the site.
What cannot be recorded in a read-only site is recorded in a folder of the user's own.
"""

import glob
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal

from click import get_app_dir
from pydantic import BaseModel, ValidationError

from site_data_prep.digests import exact_digest
from site_data_prep.files import write_atomically

USES_FOLDER = "uses"
# How many folders above a missing place may have been renamed: enough for runs/RUN/sites/NAME.
_LEVELS_SEARCHED = 4

Kind = Literal["run", "folder", "kit", "model", "part", "whole", "home"]
"""A run's folder at the site; a folder of runs or features; a kit; an adapted model's file; a partition of
this site; the site of which this one is a partition; or the home of an app that shows this site."""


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
    # The user has said that the place no longer exists. What was learned there may still be in use.
    deleted: bool = False

    @property
    def file_name(self) -> str:
        return f"{self.kind}-{exact_digest(f'{self.identity} {self.place}')}.json"

    def original(self, site: Path) -> Path | None:
        """Return the site from which `site` was copied with this record, if that one still exists."""
        first = Path(self.site)
        with suppress(OSError):
            if first != site.resolve() and (first / USES_FOLDER / self.file_name).is_file():
                return first
        return None

    def locate(self, site: Path, is_it: Callable[[Path], bool], search: bool = True) -> Path | None:
        """Return where the place is now, or None. `is_it` recognises it.

        It may have been moved or copied along with the site. With `search`, it or a folder near it may
        also have been renamed, or put into a new folder. A copy of a site has only what was copied with it.
        """
        recorded, is_copy = Path(self.place), self.original(site) is not None
        try:
            beside = (site.resolve() / os.path.relpath(self.place, self.site)).resolve()
        except ValueError:  # They were on different Windows drives.
            beside = recorded
        if is_copy:
            return beside if beside != recorded and is_it(beside) else None
        places = list(dict.fromkeys([beside, recorded]))
        nearby = (other for place in places if search for other in _near(place, site.resolve()))
        return next(filter(is_it, chain(places, nearby)), None)


def _near(place: Path, site: Path) -> Iterator[Path]:
    """Yield the paths that differ from `place` by one renamed or one added folder."""
    for folder in place.parents[:_LEVELS_SEARCHED]:
        first, *rest = map(glob.escape, place.relative_to(folder).parts)
        for parts in (["*", *rest], ["*", first, *rest]):
            with suppress(OSError):
                yield from sorted(folder.glob("/".join(parts)))
        if site.is_relative_to(folder):
            return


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
    """Add a use to the site's records, unless it is there.

    If the site cannot be written, the use is recorded for this user alone, and OSError is raised.
    """
    use = Use(
        kind=kind,
        place=str(place.resolve()),
        site=str(site.resolve()),
        identity=identity,
        study=study,
        images=images,
    )
    try:
        _write(site, use)
    except OSError:
        with suppress(OSError):
            _users_folder(site).mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(_users_folder(site) / use.file_name, use.model_dump_json().encode(), sync=True)
        raise


def amend(site: Path, old: Use, new: Use) -> None:
    """Replace a record, because its place was moved or deleted."""
    _write(site, new)
    (_users_folder(site) / old.file_name).unlink(missing_ok=True)
    if old.file_name != new.file_name:
        (site / USES_FOLDER / old.file_name).unlink(missing_ok=True)


def read_uses(site: Path, crops: set[str]) -> tuple[list[Use], list[Path]]:
    """Return the site's records, and the files among them that cannot be read.

    `crops` names the images that the site has had. By them, the records that this user keeps for the site
    are told from those of an earlier site in the same folder.
    """
    uses, unreadable = {}, []
    for folder in (_users_folder(site), site / USES_FOLDER):
        for path in sorted(folder.glob("*.json")):
            try:
                use = Use.model_validate_json(path.read_bytes())
            except (OSError, ValidationError):
                unreadable.append(path)
                continue
            if folder.parent == site or use.images is None or not crops.isdisjoint(use.images):
                uses[use.file_name] = use
    return list(uses.values()), unreadable


def _write(site: Path, use: Use) -> None:
    path, text = site / USES_FOLDER / use.file_name, use.model_dump_json().encode()
    make_uses_folder(site)
    if not (path.is_file() and path.read_bytes() == text):
        # A kit keeps its own files private, and whoever withdraws a patient must be able to read this one.
        write_atomically(path, text, sync=True, mode=0o644)


def _users_folder(site: Path) -> Path:
    return Path(get_app_dir("ocufed"), USES_FOLDER, exact_digest(str(site.resolve())))
