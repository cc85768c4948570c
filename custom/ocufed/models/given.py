"""The models of `--given`: what their files say, written into the study that tests them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from ocufed.errors import OcufedError
from ocufed.methods.given import GraphInterface, Short, Source, Threshold
from ocufed.models.ensemble import load_ensemble
from ocufed.models.file_kinds import FileKind, kind_of
from ocufed.models.hub import LARGEST_STD
from ocufed.models.model_file import (
    RECORD_KEY,
    FindingInfo,
    ModelInfo,
    load_model,
    names_agree,
    require_own_backbone,
)
from ocufed.recipe import ModelSettings
from ocufed.settings import Fraction, Probability
from ocufed.stored.upgrades.models import upgrade_model
from ocufed.study.classes import classes_by_finding, head_sizes
from ocufed.study.documents import explain, read_mapping
from ocufed.study.loading import StudyFile, interpret
from ocufed.study.problems import Problem, refuse
from ocufed.study.schema import PreprocessingSettings, Study, Task
from ocufed.updates.weighting import Arrays
from site_data_prep.site import DEFAULT_METHOD

GRAPH = "graph"


class Description(GraphInterface):
    """`MODEL.yaml`, beside someone else's `MODEL.onnx`."""

    task: Task
    preprocessing: PreprocessingSettings = PreprocessingSettings()
    threshold: Probability = 0.5
    sensitivity: Fraction | None = None
    """What the threshold is meant to reach."""
    trained_at: tuple[Short, ...] = ()
    input_range: Literal[1, 255] = 1
    """The value of white before `mean` and `std` apply, and so the scale that these two are on."""

    def scale_problems(self) -> Iterator[tuple[str, str]]:
        """Yield each of `mean` and `std` that is not on the scale of `input_range`, with the remedy."""
        if self.input_range == 1:
            text = (
                "is on the scale of 0 to 255, and the pixels run from 0 to 1. If both `mean` and `std` are "
                "meant for pixels of 0 to 255, add `input_range: 255`. Otherwise divide it by 255."
            )
            wrong = {"mean": max(map(abs, self.mean)) > 1, "std": max(self.std) > LARGEST_STD}
        else:
            text = "is on the scale of 0 to 1. Remove `input_range: 255`, or multiply it by 255."
            wrong = {"mean": 0 < max(map(abs, self.mean)) < 1, "std": min(self.std) < 1}
        yield from ((key, text) for key in wrong if wrong[key])

    def interface(self) -> GraphInterface:
        """Return the graph's interface, with `mean` and `std` for pixels of 0 to 1."""
        settings = self.model_dump(include=set(GraphInterface.model_fields))
        for key in ("mean", "std"):
            settings[key] = [value / self.input_range for value in settings[key]]
        return GraphInterface(**settings)


@dataclass(frozen=True)
class GivenModel:
    """What a given model's file, or its description, says that the study needs."""

    task: Task
    preprocessing: PreprocessingSettings
    model: ModelSettings
    source: Source
    data_note: str = ""


def read_given(path: Path) -> GivenModel:
    """Return what a given model's file says of it. Its content, not its name, tells which format it has."""
    kind = kind_of(path) if path.is_file() else None
    if kind is FileKind.ONNX or (kind is FileKind.UNKNOWN and path.suffix.lower() == ".onnx"):
        return _read_onnx(path)
    ensemble, info = load_ensemble(path)
    require_own_backbone(path)
    model = info.model.model_copy(update={"ensemble": len(ensemble.members)})
    return replace(_of_info(info, path), model=model)


def given_weights(path: Path, source: Source | None, member: int) -> Arrays:
    """Return a given model's weights, or its graph's bytes, as they travel to the sites."""
    if not (source and path.is_file()) or _digest(path) != source.sha256:
        raise OcufedError("The job lacks a given model of its study. Write it with `ocufed job --given`.")
    if source.onnx:
        return {GRAPH: np.fromfile(path, np.uint8)}
    return {name: tensor.numpy() for name, tensor in load_model(path)[0][member].items()}


def validation_study(path: Path, sites: Sequence[str]) -> dict[str, Any]:
    """Return the study of one arm, `given`, in which every site is external."""
    given = read_given(path)
    return {
        "name": "validation",
        "task": given.task.model_dump(mode="json", exclude_defaults=True),
        "sites": [],
        "external": list(sites),
        "preprocessing": given.preprocessing.model_dump(),
        **({"data_note": f"The model's own note: {given.data_note}"} if given.data_note else {}),
        "arms": {"given": {"strategy": "given"}},
    }


def with_given(file: StudyFile, paths: Mapping[str, Path]) -> StudyFile:
    """Return the study with each given model's network and source in its arm."""
    if not (paths and (study := file.readable)):
        return file
    arms, problems = dict(file.document["arms"]), []
    for name, path in paths.items():
        where = f"--given {name}"
        if name not in study.given_arms:
            problems.append(Problem(where, f"the study has no arm '{name}' with strategy: given. Add one."))
            continue
        given = read_given(path)
        problems += [Problem(where, *each) for each in _misfits(study, given)]
        if "model" in arms[name] and study.arms[name].model != given.model:
            problems.append(
                Problem(f"arms.{name}.model", "has no effect: the model is given. Remove it.", True)
            )
        found = {"model": given.model, "source": given.source}
        arms[name] = arms[name] | {
            k: v.model_dump(mode="json", exclude_defaults=True) for k, v in found.items()
        }
    file = interpret(file.document | {"arms": arms})
    return replace(file, problems=file.problems + problems, given=paths)


