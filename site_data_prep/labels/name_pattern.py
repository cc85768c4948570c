"""Patients and eyes from the photographs' file names."""

import re
from collections.abc import Iterable
from itertools import product

from site_data_prep.errors import PrepError
from site_data_prep.labels.entries import Identity
from site_data_prep.questions import Question
from site_data_prep.sheets.eyes import EYE_WORDS, as_eye
from site_data_prep.sheets.file_names import stem

_PIECE = re.compile(r"(\{patient\}|\{eye\}|\{visit\}|\*)")
# Kaggle's 10_left.jpeg and 10_right.jpeg are the eyes of patient 10.
_USUAL = re.compile(r"(?P<patient>.*\d)[_ -](?P<eye>left|right|l|r|od|os|le|re)", re.IGNORECASE)
# What Roboflow and augmentation scripts add to the name of a picture that they derive from another.
_DERIVED = re.compile(
    r"(_(jpe?g|png|tiff?|bmp))?\.rf\.[0-9a-f]{32}$"
    r"|([_ -](aug(mented)?|[hv]?flip(ped)?([_-]?(h|v|lr|ud))?|mirror(ed)?|rot(ated?)?)[_-]?\d*)+$",
    re.IGNORECASE,
)


def file_stem(source: str) -> str:
    return stem(source.rpartition("/")[2])


def original_stem(source: str) -> str:
    """Return the name, without folder or extension, of the picture from which this one was derived."""
    return _DERIVED.sub("", file_stem(source)) or file_stem(source)


class NamePattern:
    """The user's `--name-pattern`, or else the usual names such as `10_left`."""

    def __init__(self, pattern: str | None) -> None:
        self._readings = _readings(pattern) if pattern else [_USUAL]

    def fields(self, name: str) -> dict[str, str] | None:
        """Return what a name without its extension has for each field, or None if it does not fit."""
        match = next(filter(None, (reading.fullmatch(name) for reading in self._readings)), None)
        return {field: text.strip() for field, text in match.groupdict().items()} if match else None


def read_names(sources: Iterable[str], pattern: str | None = None) -> dict[str, Identity]:
    """Return the patient and the eye of each source whose name fits the pattern, or else the usual one."""
    names, found = NamePattern(pattern), {}
    for source in sources:
        if fields := names.fields(original_stem(source)) or names.fields(file_stem(source)):
            found[source] = Identity(fields.get("patient", ""), as_eye(fields.get("eye", "")))
    return found


def about_pattern(pattern: str, problem: str) -> Question:
    """Return the sentence that has the user's pattern as its subject, and goes on with `problem`."""
    return Question("", "name_pattern", f"--name-pattern {pattern} {problem}", f"This pattern {problem}")


def _readings(pattern: str) -> list[re.Pattern[str]]:
    """Return the ways to read a pattern, the likeliest first: a known eye, and an id without separators."""
    pieces = _PIECE.split(stem(pattern))
    literal, fields = "".join(pieces[::2]), [piece for piece in pieces[1::2] if piece != "*"]
    if not fields or len(set(fields)) < len(fields) or set(literal) & set("{}/\\"):
        problem = (
            "needs {patient}, {eye} or {visit}, each at most once, and may have * for anything: "
            '"{patient}_{eye}_*". It matches a name without folder or extension.'
        )
        raise PrepError(about_pattern(pattern, problem))
    if re.search(r"\{patient\}\*|\*\{patient\}", pattern):
        problem = (
            "does not say where the id ends. Put the character that parts it from the rest between {patient} "
            'and *: "{patient}_*".'
        )
        raise PrepError(about_pattern(pattern, problem))
    separators = re.escape("".join(sorted(set(re.findall(r"[\W_]", literal)))))
    readings = []
    for eye, patient in product([EYE_WORDS, ".+?"], [f"[^/{separators}]+?", ".+?"]):
        parts = {"{patient}": f"(?P<patient>{patient})", "{eye}": f"(?P<eye>{eye})", "*": ".*?"}
        parts["{visit}"] = "(?P<visit>.+?)"
        if eye == EYE_WORDS and len(pieces) > 4 and pieces[-4] == "{eye}" and pieces[-2:] == ["*", ""]:
            # `{patient}_{eye}_*` also fits a name that ends with the eye.
            short = "".join(parts.get(p) or re.escape(p) for p in pieces[:-3])
            readings.append(re.compile(short, re.IGNORECASE))
        readings.append(re.compile("".join(parts.get(p) or re.escape(p) for p in pieces), re.IGNORECASE))
    return readings
