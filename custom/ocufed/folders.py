"""Output folders. One that holds anything is never written over."""

from pathlib import Path

from ocufed.errors import OcufedError


def require_empty(folder: Path, remedy: str = "Choose another --out, or delete it.") -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise OcufedError(f"{folder} exists already, and was left as it is. {remedy}")
