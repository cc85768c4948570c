"""The server's memory of a run. It is on disk after every round, so that a resume finds it there."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

from ocufed.errors import OcufedError
from ocufed.federation.failures import ABORTED, is_full_disk
from ocufed.federation.job import INIT_FILE, JOB_ID, SIMULATION_FILE
from ocufed.federation.messages import SIMULATION, Order
from ocufed.federation.resuming import describe_init, refuse_if_changed
from ocufed.federation.workspace import job_config, kit_config, study_of_job
from ocufed.study.plan import Phase, plan_study
from ocufed.study.records import RUN_FILE, STATE_FOLDER, PhaseRecord, RunRecord, read_run
from ocufed.training.checkpoints import Checkpoints, LostState, write_durably
from ocufed.training.device import versions

# The kit is on Python's path, so no folder in it may be named as our package is.
_RUNS, _DOWNLOAD = "runs", "ocufed"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Ledger(FLComponent):
    def __init__(self, resume: str | None = None, left_out: list[str] | None = None) -> None:
        super().__init__()
        self._resume, self._left_out = resume, left_out or []
        self.is_open = False
        self._flares_reason: str | None = None

    def open(self, fl_ctx: FLContext) -> None:
        file = study_of_job(fl_ctx)
        self.study, self.plan = file.study, plan_study(file.study)
        init = job_config(fl_ctx) / INIT_FILE
        self.init = init if init.exists() else None
        simulation = kit_config(fl_ctx) / SIMULATION_FILE
        simulated = simulation.exists()
        fresh = RunRecord(
            study=self.study,
            study_file=file.text,
            simulated=simulated,
            init=describe_init(self.init),
            left_out=self._left_out,
            versions=versions(),
            started=now(),
        )
        # Until it is known to be this job's, no earlier run is written to. A refusal goes into the download.
        self.record, self._download = fresh, None
        if simulated:
            self.run, self.folder = SIMULATION, Path(simulation.read_text(encoding="utf-8"))
        else:
            self.folder = self._download = (
                Path(fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id())) / _DOWNLOAD
            )
        self.is_open = True
        folder = self.folder if simulated else self._lasting_folder(fl_ctx)
        if (folder / RUN_FILE).exists():
            earlier = read_run(folder)
            refuse_if_changed(earlier, self.study, self.init)
            self.record = earlier.model_copy(update={"failure": None})
        self.folder, self.checkpoints = folder, Checkpoints(folder / STATE_FOLDER)
        self.save()

    def _lasting_folder(self, fl_ctx: FLContext) -> Path:
        """FLARE deletes a job's folder at its end, so a run lives beside them, under its first job's id."""
        runs = Path(fl_ctx.get_workspace().get_root_dir()) / _RUNS
        self.run = fl_ctx.get_job_id()
        if self._resume:
            link = runs / f"{self._resume}.run"
            if not (re.fullmatch(JOB_ID, self._resume) and link.exists()):
                raise OcufedError(
                    f"This server has no run of job {self._resume}. Take the id from `list_jobs`."
                )
            self.run = link.read_text(encoding="ascii")
        write_durably(runs / f"{fl_ctx.get_job_id()}.run", self.run.encode())
        return runs / self.run

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if not self.is_open:
            return
        if event_type == EventType.FATAL_SYSTEM_ERROR:
            self._flares_reason = self._flares_reason or str(fl_ctx.get_prop(FLContextKey.EVENT_DATA))
        elif event_type == EventType.ABOUT_TO_END_RUN:
            # Recorded last, since FLARE's reasons name no site, and one of ours may come just after them.
            self.fail(self._flares_reason or f"{ABORTED}.")
            for part in ("summaries", "models"):
                if self._download and self._download != self.folder and (self.folder / part).exists():
                    shutil.copytree(self.folder / part, self._download / part, dirs_exist_ok=True)

    def save(self) -> None:
        write_durably(self.folder / RUN_FILE, self.record.model_dump_json().encode())

    def order(self, number: int = 0, **instructions: object) -> Order:
        receipt = {"run": self.run, "step": self.record.steps_done, "round": number}
        return Order.model_validate(receipt | instructions)

    def progress(self, phase: Phase) -> PhaseRecord:
        return self.record.phases.setdefault(phase.key, PhaseRecord())

    def finish_step(self) -> None:
        self.record.steps_done += 1
        self.save()
        self.checkpoints.prune(None, self.plan.needed_from(self.record.steps_done))

    def finish(self) -> None:
        """The run counts as finished once that is on disk."""
        finished = self.record.model_copy(update={"finished": now()})
        write_durably(self.folder / RUN_FILE, finished.model_dump_json().encode())
        self.record = finished
        shutil.rmtree(self.folder / STATE_FOLDER, ignore_errors=True)

    def fail(self, cause: str, lost_state: bool = False) -> None:
        """Record why the run ends, on top of the last state that was saved whole. The first cause stands."""
        if not self.is_open or self.record.failure or self.record.finished:
            return
        self.record.failure = cause
        with suppress(OSError, OcufedError):
            saved = read_run(self.folder) if (self.folder / RUN_FILE).exists() else self.record
            saved.failure = f"{cause} {_step_back(saved)}" if lost_state else cause
            write_durably(self.folder / RUN_FILE, saved.model_dump_json().encode())

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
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


def _step_back(record: RunRecord) -> str:
    """Takes the phase in progress back to its last good state, and says what the user can do."""
    for progress in record.phases.values():
        if progress.rounds and not progress.finished:
            progress.step_back()
            return f"Resume, and the phase goes on from round {len(progress.rounds) + 1}."
    return "Restore it from a backup, or start the study afresh."
