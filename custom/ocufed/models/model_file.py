"""The model file: safetensors weights, and in its header all that prediction needs."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ocufed.errors import OcufedError
from ocufed.models.file_kinds import FileKind, kind_of, why_not_a_model
from ocufed.recipe import ModelSettings
from ocufed.stored.tensor_file import bytes_of, write_tensors
from ocufed.stored.upgrades.models import MODEL_FORMAT, is_from_a_later_release, upgrade_model
from ocufed.study.classes import classes_of
from ocufed.study.plan import FINAL, FittedModel
from ocufed.study.records import FoldEstimate, Lesson, Provenance
from ocufed.study.schema import Privacy, Study
from ocufed.updates.weighting import Arrays
from ocufed.version import __version__
from site_data_prep.site import Preprocessing

# One key for the whole record: safetensors writes several in an order that changes from run to run.
RECORD_KEY = "ocufed"
_FEATURES = "training_features"


class FeatureSpread(BaseModel):
    """Of each feature that the head reads, over the training images. The file holds them as tensors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    mean: tuple[float, ...]
    sd: tuple[float, ...]

    @classmethod
    def of_moments(cls, moments: Arrays) -> Self:
        variance = (moments["square"] - moments["mean"] ** 2).clip(min=0)
        return cls(mean=moments["mean"].tolist(), sd=(variance**0.5).tolist())


class ModelInfo(BaseModel):
    """What a model is. No field names a patient or a file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: int = MODEL_FORMAT
    study: str
    arm: str
    kind: Literal["global", "personalized", "local"]
    site: str | None = None
    """The site that a personalized or local model belongs to."""
    fold: int | None
    """None for a final model, which was trained on all patients."""
    model: ModelSettings
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    positive: tuple[int, ...]
    """The classes whose probabilities add up to the score. Empty if there is no such score."""
    preprocessing: Preprocessing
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
    trained_at: tuple[str, ...] = ()
    """The sites whose images trained it."""
    lineage: tuple[Lesson, ...] = ()
    """Every study and adaptation that led to it, the earliest first."""
    label_column: str = "label"
    started_from: str | None = None
    """Describes the model of `--init`."""
    pretrained_weights: str | None = None
    """Their name, revision, checksum and licence."""
    privacy: Privacy = Privacy()
    data_note: str = ""
    ocufed_version: str = __version__
    training_features: FeatureSpread | None = Field(default=None, repr=False)
    adapted: dict[str, str | int | float] | None = None
    """What `ocufed adapt` did."""
    estimates: tuple[FoldEstimate, ...] = ()

    @model_validator(mode="after")
    def _positive_names_classes(self) -> Self:
        if not set(self.positive) <= set(range(len(self.classes))):
            raise ValueError("positive holds a number that is no class")
        return self


def save_model(path: Path, members: Sequence[Mapping[str, Tensor | np.ndarray]], info: ModelInfo) -> None:
    """Write one state dict, or an ensemble's, from the CPU. The same arguments give the same bytes."""
    arrays = {
        _prefix(i, len(members)) + key: np.asarray(weights)
        for i, member in enumerate(members)
        for key, weights in member.items()
    }
    record: dict[str, Any] = info.model_dump(mode="json") | {"members": len(members)}
    for name, values in (record.pop(_FEATURES) or {}).items():
        arrays[f"{_FEATURES}.{name}"] = np.array(values, np.float64)
    record["sha256"] = _checksum(record, arrays)
    write_tensors(path, arrays, {RECORD_KEY: json.dumps(record)})


def save_models(files: Mapping[Path, tuple[Callable[[], Sequence[Arrays]], ModelInfo]]) -> None:
    """Write a few models at a time, since checksums take most of the time. Members are loaded as needed."""
    with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
        list(pool.map(lambda path: save_model(path, files[path][0](), files[path][1]), files))


def describe_model(
    study: Study,
    model: FittedModel,
    site: str,
    preprocessing: Preprocessing,
    provenance: Provenance,
    moments: Arrays,
) -> ModelInfo:
    """Return the record of a study's finished model. `site` holds it, if it is local or personalized."""
    classes, (found,) = classes_of(study.task), provenance.findings.values()
    chosen = found.threshold is not None and not found.threshold_problem
    rule = study.arms[model.arm].source or study.evaluation
    return ModelInfo(
        study=study.name,
        arm=model.arm,
        kind=model.kind,
        site=None if model.kind == "global" else site,
        fold=None if model.fold == FINAL else model.fold,
        model=study.arms[model.arm].model,
        classes=classes.names,
        positive=classes.positive,
        preprocessing=preprocessing,
        operating_point=rule.operating_point if chosen else "default",
        target=rule.target if chosen and rule.operating_point in ("sensitivity", "specificity") else None,
        label_column=study.task.finding.column,
        privacy=study.privacy,
        data_note=study.data_note,
        training_features=FeatureSpread.of_moments(moments) if moments else None,
        **provenance.model_dump(exclude={"findings"}),
        **found.model_dump(exclude={"labelled_at"}),
    )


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
    raw = {key: tensor.reshape(-1).view(torch.uint8).numpy() for key, tensor in tensors.items()}
    if record.pop("sha256", None) != _checksum(record, raw):
        raise _damaged(path)
    count = record.pop("members")
    stored = [key for key in tensors if key.startswith(f"{_FEATURES}.")]
    record[_FEATURES] = {key.partition(".")[2]: tensors.pop(key).tolist() for key in stored} or None
    try:
        info = ModelInfo.model_validate(upgrade_model(record))
    except ValidationError:
        # The checksum holds, so this is what was written.
        raise OcufedError(
            f"{path} has settings that this Ocufed does not know. Install a newer one."
        ) from None
    prefixes = [_prefix(i, count) for i in range(count)]
    return [{k.removeprefix(p): t for k, t in tensors.items() if k.startswith(p)} for p in prefixes], info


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
