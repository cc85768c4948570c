"""What labels mean. `prepare` asks this of a sheet, and a study of the site's columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto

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
# The numbers that case report forms use for "not assessed" and "missing".
_MISSING_CODE = re.compile(r"-1|-?(7{2,4}|8{1,4}|9{1,4})|9{1,3}[78]")

# The patterns below are matched against a heading's words, in lower case and without accents.
_RETINOPATHY = r"n?pdr|r?dr|icdr(ss)?|icdss|rd|\w*retinopat\w*"
_OTHER_FINDING = re.compile(
    r"edem|\bodem|macul|makul|glauc|glauk|cataract|katarakt|drusen|myopi|hypertens|prematur|occlusion"
    r"|qualit|clarity|arti?e?fact|gradab|\b(dme|dmo|csme|csmo|me|amd|armd|rop|[bc]?rvo|cdr|cup|disc)\b"
)
_GRADE = r"grad(es?|ing|o|u)?|grau|severity"
_GRADER = r"graders?|readers?|raters?"
# These head a column of grades in public data sets, and many other columns too.
_GENERAL = r"levels?|labels?|class(es|ification)?|diagnos[ie]s|target|category"
# These say nothing without the word retinopathy.
_BESIDE_RETINOPATHY = r"stage|stad(e|ium)|score|scale|status|nive(au|l)|diabet\w+|international|clinical"
# These say whose grade it is, or which of several, and name nothing else that is graded.
_WHOSE = (
    r"final|adjudicat\w+|arbitrat\w+|consensus|reference|gold|standard|ground|truth|true|gt|original|overall"
    r"|first|second|third|st|nd|primary|secondary|other|opinion|expert|senior|junior|human|manual|local"
    r"|nurse|doctor|clinician|optometrist|ophthalmologist|specialist|vendor|ai|model|predict\w+"
    r"|image|photo(graph)?|fundus|eye|patient|worse|worst|left|right|od|os|[a-z]|of|the|by|de|la|sheet"
)
_RUN_TOGETHER = re.compile(rf"(?:{_RETINOPATHY}|final)(?:{_GRADE}|{_GENERAL})")


class NotGrades(Enum):
    """Why a column's numbers are not taken for retinopathy grades."""

    HEADING = auto()
    NO_ZERO = auto()
    OFF_THE_SCALE = auto()
    YES_OR_NO = auto()


def whole(cell: str) -> str:
    """Return the cell without a whole number's decimals: 2.0 is 2. Leading zeros stay."""
    number = _WHOLE_NUMBER.fullmatch(cell)
    return number[1] if number else cell


def says_nothing(cell: str) -> bool:
    return bool(_NOTHING.fullmatch(cell))


def is_missing_code(label: str) -> bool:
    """Return whether this number, found among grades, stands for a missing grade."""
    return bool(_MISSING_CODE.fullmatch(label))


def spelling(label: str) -> str:
    """Return one text for all the ways of writing a label: 02 and 2.0, or No DR and no dr."""
    text = whole(" ".join(unicodedata.normalize("NFKC", label).casefold().split()))
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _words(heading: str) -> str:
    """Return the words of a heading, in lower case and without accents: `DMEGrade_2` is "dme grade"."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", heading) if not unicodedata.combining(c))
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", letters)
    return " ".join(re.findall(r"[^\W\d_]+", parted)).casefold()


def _has(heading: str, word: str) -> bool:
    return bool(re.search(rf"\b(?:{word})\b", _words(heading)))


def names_retinopathy(heading: str) -> bool:
    return _has(heading, _RETINOPATHY)


def names_another_finding(heading: str) -> bool:
    """Oedema, cataract and image quality are graded from 0 too, often in the next column."""
    return bool(_OTHER_FINDING.search(_words(heading)))


def names_referral(heading: str) -> bool:
    """Return whether the column's numbers are codes for a decision, such as 2 for ungradable."""
    return _has(heading, "refer(r?able|ral|red)?|rdr")


def is_negated(heading: str) -> bool:
    """Return whether a 1 under this heading means the absence of disease, as under `No_DR`."""
    return _has(heading, "non?|not|without|absent|negative|normal|healthy|nodr|nrdr|nonreferable")


def _holds_only(heading: str, *kinds: str) -> bool:
    known = re.compile("|".join((*kinds, _RUN_TOGETHER.pattern)))
    words = _words(heading).split()
    return bool(words) and all(map(known.fullmatch, words))


def is_usual_heading(heading: str, neighbours: Iterable[str] = ()) -> bool:
    """Return whether a heading says that its column holds retinopathy grades.

    Every word must be a known one, so `Frisen grade` and `DR months` are not usual. A general heading, such
    as `category`, gives way to a more exact one among the sheet's other headings, the `neighbours`.
    """
    if names_another_finding(heading) or names_referral(heading):
        return False
    if _has(heading, _GRADER):
        # The other words may be the grader's name.
        return True
    if names_retinopathy(heading):
        return _holds_only(heading, _RETINOPATHY, _GRADE, _GENERAL, _BESIDE_RETINOPATHY, _WHOSE)
    if not _holds_only(heading, _GRADE, _GENERAL, _WHOSE):
        return False
    if _has(heading, f"{_GRADE}|{_RUN_TOGETHER.pattern}"):
        return True
    exact = (each for each in neighbours if _has(each, f"{_RETINOPATHY}|{_GRADE}") and _words(each) != "dr")
    return _has(heading, _GENERAL) and not any(map(is_usual_heading, exact))


def names_only_a_source(heading: str) -> bool:
    """Return whether a heading says whose opinion the column holds, and nothing else: `vendor`, `nurse 2`."""
    return _holds_only(heading, _WHOSE)


def why_not_grades(labels: Counter[str], vouched_for: bool) -> NotGrades | None:
    """Return None if these labels, as `spelling` gives them, are retinopathy grades, or else the reason.

    `vouched_for` says that the heading is a usual one, or that the user said what the numbers mean.
    """
    numbers = {label for label in labels if label.isdecimal()}
    grades = numbers & set(GRADES["icdr"])
    if "0" not in numbers and "5" in numbers:
        return NotGrades.NO_ZERO
    # A few slips of the hand do not make the grades something else.
    slips = sum(count for label, count in labels.items() if label not in (*grades, *REFERRAL_WORDS))
    if slips > max(1, labels.total() / 50) or slips >= labels.total() / 2:
        return NotGrades.OFF_THE_SCALE
    if only_0_and_1(grades):
        return NotGrades.YES_OR_NO
    if not vouched_for:
        return NotGrades.HEADING
    has_lowest = "0" in grades or REFERRAL_WORDS[0] in labels
    return None if has_lowest or not grades else NotGrades.NO_ZERO


def is_outdated(label_map: Mapping[str, str], labels: Collection[str]) -> bool:
    """Return whether a map was written for a column that counts from 1, while these labels count from 0."""
    becomes = {spelling(word): spelling(label) for word, label in label_map.items()}
    return "0" in labels and "0" not in becomes and becomes.get("1") in ("0", REFERRAL_WORDS[0])


def only_0_and_1(labels: Collection[str]) -> bool:
    """Return whether the numbers may be no and yes. As a grade, 1 is not referable."""
    return {label for label in labels if label.isdecimal()} - {"0"} == {"1"}


def is_ungradable(label: str) -> bool:
    return bool(re.fullmatch(r"(un|no[nt][ _-]?)(grade?|assess|read)able", label, re.IGNORECASE))
