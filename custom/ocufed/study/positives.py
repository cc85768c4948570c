"""What a cell means for a finding that lists its positive values.

Other values are negative only if nothing suggests that they are doubtful, or positive in another spelling.
"""

import difflib
import re
from collections.abc import Collection
from enum import Enum, auto

from site_data_prep.labels.meaning import is_missing_code, is_ungradable, says_nothing, spelling

_YES = {"yes", "y", "true"}
_MEANS_DISEASE = {*_YES, "present", "positive", "pos"}
_NO = {"no", "n", "false", "0", "none", "absent", "negative", "neg", "normal"}
_DOUBT = re.compile(
    r"\?|suspect|suspici|possibl|probabl|question|borderline|equivocal|unsure|unclear|uncertain|indeterminate"
    r"|maybe|pending|unknown|\b(un|not |cannot )(grade|assess|done|examin|sure)"
)
_NEGATION = re.compile(r"^(in|un|non|not|no)[ _-]?")
_ALMOST_THE_SAME = 0.8


class Meaning(Enum):
    POSITIVE = auto()
    NEGATIVE = auto()
    DOUBTFUL = auto()
    """Such as "suspected", or an empty cell. It counts as no label."""
    UNCLEAR = auto()
    """It could mean disease. The study must list it on one side."""


def meaning_of(label: str, positive: Collection[str], negative: Collection[str]) -> Meaning:
    """Return what a label means, given the values that the study lists. No other label plays a part."""
    label, ill, well = spelling(label), set(map(spelling, positive)), set(map(spelling, negative))
    if label in ill or label in well:
        return Meaning.POSITIVE if label in ill else Meaning.NEGATIVE
    if says_nothing(label) or is_ungradable(label) or is_missing_code(label) or _DOUBT.search(label):
        return Meaning.DOUBTFUL
    if label in _YES and ill & _YES:
        return Meaning.POSITIVE
    # Where `no` is positive, as under a heading such as "gradable", no other word can be assumed.
    if well or ill & _NO:
        return Meaning.UNCLEAR
    if label in _NO or _is_negation(label, ill):
        return Meaning.NEGATIVE
    return Meaning.NEGATIVE if _is_plainly_other(label, ill) else Meaning.UNCLEAR


def unexplained_words(
    labels: Collection[str], positive: Collection[str], negative: Collection[str]
) -> list[str]:
    """Return the words that count as negative only because they are unlike the positive ones."""
    ill = set(map(spelling, positive))
    return sorted(
        word
        for word in set(map(spelling, labels)) - _NO - set(map(spelling, negative))
        if not (word.isdecimal() or _is_negation(word, ill))
        and meaning_of(word, positive, negative) is Meaning.NEGATIVE
    )


def _is_negation(label: str, ill: set[str]) -> bool:
    return _NEGATION.sub("", label) in ill


def _is_plainly_other(label: str, ill: set[str]) -> bool:
    """Return whether the label is a lower grade than the positive ones, or a word unlike any of them."""
    if all(each.isdecimal() for each in ill):
        return label.isdecimal() and int(label) < min(map(int, ill))
    if ill & _MEANS_DISEASE or label in _MEANS_DISEASE or any(map(str.isdecimal, label)):
        return False
    is_alike = any(each in label for each in ill) or difflib.get_close_matches(
        label, ill, 1, _ALMOST_THE_SAME
    )
    return not is_alike
