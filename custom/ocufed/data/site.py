"""A site folder as a study sees it: a class and a split for each image."""

import copy
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from ocufed.data.folds import key_of, named_splits, split_patients, stable_split
from ocufed.data.labels import find_column, find_labels
from ocufed.stored.upgrades.sites import upgrade_manifest
from ocufed.study.classes import classes_of
from ocufed.study.plan import FINAL
from ocufed.study.planner import folds_of
from ocufed.study.records import SplitSizes
from ocufed.study.schema import SplitColumn, Study
from site_data_prep.labels.meaning import says_nothing
from site_data_prep.site import MANIFEST_FILE, read_site

NO_CLASS = -1
UNUSED = "unused"


class SiteData:
    """`rows` has a row an image, with `path`, `patient` and `target`; `manifest` has the same index.

    The manifest's `label`, and the grading scale in `info`, are those of the study's `task.column`.
    """

    def __init__(self, folder: Path, study: Study, external: bool = False) -> None:
        self.folder = folder
        self.study = study
        self.external = external
        self.split_key = key_of(study.seed)
        self._splits: tuple[int, pd.Series] | None = None
        self._settled: Mapping[str, Sequence[str]] = {}
        self.held_back: frozenset[str] = frozenset()
        """Patients whom the site leaves out of its counts and tests, and of the final models."""
        self.set_aside: frozenset[str] = frozenset()
        """Patients who are never tested, because a model of the study has seen them. They may still train."""
        self.is_unrecorded = False
        """Whether everyone is set aside for want of a record."""
        self.classes = classes_of(study.task)
        info, manifest = read_site(folder)
        # A public pretraining set need not have the column, so its absence is left to the checks.
        self.column = find_labels(info, manifest, study.task.column)
        self.info = info.model_copy(update={"grading_scale": self.column and self.column.scale})
        self.manifest = upgrade_manifest(manifest).assign(label=self.column.cells if self.column else "")
        self.labels = self.manifest["label"].str.strip().str.casefold()
        self.rows = pd.DataFrame(
            {
                "path": [str(folder / image) for image in self.manifest["image"]],
                "patient": self.manifest["patient"],
                "target": self.labels.map(self.classes.known).astype(float).fillna(NO_CLASS).astype(int),
            }
        )

    def with_splits(self, splits: Mapping[str, Sequence[str]], held_back: Collection[str]) -> "SiteData":
        """Return the same data with these patients' splits, by fold, in place of the study's own draw."""
        settled = copy.copy(self)
        settled._settled, settled._splits, settled.held_back = splits, None, frozenset(held_back)
        return settled

    def setting_aside(self, patients: Iterable[str], is_unrecorded: bool = False) -> "SiteData":
        """Return the same data, in which just these patients are unused wherever they would be tested."""
        others = copy.copy(self)
        others.set_aside, others.is_unrecorded, others._splits = frozenset(patients), is_unrecorded, None
        return others

    @property
    def tested_patients(self) -> set[str]:
        """The patients with a label who are tested in some fold."""
        folds = range(self.study.evaluation.folds)
        return {patient for fold in folds for patient in self.split(fold, "test")["patient"]}

    @cached_property
    def manifest_digest(self) -> str:
        """A short digest, which changes with any photograph, id or cell of the manifest."""
        return hashlib.sha256((self.folder / MANIFEST_FILE).read_bytes()).hexdigest()[:16]

    @cached_property
    def classes_of_patient(self) -> dict[str, frozenset[int]]:
        targets: dict[str, set[int]] = {}
        for patient, target in zip(self.rows["patient"], self.rows["target"], strict=True):
            targets.setdefault(patient, set()).add(target)
        return {patient: frozenset(found - {NO_CLASS}) for patient, found in targets.items()}

    def split(self, fold: int, name: str, *, unlabelled: bool = False) -> pd.DataFrame:
        """Return a split's rows. Images without a class follow their patient, and come only if asked."""
        rows = self.rows[self.split_of_row(fold) == name]
        return rows if unlabelled else rows[rows["target"] != NO_CLASS]

    def split_of_row(self, fold: int) -> pd.Series:
        if self._splits is None or self._splits[0] != fold:
            self._splits = fold, self.rows["patient"].map(self.split_of_patient(fold))
        return self._splits[1]

    @cached_property
    def split_words(self) -> dict[str, set[str]] | None:
        """Each patient's words in the study's column of splits, or None if the site has or needs none."""
        way = self.study.evaluation.split
        if not isinstance(way, SplitColumn) or not (name := find_column(self.manifest, way.column)):
            return None
        words: dict[str, set[str]] = {}
        for patient, cell in zip(self.rows["patient"], self.manifest[name], strict=True):
            words.setdefault(patient, set()).update(() if says_nothing(cell) else [cell.strip().casefold()])
        return words

    def split_of_patient(self, fold: int) -> dict[str, str]:
        splits = self._settled_splits(fold)
        return splits | {patient: UNUSED for patient in self.set_aside if splits.get(patient) == "test"}

    def _settled_splits(self, fold: int) -> dict[str, str]:
        if fold == FINAL:
            return self._drawn(fold) | dict.fromkeys(self.held_back, UNUSED)
        return self._drawn(fold) | {patient: splits[fold] for patient, splits in self._settled.items()}

    def _drawn(self, fold: int) -> dict[str, str]:
        patients = self.classes_of_patient
        if fold == FINAL:
            return dict.fromkeys(patients, UNUSED if self.external else "train")
        if self.external:
            return dict.fromkeys(patients, "test")
        way, folds = self.study.evaluation.split, self.study.evaluation.folds
        if isinstance(way, SplitColumn):
            return named_splits(self.split_words or {}, self.split_key)
        if way == "stable" or self.study.privacy.epsilon:
            return {patient: stable_split(patient, self.split_key, folds, fold) for patient in patients}
        return split_patients(patients, folds, fold, self.study.seed)

    def sizes(self) -> list[SplitSizes]:
        """Return the number of images in each split, by fold."""
        return [
            SplitSizes(
                **{name: len(self.split(fold, name)) for name in ("train", "validation", "test")},
                pretrain=len(self.split(fold, "train", unlabelled=True)),
            )
            for fold in folds_of(self.study)
        ]
