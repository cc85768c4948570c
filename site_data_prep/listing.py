"""Listing the files under a folder."""

import os
from pathlib import Path

from site_data_prep.errors import PrepError


def list_files(folder: Path) -> list[Path]:
    """Every file under the folder, in a fixed order. Links are followed, but never round in a circle."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise PrepError(f"{folder} {problem}. Give the folder that holds the photographs.")

    def refuse(error: OSError) -> None:
        raise PrepError(f"The folder {error.filename} cannot be opened: {error.strerror}.")

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        files += [Path(parent, name) for name in sorted(names)]
    return files
