"""Choosing a folder or a file of this computer. A browser's own dialogue would not tell the app its path."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil
from flask import Blueprint, abort, render_template, request

from ocufed.app.context import current
from ocufed.errors import OcufedError
from site_data_prep.listing import is_hidden
from site_data_prep.sheets.reading import SHEET_SUFFIXES

blueprint = Blueprint("chooser", __name__)
_MOST_LISTED = 300


@dataclass(frozen=True)
class _Kind:
    """What may be chosen: files with these suffixes, and perhaps a folder."""

    title: str
    suffixes: frozenset[str] = frozenset()
    takes_folder: bool = False


_KINDS = {
    "folder": _Kind("Choose a folder", takes_folder=True),
    "sheet": _Kind("Choose a sheet", frozenset(SHEET_SUFFIXES)),
    "model": _Kind("Choose a model", frozenset({".safetensors"})),
    "study": _Kind("Choose a job's folder or a study file", frozenset({".yaml", ".yml"}), takes_folder=True),
}


def typed_path(text: str) -> Path | None:
    """Return the path in a field, or None if it is empty. Windows' "Copy as path" adds quotes, which go."""
    text = text.strip().strip('"')
    return Path(text).absolute() if text else None


def chosen_folder(text: str) -> Path:
    """Return the folder in a field. Raises OcufedError, with words to show beside the field."""
    path = _chosen(text, "folder")
    if not path.is_dir():
        raise OcufedError("This is a file. Choose the folder.")
    return path


def chosen_file(text: str) -> Path:
    """Return the file in a field. Raises OcufedError, with words to show beside the field."""
    path = _chosen(text, "file")
    if not path.is_file():
        raise OcufedError("This is a folder. Choose the file.")
    return path


def _chosen(text: str, noun: str) -> Path:
    path = typed_path(text)
    if path is None:
        raise OcufedError(f"Choose a {noun}.")
    if not path.exists():
        raise OcufedError(f"There is no such {noun} on this computer. Check the spelling, or press Browse.")
    return path.resolve()


@blueprint.get("/choose")
def listing() -> str:
    """The inside of the dialogue, for the folder that is nearest to `path`. It shows names alone."""
    kind = _KINDS.get(request.args.get("kind", "")) or abort(404)
    start = typed_path(request.args.get("path", "")) or Path.cwd()
    folder = next(filter(os.path.isdir, [start, *start.parents]), Path.home())
    folders, files, others, problem = [], [], 0, ""
    try:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name.casefold()):
            path = Path(entry)
            if is_hidden(path, folder) or entry.name.startswith("~$"):
                continue
            if entry.is_dir():
                folders.append(path)
            elif path.suffix.lower() in kind.suffixes:
                files.append(path)
            else:
                others += 1
    except OSError as error:
        problem = f"This folder cannot be opened: {error.strerror}."
    return render_template(
        "chooser.html",
        kind=kind,
        folder=folder,
        folders=folders,
        files=files,
        others=others,
        most=_MOST_LISTED,
        problem=problem,
        shortcuts=_shortcuts(),
    )


def _shortcuts() -> dict[str, Path]:
    """Return the folders from which people start: their own, the app's, and each disk."""
    own = {"Your folder": Path.home()} | {name: Path.home() / name for name in ("Desktop", "Documents")}
    disks = {disk.mountpoint: Path(disk.mountpoint) for disk in psutil.disk_partitions(all=psutil.WINDOWS)}
    places = own | {"The app's home": current().home.path} | disks
    return {name: path for name, path in places.items() if path.is_dir()}