def _misfits(study: Study, given: GivenModel) -> Iterator[tuple[str, bool]]:
    """Yield each way in which the model does not fit the study, and whether that is only a warning."""
    ours, theirs = study.task.by_name, given.task.by_name
    if not names_agree(ours, theirs):
        of_model, of_study = (", ".join(each) or "one without a name" for each in (theirs, ours))
        yield (
            f"the model's findings are '{of_model}', and the study's '{of_study}'. Give task.findings the "
            "model's names, in its order. A site need not label them all.",
            False,
        )
        return

    def needs(each: Study | GivenModel) -> dict[str, object]:
        classes = zip(ours, classes_by_finding(each.task).values(), strict=True)
        return {
            "task.images": each.task.images,
            **{
                f"the classes of {Task.place_of(name)}.labels": ", ".join(found.names).casefold()
                for name, found in classes
            },
            "preprocessing.method": each.preprocessing.method or DEFAULT_METHOD[each.task.images],
            "preprocessing.clahe": str(each.preprocessing.clahe).lower(),
        }

    for what, needed in needs(given).items():
        if needed != (stated := needs(study)[what]):
            yield f"for {what} the model has '{needed}', and the study '{stated}'. Change the study.", False
    for (name, tested), learnt in zip(ours.items(), theirs.values(), strict=True):
        if learnt.column.casefold() != tested.column.casefold():
            yield f"the model learnt the column '{learnt.column}', and is tested on '{tested.column}'.", True
        elif set(learnt.positive) != set(tested.positive):
            yield f"the model learnt {name} from other positive values: {', '.join(learnt.positive)}.", True
        if learnt.refer != tested.refer:
            yield f"for {name}, `refer` differs from the model's, which `ocufed predict` follows.", True


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _of_info(info: ModelInfo, path: Path) -> GivenModel:
    """Return the given model that an Ocufed model's record describes."""
    first, *others = info.findings
    source = Source(
        sha256=_digest(path),
        **dict(_threshold(first)),
        trained_at=info.trained_at,
        further={each.name: _threshold(each) for each in others},
    )
    prepared = PreprocessingSettings(method=info.preprocessing.method, clahe=info.preprocessing.clahe)
    return GivenModel(info.task(), prepared, info.model, source, info.data_note)


def _threshold(finding: FindingInfo) -> Threshold:
    return Threshold(
        threshold=0.5 if finding.threshold is None else finding.threshold,
        operating_point=finding.operating_point,
        target=finding.target,
        by_patient=finding.threshold_by_patient,
    )


def _read_onnx(path: Path) -> GivenModel:
    """Return the given model of an ONNX file, once made-up pictures have borne out its description."""
    from ocufed.models import onnx_graph, onnx_probes  # Few studies need ONNX Runtime.

    if path.stat().st_size > onnx_graph.MAX_BYTES:
        raise OcufedError(
            f"{path} is larger than {onnx_graph.MAX_BYTES:,} bytes, the limit for an ONNX model."
        )
    content, described = path.read_bytes(), path.with_suffix(".yaml")
    records = {each.key: each.value for each in onnx_graph.read_graph(content).metadata_props}
    if described.exists():
        given, interface = _of_description(described, path)
    else:
        try:
            info = ModelInfo.model_validate(upgrade_model(json.loads(records[RECORD_KEY])))
        except (KeyError, TypeError, ValueError):
            raise OcufedError(
                f"{path} needs a description of its input and classes. Write {described}, for example: "
                "{task: {images: fundus, labels: referable}, size: 224, output: logits, threshold: 0.5}"
            ) from None
        given, interface = _of_info(info, path), GraphInterface(size=info.model.size, output="probabilities")
    graph = onnx_graph.Graph(content, interface, head_sizes(given.task))
    if len(given.task.by_name) == 1:
        # Only Ocufed's own exports have several findings, and those need no description.
        onnx_probes.check_description(graph)
    source = given.source.model_copy(update={"onnx": interface})
    return replace(given, model=ModelSettings(name="onnx", size=interface.size), source=source)


def _of_description(described: Path, path: Path) -> tuple[GivenModel, GraphInterface]:
    """Return the given model and the graph's interface that the YAML file `described` states."""
    document = read_mapping(described)
    try:
        found = Description.model_validate(document)
    except ValidationError as error:
        faults = explain(error, Description, document).values()
        refuse(Problem(f"{described}, {fault.where}", fault.text) for fault in faults)
        raise
    if len(found.task.by_name) > 1:
        raise OcufedError(
            f"{described} names several findings, and can describe only one. Export a graph for each. A file "
            "from `ocufed export` needs no description: remove it."
        )
    refuse(Problem(f"{described}, {key}", text) for key, text in found.scale_problems())
    source = Source(
        sha256=_digest(path),
        threshold=found.threshold,
        operating_point="sensitivity" if found.sensitivity else "default",
        target=found.sensitivity,
        trained_at=found.trained_at,
    )
    return GivenModel(found.task, found.preprocessing, ModelSettings(), source), found.interface()
