"""MESSIDOR's workbooks, and the errata that its distributor, ADCIS, published for them."""

import re
from pathlib import Path

from site_data_prep.labels.entries import Labelling
from site_data_prep.sheets.columns import plain

_WORKBOOK = re.compile(r"annotation[_ ]base ?[1-3][1-4]\.(xlsx?|csv)", re.IGNORECASE)

# Photograph: (the grade in the workbook, the right grade).
_GRADES = {
    "20051020_63045_0100_PP": ("3", "0"),
    "20051020_64007_0100_PP": ("1", "3"),
    "20051020_63936_0100_PP": ("3", "1"),
    "20060523_48477_0100_PP": ("2", "3"),
}
# Photographs that were distributed twice, under two names.
_COPIES = (
    ("20051202_55582_0400_PP", "20051202_54744_0400_PP"),
    ("20051202_41076_0400_PP", "20051202_40508_0400_PP"),
    ("20051202_48287_0400_PP", "20051202_41238_0400_PP"),
    ("20051202_48586_0400_PP", "20051202_41260_0400_PP"),
    ("20051202_55457_0400_PP", "20051202_54530_0400_PP"),
    ("20051202_55626_0400_PP", "20051205_33025_0400_PP"),
    ("20051202_54783_0400_PP", "20051202_55607_0400_PP"),
    ("20051202_48575_0400_PP", "20051202_41034_0400_PP"),
    ("20051205_32966_0400_PP", "20051205_35099_0400_PP"),
    ("20051202_55484_0400_PP", "20051202_54555_0400_PP"),
    ("20051205_32981_0400_PP", "20051205_35110_0400_PP"),
    ("20051202_55562_0400_PP", "20051202_54611_0400_PP"),
    ("20051202_54547_0400_PP", "20051202_55498_0400_PP"),
)


def is_workbook(path: Path) -> bool:
    return bool(_WORKBOOK.fullmatch(path.name))


def has_its_columns(headings: list[str]) -> bool:
    """IDRiD borrowed MESSIDOR's other headings, though not its scale."""
    return {"ophthalmologic department", "retinopathy grade"} <= {heading.casefold() for heading in headings}


def apply_errata(result: Labelling) -> None:
    """Record MESSIDOR's scale, its corrected grades and its duplicates."""
    by_name = {Path(entry.source).stem: entry for entry in result.entries}
    result.known_copies = [
        (by_name[one].source, by_name[other].source)
        for one, other in _COPIES
        if one in by_name and other in by_name
    ]
    if {plain(heading) for heading in result.label_headings} != {"retinopathygrade"}:
        return
    result.grading_scale = "messidor"
    for name, (distributed, right) in _GRADES.items():
        # A grade that somebody has already changed is left as it is.
        if (entry := by_name.get(name)) and entry.label == distributed:
            entry.label = right
            result.notes.append(
                f"MESSIDOR's errata change {entry.source} from grade {distributed} to {right}."
            )
