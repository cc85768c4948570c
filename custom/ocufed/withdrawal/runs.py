"""What a run's folder at a site holds of a patient, and taking it out."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from safetensors import SafetensorError, safe_open

from ocufed.data.usage import Usage
from ocufed.stored.runs import RUN_FILE, STATE_FOLDER
from ocufed.stored.scores import CHANGED_DECISIONS
from site_data_prep.digests import digests_of
from site_data_prep.files import partial_files, write_atomically
from site_data_prep.tables import read_csv, write_csv
from site_data_prep.withdrawn import Withdrawal

_PAGE = "errors.html"
_TABLES = ("errors.csv", CHANGED_DECISIONS)
_NOTICE = (
    b'<!doctype html><html lang="en"><meta charset="utf-8"><title>Removed</title>'
    b"<p>This page could show a patient who has since withdrawn, so it was removed. "
    b"The folder <code>scores</code> beside it has the other patients' results.</html>\n"
)


@dataclass(frozen=True)
class Run:
    """A run's folder at the site, with what it holds of the patient."""

    folder: Path
    study: str
    # None in a run of release 0.1.0.
    usage: Usage | None
    # False if nothing says whether it used the patient.
    is_certain: bool
    # The files that have rows of the patient, and what is left of each.
    scores: dict[Path, pd.DataFrame]
    rows: int
    # Pages, reconstructions and half-written files. Nothing says whose pictures they hold, so they go whole.
    pictures: list[Path]
    models: list[Path]
    is_unfinished: bool

    def clear(self) -> None:
        """Remove the patient. The pictures go first, since the rows are how a second attempt finds them."""
        for path in self.pictures:
            if path.name == _PAGE:
                write_atomically(path, _NOTICE)
            else:
                path.unlink(missing_ok=True)
        for path, others in self.scores.items():
            write_csv(path, others)


def inspect_run(folder: Path, usage: Usage | None, gone: Withdrawal, is_own: bool = True) -> Run:
    """Return what the run holds of the patient.

    Unless `is_own`, it only pretrained on their site, and its tables hold another site's patients.
    """
    used = gone.crops.keys() & set(usage.images if usage else ())
    scores, rows = {}, 0
    if is_own:
        is_theirs = _row_test(gone, used)
        for path in [
            *sorted(folder.glob("scores/**/*.csv")),
            *(each for name in _TABLES for each in folder.glob(name)),
        ]:
            table = read_csv(path)
            names = table["source" if "source" in table else "image"]
            theirs = [is_theirs(*row) for row in zip(names, table["patient"], strict=True)]
            if any(theirs):
                scores[path], rows = table.loc[[not each for each in theirs]], rows + sum(theirs)
    simulation = simulation_of(folder)
    models = [
        path for each in (simulation, folder) if each for path in sorted(each.glob("models/**/*.safetensors"))
    ]
    return Run(
        folder,
        usage.study if usage else _study_of(models),
        usage,
        is_certain=bool(used or rows or not is_own),
        scores=scores,
        rows=rows,
        pictures=_pictures(folder, usage, bool(rows)) if is_own else [],
        models=models,
        is_unfinished=(folder / STATE_FOLDER).is_dir(),
    )


def simulation_of(folder: Path) -> Path | None:
    """Return the simulated run in which `folder` is one site's, or None if it is a kit's."""
    run = folder.parent.parent
    return run if (run / RUN_FILE).is_file() else None


def _row_test(gone: Withdrawal, used: set[str]) -> Callable[[str, str], bool]:
    """Return a test of a row's source and patient. A name counts if the run had their image under it."""
    sources = (
        {gone.cut_from[name] for name in used} if used and used <= gone.cut_from.keys() else gone.sources
    )
    return lambda source, patient: gone.has_id(patient) or not sources.isdisjoint(digests_of(source))


def _pictures(folder: Path, usage: Usage | None, has_rows: bool) -> list[Path]:
    """Return the files that may show the patient, each page before the reconstructions that it embeds."""
    rebuilt = {folder: sorted(folder.glob("reconstructions/*"))}
    if usage and simulation_of(folder):
        # A pooled arm reads every site's images, in the folder of one of them.
        for other in sorted(set(folder.parent.iterdir()) - {folder}):
            pooled = (other / "reconstructions" / f"{arm}.png" for arm in usage.pooled_arms)
            rebuilt[other] = [path for path in pooled if path.is_file()]
    pictures = []
    for each, paths in rebuilt.items():
        page = each / _PAGE
        if (paths or (has_rows and each == folder)) and page.is_file() and page.read_bytes() != _NOTICE:
            pictures.append(page)
        pictures += [*paths, *partial_files(each, _PAGE)]
    return [
        *pictures,
        *(each for name in _TABLES for each in partial_files(folder, name)),
        *sorted(folder.glob("scores/**/.*.partial")),
    ]


def _study_of(models: list[Path]) -> str:
    """Return the study's name from a model's header, or "". To load the model would need PyTorch."""
    for path in models:
        with suppress(SafetensorError, KeyError, TypeError), safe_open(path, "numpy") as file:
            return str(json.loads(file.metadata()["ocufed"])["study"])
    return ""
