"""A folder of photographs, and perhaps a sheet, become a site."""

import logging
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from site_data_prep.batch import prepare_changed
from site_data_prep.destination import check_destination, check_origin, remove_leftovers, writing
from site_data_prep.errors import PrepError
from site_data_prep.files import write_atomically
from site_data_prep.image_record import IMAGES_FOLDER, PREVIEWS_FOLDER
from site_data_prep.inputs import read_inputs
from site_data_prep.journal import Journal
from site_data_prep.labels.entries import Entry, mostly_identified
from site_data_prep.labels.folders import Folders
from site_data_prep.labels.grading import check_scale_is_kept, settle_labels
from site_data_prep.manifest import Kept, Tables, duplicates_table, excluded_table, manifest_table
from site_data_prep.options import Options, write_options
from site_data_prep.patients import group_patients
from site_data_prep.review.corrections import gather_corrections, keep_corrections
from site_data_prep.review.page import write_review
from site_data_prep.selection import crops_wanted, sift, with_doubts
from site_data_prep.sheets.columns import Columns
from site_data_prep.site import (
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
from site_data_prep.uses import make_uses_folder
from site_data_prep.withdrawn import Withdrawal, keep_out, read_withdrawals

# Says what was assumed. Its messages name files, so they stay at the site.
logger = logging.getLogger(__name__)


class LabelCount(NamedTuple):
    written: str
    became: str
    kept: bool
    photographs: int
    patients: int


@dataclass(frozen=True)
class Summary:
    info: SiteInfo
    labels: list[LabelCount]
    # What to type if the labels were meant otherwise.
    advice: list[str]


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
    name_pattern: str | None = None,
    corrections: Path | None = None,
    exclude_poor_quality: bool = False,
    progress: bool = True,
) -> Summary:
    """Write the site `out`, or bring it up to date. `labels` is a sheet or a folder of sheets."""
    columns, label_map, fundus = columns or Columns(), label_map or {}, preprocessing.images == "fundus"
    options = Options(
        **preprocessing.model_dump(),
        labels=labels and labels.resolve(),
        image_column=columns.images,
        label_column=columns.label,
        patient_column=columns.patient,
        visit_column=columns.visit,
        worksheet=columns.worksheet,
        folders=folders,
        grading_scale=grading_scale,
        label_map=label_map,
        name_pattern=name_pattern,
        exclude_poor_quality=exclude_poor_quality,
    )
    labelling = read_inputs(images, out, labels, columns, folders, name_pattern)
    sources = {each.source for each in labelling.entries} | {each.source for each in labelling.exclusions}
    withdrawn = Withdrawal.of_all(read_withdrawals(out))
    keep_out(labelling, withdrawn, images)
    settle_labels(labelling, label_map, grading_scale, fundus)
    check_destination(out, sources, preprocessing, None if labels or folders or label_map else labelling)
    if (out / INFO_FILE).is_file():
        check_scale_is_kept(read_info(out).grading_scale, labelling, grading_scale)
    gathered = gather_corrections(out, corrections, images, sources)
    decisions = {source: each for source, each in gathered.items() if not withdrawn.holds(source)}

    with writing(out), closing(Journal(out)) as journal:
        check_origin(out, images, journal)
        if (out / MANIFEST_FILE).exists() and not journal.knows_crops():
            journal.note_crops(out, read_manifest(out))
        write_atomically(
            out / UNFINISHED_FILE, b"Run the same `ocufed prepare` command again to finish this site.\n"
        )
        for folder in (IMAGES_FOLDER, PREVIEWS_FOLDER):
            (out / folder).mkdir(exist_ok=True)
        make_uses_folder(out)
        write_options(out, options)
        keep_corrections(out, decisions)
        wanted = crops_wanted(labelling.entries, decisions)
        records = prepare_changed(out, images, wanted, preprocessing, journal, progress)
        journal.keep_only(set(records))
        entries, dropped = sift(labelling.entries, records, decisions, exclude_poor_quality)
        patients = group_patients(entries, labelling.known_copies, journal, fundus)
        exclusions = [*dropped, *labelling.exclusions]
        kept = with_doubts(entries, records, patients, decisions)
        tables = Tables(manifest_table(kept), excluded_table(exclusions), duplicates_table(patients))
        settings = SiteInfo(
            preprocessing=preprocessing,
            grading_scale=labelling.grading_scale,
            label_column=", ".join(dict.fromkeys(labelling.label_headings)),
            label_map=label_map,
            name_pattern=name_pattern,
            has_patient_ids=mostly_identified(entries),
        )
        info = tables.counted(settings)

        journal.note_crops(out, tables.manifest)
        tables.write(out)
        write_review(out, info, tables, records, decisions)
        write_info(out, info)
        remove_leftovers(out, {k.record.image for k in kept} | {o.preview for o in records.values()})
        (out / UNFINISHED_FILE).unlink()

    for note in labelling.notes:
        logger.info("%s", note)
    if unknown := sorted(
        source for source in decisions.keys() - sources if decisions[source].action != "reset"
    ):
        logger.info("%d corrections name no photograph in the folder, such as %s.", len(unknown), unknown[0])
    if not kept:
        raise PrepError(
            f"No photograph could be kept. {exclusions[0].source}: {exclusions[0].reason}\n"
            f"{out / EXCLUDED_FILE} has every reason, and {out / REVIEW_FILE} shows the photographs."
        )
    return Summary(info, _count_labels(kept, labelling.unused), labelling.advice)


def _count_labels(kept: list[Kept], unused: list[Entry]) -> list[LabelCount]:
    patients = defaultdict(list)
    for each in kept:
        patients[each.entry.written, each.entry.label, True].append(each.patient)
    for entry in unused:
        patients[entry.written, entry.label, False].append(entry.patient or entry.source)
    counts = [LabelCount(*key, len(each), len(set(each))) for key, each in patients.items()]
    return sorted(counts, key=lambda count: (not count.kept, not count.became, count.became, count.written))
