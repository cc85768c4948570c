"""The decisions that a person made in review.html. Of two about one photograph, the later holds."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from site_data_prep.crops.crop import Box, Crop
from site_data_prep.digests import content_mark
from site_data_prep.errors import PrepError
from site_data_prep.sheets.reading import read_sheets
from site_data_prep.site import BOX_COLUMNS
from site_data_prep.tables import unescape, write_csv

logger = logging.getLogger(__name__)

CORRECTIONS_FILE = "corrections.csv"
# People move files over corrections.csv, so the site keeps a copy.
_APPLIED_FILE = "applied-corrections.csv"
# A browser numbers a file that is saved twice.
_SAVED = re.compile(r"corrections([ _-]?\(\d+\)|-\d{1,2})?\.csv")
_COLUMNS = ("source", "action", *BOX_COLUMNS, "turn", "angle", "blank", "time", "photograph")
_ACTIONS = ("crop", "exclude", "accept", "reset")


@dataclass(frozen=True)
class Correction:
    """`accept` clears the doubts, and `reset` withdraws all. A box outlasts `accept` and `exclude`."""

    action: str
    # In the upright original, before it is turned.
    box: Box | None = None
    angle: float = 0.0
    oval: bool = False
    # In ISO 8601, and the photograph's content mark. A row that a person typed has neither.
    time: str = ""
    photograph: str = ""

    def crop(self) -> Crop | None:
        return self.box and Crop(self.box, self.angle, oval=self.oval)


Corrections = dict[str, Correction]


def read_corrections(path: Path) -> Corrections:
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
        cells = dict.fromkeys(_COLUMNS, "") | dict(zip(headings, row, strict=False))
        try:
            corrections[unescape(cells["source"])] = _parse(cells)
        except ValueError as error:
            raise PrepError(f"{path}, row {number}: {error}.") from None
    return corrections


def _parse(cells: dict[str, str]) -> Correction:
    action = cells["action"].casefold()
    if action not in _ACTIONS:
        raise ValueError(f"the action '{cells['action']}' is not one of {', '.join(_ACTIONS)}")
    correction = Correction(action, time=cells["time"], photograph=cells["photograph"])
    if action == "reset" or (action != "crop" and not any(cells[name] for name in BOX_COLUMNS)):
        return correction
    typed = (*(cells[name] for name in BOX_COLUMNS), cells["turn"] or "0", cells["angle"] or "0")
    try:
        x, y, w, h, turn, angle = (round(2 * float(cell.replace(",", "."))) / 2 for cell in typed)
    except (ValueError, OverflowError):
        raise ValueError(f"a crop needs a number in each of {', '.join(BOX_COLUMNS)}") from None
    if (min(x, y) < 0 and not angle) or min(w, h) < 1 or turn not in (0, 90, 180, 270):
        raise ValueError("a crop needs a box inside the photograph, and a turn of 0, 90, 180 or 270")
    # `turn` stands the contents of an upright box on their feet; `angle` turns the box itself.
    box = Box(x + (w - h) / 2, y + (h - w) / 2, h, w) if turn in (90, 270) else Box(x, y, w, h)
    angle = math.fmod(angle - turn, 360)
    return replace(correction, box=box, angle=angle, oval=cells["blank"].casefold() == "oval")


def _write(path: Path, corrections: Corrections) -> None:
    rows = []
    for source, each in sorted(corrections.items()):
        place = [f"{number:g}" for number in (*each.box, 0, each.angle)] if each.box else [""] * 6
        rows.append((source, each.action, *place, "oval" * each.oval, each.time, each.photograph))
    write_csv(path, pd.DataFrame(rows, columns=list(_COLUMNS)))


def _saved_in(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob("corrections*.csv") if _SAVED.fullmatch(path.name))
    return sorted(paths, key=lambda path: (path.stat().st_mtime, len(path.name), path.name))


def applied_corrections(site: Path) -> Corrections:
    return read_corrections(site / _APPLIED_FILE) if (site / _APPLIED_FILE).exists() else {}


def gather_corrections(out: Path, given: Path | None, images: Path, sources: set[str]) -> Corrections:
    """Those that the site has applied, those saved into it since, and those `given`."""
    # Reading a sheet drops the spaces at the ends of a cell, which a folder's name may have.
    spaced = {source.strip(): source for source in sources if source.strip() not in sources}
    decisions = {spaced.get(source, source): each for source, each in applied_corrections(out).items()}
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def is_ours(source: str, each: Correction) -> bool:
        # Cameras reuse names.
        return source in sources and each.photograph in ("", content_mark(images / source))

    inside = _saved_in(out)
    beside = _saved_in(given.parent) if given and _SAVED.fullmatch(given.name) else []
    for path in [*inside, *beside, *filter(None, [given])]:
        asked_for = path in inside or path == given
        try:
            rows = {spaced.get(source, source): each for source, each in read_corrections(path).items()}
        except PrepError:
            if asked_for:
                raise
            continue
        new = {s: each for s, each in rows.items() if (asked_for or each.time) and each != decisions.get(s)}
        foreign = asked_for and new and new == rows and not any(is_ours(*row) for row in new.items())
        # A site that is older than its copy may hold nothing but corrections of photographs that have gone.
        if foreign and (path == given or decisions or any(each.time for each in new.values())):
            raise PrepError(
                f"{path} is about none of these photographs. Is it from another site's review.html? Take it "
                "away and run the command again: the corrections that were applied here are kept."
            )
        for source, each in new.items():
            last = decisions[source].time if source in decisions else ""
            if not each.time:
                decisions[source] = replace(
                    each, time=max(now, last), photograph=content_mark(images / source)
                )
            elif each.time >= last and (asked_for or is_ours(source, each)):
                decisions[source] = each
    for stray in set(out.glob("corrections?*.csv")) - set(inside):
        if not (given and stray.samefile(given)):
            logger.info("%s was not read. To apply it, give it with --corrections.", stray)
    return decisions


def keep_corrections(site: Path, decisions: Corrections) -> None:
    """One file in place of all that were saved into the site."""
    saved = _saved_in(site)
    if saved or decisions:
        _write(site / _APPLIED_FILE, decisions)
        _write(site / CORRECTIONS_FILE, decisions)
    for path in saved:
        if path.name != CORRECTIONS_FILE:
            path.unlink()
            logger.info("%s was merged into %s.", path, CORRECTIONS_FILE)


def remove_corrections(site: Path, unwanted: Callable[[str], bool]) -> None:
    for path in site.glob("*corrections*.csv"):
        corrections = read_corrections(path)
        if any(map(unwanted, corrections)):
            _write(path, {source: each for source, each in corrections.items() if not unwanted(source)})
