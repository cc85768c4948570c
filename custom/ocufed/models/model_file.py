"""The model file: safetensors weights, and in its header all that prediction needs."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ocufed.errors import OcufedError
from ocufed.methods.head import joined, part_of, rows_by_finding
from ocufed.models.file_kinds import FileKind, kind_of, why_not_a_model
from ocufed.recipe import ModelSettings
from ocufed.stored.tensor_file import bytes_of, write_tensors
from ocufed.stored.upgrades.models import (
    MODEL_FORMAT,
    in_earliest_format,
    is_from_a_later_release,
    upgrade_model,
)
from ocufed.study.classes import TOP_GRADE, classes_of, head_rows
from ocufed.study.findings import about
from ocufed.study.plan import FINAL, FittedModel
from ocufed.study.records import FindingName, FindingProvenance, FoldEstimate, Lesson, Provenance
from ocufed.study.schema import UNNAMED, Finding, Privacy, Scheme, Study, Task
from ocufed.updates.weighting import Arrays
from ocufed.version import __version__
from site_data_prep.site import Preprocessing

# One key for the whole record: safetensors writes several in an order that changes from run to run.
RECORD_KEY = "ocufed"
_FEATURES = "training_features"
_LENDER = "backbone_in"
_MAKE_ONE_FILE = "In its run's folder, `ocufed export MODEL --out NEW.safetensors` makes one file of it."


class FeatureSpread(BaseModel):
    """Of each feature that the head reads, over the training images. The file holds them as tensors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    mean: tuple[float, ...]
    sd: tuple[float, ...]

    @classmethod
    def of_moments(cls, moments: Arrays) -> Self:
        variance = (moments["square"] - moments["mean"] ** 2).clip(min=0)
        return cls(mean=moments["mean"].tolist(), sd=(variance**0.5).tolist())


class FindingInfo(BaseModel):
    """What a model is for one finding."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: FindingName = UNNAMED
    definition: Finding
    """How its study read a site's labels. The file of an unnamed finding keeps only the column."""
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    positive: tuple[int, ...]
    """The classes whose probabilities add up to the score. Empty if there is no such score."""
    threshold: float | None = None
    """A score at or above it is positive."""
    operating_point: str = "default"
    """The rule that chose the threshold."""
    target: float | None = None
    """The sensitivity or specificity at which that rule aimed."""
    threshold_problem: str | None = None
    """Why the default stands in for the study's rule: `OperatingPoint.problem`."""
    threshold_by_patient: bool = False
    """Whether the rule aimed at patients, by the highest of their scores, and not at images."""
    threshold_chosen_on: str | None = None
    """`OperatingPoint.chosen_on`, where the file records it."""
    threshold_unexplained: bool = Field(default=False, exclude=True)
    """Whether the file leaves open if the default stood in. It is set as the file is read, and not stored."""
    labelled_at: tuple[str, ...] = ()
    """The sites whose labels taught it, in the model's last study and since. Kept for a named finding."""
    adapted: dict[str, str | int | float] | None = None
    """What `ocufed adapt` last did to it."""
    estimates: tuple[FoldEstimate, ...] = ()

    @model_validator(mode="after")
    def _positive_names_classes(self) -> Self:
        if not set(self.positive) <= set(range(len(self.classes))):
            raise ValueError("positive holds a number that is no class")
        return self

    @property
    def refers(self) -> bool:
        """Whether it sends a patient on. One without a score of disease cannot."""
        return self.definition.refer and bool(self.positive)


