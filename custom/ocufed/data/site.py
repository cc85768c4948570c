"""A site folder as a study sees it: for each image a split, and a class of each finding."""

import copy
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ocufed.data.folds import balance_patients, key_of, named_splits, split_patients, stable_split
from ocufed.data.labels import FindingLabels, LabelColumn, find_column, read_findings
from ocufed.data.targets import class_members, is_labelled, target_columns, targets_of
from ocufed.stored.upgrades.sites import upgrade_manifest
from ocufed.study.classes import Classes, head_sizes
from ocufed.study.findings import about
from ocufed.study.plan import FINAL
from ocufed.study.planner import folds_of
from ocufed.study.policy import Policy
from ocufed.study.records import SplitSizes
from ocufed.study.schema import SplitColumn, Study
from site_data_prep.labels.meaning import says_nothing
from site_data_prep.site import MANIFEST_FILE, read_site

UNUSED = "unused"


class SiteData:
    """`rows` has a row an image, with `path`, `patient` and the `target_columns`.

    `manifest` has the same index. Its `label` is the first finding's, and the grading scale in `info` that of
    the first with grades. `about` narrows the data to any one finding.
    """

    def __init__(
        self, folder: Path, study: Study, external: bool = False, policy: Policy | None = None
    ) -> None:
        """Without a `policy`, every column may be learned."""
        self.folder = folder
        self.external = external
        self.split_key = key_of(study.seed)
        self._splits: tuple[int, pd.Series] | None = None
        self._settled: Mapping[str, Sequence[str]] = {}
        self._dealt: dict[int, dict[str, str]] = {}
        self.held_back: frozenset[str] = frozenset()
        """Patients whom the site leaves out of its counts and tests, and of the final models."""
        self.set_aside: frozenset[str] = frozenset()
        """Patients who are never tested, because a model of the study has seen them. They may still train."""
        self.is_unrecorded = False
        """Whether everyone is set aside for want of a record."""
        self.info, manifest = read_site(folder)
        # A public pretraining set need not have a column, so its absence is left to the checks.
        found = read_findings(self.info, manifest, study.task, policy)
        self.manifest = upgrade_manifest(manifest)
        self.rows = manifest[["patient"]].assign(path=[str(folder / image) for image in manifest["image"]])
        self._take(study, found)
        self.deal = balance_patients if len(found) > 1 else split_patients
        """How patients are dealt into stratified splits."""
        self.classes_of_patient = _classes_of_patients(self.rows, head_sizes(study.task))
        """The classes of each patient's images, as rows of the head. All findings share the splits."""

    def _take(self, study: Study, found: dict[str, FindingLabels]) -> None:
        self.study, self.by_finding = study, found
        column = next(iter(found.values())).column
        scales = (each.column.scale for each in found.values() if each.column and each.column.scale)
        self.info = self.info.model_copy(update={"grading_scale": next(scales, None)})
        self.manifest = self.manifest.assign(label=column.cells if column else "")
        targets = zip(target_columns(list(found)), (each.targets for each in found.values()), strict=True)
        self.rows = self.rows[["path", "patient"]].assign(**dict(targets))

    def about(self, finding: str, labellers: Collection[str] | None = None) -> "SiteData":
        """Return the data of one finding, under the same splits, for the study of `study.findings.about`."""
        narrowed = copy.copy(self)
        narrowed._take(about(self.study, finding, labellers), {finding: self.by_finding[finding]})
        return narrowed

    def read_cell_by_cell(self) -> "SiteData":
        """Return the same data, in which no cell decides how another is read, or what the site's scale is."""
        wanted, read = self.study.task.by_name, copy.copy(self)
        read._take(
            self.study, {name: self.by_finding[name].read_cell_by_cell(wanted[name]) for name in wanted}
        )
        return read

    @property
    def findings(self) -> list[str]:
        """The findings that the site takes part in.

        Under differential privacy an empty column counts too, since one patient's cell must not decide that.
        """
        private = self.study.privacy.epsilon
        return [name for name, each in self.by_finding.items() if each.column and (private or each.has_any)]

    @property
    def is_labelled(self) -> pd.Series:
        """Whether each image has a class of any finding."""
        return is_labelled(self.rows)

    # Of the data of one finding.

    @property
    def classes(self) -> Classes:
        return self.by_finding[self.study.task.name].classes

    @property
    def column(self) -> LabelColumn | None:
        return self.by_finding[self.study.task.name].column

    @property
    def labels(self) -> pd.Series:
        return self.by_finding[self.study.task.name].labels

    # Splits.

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

    def split(self, fold: int, name: str, *, unlabelled: bool = False) -> pd.DataFrame:
        """Return a split's rows. Images without a class follow their patient, and come only if asked."""
        rows = self.rows[self.split_of_row(fold) == name]
        return rows if unlabelled else rows[is_labelled(rows)]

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
        if fold not in self._dealt:
            self._dealt[fold] = self.deal(patients, folds, fold, self.study.seed)
        return self._dealt[fold]

    def sizes(self) -> list[SplitSizes]:
        """Return the number of images in each split, by fold."""
        return [
            SplitSizes(
                **{name: len(self.split(fold, name)) for name in ("train", "validation", "test")},
                pretrain=len(self.split(fold, "train", unlabelled=True)),
            )
            for fold in folds_of(self.study)
        ]


def _classes_of_patients(rows: pd.DataFrame, sizes: Sequence[int]) -> dict[str, frozenset[int]]:
    members = pd.DataFrame(class_members(targets_of(rows), sizes))
    has = members.groupby(rows["patient"].to_numpy(), sort=False).any()
    each = zip(has.index, has.to_numpy(), strict=True)
    return {patient: frozenset(np.flatnonzero(row).tolist()) for patient, row in each}
