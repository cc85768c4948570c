"""Where to look for a patient: in what their site has recorded, and in what the user names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ocufed.data.usage import model_identity, read_usage
from ocufed.errors import OcufedError
from ocufed.stored.home import Home
from ocufed.study.policy import SiteSettings, read_site_settings, settings_name
from site_data_prep.removal import Removal
from site_data_prep.uses import Use, read_uses


@dataclass(frozen=True)
class Located:
    """A record of a site, and where its place is now."""

    site: Path
    use: Use
    # None if it was not found, or if the user has said that it was deleted.
    place: Path | None
    # Whether the record lists one of the patient's images.
    had_patient: bool
    # The site from which this one was copied, if the record is about that site's use.
    original: Path | None


@dataclass
class Records:
    """The records that may concern a patient, of a site and of its partitions."""

    located: list[Located] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    # The sites from which these were copied.
    originals: set[Path] = field(default_factory=set)

    def add(self, removal: Removal) -> list[Located]:
        """Read and locate the records of one site folder, and return those that were added."""
        site, crops = removal.site, removal.withdrawal.crops.keys()
        uses, unreadable = read_uses(site, removal.known_crops)
        self.unreadable += unreadable
        self.originals.update(filter(None, (use.original(site) for use in uses)))
        found = []
        for use in uses:
            had_patient = not crops.isdisjoint(use.images or ())
            # If the journal was lost, the site can no longer tell whose an old image was.
            is_untraced = use.kind in ("run", "part") and not removal.known_crops.issuperset(use.images or ())
            if had_patient or is_untraced or use.images is None:
                place = None if use.deleted else _locate(site, use)
                found.append(Located(site, use, place, had_patient, None if place else use.original(site)))
        self.located += found
        return found

    def replace(self, record: Located, **changes: Any) -> None:
        """Put a changed copy in the record's place."""
        self.located[self.located.index(record)] = replace(record, **changes)

    def of_kind(self, *kinds: str) -> list[Located]:
        return [each for each in self.located if each.use.kind in kinds]


def _locate(site: Path, use: Use) -> Path | None:
    def is_it(place: Path) -> bool:
        try:
            return _RECOGNISERS[use.kind](place, use)
        except PermissionError:
            # It is there, and searching it will say that it is shut.
            return place == Path(use.place)
        except OSError:
            return False

    # Nothing tells a kit or a folder of features from its neighbours.
    return use.locate(site, is_it, search=use.kind in ("run", "part", "model"))


def is_run(folder: Path, use: Use) -> bool:
    """Whether `folder` holds the recorded run. One of release 0.2.0 has no identity, but its images."""
    usage = read_usage(folder)
    return (
        usage is not None
        and usage.identity == use.identity
        and bool(use.identity or usage.images == use.images)
    )


def is_part(folder: Path, use: Use) -> bool:
    """Whether `folder` is the recorded partition, which has a record of the whole with the same identity."""
    return any(each.kind == "whole" and each.identity == use.identity for each in read_uses(folder, set())[0])


def _is_model(file: Path, use: Use) -> bool:
    return file.suffix == Path(use.place).suffix and file.is_file() and model_identity(file) == use.identity


_RECOGNISERS = {
    "run": is_run,
    "part": is_part,
    "model": _is_model,
    "kit": lambda folder, use: (folder / "local").is_dir(),
    "folder": lambda folder, use: folder.is_dir(),
    "whole": lambda folder, use: folder.is_dir(),
    "home": lambda folder, use: Home(folder).exists(),
}


def kit_settings(kit: Path) -> list[SiteSettings]:
    """Return the settings of a site's kit, which say where it keeps its results."""
    if not (files := sorted((kit / "local").glob(settings_name("*")))):
        raise OcufedError(f"{kit} is no kit of a site. Give the folder that holds `startup` and `local`.")
    return [read_site_settings(path) for path in files]


def files_under(folders: Sequence[Path], shut: list[Path]) -> list[Path]:
    """Return every file under the folders, once. The folders that cannot be opened are added to `shut`."""
    files: set[Path] = set()

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            shut.append(Path(error.filename))

    for folder in set(folders):
        if set(folder.parents).isdisjoint(folders):
            files |= {
                Path(parent, name) for parent, _, names in os.walk(folder, onerror=note) for name in names
            }
    return sorted(files)
