"""Digests, by which a site knows a patient or a photograph again without keeping its name."""

import hashlib
import os
from pathlib import Path

_SAMPLE = 2**14


def digest(name: str) -> str:
    """Of an id or a path, however it is spaced or capitalized."""
    return hashlib.sha256(os.fsencode(" ".join(name.casefold().split()))).hexdigest()[:32]


def content_mark(path: Path) -> str:
    """The same for a file and its copies, from its size, start, middle and end. Empty if it is unreadable."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            mark = hashlib.sha256(str(size).encode())
            for start in (0, size // 2, max(size - _SAMPLE, 0)):
                file.seek(start)
                mark.update(file.read(_SAMPLE))
    except OSError:
        return ""
    # The letter keeps a spreadsheet from taking it for a number.
    return f"p{mark.hexdigest()[:20]}"
