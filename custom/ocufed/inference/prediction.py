"""The task `predict`: a score for each photograph, and a decision for each patient."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocufed.errors import OcufedError
from ocufed.folders import require_new_file, require_new_folder
from ocufed.inference.decision import (
    FindingScore,
    UsedThreshold,
    column_of,
    headed,
    highest_score,
    used_thresholds,
)
from ocufed.inference.outputs import NewOutputs
from ocufed.inference.scoring import OK, score_files
from ocufed.inference.screening.decisions import Decision, Outcome, decide, why_nobody_is_cleared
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
from site_data_prep.questions import Question
from site_data_prep.site import Preprocessing
from site_data_prep.tables import write_csv


@dataclass(frozen=True)
class PredictOptions:
    """What `predict` writes besides its scores, and how it scores. Every path must be new."""

    out: Path | None = None
    attention: Path | None = None
    patients: Path | None = None
    # In place of the model's own: by finding, or a number if the model has only one.
    threshold: float | Mapping[str, float] | None = None
    device: str = "auto"
    finding_patients: PatientOptions = field(default_factory=PatientOptions)


@dataclass(frozen=True)
class Predictions:
    # The rows of predictions.csv, and of patients.csv if that was asked for.
    photographs: pd.DataFrame
    patients: pd.DataFrame | None
    # Of each finding that has a score. These and the scores go by its name, which is "" in the short form.
    thresholds: dict[str, UsedThreshold]
    # By photograph or patient, and then by finding.
    photograph_scores: dict[str, dict[str, FindingScore]]
    patient_scores: dict[str, dict[str, FindingScore]]
    # By photograph, the finding that its attention map explains, if that map is not the same for all.
    mapped: dict[str, str]
    # What was assumed or passed over.
    notes: list[str]
    # Why not all that was asked for could be done.
    problems: list[str]

    @property
    def threshold(self) -> str:
        """How the thresholds came about, a line for each."""
        return "\n".join(headed(name, each.origin) for name, each in self.thresholds.items())


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    *,
    attention: str | Path | None = None,
    patients: str | Path | None = None,
    threshold: float | Mapping[str, float] | None = None,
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
        root, names, documents, notes = files_to_score(images, options.finding_patients.labels)
        # Before the long work, which a mistake in a sheet or a pattern would waste.
        roster = read_roster(root, names, options.finding_patients, documents) if options.patients else None
    except PrepError as error:
        raise OcufedError(str(error)) from None
    ensemble, info = load_ensemble(model, options.device)
    _check_model(model, info, options)
    given = given_thresholds(options.threshold, info)
    thresholds = used_thresholds(info, given)
    info = with_thresholds(info, given)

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
        table, outcomes = scored.table, outcomes_of(scored.table, thresholds)
        decisions, patients = [], None
        if roster and options.patients:
            decisions = decide_for_all(roster, scored.fingerprints, outcomes, thresholds, info.preprocessing)
            table, patients = _with_patients(table, roster), _patient_table(decisions, thresholds)
            notes += [*roster.notes, *account_for(roster)]
            write_csv(outputs.file(options.patients), patients)
        if options.out:
            write_csv(outputs.file(options.out), table)

    problems = [lacking] if roster and (lacking := why_nobody_is_cleared(thresholds)) else []
    if not (table["status"] == OK).any():
        problems.append("No photograph could be scored. The column `reason` says why.")
    of_photographs = {
        image: {
            name: highest_score([outcome.scores[name]] if outcome.scores else [], threshold)
            for name, threshold in thresholds.items()
        }
        for image, outcome in outcomes.items()
    }
    of_patients = {each.patient: each.scores for each in decisions}
    return Predictions(
        table, patients, thresholds, of_photographs, of_patients, scored.mapped, notes, problems
    )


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
    if options.attention:
        require_new_folder(options.attention)
        if options.attention.resolve().is_relative_to(images.resolve()):
            raise OcufedError(
                f"{options.attention} lies inside {images}, where the maps would later be taken for "
                "photographs. Choose a folder outside it."
            )


def _check_model(model: Path, info: ModelInfo, options: PredictOptions) -> None:
    """Refuse to decide with a model that can refer nobody."""
    if not any(each.positive for each in info.findings) and (
        options.patients or options.threshold is not None
    ):
        raise OcufedError(
            f"{model} has {sum(info.sizes)} classes and no score of disease. "
            "Leave out --patients and --threshold."
        )
    if options.patients and not any(each.refers for each in info.findings):
        raise OcufedError(
            f"No finding of {model} refers a patient ({', '.join(info.by_name)}), so it can clear nobody "
            "either. Leave out --patients."
        )


def given_thresholds(given: float | Mapping[str, float] | None, info: ModelInfo) -> Mapping[str, float]:
    """Return the given thresholds by finding, once each is known to be of a finding that has a score."""
    if given is None:
        return {}
    for value in given.values() if isinstance(given, Mapping) else [given]:
        if not 0 <= value <= 1:
            raise OcufedError(
                Question(f"The threshold is a score from 0 to 1, and {value} is not.", "threshold")
            )
    scored = [each.name for each in info.findings if each.positive]
    if not isinstance(given, Mapping):
        if len(info.findings) > 1:
            raise OcufedError(
                f"This model has several findings ({', '.join(info.by_name)}), each with its own threshold. "
                f"Name the one that is meant, such as --threshold {scored[0]}={given:g}."
            )
        return {info.finding.name: given}
    if unknown := [name for name in given if name not in scored]:
        remedy = f"Those with one are {', '.join(scored)}." if any(scored) else "Give the number alone."
        raise OcufedError(f"--threshold: the model has no finding '{unknown[0]}' with a score. {remedy}")
    return given


def with_thresholds(info: ModelInfo, given: Mapping[str, float]) -> ModelInfo:
    """Return the model's record with the given thresholds in place of its own."""
    for name, value in given.items():
        info = info.with_finding(name, threshold=value, threshold_problem=None, operating_point="given")
    return info


