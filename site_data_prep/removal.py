"""Finding all that a site folder holds of one patient, and taking it out."""

import hashlib
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from site_data_prep.destination import remove_partial_files
from site_data_prep.digests import content_mark, digest, digests_of, exact_digest
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category
from site_data_prep.journal import JOURNAL_FILE, Journal, StoredCrop
from site_data_prep.manifest import Tables, excluded_table
from site_data_prep.review.corrections import remove_corrections
from site_data_prep.review.page import rewrite_review
from site_data_prep.selection import without_mention
from site_data_prep.site import (
    EXCLUDED_FILE,
    MANIFEST_FILE,
    OPTIONS_FILE,
    REVIEW_FILE,
    REVIEW_LIST_FILE,
    read_site,
    write_info,
)
from site_data_prep.spelling import as_typed, id_core
from site_data_prep.tables import write_csv
from site_data_prep.withdrawn import (
    NAMELESS,
    Withdrawal,
    bare_name,
    likeness,
    mark_under_name,
    read_withdrawals,
    write_withdrawals,
)


class UnknownPatient(PrepError):
    """The site has no such patient, and never had."""


@dataclass(frozen=True)
class Removal:
    """What a withdrawal takes out of one site folder."""

    site: Path
    withdrawal: Withdrawal
    # Its place in the site's list, from 1. To withdraw a patient again keeps the number.
    number: int
    # As the site's tables have them. Several, where identical photographs made them one patient.
    ids: list[str]
    sources: list[str]
    # Crops and previews.
    files: list[Path]
    rows: int
    # Other patients' ids, which look like these and stay.
    similar_ids: list[str]
    # The names of all images that the site is known to have had, whoever's they are.
    known_crops: set[str]
    # The site is older than the column that says whose a left-out photograph is.
    unattributed: bool


def plan_removal(site: Path, patient: str) -> Removal:
    """Return what would go, and change nothing. `patient` is an id, or the path of a photograph."""
    rows, earlier = _rows(site), read_withdrawals(site)
    again = next((each for each in earlier if each.has_id(patient)), None)
    named = _named(rows, patient, loosely=not (again or any(each.has_path(patient) for each in earlier)))
    if named.empty:
        again = again or next((each for each in reversed(earlier) if each.has_path(patient)), None)
    elif again and not named["patient"].map(again.has_id).any():
        again = None
    removal = _plan(site, rows, named, again or Withdrawal(), patient)
    if not (removal.sources or removal.withdrawal.crops or again):
        hint = f" It has {_quoted(removal.similar_ids)}." if removal.similar_ids else ""
        raise UnknownPatient(
            f"{site} has no patient '{patient}'.{hint} Give an id as it stands in the column 'patient' of "
            "manifest.csv, or a photograph as it stands in 'source'. Nothing was changed."
        )
    return removal


def patients_like(site: Path, typed: str) -> dict[str, list[str]]:
    """Return, with their photographs, the site's patients whose id or a file's name holds what was typed."""
    rows, wanted = _rows(site), as_typed(typed)
    rows["whose"] = rows["patient"].where(rows["patient"] != "", rows["source"])
    names = rows[["source", "patient", "given_patient"]].to_numpy()
    fits = [any(wanted in as_typed(name) for name in row) for row in names]
    theirs = rows[rows["whose"].isin(rows.loc[fits, "whose"])]
    return {patient: sorted(set(sources)) for patient, sources in theirs.groupby("whose")["source"]}


def plan_removal_from_part(part: Path, gone: Withdrawal) -> Removal:
    """Return what would go from a partition of the site that lists the withdrawal `gone`."""
    rows = _rows(part)
    images = {source: Path(image).name for source, image in rows[["source", "image"]].to_numpy() if image}
    # A source without an image is one that an interrupted withdrawal has left.
    theirs = [
        images[each] in gone.crops if each in images else gone.has_path(each) for each in rows["source"]
    ]
    return _plan(part, rows, rows.loc[theirs], gone, "")


def _rows(site: Path) -> pd.DataFrame:
    """Return every row of the site's tables that names a photograph or a patient."""
    tables = Tables.read(site, read_site(site)[1])
    excluded = tables.excluded[tables.excluded["source"] != NAMELESS.source]
    kept, copies = (
        tables.manifest[["source", "patient", "image"]],
        tables.duplicates[["source", "patient", "given_patient"]],
    )
    return pd.concat([kept, excluded, copies], ignore_index=True).fillna("")


