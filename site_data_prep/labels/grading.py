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
    NotGrades,
    is_negated,
    is_outdated,
    is_ungradable,
    is_usual_heading,
    names_another_finding,
    names_referral,
    only_0_and_1,
    says_nothing,
    spelling,
    why_not_grades,
)
from site_data_prep.questions import Question

_MOST_LISTED = 12
_KEPT = "The labels were kept as they are, and not as retinopathy grades"
_SHIFT = "If the sheet counts from 1, add --map 1=0 --map 2=1 --map 3=2 --map 4=3 --map 5=4."
_SHIFT_IN_A_FORM = (
    "If the sheet counts from 1, say below that 1 means grade 0, that 2 means grade 1, and so on."
)


def settle_labels(result: Labelling, label_map: Mapping[str, str], stated: str | None, fundus: bool) -> None:
    """Record the scale, and leave out what is ungradable or off it. `stated` may be "none"."""
    if stated is not None and stated not in (*GRADES, "none"):
        raise PrepError(f"There is no grading scale '{stated}'. The scales are: {', '.join(GRADES)}, none.")
    becomes = {spelling(word): label for word, label in label_map.items()}
    written = {spelling(entry.label): entry.label for entry in result.entries}
    if is_outdated(label_map, written):
        typed = (
            f"{_flag('1', becomes['1'])} is for labels that count from 1, and some labels are now 0. If the "
            "sheet was mended, give the other options again, with --forget-options and without --map. If "
            f"0 and 1 are meant to become one label, add {_flag('0', becomes['1'])} to the map."
        )
        chosen = (
            "These meanings are for labels that count from 1, and some labels are now 0. If the sheet was "
            "mended, set each back to what is written. Otherwise, say what 0 means too."
        )
        raise PrepError(Question("", "label_map", typed, chosen, choices=written.values()))
    if unused := [f"'{word}'" for word in label_map if spelling(word) not in written]:
        names = f"{', '.join(unused)}, which no photograph has as its label."
        result.advice.append(
            Question("", "label_map", f"--map names {names}", f"A meaning is set for {names}")
        )
    for entry in result.entries:
        entry.written, entry.label = entry.label, becomes.get(spelling(entry.label), entry.label)
    stated_labels = (e.label for e in result.entries if not (says_nothing(e.label) or is_ungradable(e.label)))
    labels = Counter(map(spelling, stated_labels))
    if labels and "0" not in becomes and "0" in map(spelling, result.sheet_labels):
        # A row without a photograph shows as well as any that the column counts from 0.
        labels["0"] += 0

    if stated:
        result.grading_scale = None if stated == "none" else stated
    elif fundus and labels and result.grading_scale is None:
        advice = _advice_if_not_grades(labels, becomes, written, result)
        result.grading_scale = "icdr" if advice is None else None
        result.advice += [advice] if advice else []
    if result.grading_scale and "0" not in labels and ("5" in labels or labels.total() >= 20):
        result.advice.append(Question("No photograph has grade 0.", "label_map", _SHIFT, _SHIFT_IN_A_FORM))
    elif stated == "none" and fundus and only_0_and_1(labels):
        result.advice.append(_yes_or_no("", result.label_headings))

    # Elsewhere "ungradable" may be a class to learn.
    _leave_out(result, bool(result.grading_scale or label_map or labels.keys() & REFERRAL_WORDS))


def check_scale_is_kept(earlier: str | None, result: Labelling, stated: str | None) -> None:
    """Refuse to move a site from its `earlier` scale to another unasked: the numbers look alike on both."""
    if not stated and earlier and result.grading_scale not in (None, earlier):
        now = result.grading_scale
        cause = f"This site's grades were on the {earlier} scale, and would now be taken for {now}."
        typed = f"Say which is right with --grading-scale {earlier} or --grading-scale {now}."
        raise PrepError(Question(cause, "grading_scale", typed, "Choose the scale that is right."))


def yes_or_no_advice(headings: list[str]) -> str:
    """Return what to add to `prepare` for a column of 0 and 1, without a full stop."""
    if negated := next(filter(is_negated, headings), None):
        return (
            f"Under '{negated}', 1 seems to mean no disease. If every 0 there has referable retinopathy, "
            "prepare with --map 1=non_referable --map 0=referable"
        )
    return (
        "If 0 and 1 are no and yes for referable retinopathy, prepare with --map 0=non_referable "
        "--map 1=referable. If they are the two lowest grades, prepare with --grading-scale icdr"
    )


