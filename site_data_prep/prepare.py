"""A folder of photographs, and perhaps a sheet, become a site."""

import logging
import re
from collections import Counter
from contextlib import closing
from pathlib import Path

from site_data_prep import messidor
from site_data_prep.batch import prepare_changed
from site_data_prep.columns import Columns
from site_data_prep.corrections import CORRECTIONS_FILE, Correction, read_corrections, write_corrections
from site_data_prep.decoding import is_photograph
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.files import PARTIAL_SUFFIX, write_atomically
from site_data_prep.journal import JOURNAL_FILE, Journal
from site_data_prep.labels import (
    Entry,
    Folders,
    Labelling,
    apply_grading_scale,
    label_photographs,
    patient_in_name,
)
from site_data_prep.manifest import Kept, duplicates_table, excluded_table, manifest_table
from site_data_prep.outcome import IMAGES_FOLDER, PREVIEWS_FOLDER, Outcome
from site_data_prep.patients import Patients, conflicting, group_patients
from site_data_prep.photograph import list_files
from site_data_prep.review import write_review
from site_data_prep.sheets import SHEET_SUFFIXES
from site_data_prep.site import (
    DUPLICATES_FILE,
    EXCLUDED_FILE,
    INFO_FILE,
    MANIFEST_FILE,
    REVIEW_FILE,
    UNFINISHED_FILE,
    Preprocessing,
    SiteInfo,
    read_info,
    read_manifest,
    write_info,
)
from site_data_prep.tables import write_csv

# Says what was assumed. Its messages name files, so they stay at the site.
logger = logging.getLogger(__name__)

_STORED_NAME = re.compile(r"[0-9a-f]{20}\.jpg")


def prepare_site(
    images: Path,
    out: Path,
    preprocessing: Preprocessing,
    *,
    labels: Path | None = None,
    columns: Columns | None = None,
    folders: Folders | None = None,
    grading_scale: str | None = None,
    corrections: Path | None = None,
    exclude_poor_quality: bool = False,
    progress: bool = True,
) -> SiteInfo:
    """Write the site `out`, or bring it up to date. `labels` is a sheet or a folder of sheets."""
    labelling = _read_inputs(images, out, labels, columns or Columns(), folders)
    fundus = preprocessing.images == "fundus"
    apply_grading_scale(labelling, grading_scale, fundus)
    sources = {each.source for each in labelling.entries} | {each.source for each in labelling.exclusions}
    _check_destination(out, sources, preprocessing)
    decisions = _gather_corrections(out, corrections, sources)

    out.mkdir(parents=True, exist_ok=True)
    with closing(Journal(out)) as journal:
        write_atomically(
            out / UNFINISHED_FILE, b"Run the same `ocufed prepare` command again to finish this site.\n"
        )
        for folder in (IMAGES_FOLDER, PREVIEWS_FOLDER):
            (out / folder).mkdir(exist_ok=True)
        if corrections:
            write_corrections(out / CORRECTIONS_FILE, decisions)
        drawn = {
            e.source: decisions[e.source].crop() if e.source in decisions else None for e in labelling.entries
        }
        outcomes = prepare_changed(out, images, drawn, preprocessing, journal, progress)
        journal.keep_only(set(outcomes))
        entries, dropped = _sift(labelling.entries, outcomes, decisions, exclude_poor_quality)
        _complete_patient_ids(entries, outcomes, labelling.notes)
        patients = group_patients(entries, journal, fundus)
        exclusions = [*dropped, *labelling.exclusions]
        kept = _with_doubts(entries, outcomes, patients, decisions)
        info = _summarise(preprocessing, labelling.grading_scale, kept, exclusions, patients)

        write_csv(out / EXCLUDED_FILE, excluded_table(exclusions))
        write_csv(out / MANIFEST_FILE, manifest_table(kept))
        write_csv(out / DUPLICATES_FILE, duplicates_table(patients))
        write_review(out, info, kept, exclusions, outcomes, decisions)
        write_info(out, info)
        _remove_leftovers(out, {k.outcome.image for k in kept} | {o.preview for o in outcomes.values()})
        (out / UNFINISHED_FILE).unlink()

    for note in labelling.notes:
        logger.info("%s", note)
    if not kept:
        raise PrepError(
            f"No photograph could be kept. {exclusions[0].source}: {exclusions[0].reason}\n"
            f"{out / EXCLUDED_FILE} has every reason, and {out / REVIEW_FILE} shows the photographs."
        )
    return info


