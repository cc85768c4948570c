"""Which eye a cell, a heading or a file name speaks of: L, R, or "" for neither."""

import re
import unicodedata

# English, Latin, French, Spanish, Portuguese, German, Italian, Chinese and Japanese.
_WORDS = {
    "L": "left l le lt os og oi oe li gauche izquierdo esquerdo links linkes sinistro 左 左眼",
    "R": "right r re rt od droit derecho direito rechts rechtes destro 右 右眼",
}
_EYE_OF = {word: eye for eye, words in _WORDS.items() for word in words.split()}
EYE_WORDS = "|".join(sorted([*_EYE_OF, r"o\.d\.?", r"o\.s\.?"], key=len, reverse=True))
# A word ends at anything but a letter, or where the case changes: Left_DR, LeftDR, ODGrade, 12L.
_EDGE = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]))"
_SIDE = re.compile(rf"{_EDGE}(?i:{EYE_WORDS}){_EDGE}|^(?i:left|right)|(?i:left|right)$")
_BOTH = re.compile(r"o\.?u\.?|b|both( eyes)?|bilateral", re.IGNORECASE)
_THE_WORD_EYE = re.compile(rf"{_EDGE}(?i:eye|oeil|œil|ojo|olho|auge){_EDGE}")


def eye_in(text: str) -> str:
    eyes = {_EYE_OF.get(word.casefold().replace(".", ""), "") for word in _SIDE.findall(text)}
    return eyes.pop() if len(eyes) == 1 else ""


def without_eye(heading: str) -> str:
    """`left_eye_DR_Level` is `DR Level`."""
    return " ".join(re.findall(r"[^\W_]+", _THE_WORD_EYE.sub(" ", _SIDE.sub(" ", heading))))


def as_eye(cell: str) -> str:
    """Return L or R for a cell that says no more than that, "" for both eyes, and any other cell as it is."""
    # Keyboards for Chinese and Japanese type Latin letters in full width.
    text = unicodedata.normalize("NFKC", cell)
    if _BOTH.fullmatch(text):
        return ""
    return (not without_eye(text) and eye_in(text)) or cell


def names_an_eye(heading: str) -> bool:
    return bool(_THE_WORD_EYE.search(heading))


def eye_in_title(title: str) -> str:
    """Return the eye that a longer name plainly speaks of. `re-graded` names no right eye."""
    return eye_in(title) if re.search(rf"{_EDGE}(?i:left|right|od|os){_EDGE}", title) else ""


def eye_of_group(name: str) -> str:
    """Return the eye that a worksheet or a folder is named after, or ""."""
    return eye_in_title(name) if without_eye(name) else eye_in(name)