class ModelInfo(BaseModel):
    """What a model is. No field names a patient or a file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    study: str
    arm: str
    kind: Literal["global", "personalized", "local"]
    site: str | None = None
    """The site that a personalized or local model belongs to."""
    fold: int | None
    """None for a final model, which was trained on all patients."""
    model: ModelSettings
    findings: Annotated[tuple[FindingInfo, ...], Field(min_length=1)]
    """In the order of the head's rows."""
    preprocessing: Preprocessing
    trained_at: tuple[str, ...] = ()
    """The sites whose images trained it."""
    lineage: tuple[Lesson, ...] = ()
    """Every study and adaptation that led to it, the earliest first."""
    started_from: str | None = None
    """Describes the model of `--init`."""
    pretrained_weights: str | None = None
    """Their name, revision, checksum and licence."""
    privacy: Privacy = Privacy()
    data_note: str = ""
    ocufed_version: str = __version__
    training_features: FeatureSpread | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _names_tell_findings_apart(self) -> Self:
        if len(self.findings) > 1 and len(set(self.by_name) - {UNNAMED}) < len(self.findings):
            raise ValueError("each of several findings needs a name of its own")
        return self

    @property
    def by_name(self) -> dict[str, FindingInfo]:
        return {each.name: each for each in self.findings}

    @property
    def finding(self) -> FindingInfo:
        """Its only finding."""
        (only,) = self.findings
        return only

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of each finding's classes."""
        return tuple(len(each.classes) for each in self.findings)

    @property
    def rows(self) -> dict[str, slice]:
        """Each finding's rows of the head, which are also its columns of the probabilities."""
        return dict(zip(self.by_name, rows_by_finding(self.sizes), strict=True))

    def with_finding(self, name: str, **changes: object) -> Self:
        """Return the record with these fields of one finding changed."""
        findings = self.by_name | {name: self.by_name[name].model_copy(update=changes)}
        return self.model_copy(update={"findings": tuple(findings.values())})

    def task(self, scale: str | None = None) -> Task:
        """Return the task that reads a site's labels as the model's study did.

        An unnamed finding's scheme of grades is told from its classes, on `scale` if they fit that.
        """
        images, first = self.preprocessing.images, self.findings[0]
        if first.name != UNNAMED:
            return Task(images=images, findings={each.name: each.definition for each in self.findings})
        listed = Task(images=images, labels=first.classes, column=first.definition.column)
        schemes = (
            listed.model_copy(update={"labels": scheme, "scale": each})
            for each in filter(None, (scale, *TOP_GRADE))
            for scheme in (get_args(Scheme) if images == "fundus" else ())
        )
        return next((task for task in schemes if classes_of(task).names == first.classes), listed)

    def header(self) -> dict[str, Any]:
        """Return the record as a file holds it."""
        return in_earliest_format(self.model_dump(mode="json"))


def names_agree(ours: Collection[str], theirs: Collection[str]) -> bool:
    """Return whether these are the same findings in the same order. An unnamed one may be any single one."""
    return list(ours) == list(theirs) or (len(ours) == len(theirs) and UNNAMED in (*ours, *theirs))


def save_model(
    path: Path,
    members: Sequence[Mapping[str, Tensor | np.ndarray]],
    info: ModelInfo,
    lender: Path | None = None,
) -> None:
    """Write one state dict, or an ensemble's, from the CPU. The same arguments give the same bytes.

    `lender` is a model file with the same backbone. This file then names that one, and holds no copy.
    """
    arrays = {
        _prefix(i, len(members)) + key: np.asarray(weights)
        for i, member in enumerate(members)
        for key, weights in member.items()
    }
    record: dict[str, Any] = info.header() | {"members": len(members)}
    for name, values in (record.pop(_FEATURES) or {}).items():
        arrays[f"{_FEATURES}.{name}"] = np.array(values, np.float64)
    record["sha256"] = _checksum(record, arrays)
    if lender:
        record[_LENDER] = Path(os.path.relpath(lender, path.parent)).as_posix()
        arrays = {key: array for key, array in arrays.items() if not _is_of_backbone(key)}
    write_tensors(path, arrays, {RECORD_KEY: json.dumps(record)})


def save_models(
    files: Mapping[Path, tuple[Callable[[], Sequence[Arrays]], ModelInfo]],
    lenders: Mapping[Path, Path] | None = None,
) -> None:
    """Write a few models at a time, since checksums take most of the time. Members are loaded as needed."""

    def save(path: Path) -> None:
        members, info = files[path]
        save_model(path, members(), info, (lenders or {}).get(path))

    with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
        list(pool.map(save, files))


def describe_model(
    study: Study,
    model: FittedModel,
    site: str,
    preprocessing: Preprocessing,
    provenance: Provenance,
    moments: Arrays,
) -> ModelInfo:
    """Return the record of a study's finished model. `site` holds it, if it is local or personalized."""
    return ModelInfo(
        study=study.name,
        arm=model.arm,
        kind=model.kind,
        site=None if model.kind == "global" else site,
        fold=None if model.fold == FINAL else model.fold,
        model=study.arms[model.arm].last_model,
        findings=tuple(
            _describe_finding(about(study, name), model.arm, provenance.findings[name])
            for name in study.task.by_name
            if name in provenance.findings
        ),
        preprocessing=preprocessing,
        privacy=study.privacy,
        data_note=study.data_note,
        training_features=FeatureSpread.of_moments(moments) if moments else None,
        **provenance.model_dump(exclude={"findings"}),
    )


def _describe_finding(study: Study, arm: str, found: FindingProvenance) -> FindingInfo:
    """Return the record of the one finding of `study`."""
    classes, rule = classes_of(study.task), study.arms[arm].source or study.evaluation
    chosen = found.threshold is not None and not found.threshold_problem
    return FindingInfo(
        name=study.task.name,
        # `target` below is the one that counts.
        definition=study.task.finding.model_copy(update={"target": None}),
        classes=classes.names,
        positive=classes.positive,
        operating_point=rule.operating_point if chosen else "default",
        target=rule.target if chosen and rule.operating_point in ("sensitivity", "specificity") else None,
        **found.model_dump(),
    )


