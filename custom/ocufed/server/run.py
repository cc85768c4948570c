"""The server's memory of a run. It is on disk after every round, so that a resume finds it there."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.messages import SIMULATION, TaskConfig, is_full_disk
from ocufed.models.lineage import lineages_in
from ocufed.release import release_of
from ocufed.stored.checkpoints import Checkpoints, LostState, remove_partial_files
from ocufed.stored.plans import StoredPlan, renamed_keys
from ocufed.stored.runs import RUN_FILE, STATE_FOLDER, RunRecord, StageRecord, read_run, write_run
from ocufed.stored.upgrades.defaults import OldDefault, changes_for, old_defaults
from ocufed.study.loading import StudyFile, differences, read_study_file
from ocufed.study.plan import Stage
from ocufed.study.planner import plan_study
from ocufed.study.proposal import MAY_CHANGE, sha256_of
from ocufed.study.records import Cover
from ocufed.study.schema import Study
from ocufed.training.device import versions
from ocufed.updates.keys import PublicKey


@dataclass(frozen=True)
class Waiting:
    """The task that is out."""

    task: str
    round: int
    sites: set[str]
    """Those that have not answered yet."""
    since: float = field(default_factory=time.monotonic)


class Run:
    def __init__(
        self, file: StudyFile, init: Path | None, folder: Path, simulated: bool, left_out: Sequence[str]
    ) -> None:
        """Until `open` has accepted a run's own folder, a failure is recorded in `folder`."""
        self.study, self.plan, self.init = file.study, plan_study(file.study), init
        self.release, self.given = release_of(self.study), file.given
        self.id, self.folder = SIMULATION, folder
        self._document = file.document
        self._old_defaults: list[OldDefault] = []
        self.keys: dict[str, PublicKey] = {}
        """The sites' public keys for secure aggregation, which hold for this job alone."""
        self.mark = ""
        """Names the run in its models' lineages. It follows from the figures, and so is set at the end."""
        self.waiting: Waiting | None = None
        self.record = RunRecord(
            study=self.study,
            study_file=file.text,
            plan=StoredPlan.of(self.plan),
            simulated=simulated,
            init=_describe(init),
            lineages=lineages_in(self.study, self.given, init),
            left_out=list(left_out),
            versions=versions(),
            started=_now(),
        )

    def open(self, run_id: str, folder: Path) -> None:
        """Start the run in `folder`, or go on with the one that is there."""
        checkpoints = Checkpoints(folder / STATE_FOLDER)
        if (folder / RUN_FILE).exists():
            earlier = read_run(folder)
            self._old_defaults = old_defaults(earlier.study, earlier.study_file, self._document)
            if changes := changes_for(self._old_defaults, self._document):
                self.study = read_study_file(self._document, changes).study
                self.plan, self.release = plan_study(self.study), release_of(self.study)
            refuse_if_changed(earlier, self.study, self.init)
            self.record = self._resumed(earlier, checkpoints)
        remove_partial_files(folder)
        self.id, self.folder, self.checkpoints = run_id, folder, checkpoints
        self.save()

    def _resumed(self, earlier: RunRecord, checkpoints: Checkpoints) -> RunRecord:
        """Return the record under today's keys, and rename its checkpoints, as every site does its own."""
        if earlier.plan.steps != self.plan.steps:
            raise OcufedError(
                f"Ocufed {earlier.versions['ocufed']} began this run, and planned other steps for its study. "
                "Install that version to finish it, or start afresh."
            )
        keys = dict(renamed_keys(earlier.plan, self.plan))
        checkpoints.rename(keys)
        stages = {keys[key]: progress for key, progress in earlier.stages.items()}
        fields = {name: getattr(earlier, name) for name in RunRecord.model_fields if name != "stored_plan"}
        return RunRecord(**fields | {"plan": StoredPlan.of(self.plan), "stages": stages, "failure": None})

    def save(self, record: RunRecord | None = None) -> None:
        write_run(self.folder, record or self.record)

    def config(self, number: int = 0, **fields: object) -> TaskConfig:
        """Return the configuration of a task in round `number` of the step in progress."""
        task_id = {"run": self.id, "step": self.record.steps_done, "round": number}
        return TaskConfig.model_validate(task_id | {"old_defaults": self._old_defaults} | fields)

    @property
    def covers(self) -> dict[str, list[Cover]]:
        """What each site that sends an exact head's sums lends to the others, and needs from them."""
        return {site: told.covers for site, told in self.record.sites.items() if told.covers}

    def progress(self, stage: Stage) -> StageRecord:
        return self.record.stages.setdefault(stage.key, StageRecord())

    def finish_step(self) -> None:
        self.record.steps_done += 1
        self.save()
        self.checkpoints.prune(None, self.plan.needed_from(self.record.steps_done))

    def finish(self) -> None:
        """Record that the run is finished, and only then delete its checkpoints."""
        self.save(finished := self.record.model_copy(update={"finished": _now()}))
        self.record = finished
        shutil.rmtree(self.folder / STATE_FOLDER, ignore_errors=True)

    def fail(self, cause: str, lost_state: bool = False) -> None:
        """Record why the run ends, on top of the last state that was saved whole. The first cause stands."""
        if self.record.failure or self.record.finished:
            return
        self.record.failure = cause
        with suppress(OSError, OcufedError):
            saved = read_run(self.folder) if (self.folder / RUN_FILE).exists() else self.record
            saved.failure = f"{cause} {_step_back(saved)}" if lost_state else cause
            self.save(saved)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Record an error of the block as the run's failure, and raise it on."""
        try:
            yield
        except OcufedError as error:
            self.fail(str(error), lost_state=isinstance(error, LostState))
            raise
        except OSError as error:
            full = is_full_disk(error)
            self.fail(
                "The server's disk is full. Free some space, and resume." if full else f"Server: {error}"
            )
            raise


def refuse_if_changed(earlier: RunRecord, study: Study, init: Path | None) -> None:
    """Raise unless the study and the starting weights are those that the run began with."""
    old, new = (each.model_dump(mode="json", exclude=MAY_CHANGE) for each in (earlier.study, study))
    changes = differences(old, new)
    # A change to a shared section shows in every arm too.
    changes = [
        line for line in changes if not (line.startswith("arms.") and line.split(".", 2)[-1] in changes)
    ]
    if not changes and list(old["arms"]) != list(new["arms"]):
        changes.append("the arms stand in another order")
    if earlier.init != _describe(init):
        changes.append("the starting weights (--init) differ")
    if changes:
        raise OcufedError(
            f"The study changed after the run began: {'; '.join(changes)}. "
            "Undo that to resume, or start afresh."
        )


def _describe(init: Path | None) -> str | None:
    return f"a model file with SHA-256 {sha256_of(init)}" if init else None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _step_back(record: RunRecord) -> str:
    """Take the stage in progress back to its last good state, and return what the user can do."""
    for progress in record.stages.values():
        if progress.rounds and not progress.finished:
            progress.step_back()
            return f"Resume, and the stage goes on from round {len(progress.rounds) + 1}."
    return "Restore it from a backup, or start the study afresh."
