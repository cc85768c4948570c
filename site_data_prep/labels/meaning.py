"""What labels mean. `prepare` asks this of a sheet, and a study of the site's record."""

import re
import unicodedata
from collections.abc import Collection

GRADES = {"icdr": ("0", "1", "2", "3", "4"), "messidor": ("0", "1", "2", "3")}
REFERRAL_WORDS = ("non_referable", "referable")
UNGRADABLE = "ungradable"

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
# As Excel, R, pandas, databases and people write that they have no value.
_NOTHING = re.compile(
    r"[\W_]*|\W?(n\W?a|nan|null|\\n|unknown|missing|not (known|available|recorded))\W?"
    r"|#(n/a|ref!|value!|name\?|div/0!|num!|null!)",
    re.IGNORECASE,
)
# Both are searched in a heading's words, in lower case and without accents.
_RETINOPATHY = re.compile(r"\b(n?pdr|r?dr|icdr|rd)\b|retinopat")
_OTHER_FINDING = re.compile(
    r"edem|\bodem|macul|makul|glauc|glauk|cataract|katarakt|drusen|myopi|hypertens|prematur|occlusion"
    r"|qualit|clarity|arti?e?fact|gradab|\b(dme|dmo|csme|csmo|me|amd|armd|rop|[bc]?rvo|cdr|cup|disc)\b"
)


def whole(cell: str) -> str:
    """2.0 is 2. Leading zeros stay."""
    number = _WHOLE_NUMBER.fullmatch(cell)
    return number[1] if number else cell


def says_nothing(cell: str) -> bool:
    return bool(_NOTHING.fullmatch(cell))


def spelling(label: str) -> str:
    """The same for all the ways of writing one label: 02 and 2.0, or No DR and no dr."""
    text = whole(" ".join(unicodedata.normalize("NFKC", label).casefold().split()))
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _words(heading: str) -> str:
    letters = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", letters)).casefold()


def names_retinopathy(heading: str) -> bool:
    return bool(_RETINOPATHY.search(_words(heading)))


def names_another_finding(heading: str) -> bool:
    """Oedema, cataract and image quality are graded from 0 too, often in the next column."""
    return bool(_OTHER_FINDING.search(_words(heading)))


def names_referral(heading: str) -> bool:
    """Its numbers are codes for a decision, even where there is a third, such as 2 for ungradable."""
    return bool(re.search(r"\b(refer(r?able|ral|red)?|rdr)\b", _words(heading)))


def names_grades(heading: str) -> bool:
    general = re.search(r"grad|level|label|class|diagnos|severity|target|category", _words(heading))
    return bool(general or names_retinopathy(heading)) and not names_another_finding(heading)


def only_0_and_1(labels: Collection[str]) -> bool:
    """These may be no and yes, and grade 1 is not referable."""
    return {label for label in labels if label.isdecimal()} - {"0"} == {"1"}


def is_ungradable(label: str) -> bool:
    return bool(re.fullmatch(r"(un|no[nt][ _-]?)(grade?|assess|read)able", label, re.IGNORECASE))
