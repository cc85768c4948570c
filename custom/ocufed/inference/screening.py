"""One decision for each patient, from the predictions for their photographs."""

from pathlib import Path

import pandas as pd

from site_data_prep.labels.entries import Identity
from site_data_prep.labels.folders import Folders
from site_data_prep.labels.labelling import label_photographs
from site_data_prep.labels.patient_ids import identify
from site_data_prep.sheets.columns import Columns

REFER, NO_REFERRAL, RETAKE = "refer", "no referral", "retake"


def find_patients(
    root: Path,
    sources: list[str],
    sheet: Path | None,
    patient_column: str | None,
    name_pattern: str | None,
    folders: Folders,
) -> tuple[list[Identity], list[str]]:
    """Whose eye each photograph shows, as `prepare` finds it, and notes on what was assumed."""
    notes: list[str] = []
    known = identify(root, sources, name_pattern, folders, notes)
    columns, sheets = Columns(label="", patient=patient_column), [sheet] if sheet else []
    labelling = label_photographs(sources, root.resolve().name, sheets, columns, folders, known)
    # A photograph that a site would leave out, such as one without a row, is screened all the same.
    found = {each.source: Identity(each.patient) for each in labelling.exclusions}
    found |= {each.source: Identity(each.patient, each.eye) for each in labelling.entries}
    identities = [found.get(source, Identity()) for source in sources]
    notes += labelling.notes
    if unknown := sum(not each.patient for each in identities):
        notes.append(
            f"{unknown:,} of {len(sources):,} photographs have no patient id, so each counts as a patient. "
            "Give the ids with --name-pattern, --folders patients or --labels."
        )
    return [Identity(p or source, eye) for source, (p, eye) in zip(sources, identities, strict=True)], notes


def decide(predictions: pd.DataFrame, identities: list[Identity], threshold: float) -> pd.DataFrame:
    """`score` is the patient's highest. A doubt needs a retake unless that eye has a sound photograph too."""
    table = pd.DataFrame(identities, columns=["patient", "eye"])
    table = table.assign(score=predictions["score"], sound=predictions["caution"] == "")
    replaced = table.groupby(["patient", "eye"])["sound"].transform("any") & table["eye"].isin(["L", "R"])
    table["doubted"] = ~(table["sound"] | replaced)
    patients = table.groupby("patient", sort=False).agg({"score": "max", "doubted": "any"}).reset_index()
    decision = patients["doubted"].map({True: RETAKE, False: NO_REFERRAL})
    patients["decision"] = decision.mask(patients["score"] >= threshold, REFER)
    return patients[["patient", "decision", "score"]]