def _read_inputs(
    images: Path, out: Path, labels: Path | None, columns: Columns, folders: Folders | None
) -> Labelling:
    if out.resolve().is_relative_to(images.resolve()) or images.resolve().is_relative_to(out.resolve()):
        raise PrepError(
            f"The site {out} and the photographs {images} must lie apart, neither inside the other, so that "
            "the originals are never touched. Choose another --out."
        )
    photographs: list[str] = []
    others: list[Path] = []
    for path in list_files(images):
        if is_photograph(path):
            photographs.append(path.relative_to(images).as_posix())
        else:
            others.append(path)
    if not photographs:
        raise PrepError(
            f"{images} holds no photograph (JPEG, PNG, TIFF, BMP, HEIC or DICOM). Unpack any zip files first."
        )

    sheets = _sheets_in(labels) if labels else [path for path in others if messidor.is_workbook(path)]
    if not sheets and columns != Columns():
        raise PrepError("A column or a worksheet was named, but no sheet. Give it with --labels.")
    labelling = label_photographs(photographs, images.resolve().name, sheets, columns, folders)
    used = {sheet.resolve() for sheet in sheets}
    for path in others:
        if path.resolve() not in used:
            reason = (
                "This is not a photograph in a format that can be read (JPEG, PNG, TIFF, BMP, HEIC, DICOM)."
            )
            labelling.exclusions.append(
                Exclusion(path.relative_to(images).as_posix(), Category.NOT_A_PHOTOGRAPH, reason)
            )
    if not sheets and (unused := next(filter(_is_sheet, others), None)):
        labelling.notes.append(f"{unused} was not read. If it holds the labels, give it with --labels.")
    return labelling


def _is_sheet(path: Path) -> bool:
    # Excel keeps a "~$name" lock file beside a workbook that is open.
    return path.suffix.lower() in SHEET_SUFFIXES and not path.name.startswith(("~$", "."))


def _sheets_in(labels: Path) -> list[Path]:
    if not labels.is_dir():
        return [labels]
    sheets = list(filter(_is_sheet, list_files(labels)))
    if not sheets:
        raise PrepError(f"The folder {labels} holds no sheet (CSV, xlsx or xls).")
    return list(filter(messidor.is_workbook, sheets)) or sheets


def _check_destination(out: Path, sources: set[str], preprocessing: Preprocessing) -> None:
    """Only a new folder, an empty one, or the site of these same photographs may be written."""
    if not out.exists() or (out.is_dir() and all(path.name == CORRECTIONS_FILE for path in out.iterdir())):
        return
    if not (
        (out / JOURNAL_FILE).is_file() or ((out / PREVIEWS_FOLDER).is_dir() and (out / INFO_FILE).is_file())
    ):
        raise PrepError(
            f"{out} exists and was not written by `ocufed prepare`. Choose a new folder for --out."
        )
    if not ((out / INFO_FILE).exists() and (out / MANIFEST_FILE).exists()):
        return
    earlier = read_info(out)
    if earlier.kept and (
        earlier.preprocessing.images != preprocessing.images
        or sources.isdisjoint(read_manifest(out)["source"])
    ):
        raise PrepError(
            f"{out} is the site of other photographs. Choose a new folder for --out, or delete it."
        )
    if earlier.preprocessing != preprocessing:
        logger.info("%s had other settings (%s). It is being prepared afresh.", out, earlier.preprocessing)


