"""A plan as JSON. A run stores its plan, so reading the run never depends on what the planner does today."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ocufed.methods import METHODS
from ocufed.recipe import FinetuneFit, ModelSettings, ObjectiveName, PretrainSettings, Scope, TrainSettings
from ocufed.stored.checkpoints import LostState, write_durably
from ocufed.stored.upgrades.format_1_plan import format_1_plan
from ocufed.study.plan import FittedModel, ModelKind, Plan, Stage, StageKind
from ocufed.study.records import Record
from ocufed.study.schema import Study

SITE_PLAN_FILE = "plan.json"


class StoredStage(Record):
    """A `Stage`, with the key of its start in place of that stage."""

    key: str
    frozen_key: str | None
    arms: list[str]
    kind: StageKind
    scope: Scope
    method: str
    method_settings: dict[str, Any]
    objective: ObjectiveName
    model: ModelSettings
    fit: TrainSettings | PretrainSettings | FinetuneFit
    fold: int | None
    member: int
    start: str | None
    without: str | None


class StoredModel(Record):
    """A `FittedModel`, with the keys of its members."""

    arm: str
    kind: ModelKind
    fold: int
    members: list[str]


class StoredPlan(Record):
    steps: list[StoredStage | StoredModel]

    def load(self) -> Plan:
        """Return the plan. Raises ValueError if it names a method or a stage that does not exist."""
        stages: dict[str, Stage] = {}
        steps: list[Stage | FittedModel] = []
        try:
            for step in self.steps:
                if isinstance(step, StoredModel):
                    members = tuple(stages[key] for key in step.members)
                    steps.append(FittedModel(step.arm, step.kind, step.fold, members))
                    continue
                method = METHODS[step.method].model_validate(step.method_settings)
                fields: dict[str, Any] = dict(step) | {
                    "method": method,
                    "start": stages[step.start] if step.start else None,
                }
                del fields["arms"], fields["method_settings"]
                stages[step.key] = Stage(**fields)
                steps.append(stages[step.key])
        except KeyError as error:
            raise ValueError(f"its plan names {error}, which is unknown") from None
        return Plan(
            tuple(steps), {step.key: step.arms for step in self.steps if isinstance(step, StoredStage)}
        )

    @classmethod
    def of(cls, plan: Plan) -> "StoredPlan":
        return cls(steps=[_stored_step(plan, step) for step in plan.steps])


def _stored_step(plan: Plan, step: Stage | FittedModel) -> StoredStage | StoredModel:
    if isinstance(step, FittedModel):
        return StoredModel(
            arm=step.arm, kind=step.kind, fold=step.fold, members=[each.key for each in step.members]
        )
    flattened = {
        "arms": plan.arms[step.key],
        "method": step.method.name,
        "method_settings": step.method.model_dump(mode="json"),
        "start": step.start.key if step.start else None,
    }
    return StoredStage(**vars(step) | flattened)


def renamed_keys(earlier: Plan, today: Plan) -> Iterator[tuple[str, str]]:
    """Yield each key of an earlier plan, with the key that today's plan gives to the same weights."""
    todays = {stage: stage for stage in today.stages.values()}
    for old in earlier.stages.values():
        if new := todays.get(old):
            yield old.key, new.key
            if old.frozen_key and new.frozen_key:
                yield old.frozen_key, new.frozen_key


def write_site_plan(run_folder: Path, plan: Plan) -> None:
    write_durably(run_folder / SITE_PLAN_FILE, StoredPlan.of(plan).model_dump_json().encode())


def read_site_plan(run_folder: Path, study: Study) -> Plan:
    """Return the plan under which a site wrote the checkpoints in that folder."""
    path = run_folder / SITE_PLAN_FILE
    try:
        stored = (
            json.loads(path.read_bytes()) if path.exists() else format_1_plan(study.model_dump(mode="json"))
        )
        return StoredPlan.model_validate(stored).load()
    except ValueError:
        raise LostState(f"{path} is damaged.") from None
