"""Checks on where a command will write. They come before the work, and nothing is written over."""

import os
from pathlib import Path

from ocufed.errors import OcufedError


def require_empty(folder: Path, remedy: str = "Choose another --out, or delete it.") -> None:
    """Raise, with the remedy, unless the folder is empty or does not exist."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise OcufedError(f"{folder} exists already, and was left as it is. {remedy}")


def require_new_file(path: Path) -> None:
    """Raise unless a file can be written at this path, and none is there yet."""
    if path.is_dir():
        raise OcufedError(f"{path} is a folder. Give the name of the file to write.")
    if path.exists():
        raise OcufedError(f"{path} exists already. Delete it, or choose another name.")
    _require_writable(path)


def require_new_folder(path: Path) -> None:
    """Raise unless the folder is empty or new, and can be written."""
    require_empty(path, "Delete it, or choose another.")
    _require_writable(path)


def _require_writable(path: Path) -> None:
    path = path.absolute()
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OcufedError(f"{path} cannot be written: {nearest} is not a folder that you may write to.")
