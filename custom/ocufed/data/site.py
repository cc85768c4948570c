"""A site folder as a study sees it: a class and a split for each image."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from ocufed.data.folds import split_patients
from ocufed.study.classes import classes_of
from ocufed.study.schema import Study
from site_data_prep.site import read_site

NO_CLASS = -1


class SiteData:
    """`rows` has a row an image, with `path`, `patient` and `target`; `manifest` has the same index."""

    def __init__(self, folder: Path, study: Study, external: bool = False) -> None:
        self.study = study
        self.external = external
        self.classes = classes_of(study.task)
        self.info, self.manifest = read_site(folder)
        self.labels = self.manifest["label"].str.strip().str.casefold()
        self.rows = pd.DataFrame(
            {
                "path": [str(folder / image) for image in self.manifest["image"]],
                "patient": self.manifest["patient"],
                "target": self.labels.map(self.classes.of_label).astype(float).fillna(NO_CLASS).astype(int),
            }
        )

    @cached_property
    def _classes_of_patient(self) -> dict[str, frozenset[int]]:
        targets: dict[str, set[int]] = {}
        for patient, target in zip(self.rows["patient"], self.rows["target"], strict=True):
            targets.setdefault(patient, set()).add(target)
        return {patient: frozenset(found - {NO_CLASS}) for patient, found in targets.items()}

    def split(self, fold: int, name: str, *, unlabelled: bool = False) -> pd.DataFrame:
        """The rows of one split. Images without a class follow their patient, and come only if asked for."""
        if self.external:
            splits = dict.fromkeys(self._classes_of_patient, "test")
        else:
            study = self.study
            splits = split_patients(self._classes_of_patient, study.evaluation.folds, fold, study.seed)
        rows = self.rows[self.rows["patient"].map(splits) == name]
        return rows if unlabelled else rows[rows["target"] != NO_CLASS]
