"""The grading scale of fundus labels."""

import re
import unicodedata

from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.labels.entries import Labelling

GRADES = {"icdr": ("0", "1", "2", "3", "4"), "messidor": ("0", "1", "2", "3")}
# The public sets grade these from 0 too, in the next column.
_OTHER_DISEASE = re.compile(r"edema|dme|maculopathy|glaucoma", re.IGNORECASE)


def apply_grading_scale(result: Labelling, stated: str | None, fundus: bool) -> None:
    """Record the scale, and exclude labels that are not on it. `stated` may be "none"."""
    if stated is not None and stated not in (*GRADES, "none"):
        raise PrepError(f"There is no grading scale '{stated}'. The scales are: {', '.join(GRADES)}, none.")
    labels = [entry.label for entry in result.entries if entry.label]
    if stated:
        result.grading_scale = None if stated == "none" else stated
    elif (
        fundus and result.grading_scale is None and not any(map(_OTHER_DISEASE.search, result.label_headings))
    ):
        numbers = [label for label in labels if label.isdecimal()]
        grades = [number for number in numbers if _grade(number) in GRADES["icdr"]]
        # A few slips of the hand, or notes such as "ungradable", do not make the grades something else.
        if len(grades) > len(labels) / 2 and len(numbers) - len(grades) <= max(1, len(numbers) / 50):
            result.grading_scale = "icdr"
    if result.grading_scale is None:
        return
    scale, kept = GRADES[result.grading_scale], []
    for entry in result.entries:
        entry.label = _grade(entry.label)
        if entry.label in ("", *scale):
            kept.append(entry)
            continue
        reason = (
            f"The label '{entry.label}' is not a grade from {scale[0]} to {scale[-1]}. Correct it, or use "
            "--grading-scale none if the labels are not grades."
        )
        result.exclusions.append(Exclusion(entry.source, Category.INVALID_GRADE, reason))
    result.entries = kept


def _grade(label: str) -> str:
    return (unicodedata.normalize("NFKC", label).lstrip("0") or "0") if label.isdecimal() else label
