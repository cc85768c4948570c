"""Whether a day's folder still holds what was screened, and the copies of photographs that were labelled."""

import shutil
from enum import StrEnum
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.screenings.records import Day, ScreenedPhotograph, Settings
from ocufed.screenings.store import reading, screenings_folder
from ocufed.stored.home import Home
from site_data_prep.digests import content_mark, exact_digest
from site_data_prep.files import replacing
from site_data_prep.formats.recognition import names_no_photograph
from site_data_prep.listing import is_hidden, list_files


class State(StrEnum):
    FINAL = "final"
    UNFINISHED = "unfinished"
    """Not every file has been accounted for."""
    CHANGED = "changed"
    """Files were added, changed or removed since, or the sheet was."""
    MOVED = "moved"
    """The folder has gone, or holds none of the day's photographs. The decisions stand as they were."""

    @property
    def can_clear(self) -> bool:
        return self in (State.FINAL, State.MOVED)


def signature(settings: Settings) -> str:
    """Return a digest of the names, sizes and times of the sheet and of all that may be a photograph."""
    folder, sheet = settings.folder, settings.options.labels
    files = [
        path for path in list_files(folder) if not (is_hidden(path, folder) or names_no_photograph(path))
    ]
    sheets = list_files(sheet) if sheet and sheet.is_dir() else filter(None, [sheet])
    return exact_digest(repr([_stamp(path) for path in (*files, *sheets)]))


def _stamp(path: Path) -> tuple[str, int, int] | str:
    try:
        found = path.stat()
    except OSError:
        return str(path)
    return str(path), found.st_size, found.st_mtime_ns


def state_of(home: Home, day: Day) -> State:
    """Return how the day stands, after a look at its folder."""
    if not day.accounted_for:
        return State.UNFINISHED
    folder = day.settings.folder
    if not folder.is_dir():
        return State.MOVED
    if signature(day.settings) == day.accounted_for:
        return State.FINAL
    return State.CHANGED if holds_the_day(home, day, folder) else State.MOVED


def holds_the_day(home: Home, day: Day, folder: Path) -> bool:
    """Return whether the folder has any photograph that was scored on the day, or none was scored."""
    with reading(home) as store:
        marks = {mark for (mark, _), each in store.readings(day.number).items() if each.scores}
    return not marks or any(content_mark(path) in marks for path in list_files(folder))


def original(day: Day, photograph: ScreenedPhotograph) -> Path | None:
    """Return the photograph's file, unless it has been moved or changed since it was scored."""
    path = day.settings.folder / photograph.source
    return path if photograph.mark and content_mark(path) == photograph.mark else None


def file_of(home: Home, day: Day, photograph: ScreenedPhotograph) -> Path | None:
    """Return the original, or else the copy that a verdict keeps, or None if there is neither."""
    kept = _copy_of(home, photograph)
    return original(day, photograph) or (kept if photograph.mark and kept.is_file() else None)


def keep_copy(home: Home, day: Day, photograph: ScreenedPhotograph) -> None:
    """Copy a labelled photograph into the home, since clinics empty and reuse their folders."""
    kept, source = _copy_of(home, photograph), file_of(home, day, photograph)
    if source is None:
        raise OcufedError(f"{photograph.source} has been moved or changed since it was scored.")
    if not kept.is_file():
        kept.parent.mkdir(exist_ok=True)
        with replacing(kept) as partial:
            shutil.copyfile(source, partial)


def delete_copies(home: Home, mark: str) -> None:
    for path in _copies_folder(home).glob(f"*{mark}*"):
        path.unlink(missing_ok=True)


def staging_folder(home: Home) -> Path:
    """Return where photographs lie while a site is made of them."""
    return screenings_folder(home) / "staged"


def _copies_folder(home: Home) -> Path:
    return screenings_folder(home) / "labelled"


def _copy_of(home: Home, photograph: ScreenedPhotograph) -> Path:
    return _copies_folder(home) / f"{photograph.mark}{Path(photograph.source).suffix}"