def learned_part(load: Callable[[], Sequence[Arrays]], task: Task, info: ModelInfo) -> list[Arrays]:
    """Return the members that `load` gives, whose heads keep only the rows of the findings in `info`."""
    rows = head_rows(task)
    return [member | joined([part_of(member, rows[name]) for name in info.by_name]) for member in load()]


def load_model(path: Path) -> tuple[list[dict[str, Tensor]], ModelInfo]:
    """Return each member's state dict, and what the model is."""
    if not path.is_file():
        problem = "is a folder, not a model file" if path.is_dir() else "does not exist"
        raise OcufedError(f"{path} {problem}. A run keeps its models at RUN/models/ARM/fold-K.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            record = _record(path, file.metadata())
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is no dict)
    except SafetensorError:
        raise OcufedError(f"{path} {_why_unreadable(path)}") from None
    if _LENDER in record:
        tensors |= _borrowed_backbone(path, str(record.pop(_LENDER)))
    raw = {key: tensor.reshape(-1).view(torch.uint8).numpy() for key, tensor in tensors.items()}
    if record.pop("sha256", None) != _checksum(record, raw):
        raise _damaged(path)
    count = record.pop("members")
    stored = [key for key in tensors if key.startswith(f"{_FEATURES}.")]
    record[_FEATURES] = {key.partition(".")[2]: tensors.pop(key).tolist() for key in stored} or None
    try:
        info = ModelInfo.model_validate(upgrade_model(record))
    except (ValidationError, KeyError):
        # The checksum holds, so this is what was written.
        raise OcufedError(
            f"{path} has settings that this Ocufed does not know. Install a newer one."
        ) from None
    prefixes = [_prefix(i, count) for i in range(count)]
    return [{k.removeprefix(p): t for k, t in tensors.items() if k.startswith(p)} for p in prefixes], info


def require_own_backbone(path: Path) -> None:
    """Raise unless a sound model file holds all its weights, as it must to be copied into a job."""
    with safe_open(path, "pt") as file:
        if _LENDER in _record(path, file.metadata()):
            raise OcufedError(f"{path} shares its backbone with another model of its run. {_MAKE_ONE_FILE}")


def _borrowed_backbone(path: Path, lender: str) -> dict[str, Tensor]:
    """Return the backbone in the file that a model's file names. The model's own checksum covers it."""
    try:
        with safe_open(path.resolve().parent / lender, "pt") as file:
            return {key: file.get_tensor(key) for key in filter(_is_of_backbone, file.keys())}
    except (OSError, SafetensorError):
        raise OcufedError(
            f"{path} shares its backbone with another model of its run, which is missing or damaged here: "
            f"{lender}. {_MAKE_ONE_FILE}"
        ) from None


def _is_of_backbone(key: str) -> bool:
    return "encoder" in key.split(".")


def _why_unreadable(path: Path) -> str:
    kind = kind_of(path)
    if kind is FileKind.ONNX:
        return (
            "is an ONNX file. Only `ocufed validate` and `--given` take those. Here, give the .safetensors "
            "file of an Ocufed run, such as RUN/models/ARM/final.safetensors."
        )
    return why_not_a_model(kind) or (
        "is damaged, or is not an Ocufed model: it cannot be read as a safetensors file. "
        "Copy the model again from its run, where it is models/ARM/fold-K.safetensors."
    )


def _prefix(member: int, members: int) -> str:
    return f"members.{member}." if members > 1 else ""


def _record(path: Path, metadata: Mapping[str, str] | None) -> dict[str, Any]:
    if not metadata or RECORD_KEY not in metadata:
        raise OcufedError(
            f"{path} is not an Ocufed model: it holds weights, but no record of classes and preprocessing. "
            "A run keeps its models at RUN/models/ARM/fold-K.safetensors. To test someone else's model, "
            "have it exported as ONNX. To train from its backbone, see `model.pretrained`."
        )
    try:
        record: dict[str, Any] = json.loads(metadata[RECORD_KEY])
        newer = is_from_a_later_release(record)
    except (ValueError, KeyError, TypeError):
        raise _damaged(path) from None
    if newer:
        raise OcufedError(
            f"The model {path} has format {record['format_version']}, and this version of Ocufed reads "
            f"format {MODEL_FORMAT}. Install a newer Ocufed."
        )
    return record


def _checksum(record: Mapping[str, Any], arrays: Arrays) -> str:
    """Return the SHA-256 of the record and the weights. Safetensors itself notices no changed byte."""
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for key in sorted(arrays):
        digest.update(key.encode())
        digest.update(bytes_of(arrays[key]))
    return digest.hexdigest()


def _damaged(path: Path) -> OcufedError:
    return OcufedError(f"The model {path} is damaged: it has changed since it was written. Copy it again.")
