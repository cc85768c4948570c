"""Listing the files under a folder, and sorting the photographs from the rest."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.formats.recognition import FORMAT_NAMES, is_photograph, names_no_photograph

UNRECOGNISED = (
    f"This file is in no format that can be read. If it is a photograph, save it as {FORMAT_NAMES}."
)

# What macOS, Windows and network drives keep for themselves: thumbnails, copies and deleted files.
_HIDDEN = re.compile(
    r"\..*|__MACOSX|\$RECYCLE\.BIN|System Volume Information|@eaDir|[#@]recycle", re.IGNORECASE
)


@dataclass(frozen=True)
class FolderContents:
    """Every file under a folder, each in exactly one list, in a fixed order."""

    # The extension or the first bytes promise a photograph. Decoding may still find it damaged.
    photographs: list[Path] = field(default_factory=list)
    # These could be or hold a photograph that cannot be read: a camera's raw file, an archive, a video, a
    # damaged file with no extension. `UNRECOGNISED` is the reason to show.
    unrecognised: list[Path] = field(default_factory=list)
    # Sheets, documents, programs and system files.
    no_photographs: list[Path] = field(default_factory=list)
    # Files that people do not see, whatever they hold.
    hidden: list[Path] = field(default_factory=list)


def sort_files(folder: Path) -> FolderContents:
    """Return every file under the folder, sorted by whether it is a photograph."""
    contents = FolderContents()
    for path in list_files(folder):
        if is_hidden(path, folder):
            contents.hidden.append(path)
        elif is_photograph(path):
            contents.photographs.append(path)
        elif names_no_photograph(path):
            contents.no_photographs.append(path)
        else:
            contents.unrecognised.append(path)
    return contents


def is_hidden(path: Path, folder: Path) -> bool:
    """Return whether the file, or a folder between `folder` and it, is one that people do not see."""
    return any(map(_HIDDEN.fullmatch, path.relative_to(folder).parts))


def list_files(folder: Path) -> list[Path]:
    """Return every file under the folder, in a fixed order. Links are followed, but never in a circle."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise PrepError(f"{folder} {problem}. Give the folder that holds the photographs.")

    def refuse(error: OSError) -> None:
        if not is_hidden(Path(error.filename), folder):
            raise PrepError(f"The folder {error.filename} cannot be opened: {error.strerror}.")

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        # A hidden folder comes last, so that a link to it from a visible one is followed.
        folders.sort(key=lambda name: (bool(_HIDDEN.fullmatch(name)), name))
        files += [Path(parent, name) for name in sorted(names)]
    return files