def _yes_or_no(cause: str, headings: list[str]) -> Question:
    chosen = (
        "If 0 and 1 say whether there is referable retinopathy, say below which means referable and which "
        "does not. If they are the two lowest grades, choose the international scale."
    )
    return Question(cause, "label_map", f"{yes_or_no_advice(headings)}.", chosen)


def _advice_if_not_grades(
    labels: Counter[str], becomes: dict[str, str], written: dict[str, str], result: Labelling
) -> str | None:
    """Return None if the labels are grades on the international scale, or else what to type, if anything.

    `labels` counts them after the map `becomes`. `written` has each as it stood in the sheet.
    """
    headings, grades = result.label_headings, labels.keys() & GRADES["icdr"]
    chosen = set(map(spelling, becomes.values()))
    strays = labels.keys() - grades - set(REFERRAL_WORDS)
    if not grades and strays <= chosen:
        return ""
    if other := next(filter(names_another_finding, headings), None):
        return _unusual_heading([other])

    unmapped = (grades & written.keys()) - becomes.keys()
    recoded = any(word in GRADES["icdr"] and spelling(label) != word for word, label in becomes.items())
    if recoded or (any(map(names_referral, headings)) and not only_0_and_1(grades)):
        # Once one number stands for something else, the others are not grades by default.
        unclear = unmapped - {"0"}
    else:
        unclear = set()
    usual = bool(headings) and all(is_usual_heading(each, result.other_headings) for each in headings)
    # A map says what it maps. Where no heading speaks against it, it also says what the other numbers are.
    said = bool(grades & chosen) and unmapped <= {"0"}
    implied = not result.has_headings and bool(chosen & {*GRADES["icdr"], *REFERRAL_WORDS, UNGRADABLE})
    reason = why_not_grades(labels, vouched_for=usual or said or implied)

    if reason is NotGrades.NO_ZERO and "5" in labels:
        return Question(
            f"{_KEPT}: there is no grade 0, and some are above 4.", "label_map", _SHIFT, _SHIFT_IN_A_FORM
        )
    if reason is NotGrades.OFF_THE_SCALE or unclear or strays & chosen:
        given = [_flag(written[word], label) for word, label in becomes.items() if word in written]
        wanted = [_flag(written[word], "LABEL") for word in sorted(unclear | (strays - chosen))]
        if not wanted:
            return ""
        scale = (
            []
            if usual or not result.has_headings or unmapped - unclear <= {"0"}
            else ["--grading-scale icdr"]
        )
        typed = (
            f"add {' '.join(given + wanted[:_MOST_LISTED] + scale)}, where each LABEL is a grade from 0 "
            "to 4, referable, non_referable or ungradable."
        )
        and_scale = ", and choose the international scale" if scale else ""
        return Question(
            f"{_KEPT}. For a study of retinopathy,",
            "label_map",
            f"{typed} For another study, they can stay.",
            f"say below what each label means{and_scale}. For another study, they can stay.",
        )
    if reason is NotGrades.YES_OR_NO:
        return _yes_or_no(f"{_KEPT}: there is only 0 or 1.", headings)
    if reason is NotGrades.HEADING:
        return _unusual_heading(headings if result.has_headings else [])
    if reason is NotGrades.NO_ZERO and not said:
        return Question(
            f"{_KEPT}: there is no grade 0.",
            "label_map",
            f"{_SHIFT} If every eye has retinopathy, add --grading-scale icdr.",
            f"{_SHIFT_IN_A_FORM} If every eye has retinopathy, choose the international scale.",
        )
    return None


def _unusual_heading(headings: list[str]) -> str:
    cause = f"their column is '{headings[0]}'" if headings else "no heading says what they are"
    return Question(
        f"{_KEPT}, since {cause}. If they are such grades, from 0 to 4,",
        "grading_scale",
        "add --grading-scale icdr. If not, a study lists them in task.labels.",
        "choose the international scale.",
    )


def _flag(word: str, label: str) -> str:
    """Return one --map option as it is typed. Double quotes serve in Windows' shells and in Unix's."""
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
