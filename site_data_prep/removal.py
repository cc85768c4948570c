"""Finding all that a site folder holds of one patient, and taking it out."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from site_data_prep.destination import writing
from site_data_prep.digests import content_mark, digest
from site_data_prep.errors import PrepError
from site_data_prep.journal import JOURNAL_FILE, Journal
from site_data_prep.manifest import Tables, excluded_table
from site_data_prep.review.corrections import applied_corrections, remove_corrections
from site_data_prep.review.page import write_review
from site_data_prep.site import REVIEW_FILE, read_site, write_info
from site_data_prep.withdrawn import (
    Withdrawal,
    bare_name,
    nameless_exclusion,
    read_withdrawals,
    write_withdrawals,
)


@dataclass(frozen=True)
class Removal:
    site: Path
    withdrawal: Withdrawal
    # Its place in the site's list, from 1. To withdraw a patient again keeps the number.
    number: int
    # Several, where identical photographs made them one patient.
    ids: list[str]
    sources: list[str]
    # Crops and previews.
    files: list[Path]
    rows: int
    # The site is older than the column that says whose a left-out photograph is.
    unattributed: bool


def plan_removal(site: Path, patient: str) -> Removal:
    """Changes nothing. `patient` is an id, or the file name of one of their photographs."""
    info, manifest = read_site(site)
    tables, wanted = Tables.read(site, manifest), digest(patient)
    excluded, duplicates = tables.excluded, tables.duplicates
    pairs = pd.concat([manifest, duplicates.assign(source=duplicates["given_patient"]), excluded])
    named = pairs[pairs["patient"].map(digest) == wanted]
    named = named if len(named) else pairs[pairs["source"].map(digest) == wanted]
    ids = set(named["patient"]) - {""} if patient.strip() else set()
    ids |= set(duplicates.loc[duplicates["patient"].isin(ids), "given_patient"]) - {""}
    own = pd.concat([manifest, excluded])
    own = own[own["patient"].isin(ids) | ((own["source"].map(digest) == wanted) & (not ids))]
    sources = sorted(set(own["source"]))

    found = Withdrawal(
        patients=set(map(digest, ids or [patient])),
        sources=set(map(digest, sources)),
        names=set(map(bare_name, sources)),
    )
    files = [site / image for image in own["image"].dropna()]
    if outside := [path for path in files if not path.resolve().is_relative_to(site.resolve())]:
        raise PrepError(f"The manifest names {outside[0]}, outside the site. Run `ocufed prepare` again.")
    files = [path for path in files if path.is_file()]
    found.crops = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    if (site / JOURNAL_FILE).is_file():
        with closing(Journal(site)) as journal:
            for image, source, sha256 in journal.crops_of(found.patients, found.sources):
                found.crops[image] = sha256
                found.sources.add(source)
            records, origin = journal.records(), journal.origin()
        for source in sources:
            record = records.get(source)
            files += [site / name for name in (record.image, record.preview) if name] if record else []
            found.contents |= {(record and record.mark) or content_mark((origin or site) / source)} - {""}

    earlier = read_withdrawals(site)
    again = [
        at for at, each in enumerate(earlier) if each.patients & found.patients or wanted in each.sources
    ]
    if not (sources or found.crops or again):
        raise PrepError(
            f"{site} has no patient '{patient}'. Give an id as it stands in the column 'patient' of "
            "manifest.csv, or a photograph as it stands in 'source'. Nothing was changed."
        )
    found = Withdrawal.of_all([found, *(earlier[at] for at in again[:1])])
    rows = len(own) + int(duplicates["patient"].isin(ids).sum())
    files = sorted({path for path in files if path.is_file()})
    number, unattributed = [*again, len(earlier)][0] + 1, info.label_column is None and bool(info.excluded)
    return Removal(site, found, number, sorted(ids), sources, files, rows, unattributed)


def carry_out(removal: Removal) -> None:
    """The list is written first and the manifest last, so that after an interruption it can be run again."""
    site, gone = removal.site, removal.withdrawal
    info, manifest = read_site(site)
    with writing(site):
        withdrawals = read_withdrawals(site)
        withdrawals[removal.number - 1 : removal.number] = [gone]
        write_withdrawals(site, withdrawals)
        for path in removal.files:
            path.unlink(missing_ok=True)
        remove_corrections(site, gone.holds)
        tables = _without(Tables.read(site, manifest), gone, removal.sources)
        info = tables.counted(info)
        if (site / JOURNAL_FILE).is_file():
            with closing(Journal(site)) as journal:
                journal.keep_only({source for source in journal.records() if not gone.holds(source)})
                journal.erase(set(gone.crops))
                write_review(site, info, tables, journal.records(), applied_corrections(site))
        else:
            (site / REVIEW_FILE).unlink(missing_ok=True)
        write_info(site, info)
        tables.write(site)


def _without(tables: Tables, gone: Withdrawal, sources: list[str]) -> Tables:
    def others(table: pd.DataFrame, holds: Callable[[str, str], bool] = gone.holds) -> pd.DataFrame:
        return table.loc[[not holds(*row) for row in zip(table["source"], table["patient"], strict=True)]]

    manifest, excluded = others(tables.manifest), others(tables.excluded, gone.holds_row)
    count = len(tables.manifest) + len(tables.excluded) - len(manifest) - len(excluded)
    if "review" in manifest:
        # Another patient's doubt may name one of these photographs.
        alike = tuple(f"Very like {source}: " for source in sources)
        doubts = manifest["review"].str.split("; ")
        manifest = manifest.assign(
            review=["; ".join(d for d in each if not d.startswith(alike)) for each in doubts]
        )
    excluded = pd.concat([excluded, excluded_table([nameless_exclusion()] * count)], ignore_index=True)
    return replace(tables, manifest=manifest, excluded=excluded, duplicates=others(tables.duplicates))
