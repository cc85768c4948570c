"""Making a site of the photographs that verdicts have labelled."""

import shutil
from collections import defaultdict
from pathlib import Path

import pandas as pd

from ocufed.errors import OcufedError
from ocufed.screenings.experience import Experience
from ocufed.screenings.folder import file_of, staging_folder
from ocufed.screenings.labels import Labelled
from ocufed.screenings.records import now
from ocufed.stored.home import Home, Place
from site_data_prep.digests import exact_digest
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.review.corrections import Correction, write_corrections
from site_data_prep.site import INFO_FILE

SELECTED = "selected_"
"""Begins the heading of labels that cannot test a model. No study reads them unless it names that column."""


def make_site(home: Home, experience: Experience, progress: Progress = ignore) -> Place:
    """Prepare a site in the home, cropped as the model needs it, and return its place.

    Other verdicts give another site, so that a validation's site stays as it was.
    """
    files = {
        _name(each): path
        for each in experience.labelled
        if (path := file_of(home, each.day, each.photograph))
    }
    labelled = [each for each in experience.labelled if _name(each) in files]
    if not labelled:
        raise OcufedError("No verdict labels a photograph yet, so there is nothing to make a site of.")
    sheet = pd.DataFrame([_row(each) for each in labelled]).fillna("")
    boxes = {
        (_name(each), each.photograph.mark): Correction("crop", drawn.box, drawn.angle, drawn.oval)
        for each in labelled
        if (drawn := each.photograph.box)
    }
    content = exact_digest(repr((experience.model.identity, sheet.to_numpy().tolist(), list(sheet), boxes)))
    place = home.new_site(f"verdicts-{now():%Y-%m-%d}-{content[:6]}")
    staged, is_new = staging_folder(home) / place.name, not (place.path / INFO_FILE).exists()
    (staged / "photographs").mkdir(parents=True, exist_ok=True)
    try:
        for done, each in enumerate(labelled, 1):
            shutil.copyfile(files[_name(each)], staged / "photographs" / _name(each))
            progress(Step("Gathering the photographs", done, len(labelled)))
        # Not `write_csv`, whose apostrophe before "-12" or "=x" would become a part of the id.
        sheet.to_csv(staged / "verdicts.csv", index=False, encoding="utf-8-sig", errors="backslashreplace")
        if boxes:
            write_corrections(staged / "boxes.csv", boxes)
        prepare_site(
            experience.model.preprocessing.images,
            staged / "photographs",
            place.path,
            _options(experience, sheet, staged / "verdicts.csv"),
            corrections=staged / "boxes.csv" if boxes else None,
            progress=progress,
        )
    finally:
        # A withdrawal deletes what is staged, but cannot search a site that is being made.
        if is_new and not staged.exists():
            shutil.rmtree(place.path, ignore_errors=True)
            raise OcufedError("A patient withdrew while the site was made, so it was deleted. Try again.")
        shutil.rmtree(staged, ignore_errors=True)
    return place


def _name(each: Labelled) -> str:
    return f"{each.photograph.mark}{Path(each.photograph.source).suffix}"


def _row(each: Labelled) -> dict[str, str]:
    cells = defaultdict(set)
    for prefix, labels in (("", each.unselected), (SELECTED, each.selected)):
        for name, label in labels.items():
            cells[prefix + each.day.model.findings[name].column].add(label)
    row = {"image": _name(each), "patient": each.patient, "eye": each.photograph.eye}
    # Two findings may read one column. Where their labels disagree, the cell is unknown.
    return row | {column: labels.pop() for column, labels in sorted(cells.items()) if len(labels) == 1}


def _options(experience: Experience, sheet: pd.DataFrame, path: Path) -> Options:
    """Return options that leave nothing to be guessed. A site's one column of grades is its label."""
    findings = [each for each in experience.model.findings.values() if each.column in sheet]
    main = next((each for each in findings if each.column == "label"), None)
    main = main or next((each for each in findings if each.scale), None)
    return Options(
        labels=path,
        **experience.model.preprocessing.model_dump(exclude={"images"}),
        image_column=("image",),
        patient_column="patient",
        eye_column="eye",
        visit_column="",
        label_column=main.column if main else "",
        grading_scale=(main and main.scale) or "none",
        folders="ignore",
    )
