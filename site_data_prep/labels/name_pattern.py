"""Patients and eyes from the photographs' file names."""

import re
from collections.abc import Iterable
from itertools import product

from site_data_prep.errors import PrepError
from site_data_prep.labels.entries import Identity
from site_data_prep.sheets.eyes import EYE_WORDS, as_eye
from site_data_prep.sheets.file_names import stem

_PIECE = re.compile(r"(\{patient\}|\{eye\}|\*)")
# Kaggle's 10_left.jpeg and 10_right.jpeg are the eyes of patient 10.
_USUAL = re.compile(r"(?P<patient>.*\d)[_ -](?P<eye>left|right|l|r|od|os|le|re)", re.IGNORECASE)


def read_names(sources: Iterable[str], pattern: str | None = None) -> dict[str, Identity]:
    """For each source whose name fits the pattern, or else the usual one."""
    readings, found = _readings(pattern) if pattern else [_USUAL], {}
    for source in sources:
        name = stem(source.rpartition("/")[2])
        if match := next(filter(None, (reading.fullmatch(name) for reading in readings)), None):
            parts = match.groupdict()
            found[source] = Identity(parts.get("patient", "").strip(), as_eye(parts.get("eye", "")))
    return found


def _readings(pattern: str) -> list[re.Pattern[str]]:
    """The likeliest first: the eye is a known word, and the id holds none of the pattern's separators."""
    pieces = _PIECE.split(stem(pattern))
    literal, fields = "".join(pieces[::2]), [piece for piece in pieces[1::2] if piece != "*"]
    if not fields or len(set(fields)) < len(fields) or set(literal) & set("{}/\\"):
        raise PrepError(
            f"--name-pattern {pattern} needs {{patient}} or {{eye}}, each at most once, and may have * for "
            'anything: "{patient}_{eye}_*". It matches a file\'s name, without folder or extension.'
        )
    if re.search(r"\{patient\}\*|\*\{patient\}", pattern):
        raise PrepError(
            f"--name-pattern {pattern} does not say where the id ends. Put the character that parts it from "
            'the rest between {patient} and *: "{patient}_*".'
        )
    separators = re.escape("".join(sorted(set(re.findall(r"[\W_]", literal)))))
    readings = []
    for eye, patient in product([EYE_WORDS, ".+?"], [f"[^/{separators}]+?", ".+?"]):
        parts = {"{patient}": f"(?P<patient>{patient})", "{eye}": f"(?P<eye>{eye})", "*": ".*?"}
        readings.append(re.compile("".join(parts.get(p) or re.escape(p) for p in pieces), re.IGNORECASE))
    return readings
