"""A folder of photographs, and perhaps a sheet, become a site."""

import logging
from collections import Counter
from contextlib import closing
from pathlib import Path

from site_data_prep.batch import prepare_changed
from site_data_prep.destination import check_destination, check_origin, remove_leftovers
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Exclusion
from site_data_prep.files import write_atomically
from site_data_prep.inputs import read_inputs
from site_data_prep.journal import Journal
from site_data_prep.labels.entries import Labelling
from site_data_prep.labels.folders import Folders
from site_data_prep.labels.grading import settle_labels
from site_data_prep.labels.patient_ids import complete_patient_ids, mostly_identified
from site_data_prep.manifest import Kept, duplicates_table, excluded_table, manifest_table
from site_data_prep.outcome import IMAGES_FOLDER, PREVIEWS_FOLDER
from site_data_prep.patients import Patients, conflicting, group_patients
from site_data_prep.review.corrections import CORRECTIONS_FILE, gather_corrections, write_corrections
from site_data_prep.review.page import write_review
from site_data_prep.selection import sift, with_doubts
from site_data_prep.sheets.columns import Columns
from site_data_prep.site import (
    DUPLICATES_FILE,
    EXCLUDED_FILE,
    MANIFEST_FILE,
    REVIEW_FILE,
    UNFINISHED_FILE,
    Preprocessing,
    SiteInfo,
    write_info,
)
from site_data_prep.tables import write_csv

# Says what was assumed. Its messages name files, so they stay at the site.
logger = logging.getLogger(__name__)


def prepare_site(
    images: Path,
    out: Path,
    preprocessing: Preprocessing,
    *,
    labels: Path | None = None,
    columns: Columns | None = None,
    folders: Folders | None = None,
    grading_scale: str | None = None,
    label_map: dict[str, str] | None = None,
    corrections: Path | None = None,
    exclude_poor_quality: bool = False,
    progress: bool = True,
) -> SiteInfo:
    """Write the site `out`, or bring it up to date. `labels` is a sheet or a folder of sheets."""
    labelling = read_inputs(images, out, labels, columns or Columns(), folders)
    fundus = preprocessing.images == "fundus"
    settle_labels(labelling, label_map or {}, grading_scale, fundus)
    sources = {each.source for each in labelling.entries} | {each.source for each in labelling.exclusions}
    check_destination(out, sources, preprocessing)
    decisions = gather_corrections(out, corrections, sources)

    out.mkdir(parents=True, exist_ok=True)
    with closing(Journal(out)) as journal:
        check_origin(out, images, journal)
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
        entries, dropped = sift(labelling.entries, outcomes, decisions, exclude_poor_quality)
        complete_patient_ids(entries, outcomes, labelling.notes)
        patients = group_patients(entries, labelling.known_copies, journal, fundus)
        exclusions = [*dropped, *labelling.exclusions]
        kept = with_doubts(entries, outcomes, patients, decisions)
        info = _summarise(preprocessing, labelling, label_map or {}, kept, exclusions, patients)

        write_csv(out / EXCLUDED_FILE, excluded_table(exclusions))
        write_csv(out / MANIFEST_FILE, manifest_table(kept))
        write_csv(out / DUPLICATES_FILE, duplicates_table(patients))
        write_review(out, info, kept, exclusions, outcomes, decisions)
        write_info(out, info)
        remove_leftovers(out, {k.outcome.image for k in kept} | {o.preview for o in outcomes.values()})
        (out / UNFINISHED_FILE).unlink()

    for note in labelling.notes + labelling.advice:
        logger.info("%s", note)
    if not kept:
        raise PrepError(
            f"No photograph could be kept. {exclusions[0].source}: {exclusions[0].reason}\n"
            f"{out / EXCLUDED_FILE} has every reason, and {out / REVIEW_FILE} shows the photographs."
        )
    return info


def _summarise(
    preprocessing: Preprocessing,
    labelling: Labelling,
    label_map: dict[str, str],
    kept: list[Kept],
    exclusions: list[Exclusion],
    patients: Patients,
) -> SiteInfo:
    return SiteInfo(
        preprocessing=preprocessing,
        grading_scale=labelling.grading_scale,
        label_column=", ".join(dict.fromkeys(labelling.label_headings)),
        label_map=label_map,
        has_patient_ids=mostly_identified([each.entry for each in kept]),
        kept=len(kept),
        excluded=dict(Counter(each.category.value for each in exclusions).most_common()),
        patients=len({each.patient for each in kept}),
        unlabelled=sum(not each.entry.label for each in kept),
        to_review=sum(bool(each.doubts) for each in kept),
        duplicate_groups=len(patients.copies),
        conflicting_duplicate_groups=sum(map(conflicting, patients.copies)),
    )