def _named(rows: pd.DataFrame, patient: str, loosely: bool) -> pd.DataFrame:
    """Return the rows that `patient` names: as an id, or else as a path; as written, or else `loosely`."""
    if not patient.strip():
        return rows.iloc[:0]
    for spelled in (str, as_typed) if loosely else (str,):
        for columns in (["patient", "given_patient"], ["source"]):
            fits = rows[columns].map(spelled) == spelled(patient)
            spellings = set(rows[columns].to_numpy()[fits.to_numpy()])
            if len(spellings & set(rows["source"])) > 1:
                raise PrepError(
                    f"'{patient}' could be {_quoted(sorted(spellings))}. Type one of them exactly. "
                    "Nothing was changed."
                )
            if spellings:
                return rows[fits.any(axis=1)]
    return rows.iloc[:0]


def _plan(site: Path, rows: pd.DataFrame, named: pd.DataFrame, known: Withdrawal, typed: str) -> Removal:
    """Widen the `named` rows, and what is `known` of the patient already, to all that is theirs."""
    everyone = (set(rows["patient"]) | set(rows["given_patient"])) - {""}
    ids = (set(named["patient"]) | set(filter(known.has_id, everyone))) - {""}
    # An excluded row has its id as it was written, and the manifest one id for all that copies have joined.
    ids |= set(rows.loc[rows["given_patient"].isin(ids), "patient"])
    ids |= set(rows.loc[rows["patient"].isin(ids), "given_patient"]) - {""}
    paths = set(rows["source"])
    spellings = set(map(digest, ids - paths))
    ids |= {each for each in everyone - paths if digest(each) in spellings}
    own = rows[rows["patient"].isin(ids) | rows.index.isin(named.index)]
    sources = set(own["source"])
    info, names, others = read_site(site)[0], set(map(bare_name, sources)), everyone - ids
    # Where no id was read, a photograph's name stands in for it, and the next patient's may have that name.
    real_ids = {each for each in ids - sources if info.has_patient_ids or bare_name(each) not in names}
    found = Withdrawal(
        patients=set(map(digest, real_ids)),
        sources=set(map(exact_digest, sources)),
        names=names,
    )

    files = [site / image for image in own["image"] if image]
    if outside := [path for path in files if not path.resolve().is_relative_to(site.resolve())]:
        raise PrepError(f"The manifest names {outside[0]}, outside the site. Run `ocufed prepare` again.")
    for image, source in own[["image", "source"]].to_numpy():
        if (path := site / image).is_file():
            found.crops[path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
            found.cut_from[path.name] = exact_digest(source)
    current = {Path(image).name for image in rows["image"] if image}
    stored: list[StoredCrop] = []
    if (site / JOURNAL_FILE).is_file():
        with closing(Journal(site)) as journal:
            stored, records = journal.crops(), journal.records()
            files += _add_photographs(found, site, own, journal)
        # The patient's photographs may all have left the site, and still be in its runs.
        whose = ids or ({typed} - others if named.empty and typed.strip() else set())
        replaced = _replaced_crops([crop for crop in stored if crop.name not in current], whose, found)
        # A name or a file that was once theirs may now be another patient's.
        for source in paths - sources:
            replaced.sources -= digests_of(source)
            replaced.contents -= {records[source].mark} if source in records else set()
        replaced.patients -= set(map(digest, ids - real_ids))
        found = found.merged(replaced)

    earlier = read_withdrawals(site)
    same = (at for at, each in enumerate(earlier) if _is_same(each, found.merged(known), real_ids, known))
    at = next(same, len(earlier))
    gone = found.merged(known, *earlier[at : at + 1])
    cores = set(map(id_core, real_ids or [typed])) - {""}
    return Removal(
        site,
        gone,
        number=at + 1,
        ids=sorted(ids),
        sources=sorted(sources),
        files=sorted({path for path in files if path.is_file()}),
        rows=len(own),
        similar_ids=sorted(other for other in others if id_core(other) in cores),
        known_crops=current.union((crop.name for crop in stored), *(each.crops for each in [*earlier, gone])),
        unattributed=info.label_column is None and bool(info.excluded),
    )


def _add_photographs(found: Withdrawal, site: Path, own: pd.DataFrame, journal: Journal) -> list[Path]:
    """Add what the originals are known by to `found`, and return their crops and previews."""
    records, origin, files = journal.records(), journal.origin(), []
    unusable = set(own.loc[own["category"].isin([Category.BLANK, Category.UNREADABLE]), "source"])
    for source in set(own["source"]):
        record = records.get(source)
        if mark := (record and record.mark) or _mark_when_prepared(site, (origin or site) / source):
            found.contents.add(mark_under_name(source, mark) if source in unusable else mark)
        if record:
            files += [site / name for name in (record.image, record.preview) if name]
        if record and record.image:
            found.likenesses[exact_digest(source)] = likeness(journal.fingerprint(source))
    return files


def _mark_when_prepared(site: Path, original: Path) -> str:
    """Return the mark of a file that was never cropped, or "" if it has changed since the last `prepare`."""
    with suppress(OSError):
        if original.stat().st_mtime > (site / OPTIONS_FILE).stat().st_mtime:
            return ""
    return content_mark(original)


def _replaced_crops(replaced: list[StoredCrop], ids: set[str], found: Withdrawal) -> Withdrawal:
    """Return the patient's among the images that have left the manifest: by `ids`, or by a `found` file."""
    theirs, by_digest = Withdrawal(), {each: patient for patient in ids for each in digests_of(patient)}
    for crop in replaced:
        patient = by_digest.get(crop.patient)
        if patient is None and not (crop.source in found.sources and crop.mark in found.contents):
            continue
        theirs.crops[crop.name], theirs.cut_from[crop.name] = crop.sha256, crop.source
        theirs.sources.add(crop.source)
        theirs.contents |= {crop.mark} - {""}
        if patient and crop.source not in digests_of(patient):
            theirs.patients.add(digest(patient))
    return theirs


def _is_same(earlier: Withdrawal, found: Withdrawal, ids: set[str], known: Withdrawal) -> bool:
    """Whether an entry of the site's list is about the patient who was just found."""
    return (
        earlier == known
        or any(map(earlier.has_id, ids))
        or not earlier.contents.isdisjoint(found.contents)
        or not earlier.cut_from.keys().isdisjoint(found.cut_from)
    )


def _quoted(names: list[str]) -> str:
    return " or ".join(f"'{name}'" for name in names)


def carry_out(removal: Removal) -> None:
    """Take the patient out of the site folder, whose lock the caller holds.

    Wherever this is interrupted, planning and carrying it out again ends in the same files.
    """
    site, gone, sources = removal.site, removal.withdrawal, set(removal.sources)
    info, manifest = read_site(site)
    before = Tables.read(site, manifest)
    after = _without(before, removal)
    info = after.counted(info)

    # The list comes first, since it keeps what the next steps destroy the means of finding.
    withdrawals = read_withdrawals(site)
    withdrawals[removal.number - 1 : removal.number] = [gone]
    write_withdrawals(site, withdrawals)
    remove_partial_files(site)
    for path in removal.files:
        path.unlink(missing_ok=True)
    remaining = {*after.manifest["source"], *after.excluded["source"]}
    remove_corrections(
        site,
        lambda source, mark: source not in remaining and (gone.has_path(source) or mark in gone.contents),
    )
    if (site / JOURNAL_FILE).is_file():
        with closing(Journal(site)) as journal:
            journal.keep_only(journal.records().keys() - sources)
            journal.erase(set(gone.crops))
            rewrite_review(site, info, after, journal.records())
    else:
        for name in (REVIEW_FILE, REVIEW_LIST_FILE):
            (site / name).unlink(missing_ok=True)
    write_info(site, info)

    # Two tables cannot change at once. A row keeps its name until it has left the manifest, so that a second
    # attempt counts it once.
    leaving = _leaving(before, removal)
    if not leaving.empty:
        moved = [replace(NAMELESS, source=s, patient=p) for s, p in leaving[["source", "patient"]].to_numpy()]
        write_csv(site / EXCLUDED_FILE, pd.concat([before.excluded, excluded_table(moved)]))
    write_csv(site / MANIFEST_FILE, after.manifest)
    after.write(site)


def _leaving(tables: Tables, removal: Removal) -> pd.DataFrame:
    """Return the patient's rows of the manifest that excluded.csv does not count yet."""
    counted = tables.excluded.loc[tables.excluded["category"] == Category.WITHDRAWN, "source"]
    return tables.manifest[tables.manifest["source"].isin(set(removal.sources) - set(counted))]


def _without(tables: Tables, removal: Removal) -> Tables:
    """Return the tables without the patient, whose rows are counted in excluded.csv under no name."""
    manifest, excluded, sources = tables.manifest, tables.excluded, removal.sources
    kept = manifest[~manifest["source"].isin(sources)]
    if "review" in kept:
        kept = kept.assign(review=[without_mention(doubts, sources) for doubts in kept["review"]])
    stays = [
        not (
            patient in removal.ids
            or (not patient and source in sources)
            or removal.withdrawal.has_namesake(source, category, patient)
        )
        for source, category, patient in excluded[["source", "category", "patient"]].to_numpy()
    ]
    nameless = excluded_table([NAMELESS] * (stays.count(False) + len(_leaving(tables, removal))))
    duplicates = tables.duplicates[~tables.duplicates["source"].isin(sources)]
    return Tables(kept, pd.concat([excluded.loc[stays], nameless], ignore_index=True), duplicates)
