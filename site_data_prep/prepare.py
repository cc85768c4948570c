"""A folder of photographs, and perhaps a sheet, become a site."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from site_data_prep.batch import prepare_changed
from site_data_prep.destination import check_destination, check_origin, claimed, remove_leftovers
from site_data_prep.errors import PrepError
from site_data_prep.files import write_atomically
from site_data_prep.image_record import IMAGES_FOLDER, PREVIEWS_FOLDER
from site_data_prep.inputs import read_inputs
from site_data_prep.journal import JOURNAL_FILE, Journal
from site_data_prep.keeping_out import keep_out, keep_out_saved_again, others_corrections
from site_data_prep.labels.entries import Entry, Labelling, mostly_identified
from site_data_prep.labels.grading import check_scale_is_kept, settle_labels
from site_data_prep.manifest import Kept, Tables, duplicates_table, excluded_table, manifest_table
from site_data_prep.options import Options, write_options
from site_data_prep.patients import group_patients
from site_data_prep.progress import Progress, ignore
from site_data_prep.review.corrections import CORRECTIONS_FILE, amend_corrections, keep_corrections
from site_data_prep.review.gathering import Gathered, Photographs, gather_corrections, notes_on_unused
from site_data_prep.review.page import write_review
from site_data_prep.selection import LastReview, crops_wanted, sift, with_doubts
from site_data_prep.sheets.columns import Columns
from site_data_prep.site import (
    EXCLUDED_FILE,
    INFO_FILE,
    MANIFEST_FILE,
    REVIEW_FILE,
    UNFINISHED_FILE,
    Kind,
    Preprocessing,
    SiteInfo,
    read_info,
    read_manifest,
    write_info,
)
from site_data_prep.uses import make_uses_folder
from site_data_prep.withdrawn import Withdrawal, read_withdrawals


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
    # What was assumed. They name files, so they stay at the site.
    notes: list[str]


def prepare_site(
    kind: Kind,
    images: Path,
    out: Path,
    options: Options,
    *,
    corrections: Path | None = None,
    progress: Progress = ignore,
) -> Summary:
    """Write the site `out`, or bring it up to date, and return what it holds. Raises PrepError.

    Only `options` count: `options.remembered` gives those of the site's last run.
    """
    preprocessing = options.preprocessing(kind)
    labelling = _read(images, out, options)
    sources = _sources(labelling)

    # The list of withdrawals is read under the lock, so that none can come between reading and writing.
    with claimed(out, progress):
        withdrawals = read_withdrawals(out)
        notes = _settle(labelling, images, out, options, preprocessing, withdrawals)
        last_review, marks = _last_review(out)
        earlier = {(source, record.mark) for source, record in last_review.records.items()}
        marks = marks.union(*(each.contents for each in withdrawals))
        photographs = Photographs(images, sources, earlier, marks)
        gathered = others_corrections(
            gather_corrections(out, corrections, photographs), withdrawals, labelling
        )
        run = _Run(images, out, options, preprocessing, labelling, withdrawals, last_review, progress)
        with closing(Journal(out)) as journal:
            notes += run.begin(journal, gathered)
            tables, kept, info = run.write(journal, gathered)

    notes += [*gathered.notes, *labelling.notes, *notes_on_unused(gathered, photographs)]
    if not kept:
        source, reason = tables.excluded[["source", "reason"]].iloc[0]
        first = f"No photograph could be kept. {source}: {reason}"
        where = f"{out / EXCLUDED_FILE} has every reason, and {out / REVIEW_FILE} shows the photographs."
        raise PrepError("\n".join([first, where, *notes]))
    return Summary(
        info, count_labels([(k.entry, k.patient) for k in kept], labelling.unused), labelling.advice, notes
    )


def read_labels(kind: Kind, images: Path, out: Path, options: Options) -> Labelling:
    """Return each photograph's label, patient and eye as `prepare_site` would take them. Raises PrepError.

    Nothing is cropped or written, so damaged files and copies have not been found yet.
    """
    labelling = _read(images, out, options)
    _settle(labelling, images, out, options, options.preprocessing(kind), read_withdrawals(out))
    return labelling


def _read(images: Path, out: Path, options: Options) -> Labelling:
    columns = Columns(
        options.image_column or None,
        options.label_column,
        options.patient_column,
        options.worksheet,
        options.visit_column,
        options.eye_column,
    )
    return read_inputs(images, out, options.labels, columns, options.folders, options.name_pattern)


def _sources(labelling: Labelling) -> set[str]:
    return {each.source for each in labelling.entries} | {each.source for each in labelling.exclusions}


def _settle(
    labelling: Labelling,
    images: Path,
    out: Path,
    options: Options,
    preprocessing: Preprocessing,
    withdrawals: list[Withdrawal],
) -> list[str]:
    """Take the withdrawn out, settle the labels, and check that they suit the site. Return notes."""
    sources = _sources(labelling)
    keep_out(labelling, withdrawals, images)
    settle_labels(labelling, options.label_map, options.grading_scale, preprocessing.images == "fundus")
    labels_were_asked_for = options.labels or options.folders or options.label_map
    notes = check_destination(out, sources, preprocessing, None if labels_were_asked_for else labelling)
    if (out / INFO_FILE).is_file():
        check_scale_is_kept(read_info(out).grading_scale, labelling, options.grading_scale)
    return notes


def _last_review(out: Path) -> tuple[LastReview, set[str]]:
    """Return what the site held after its last run, and the marks of all the photographs that it has had."""
    if not (out / JOURNAL_FILE).is_file():
        return LastReview({}, {}), set()
    with closing(Journal(out)) as journal:
        records, marks = journal.records(), {crop.mark for crop in journal.crops()}
    rows = {}
    if (out / MANIFEST_FILE).exists():
        manifest = read_manifest(out)[["source", "label", "patient"]]
        rows = {source: (label, patient) for source, label, patient in manifest.to_numpy()}
    return LastReview(records, rows), marks


@dataclass(frozen=True)
class _Run:
    """The part of `prepare` that writes, once the inputs have been read and found sound."""

    images: Path
    out: Path
    options: Options
    preprocessing: Preprocessing
    labelling: Labelling
    withdrawals: list[Withdrawal]
    last_review: LastReview
    progress: Progress

    def begin(self, journal: Journal, gathered: Gathered) -> list[str]:
        """Mark the site as unfinished, and store what a run that continues needs. Return notes."""
        out, labels = self.out, self.options.labels
        check_origin(out, self.images, journal)
        if (out / MANIFEST_FILE).exists() and not (out / UNFINISHED_FILE).exists():
            # An earlier release may not have noted the crops that this run replaces.
            journal.note_crops(out, read_manifest(out), self.last_review.records)
        write_atomically(
            out / UNFINISHED_FILE, b"Run the same `ocufed prepare` command again to finish this site.\n"
        )
        for folder in (IMAGES_FOLDER, PREVIEWS_FOLDER):
            (out / folder).mkdir(exist_ok=True)
        make_uses_folder(out)
        settled = self.preprocessing.model_dump(exclude={"images"}) | {"labels": labels and labels.resolve()}
        write_options(out, self.options.model_copy(update=settled))
        merged = keep_corrections(out, gathered.corrections)
        return [f"{path} was merged into {CORRECTIONS_FILE}." for path in merged]

    def write(self, journal: Journal, gathered: Gathered) -> tuple[Tables, list[Kept], SiteInfo]:
        """Prepare the photographs, and finish the site."""
        out, labelling, options = self.out, self.labelling, self.options
        stored = gathered.corrections
        wanted = crops_wanted(labelling.entries, gathered.decisions)
        records = prepare_changed(out, self.images, wanted, self.preprocessing, journal, self.progress)
        keep_out_saved_again(labelling, self.withdrawals, records, journal, self.preprocessing.images)
        gathered = others_corrections(gathered, self.withdrawals, labelling)
        journal.keep_only(set(records))

        covering = self.last_review.cover_own_doubts(gathered.decisions, records)
        decisions = gathered.decisions | covering
        entries, dropped = sift(labelling.entries, records, decisions, options.exclude_poor_quality)
        fundus = self.preprocessing.images == "fundus"
        patients = group_patients(entries, labelling.known_copies, journal, fundus)
        decisions |= self.last_review.cover_doubts_in_site(covering, entries, patients)
        kept = with_doubts(entries, records, patients, decisions)
        excluded = excluded_table([*dropped, *labelling.exclusions])
        tables = Tables(manifest_table(kept), excluded, duplicates_table(patients))
        settings = SiteInfo(
            preprocessing=self.preprocessing,
            grading_scale=labelling.grading_scale,
            label_column=", ".join(dict.fromkeys(labelling.label_headings)),
            label_map=options.label_map,
            name_pattern=options.name_pattern,
            has_patient_ids=mostly_identified(entries),
        )
        info = tables.counted(settings)

        decided = {(source, each.photograph): each for source, each in decisions.items()}
        amend_corrections(out, stored, gathered.corrections | decided)
        journal.note_crops(out, tables.manifest, records)
        tables.write(out)
        write_review(out, info, tables, records, decisions, {k.entry.source: k.accepted for k in kept})
        write_info(out, info)
        remove_leftovers(out, {k.record.image for k in kept} | {r.preview for r in records.values()})
        (out / UNFINISHED_FILE).unlink()
        return tables, kept, info


def count_labels(kept: list[tuple[Entry, str]], unused: list[Entry]) -> list[LabelCount]:
    """Return what each label became, of the `kept` entries with their patients, and of those left out."""
    patients = defaultdict(list)
    for entry, patient in kept:
        patients[entry.written, entry.label, True].append(patient)
    for entry in unused:
        patients[entry.written, entry.label, False].append(entry.patient or entry.source)
    counts = [LabelCount(*key, len(each), len(set(each))) for key, each in patients.items()]
    return sorted(counts, key=lambda count: (not count.kept, not count.became, count.became, count.written))
