"""Ids and paths as people type them."""

import re
import unicodedata


def as_typed(name: str) -> str:
    """Return an id or a path without what typing may change: case, spacing, slashes, composed accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split())


def id_core(patient: str) -> str:
    """Return what is left of an id without accents, punctuation, leading zeros or a spreadsheet's `.0`.

    Ids with the same core may be one person's: 00731 and 731, or P-12 and p012.
    """
    text = re.sub(r"\.0+$", "", unicodedata.normalize("NFKD", as_typed(patient)))
    return "".join(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", text))