def files_to_score(images: Path, sheet: Path | None) -> tuple[Path, list[str], list[str], list[str]]:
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


def outcomes_of(table: pd.DataFrame, findings: Collection[str]) -> dict[str, Outcome]:
    """Return what came of each file, from the rows of predictions.csv."""
    return {
        row["image"]: Outcome({name: row[column_of("score", name)] for name in findings}, row["caution"])
        if row["status"] == OK
        else Outcome(None, row["status"], blank=row["status"] == Category.BLANK)
        for row in table.to_dict("records")
    }


def decide_for_all(
    roster: Roster,
    fingerprints: Mapping[str, np.ndarray],
    outcomes: Mapping[str, Outcome],
    thresholds: Mapping[str, UsedThreshold],
    preprocessing: Preprocessing,
) -> list[Decision]:
    """Return each patient's decision, once the copies among the scored files have been found."""
    fundus, names = preprocessing.images == "fundus", list(fingerprints)
    copies = [[names[at] for at in each] for each in copy_sets(list(fingerprints.values()), fundus)]
    return decide(roster, outcomes, copies, thresholds, both_eyes=fundus)


def _patient_table(decisions: list[Decision], findings: Collection[str]) -> pd.DataFrame:
    """Return the rows of patients.csv."""
    table = pd.DataFrame(decisions, columns=Decision._fields).drop(columns="still_open")
    scores, reasons = table.pop("scores"), table.pop("reason")
    for name in findings:
        table[column_of("score", name)] = [each[name].score for each in scores]
        if name:
            table[column_of("positive", name)] = pd.array([each[name].reaches for each in scores], "boolean")
    return table.assign(reason=reasons)


def _with_patients(table: pd.DataFrame, roster: Roster) -> pd.DataFrame:
    """Return the table with each photograph's patient and eye."""
    present = [each for each in roster.photographs if each.present]
    patients = {each.source: " or ".join(each.owners) for each in present}
    eyes = {each.source: EYE_NAMES.get(each.eye, each.eye) for each in present}
    return table.assign(patient=table["image"].map(patients), eye=table["image"].map(eyes))


def account_for(roster: Roster) -> list[str]:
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