def _gather_corrections(out: Path, given: Path | None, sources: set[str]) -> dict[str, Correction]:
    """Those that the site has kept, overridden by those given now."""
    decisions = read_corrections(out / CORRECTIONS_FILE) if (out / CORRECTIONS_FILE).exists() else {}
    if given:
        new = read_corrections(given)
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


def _sift(
    entries: list[Entry],
    outcomes: dict[str, Outcome],
    decisions: dict[str, Correction],
    exclude_poor_quality: bool,
) -> tuple[list[Entry], list[Exclusion]]:
    kept, dropped = [], []
    for entry in entries:
        outcome, decision = outcomes[entry.source], decisions.get(entry.source)
        if decision and decision.action == "exclude":
            dropped.append(Exclusion(entry.source, Category.BY_REVIEWER, "Excluded by hand at review."))
        elif outcome.category:
            dropped.append(Exclusion(entry.source, outcome.category, outcome.reason))
        elif exclude_poor_quality and not decision and outcome.quality and outcome.quality.faults:
            dropped.append(
                Exclusion(entry.source, Category.POOR_QUALITY, "; ".join(outcome.quality.faults) + ".")
            )
        else:
            kept.append(entry)
    return kept, dropped


def _complete_patient_ids(entries: list[Entry], outcomes: dict[str, Outcome], notes: list[str]) -> None:
    """The sheet comes first, then DICOM tags. File names count only where neither gives any id."""
    for entry in entries:
        entry.patient = entry.patient or outcomes[entry.source].patient
    if any(entry.patient for entry in entries):
        return
    for entry in entries:
        entry.patient = patient_in_name(entry.source)
    if example := next((entry for entry in entries if entry.patient), None):
        notes.append(
            f"Patients were read from the file names: {example.source} is patient {example.patient}."
        )


def _with_doubts(
    entries: list[Entry], outcomes: dict[str, Outcome], patients: Patients, decisions: dict[str, Correction]
) -> list[Kept]:
    has_labels, has_ids = any(entry.label for entry in entries), _has_patient_ids(entries)
    kept = []
    for entry in entries:
        outcome = outcomes[entry.source]
        doubts = [*outcome.doubts, *(outcome.quality.faults if outcome.quality else ())]
        doubts += patients.doubts.get(entry.source, [])
        doubts += ["It has no label"] if has_labels and not entry.label else []
        doubts += ["It has no patient id"] if has_ids and not entry.patient else []
        reviewed = entry.source in decisions
        kept.append(Kept(entry, outcome, patients.of[entry.source], () if reviewed else tuple(doubts)))
    return kept


def _has_patient_ids(entries: list[Entry]) -> bool:
    return sum(bool(entry.patient) for entry in entries) > len(entries) / 2


def _summarise(
    preprocessing: Preprocessing,
    scale: str | None,
    kept: list[Kept],
    exclusions: list[Exclusion],
    patients: Patients,
) -> SiteInfo:
    return SiteInfo(
        preprocessing=preprocessing,
        grading_scale=scale,
        has_patient_ids=_has_patient_ids([each.entry for each in kept]),
        kept=len(kept),
        excluded=dict(Counter(each.category.value for each in exclusions).most_common()),
        patients=len({each.patient for each in kept}),
        unlabelled=sum(not each.entry.label for each in kept),
        to_review=sum(bool(each.doubts) for each in kept),
        duplicate_groups=len(patients.copies),
        conflicting_duplicate_groups=sum(map(conflicting, patients.copies)),
    )


def _remove_leftovers(out: Path, in_use: set[str]) -> None:
    """Earlier crops, excluded images and half-written files. What a person put here stays."""
    for folder in (".", IMAGES_FOLDER, PREVIEWS_FOLDER):
        for path in (out / folder).iterdir():
            unused = (
                folder != "." and _STORED_NAME.fullmatch(path.name) and f"{folder}/{path.name}" not in in_use
            )
            if unused or (path.name.startswith(".") and path.suffix == PARTIAL_SUFFIX):
                path.unlink()
