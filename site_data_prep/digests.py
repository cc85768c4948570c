"""Digests, by which a site knows a patient or a photograph again without keeping its name."""

import hashlib
import os
from pathlib import Path

_SAMPLE = 2**14


def digest(name: str) -> str:
    """Return the digest of a patient's id, which is the same however the id is spaced or capitalized."""
    return hashlib.sha256(os.fsencode(" ".join(name.casefold().split()))).hexdigest()[:32]


def exact_digest(name: str) -> str:
    """Return the digest of a path as it is written: a.jpg and A.jpg differ. It never equals a `digest`."""
    return hashlib.sha256(b"\0" + os.fsencode(name)).hexdigest()[:32]


def digests_of(name: str) -> set[str]:
    """Return both digests of a name. Release 0.2.0 stored `digest` wherever `exact_digest` now stands."""
    return {digest(name), exact_digest(name)}


def content_mark(path: Path) -> str:
    """Return a mark that a file shares with its copies, from its size, start, middle and end.

    It is empty if the file cannot be read.
    """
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
