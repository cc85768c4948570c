"""From a study file or a preset's name to a `Study`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ocufed.errors import OcufedError
from ocufed.study.consistency import consistency_problems
from ocufed.study.documents import Location, explain, read_mapping
from ocufed.study.overrides import SHARED_SECTIONS, apply_change, hand_down
from ocufed.study.problems import Problem, refuse
from ocufed.study.schema import Study

PRESETS = Path(__file__).parent / "presets"
WITHOUT_MASKS = "privacy.secure_aggregation=false"
"""The change by which a study goes without masks."""


@dataclass(frozen=True)
class StudyFile:
    document: dict[str, Any]
    """What the author set, with the changes of the command line."""
    problems: list[Problem]
    readable: Study | None
    """The study without its faulty settings, so that the other checks can still run."""
    given: Mapping[str, Path] = field(default_factory=dict)
    """The files of the given models, by arm."""

    @property
    def study(self) -> Study:
        refuse(self.problems)
        assert self.readable is not None
        return self.readable

    @property
    def text(self) -> str:
        return yaml.safe_dump(self.document, sort_keys=False, default_flow_style=None, allow_unicode=True)


def preset_files() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in PRESETS.glob("*.yaml")))


def load_study(source: str | Path, changes: Sequence[str] = ()) -> Study:
    """Return the study in a YAML file, or the preset of that name. `changes` are as for `--set`."""
    return read_study_file(source, changes).study


def read_study_file(source: str | Path | Study | dict[str, Any], changes: Sequence[str] = ()) -> StudyFile:
    if isinstance(source, Study):
        source = _document_of(source)
    document = copy.deepcopy(source) if isinstance(source, dict) else _read(source)
    for change in changes:
        apply_change(document, change)
    return interpret(document)


def _document_of(study: Study) -> dict[str, Any]:
    document = study.model_dump(mode="json", exclude_unset=True)
    # A dump leaves out an arm's `finetune: null`, and the arm would then inherit the study's.
    for arm in document["arms"].values() if study.finetune else ():
        arm.setdefault("finetune", None)
    return document


def _read(source: str | Path) -> dict[str, Any]:
    path = Path(source) if Path(source).is_file() else preset_files().get(str(source))
    if path is None:
        raise OcufedError(
            f"{source} is no study file and no preset. The presets: {', '.join(preset_files())}."
        )
    return read_mapping(path)


def interpret(document: dict[str, Any]) -> StudyFile:
    whole = hand_down(document)
    try:
        study = Study.model_validate(whole)
        return StudyFile(document, consistency_problems(study), study)
    except ValidationError as error:
        faults = explain(error, Study, whole)

    problems = [_at_origin(problem, location, faults) for location, problem in faults.items()]
    whole = copy.deepcopy(whole)
    for location in faults:
        _remove(whole, location)
    try:
        study = Study.model_validate(whole)
    except ValidationError:
        return StudyFile(document, problems, None)
    return StudyFile(document, problems + consistency_problems(study), study)


def _at_origin(problem: Problem, location: Location, faults: dict[Location, Problem]) -> Problem:
    """Return the problem, moved to the study's own block if the arm only inherited it from there."""
    inherited = location[:1] == ("arms",) and location[2:] in faults and location[2] in SHARED_SECTIONS
    return replace(problem, where=".".join(location[2:])) if inherited else problem


def _remove(document: Any, location: Location) -> None:
    for part in location[:-1]:
        document = document.get(part) if isinstance(document, dict) else None
    if isinstance(document, dict):
        document.pop(location[-1], None)


def without_pooled_arms(file: StudyFile) -> tuple[StudyFile, list[str]]:
    """Return the study as real hospitals can run it, and the names of the arms that it lost."""
    pooled = [name for name, arm in file.study.arms.items() if arm.scope == "pooled"]
    arms = {name: arm for name, arm in file.document["arms"].items() if name not in pooled}
    if not arms:
        raise OcufedError("Every arm is pooled, and only `ocufed simulate` can pool data. Add another arm.")
    if file.study.primary_arm in pooled:
        raise OcufedError(
            "primary_arm is pooled, and only `ocufed simulate` can pool data. Name another arm."
        )
    return replace(interpret(file.document | {"arms": arms}), given=file.given), pooled


def states_masks(document: Mapping[str, Any]) -> bool:
    """Return whether a study file says if it has masks, and does not leave that to the default."""
    privacy = document.get("privacy")
    return isinstance(privacy, dict) and "secure_aggregation" in privacy


def differences(old: Any, new: Any, prefix: str = "") -> list[str]:
    """Return a line for each setting that differs between two dumps of a study."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            line for key in old | new for line in differences(old.get(key), new.get(key), f"{prefix}.{key}")
        ]
    return [] if old == new else [f"{prefix[1:]} was {old!s:.60} and is now {new!s:.60}"]
