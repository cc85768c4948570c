"""Listing the files under a folder."""

import os
import re
from pathlib import Path

from site_data_prep.errors import PrepError

# What macOS, Windows and network drives keep for themselves: thumbnails, copies and deleted files.
_HIDDEN = re.compile(
    r"\..*|__MACOSX|\$RECYCLE\.BIN|System Volume Information|@eaDir|[#@]recycle", re.IGNORECASE
)


def is_hidden(path: Path, folder: Path) -> bool:
    """Whether the file, or a folder between `folder` and it, is one that people do not see."""
    return any(map(_HIDDEN.fullmatch, path.relative_to(folder).parts))


def list_files(folder: Path) -> list[Path]:
    """Every file under the folder, in a fixed order. Links are followed, but never round in a circle."""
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
