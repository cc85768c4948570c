"""What `prepare` may overwrite or delete in the folder that it writes."""

import errno
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.files import partial_files
from site_data_prep.image_record import IMAGES_FOLDER, PREVIEWS_FOLDER
from site_data_prep.journal import JOURNAL_FILE, Journal
from site_data_prep.labels.entries import Labelling
from site_data_prep.labels.meaning import spelling
from site_data_prep.lock import LOCK_FILE, locked
from site_data_prep.progress import Progress
from site_data_prep.questions import Question
from site_data_prep.review.corrections import CORRECTIONS_FILE
from site_data_prep.site import (
    INFO_FILE,
    MANIFEST_FILE,
    OPTIONS_FILE,
    Preprocessing,
    read_info,
    read_manifest,
)
from site_data_prep.uses import USES_FOLDER
from site_data_prep.withdrawn import WITHDRAWN_FILE

# What a person may put into a new site before its first run.
_BROUGHT = (CORRECTIONS_FILE, WITHDRAWN_FILE, USES_FOLDER, LOCK_FILE)
_STORED_NAME = re.compile(r"[0-9a-f]{20}\.jpg")


@contextmanager
def writing(
    site: Path, remedy: str = "Free some space and run the same command again: it continues where it stopped."
) -> Iterator[None]:
    """Make the folder. Explain a full disk, a read-only one, or a table that is open in Excel on Windows."""
    try:
        site.mkdir(parents=True, exist_ok=True)
        for table in site.glob("*.csv"):
            table.open("r+b").close()
        yield
    except PermissionError as error:
        raise PrepError(
            f"{error.filename2 or error.filename} cannot be written. If it is open in Excel or another "
            "program, close it; otherwise ask for the right to write there. Nothing is lost: run the command "
            "again."
        ) from None
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) and error.errno == errno.EROFS:
            raise PrepError(
                f"{site} is on a read-only disk. Run the command where it can be written."
            ) from None
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = "is full" if isinstance(error, OSError) else f"is full or failing ({error})"
        raise PrepError(f"The disk that holds {site} {cause}. Nothing is lost. {remedy}") from None


@contextmanager
def claimed(out: Path, progress: Progress) -> Iterator[None]:
    """Lock `out` for `prepare`, if it is a site or a new or empty folder. A refusal leaves no new folder."""
    is_new = not out.exists()
    is_empty = is_new or (out.is_dir() and all(path.name in _BROUGHT for path in out.iterdir()))
    is_site = (out / JOURNAL_FILE).is_file() or (
        (out / PREVIEWS_FOLDER).is_dir() and (out / INFO_FILE).is_file()
    )
    if not (is_empty or is_site):
        raise PrepError(
            f"{out} exists and was not written by `ocufed prepare`. Choose a new folder for --out."
        )
    try:
        with writing(out), locked(out, progress):
            yield
    finally:
        with suppress(OSError):
            if is_new and all(path.name == LOCK_FILE for path in out.iterdir()):
                (out / LOCK_FILE).unlink(missing_ok=True)
                out.rmdir()


def check_destination(
    out: Path, sources: set[str], preprocessing: Preprocessing, unasked: Labelling | None
) -> list[str]:
    """Refuse the site of other photographs, or one that would lose its labels. Return notes for the user.

    `unasked` has the labels, if no option said where they are.
    """
    if not ((out / INFO_FILE).exists() and (out / MANIFEST_FILE).exists()):
        return []
    earlier = read_info(out)
    if earlier.kept and (
        earlier.preprocessing.images != preprocessing.images
        or sources.isdisjoint(read_manifest(out)["source"])
    ):
        raise _other_photographs(f"{out} is the site of other photographs.")
    if unasked and not (out / OPTIONS_FILE).exists():
        manifest = read_manifest(out)
        labels = dict(zip(manifest["source"], manifest["label"].map(spelling), strict=True))
        if any(
            labels.get(entry.source) not in (None, "", spelling(entry.label)) for entry in unasked.entries
        ):
            cause = f"{out} would lose its labels, and does not record where they came from."
            typed = (
                "Give --labels and the other options once more, or --folders labels or --folders ignore. "
                "They are remembered."
            )
            raise PrepError(
                Question(cause, "labels", typed, "Choose its sheet, or say what its folders mean.")
            )
    if earlier.preprocessing != preprocessing:
        return [f"{out} had other settings ({earlier.preprocessing}), so it was prepared afresh."]
    return []


def check_origin(out: Path, images: Path, journal: Journal) -> None:
    """Note the folder of photographs. Refuse a new one unless one of its files is the same."""
    earlier = journal.origin()
    if earlier and earlier != images.resolve():
        sizes = {images / s: each.file_size for s, each in journal.records().items() if each.file_size}
        if sizes and not any(path.is_file() and path.stat().st_size == size for path, size in sizes.items()):
            raise _other_photographs(f"{out} is the site of other photographs, those in {earlier}.")
    journal.set_origin(images.resolve())


def _other_photographs(cause: str) -> PrepError:
    typed, chosen = "Choose a new folder for --out, or delete it.", "Make a new site of these."
    return PrepError(Question(cause, "images", typed, chosen))


def remove_leftovers(out: Path, in_use: set[str]) -> None:
    """Delete the pictures that are not `in_use`, and half-written files. What a person put here stays."""
    remove_partial_files(out)
    for folder in (IMAGES_FOLDER, PREVIEWS_FOLDER):
        for path in (out / folder).iterdir():
            if _STORED_NAME.fullmatch(path.name) and f"{folder}/{path.name}" not in in_use:
                path.unlink()


def remove_partial_files(site: Path) -> None:
    """Delete what killed commands left half written. The caller holds the site's lock."""
    for folder in (site, site / IMAGES_FOLDER, site / PREVIEWS_FOLDER):
        for path in partial_files(folder):
            path.unlink()
