"""MESSIDOR's workbooks, and the errata that its distributor, ADCIS, published for them."""

import re
from pathlib import Path

_WORKBOOK = re.compile(r"annotation[_ ]base ?[1-3][1-4]\.(xlsx?|csv)", re.IGNORECASE)

# Photograph: (the grade in the workbook, the right grade).
_GRADES = {
    "20051020_63045_0100_PP": ("3", "0"),
    "20051020_64007_0100_PP": ("1", "3"),
    "20051020_63936_0100_PP": ("3", "1"),
    "20060523_48477_0100_PP": ("2", "3"),
}


def is_workbook(path: Path) -> bool:
    return bool(_WORKBOOK.fullmatch(path.name))


def has_its_columns(headings: list[str]) -> bool:
    """IDRiD borrowed MESSIDOR's other headings, though not its scale."""
    return {"ophthalmologic department", "retinopathy grade"} <= {heading.casefold() for heading in headings}


def corrected_grade(source: str, grade: str) -> str:
    """A grade that somebody has already changed is left as it is."""
    distributed, right = _GRADES.get(Path(source).stem, (grade, grade))
    return right if grade == distributed else grade
