"""The decisions that a person made in review.html."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from site_data_prep.crops.crop import Box, Crop
from site_data_prep.errors import PrepError
from site_data_prep.sheets.reading import read_sheets
from site_data_prep.site import BOX_COLUMNS
from site_data_prep.tables import unescape, write_csv

logger = logging.getLogger(__name__)

CORRECTIONS_FILE = "corrections.csv"
COLUMNS = ("source", "action", *BOX_COLUMNS, "turn")
_ACTIONS = ("crop", "exclude", "accept", "reset")


@dataclass(frozen=True)
class Correction:
    """`accept` keeps the automatic crop and clears its doubts; `reset` withdraws an earlier correction."""

    action: str
    box: tuple[int, int, int, int] | None = None
    # Degrees by which the box's contents are turned clockwise, for a photograph that lies on its side.
    turn: int = 0

    def crop(self) -> Crop | None:
        if self.box is None:
            return None
        x, y, w, h = self.box
        if self.turn in (90, 270):
            return Crop(Box(x + (w - h) / 2, y + (h - w) / 2, h, w), angle=-self.turn)
        return Crop(Box(x, y, w, h), angle=-self.turn)


def read_corrections(path: Path) -> dict[str, Correction]:
    """By source. The file may have been through Excel."""
    if not path.is_file():
        raise PrepError(f"The corrections file {path} does not exist. Save it from review.html.")
    (_, headings), *rows = [
        (number, row) for number, row in enumerate(read_sheets(path)[0].rows, 1) if any(row)
    ]
    headings = [heading.casefold() for heading in headings]
    if not {"source", "action"} <= set(headings):
        raise PrepError(f"{path} is not a corrections file: it needs the columns 'source' and 'action'.")
    corrections = {}
    for number, row in rows:
        cells = dict.fromkeys(COLUMNS, "") | dict(zip(headings, row, strict=False))
        try:
            corrections[unescape(cells["source"])] = _parse(cells)
        except ValueError as error:
            raise PrepError(f"{path}, row {number}: {error}.") from None
    return corrections


def _parse(cells: dict[str, str]) -> Correction:
    action = cells["action"].casefold()
    if action not in _ACTIONS:
        raise ValueError(f"the action '{cells['action']}' is not one of {', '.join(_ACTIONS)}")
    if action != "crop":
        return Correction(action)
    try:
        x, y, w, h, turn = (
            round(float(cell)) for cell in (*(cells[name] for name in BOX_COLUMNS), cells["turn"] or "0")
        )
    except (ValueError, OverflowError):
        raise ValueError(f"a crop needs a number in each of {', '.join(BOX_COLUMNS)}") from None
    if min(x, y) < 0 or min(w, h) < 1 or turn not in (0, 90, 180, 270):
        raise ValueError("a crop needs a box inside the photograph, and a turn of 0, 90, 180 or 270")
    return Correction(action, (x, y, w, h), turn)


def write_corrections(path: Path, corrections: dict[str, Correction]) -> None:
    rows = [
        (source, each.action, *(each.box or [""] * 4), each.turn if each.box else "")
        for source, each in sorted(corrections.items())
    ]
    write_csv(path, pd.DataFrame(rows, columns=list(COLUMNS)))


def gather_corrections(out: Path, given: Path | None, sources: set[str]) -> dict[str, Correction]:
    """Those that the site has kept, overridden by those given now."""
    # Reading a sheet drops the spaces at the ends of a cell, which a folder's name may have.
    spaced = {source.strip(): source for source in sources if source.strip() not in sources}

    def read(path: Path) -> dict[str, Correction]:
        return {spaced.get(source, source): each for source, each in read_corrections(path).items()}

    decisions = read(out / CORRECTIONS_FILE) if (out / CORRECTIONS_FILE).exists() else {}
    if given:
        new = read(given)
        if new and sources.isdisjoint(new):
            raise PrepError(
                f"{given} names none of these photographs. Is it from another site's review.html?"
            )
        decisions |= new
    for stray in out.glob("corrections?*.csv"):
        # A browser numbers a file that is saved twice.
        if not (given and stray.samefile(given)):
            logger.info("%s was not read. To apply it, give it with --corrections.", stray)
    if unknown := sorted(set(decisions) - sources):
        logger.info("%d corrections name no photograph in the folder, such as %s.", len(unknown), unknown[0])
    return {source: each for source, each in decisions.items() if each.action != "reset"}
