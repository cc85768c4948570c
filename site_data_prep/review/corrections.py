"""The decisions that a person made at review, and the files that hold them.

A decision is about a photograph's content, so it is kept under its source and its content mark together. Of
two about one photograph, the later holds.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from site_data_prep.crops.crop import Box, Crop
from site_data_prep.digests import exact_digest
from site_data_prep.errors import PrepError
from site_data_prep.sheets.reading import read_sheets
from site_data_prep.site import BOX_COLUMNS
from site_data_prep.tables import unescape, write_csv

CORRECTIONS_FILE = "corrections.csv"
# People move files over corrections.csv, so the site keeps a copy.
_APPLIED_FILE = "applied-corrections.csv"
# A browser numbers a file that is saved twice.
_SAVED = re.compile(r"corrections([ _-]?\(\d+\)|-\d{1,2})?\.csv")
_COLUMNS = ("source", "action", *BOX_COLUMNS, "turn", "angle", "blank", "time", "photograph", "doubts")
_ACTIONS = ("crop", "exclude", "accept", "reset")
_NO_DOUBTS = "none"


@dataclass(frozen=True)
class Correction:
    """`accept` clears the doubts that were shown, and `reset` undoes all. A box outlasts the others."""

    action: str
    # In the upright original, before it is turned.
    box: Box | None = None
    angle: float = 0.0
    oval: bool = False
    # In ISO 8601, and the photograph's content mark. A row that a person typed has neither.
    time: str = ""
    photograph: str = ""
    # The `doubt_key` of each doubt that was accepted. None if the row does not say.
    doubts: tuple[str, ...] | None = None

    def crop(self) -> Crop | None:
        return self.box and Crop(self.box, self.angle, oval=self.oval)

    def accepts(self, doubt: str) -> bool:
        return self.action == "accept" and doubt_key(doubt) in (self.doubts or ())


Corrections = dict[tuple[str, str], Correction]
"""By source and content mark. Some are about photographs that have since been replaced or taken away."""
Decisions = dict[str, Correction]
"""By source: the corrections about the photographs that are there now."""


def doubt_key(doubt: str) -> str:
    """Return what stands for a doubt in a file. Its text may name a patient who later withdraws."""
    return f"d{exact_digest(doubt)[:8]}"


def read_corrections(path: Path) -> Corrections:
    """Return the rows of a file of corrections, which may have been through Excel."""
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
            corrections[unescape(cells["source"]), cells["photograph"]] = _parse(cells)
        except ValueError as error:
            raise PrepError(f"{path}, row {number}: {error}.") from None
    return corrections


def _parse(cells: dict[str, str]) -> Correction:
    action = cells["action"].casefold()
    if action not in _ACTIONS:
        raise ValueError(f"the action '{cells['action']}' is not one of {', '.join(_ACTIONS)}")
    correction = Correction(action, time=cells["time"], photograph=cells["photograph"])
    if action == "accept" and cells["doubts"]:
        correction = replace(correction, doubts=tuple(sorted(set(cells["doubts"].split()) - {_NO_DOUBTS})))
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


def write_corrections(path: Path, corrections: Corrections) -> None:
    rows = [_cells(source, mark, each) for (source, mark), each in sorted(corrections.items())]
    write_csv(path, pd.DataFrame(rows, columns=list(_COLUMNS)))


def _cells(source: str, mark: str, correction: Correction) -> dict[str, str]:
    box, accepted = correction.box, correction.doubts
    place = [f"{number:g}" for number in (*box, 0, correction.angle)] if box else [""] * 6
    doubts = "" if accepted is None else " ".join(accepted) or _NO_DOUBTS
    row = (
        source,
        correction.action,
        *place,
        "oval" if correction.oval else "",
        correction.time,
        mark,
        doubts,
    )
    return dict(zip(_COLUMNS, row, strict=True))


def is_download(path: Path) -> bool:
    """Whether the file has a name that a browser gives to what review.html saves."""
    return bool(_SAVED.fullmatch(path.name))


def downloads_in(folder: Path) -> list[Path]:
    """Return the files in `folder` that review.html has saved, oldest first."""
    paths = filter(is_download, folder.glob("corrections*.csv"))
    return sorted(paths, key=lambda path: (path.stat().st_mtime, len(path.name), path.name))


def applied_corrections(site: Path) -> Corrections:
    """Return the corrections that the site has taken in."""
    return read_corrections(site / _APPLIED_FILE) if (site / _APPLIED_FILE).exists() else {}


def pending_corrections(site: Path) -> Corrections:
    """Return the decisions in the site's corrections.csv that the next `prepare` will apply."""
    applied, undecided = applied_corrections(site), Correction("reset")
    pending = {}
    for key, each in _shown_corrections(site).items():
        last = applied.get(key, undecided)
        if each.time > last.time and replace(each, time=last.time, photograph=last.photograph) != last:
            pending[key] = each
    return pending


def add_correction(site: Path, source: str, correction: Correction) -> None:
    """Put a decision into the site's corrections.csv, as the latest. The caller holds the site's lock."""
    try:
        _parse(_cells(source, correction.photograph, correction))
    except ValueError as error:
        raise PrepError(f"This decision cannot be saved: {error}.") from None
    write_corrections(
        site / CORRECTIONS_FILE, _shown_corrections(site) | {(source, correction.photograph): correction}
    )


def _shown_corrections(site: Path) -> Corrections:
    return read_corrections(site / CORRECTIONS_FILE) if (site / CORRECTIONS_FILE).exists() else {}


def keep_corrections(site: Path, corrections: Corrections) -> list[Path]:
    """Write the site's corrections. Remove and return the numbered downloads, which are now among them."""
    saved = downloads_in(site)
    if saved or corrections or (site / _APPLIED_FILE).exists():
        write_corrections(site / _APPLIED_FILE, corrections)
        write_corrections(site / CORRECTIONS_FILE, corrections)
    numbered = [path for path in saved if path.name != CORRECTIONS_FILE]
    for path in numbered:
        path.unlink()
    return numbered


def amend_corrections(site: Path, kept: Corrections, amended: Corrections) -> None:
    """Replace the corrections that were `kept`. A download that has arrived since stays."""
    if amended == kept:
        return
    shown = site / CORRECTIONS_FILE
    if shown.is_file() and shown.read_bytes() == (site / _APPLIED_FILE).read_bytes():
        write_corrections(shown, amended)
    write_corrections(site / _APPLIED_FILE, amended)


def remove_corrections(site: Path, unwanted: Callable[[str, str], bool]) -> None:
    """Take out of every file of corrections in the site the rows whose source and mark are `unwanted`."""
    for path in sorted(site.glob("*corrections*.csv")):
        corrections = read_corrections(path)
        wanted = {key: each for key, each in corrections.items() if not unwanted(*key)}
        if wanted != corrections:
            write_corrections(path, wanted)
