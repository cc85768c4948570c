"""From labels as written to labels that a study can rely on: the user's map, then the grading scale."""

import re
from collections import Counter
from collections.abc import Mapping

from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category
from site_data_prep.labels.entries import Labelling
from site_data_prep.labels.meaning import (
    GRADES,
    REFERRAL_WORDS,
    UNGRADABLE,
    is_ungradable,
    names_another_finding,
    names_grades,
    names_referral,
    only_0_and_1,
    says_nothing,
    spelling,
)

_MOST_LISTED = 12


def settle_labels(result: Labelling, label_map: Mapping[str, str], stated: str | None, fundus: bool) -> None:
    """Record the scale, and leave out what is ungradable or off it. `stated` may be "none"."""
    if stated is not None and stated not in (*GRADES, "none"):
        raise PrepError(f"There is no grading scale '{stated}'. The scales are: {', '.join(GRADES)}, none.")
    becomes = {spelling(word): label for word, label in label_map.items()}
    written = {spelling(entry.label): entry.label for entry in result.entries}
    if unused := [f"'{word}'" for word in label_map if spelling(word) not in written]:
        result.advice.append(f"--map names {', '.join(unused)}, which no photograph has as its label.")
    for entry in result.entries:
        entry.written, entry.label = entry.label, becomes.get(spelling(entry.label), entry.label)
    stated_labels = (e.label for e in result.entries if not (says_nothing(e.label) or is_ungradable(e.label)))
    labels = Counter(map(spelling, stated_labels))

    if stated:
        result.grading_scale = None if stated == "none" else stated
    elif fundus and labels and result.grading_scale is None:
        doubt = _why_not_grades(labels, becomes, written, result)
        result.grading_scale = "icdr" if doubt is None else None
        result.advice += [doubt] if doubt else []
    if result.grading_scale and "0" not in labels and ("5" in labels or labels.total() >= 20):
        result.advice.append(f"No photograph has grade 0. If the sheet counts from 1, {_SHIFT}.")
    elif stated == "none" and fundus and only_0_and_1(labels):
        result.advice.append(_YES_OR_NO)

    # Elsewhere "ungradable" may be a class to learn.
    _leave_out(result, bool(result.grading_scale or label_map or labels.keys() & REFERRAL_WORDS))


_SHIFT = "add --map 1=0 --map 2=1 --map 3=2 --map 4=3 --map 5=4"
_YES_OR_NO = (
    "If 0 and 1 are no and yes for referable retinopathy, add --map 0=non_referable --map 1=referable. "
    "If they are the two lowest grades, add --grading-scale icdr."
)


def _other_finding(result: Labelling) -> str | None:
    """A heading of the labels that names something else, or that says less than its neighbour does."""
    beside = any(map(names_grades, result.entries[0].others))
    for heading in result.label_headings:
        if names_another_finding(heading) or (beside and not names_grades(heading)):
            return heading
    return None


def _why_not_grades(
    labels: Counter[str], becomes: dict[str, str], written: dict[str, str], result: Labelling
) -> str | None:
    """None if the labels are grades on the international scale. Empty if they need no scale."""
    grades = labels.keys() & GRADES["icdr"]
    strays = labels.keys() - grades - set(REFERRAL_WORDS)
    chosen = set(map(spelling, becomes.values()))
    if not grades and strays <= chosen:
        return ""
    start = "The labels were kept as they are, and not as retinopathy grades"
    if other := _other_finding(result):
        return (
            f"{start}, since their column is '{other}'. A study lists them in task.labels. "
            "If they are such grades, add --grading-scale icdr."
        )
    if "0" not in labels and "5" in labels:
        return f"{start}: there is no grade 0, and some are above 4. If the sheet counts from 1, {_SHIFT}."
    # A few slips of the hand do not make the grades something else.
    slips = sum(labels[label] for label in strays)
    unclear = strays - chosen
    recoded = any(word in GRADES["icdr"] and spelling(label) != word for word, label in becomes.items())
    if recoded or (any(map(names_referral, result.label_headings)) and not only_0_and_1(grades)):
        # Once one number stands for something else, the others are not grades by default.
        unclear |= (grades & written.keys()) - becomes.keys() - {"0"}
    if (
        strays & chosen
        or unclear - strays
        or slips > max(1, labels.total() / 50)
        or slips >= labels.total() / 2
    ):
        given = [_flag(written[word], label) for word, label in becomes.items() if word in written]
        wanted = [_flag(written[word], "LABEL") for word in sorted(unclear)[:_MOST_LISTED]]
        return (
            f"{start}. For a study of retinopathy, add {' '.join(given + wanted)}, where each LABEL is a "
            "grade from 0 to 4, referable, non_referable or ungradable. For another study, they can stay."
            if wanted
            else ""
        )
    if only_0_and_1(grades):
        return f"{start}: there is only 0 or 1. {_YES_OR_NO}"
    return None


def _flag(word: str, label: str) -> str:
    """Double quotes serve in Windows' shells and in Unix's."""
    pair = f"{word}={label}"
    return f"--map {pair}" if re.fullmatch(r"\w[\w.=+-]*", pair) else f'--map "{pair}"'


def _leave_out(result: Labelling, ungradable_too: bool) -> None:
    scale, kept = GRADES.get(result.grading_scale or "", ()), []
    for entry in result.entries:
        if scale or spelling(entry.label) in REFERRAL_WORDS:
            entry.label = spelling(entry.label)
        if spelling(entry.others.get("adjudicated_gradable", "")) == "0":
            entry.label = UNGRADABLE
            result.leave_out(entry, Category.UNGRADABLE, "Messidor-2's graders marked it as ungradable.")
        elif ungradable_too and is_ungradable(entry.label):
            entry.label = UNGRADABLE
            result.leave_out(entry, Category.UNGRADABLE, f"Its label, '{entry.written}', means ungradable.")
        elif scale and entry.label not in ("", *scale, *REFERRAL_WORDS):
            reason = (
                f"The label '{entry.written}' is not a grade from {scale[0]} to {scale[-1]}. Correct it, say "
                f"what it means with {_flag(entry.written, 'LABEL')}, or use --grading-scale none if the "
                "labels are not grades."
            )
            result.leave_out(entry, Category.INVALID_GRADE, reason)
        else:
            kept.append(entry)
    result.entries = kept
