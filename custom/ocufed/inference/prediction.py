"""The task `predict`: a score for each photograph, and a decision for each patient."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ocufed.errors import OcufedError
from ocufed.folders import require_new_file, require_new_folder
from ocufed.inference.decision import about_threshold, has_chosen_threshold, threshold_of
from ocufed.inference.outputs import NewOutputs
from ocufed.inference.scoring import OK, Scored, score_files
from ocufed.inference.screening.decisions import Outcome, decide, without_decisions
from ocufed.inference.screening.options import PatientOptions
from ocufed.inference.screening.records import EYE_NAMES, Roster
from ocufed.inference.screening.roster import read_roster
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import ModelInfo
from site_data_prep.duplicates import copy_sets
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category
from site_data_prep.formats.recognition import is_camera_raw
from site_data_prep.listing import FolderContents, sort_files
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.tables import write_csv

_NO_THRESHOLD = (
    "No decision: the model has no threshold that was chosen on data. "
    "Choose one with `ocufed adapt`, or give --threshold."
)


@dataclass(frozen=True)
class PredictOptions:
    """What `predict` writes besides its scores, and how it scores. Every path must be new."""

    out: Path | None = None
    attention: Path | None = None
    patients: Path | None = None
    # In place of the model's own.
    threshold: float | None = None
    device: str = "auto"
    finding_patients: PatientOptions = field(default_factory=PatientOptions)


@dataclass(frozen=True)
class Predictions:
    # The rows of predictions.csv, and of patients.csv if that was asked for.
    photographs: pd.DataFrame
    patients: pd.DataFrame | None
    # How the threshold came about.
    threshold: str
    # What was assumed or passed over.
    notes: list[str]
    # Why not all that was asked for could be done.
    problems: list[str]


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    *,
    attention: str | Path | None = None,
    patients: str | Path | None = None,
    threshold: float | None = None,
    device: str = "auto",
    labels: str | Path | None = None,
    **finding_patients: Any,
) -> pd.DataFrame:
    """Score a photograph, or all in a folder and its subfolders, prepared as the model's training was.

    Returns a row for each photograph, and writes the same to `out` as CSV. One that cannot be read or cropped
    has a `status` other than "ok", a `reason` and no score. `attention` is a new folder for attention maps.
    `patients` is a new CSV file of decisions. From `labels` on, the arguments are those of `PatientOptions`.
    """
    out, attention, patients, labels = (
        None if path is None else Path(path) for path in (out, attention, patients, labels)
    )
    finding = PatientOptions(labels=labels, **finding_patients)
    options = PredictOptions(out, attention, patients, threshold, device, finding)
    result = run_prediction(Path(model), Path(images), options)
    if patients and result.problems:
        raise OcufedError(" ".join(result.problems))
    return result.photographs


def run_prediction(
    model: Path, images: Path, options: PredictOptions, progress: Progress = ignore
) -> Predictions:
    """Score the photographs, write what `options` names, and return it all."""
    _check(options, images)
    try:
        root, names, documents, notes = _files(images, options.finding_patients.labels)
        # Before the long work, which a mistake in a sheet or a pattern would waste.
        roster = read_roster(root, names, options.finding_patients, documents) if options.patients else None
    except PrepError as error:
        raise OcufedError(str(error)) from None
    ensemble, info = load_ensemble(model, options.device)
    if not info.finding.positive and (options.patients or options.threshold is not None):
        raise OcufedError(
            f"{model} has {len(info.finding.classes)} classes and no score of disease. "
            "Leave out --patients and --threshold."
        )
    about = about_threshold(info.finding, info.fold is None) if info.finding.positive else ""
    chosen = has_chosen_threshold(info.finding)
    if (given := options.threshold) is not None:
        about = (
            f"The threshold of {given:g} was given, in place of the model's {threshold_of(info.finding):.3g}."
        )
        info, chosen = info.with_finding(info.finding.name, threshold=given, threshold_problem=None), True

    with NewOutputs() as outputs:
        scored = score_files(
            ensemble,
            info,
            root,
            names,
            attention=outputs.folder(options.attention) if options.attention else None,
            with_fingerprints=roster is not None,
            on_file=lambda done: progress(Step("Scoring", done, len(names))),
        )
        table, decisions = scored.table, None
        if roster and options.patients:
            table, decisions = _with_patients(table, roster), _decisions(roster, scored, info, chosen)
            notes += [*roster.notes, *_account_for(roster)]
            write_csv(outputs.file(options.patients), decisions)
        if options.out:
            write_csv(outputs.file(options.out), table)

    problems = [_NO_THRESHOLD] if roster and not chosen else []
    if not (table["status"] == OK).any():
        problems.append("No photograph could be scored. The column `reason` says why.")
    return Predictions(table, decisions, about, notes, problems)


def _check(options: PredictOptions, images: Path) -> None:
    for path in filter(None, (options.out, options.patients)):
        require_new_file(path)
    outputs = [path.resolve() for path in (options.out, options.patients, options.attention) if path]
    if len(set(outputs)) < len(outputs):
        raise OcufedError("--out, --patients and --attention each need a name of their own.")
    if not options.patients and options.finding_patients not in (
        PatientOptions(),
        PatientOptions(folders="ignore"),
    ):
        raise OcufedError("The options that find patients need --patients, the table of their decisions.")
    if options.threshold is not None and not 0 <= options.threshold <= 1:
        raise OcufedError(f"The threshold is a score from 0 to 1, and {options.threshold} is not.")
    if options.attention:
        require_new_folder(options.attention)
        if options.attention.resolve().is_relative_to(images.resolve()):
            raise OcufedError(
                f"{options.attention} lies inside {images}, where the maps would later be taken for "
                "photographs. Choose a folder outside it."
            )


def _files(images: Path, sheet: Path | None) -> tuple[Path, list[str], list[str], list[str]]:
    """Return the folder, its files that may be photographs, its documents, and notes on the rest."""
    root = images.parent if images.is_file() else images
    contents = FolderContents([images]) if images.is_file() else sort_files(images)
    if not contents.photographs:
        raise OcufedError(f"There is no photograph in {images} or its subfolders.")
    notes, stems = [], {path.with_suffix("") for path in contents.photographs}
    raw = [path for path in contents.unrecognised if is_camera_raw(path) and path.with_suffix("") in stems]
    passed_over = {
        "a camera's raw files beside their photographs": raw,
        "sheets, documents or system files": contents.no_photographs,
        "hidden files": contents.hidden,
    }
    for kind, paths in passed_over.items():
        if others := [path for path in paths if not (sheet and path.resolve() == sheet.resolve())]:
            examples = ", ".join(path.relative_to(root).as_posix() for path in others[:3])
            notes.append(f"Passed over as {kind}: {len(others):,}, such as {examples}.")
    paths = [*contents.photographs, *sorted(set(contents.unrecognised) - set(raw))]
    names, documents = (
        [p.relative_to(root).as_posix() for p in each] for each in (paths, contents.no_photographs)
    )
    return root, names, documents, notes


def _decisions(roster: Roster, scored: Scored, info: ModelInfo, threshold_is_chosen: bool) -> pd.DataFrame:
    outcomes: Mapping[str, Outcome] = {
        row.image: Outcome(row.score, row.caution)
        if row.status == OK
        else Outcome(None, row.status, blank=row.status == Category.BLANK)
        for row in scored.table.itertuples()
    }
    if not threshold_is_chosen:
        return without_decisions(roster, outcomes, _NO_THRESHOLD)
    fundus, names = info.preprocessing.images == "fundus", list(scored.fingerprints)
    copies = [[names[at] for at in each] for each in copy_sets(list(scored.fingerprints.values()), fundus)]
    return decide(roster, outcomes, copies, threshold_of(info.finding), both_eyes=fundus)


def _with_patients(table: pd.DataFrame, roster: Roster) -> pd.DataFrame:
    """Return the table with each photograph's patient and eye."""
    present = [each for each in roster.photographs if each.present]
    patients = {each.source: " or ".join(each.owners) for each in present}
    eyes = {each.source: EYE_NAMES.get(each.eye, each.eye) for each in present}
    return table.assign(patient=table["image"].map(patients), eye=table["image"].map(eyes))


def _account_for(roster: Roster) -> list[str]:
    """Return notes that show how ids were read, and count what has no patient or no file."""
    examples = [each for each in roster.patients.values() if any(p.present for p in each.photographs)][:3]
    shown = (f"{each.id} ({next(p.source for p in each.photographs if p.present)})" for each in examples)
    notes = [f"Patient ids are such as {', '.join(shown)}."]
    if strays := [each.source for each in roster.strays if each.present]:
        notes.append(
            f"Files without a patient id: {len(strays):,}, such as {', '.join(strays[:3])}. They got no "
            "decision, and while one may show disease nobody is cleared. Give each its id, or move it out."
        )
    if absent := [each.source for each in roster.photographs if not each.present]:
        notes.append(
            f"Files that the sheet names and the folder lacks: {len(absent):,}, such as {absent[0]}."
        )
    if unseen := [
        each.id for each in roster.patients.values() if not any(p.present for p in each.photographs)
    ]:
        notes.append(f"Patients without any photograph: {len(unseen):,}, such as {unseen[0]}.")
    return notes
