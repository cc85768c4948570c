"""The component that opens a job's run, tells its status, and leaves its results for download."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.widgets.info_collector import InfoCollector

from ocufed.errors import OcufedError
from ocufed.federation.job import GIVEN_FILE, INIT_FILE, JOB_ID, LEDGER_ID, SIMULATION_FILE
from ocufed.federation.workspace import job_config, kit_config, study_of_job
from ocufed.messages import SIMULATION
from ocufed.progress import status
from ocufed.server.rounds import Rounds
from ocufed.server.run import Run
from ocufed.stored.checkpoints import write_durably
from ocufed.stored.runs import ABORTED, read_run

# The kit is on Python's path, so no folder in it may be named as our package is.
_RUNS, _DOWNLOAD = "runs", "ocufed"


class Ledger(FLComponent):
    """Holds the job's run, and the rounds that are going on."""

    def __init__(self, resume: str | None = None, left_out: list[str] | None = None) -> None:
        super().__init__()
        self._resume, self._left_out = resume, left_out or []
        self._flares_reason: str | None = None
        self.run: Run | None = None
        self.rounds: Rounds | None = None

    def open(self, fl_ctx: FLContext) -> Run:
        init, simulation = job_config(fl_ctx) / INIT_FILE, kit_config(fl_ctx) / SIMULATION_FILE
        if simulated := simulation.exists():
            self._download = Path(simulation.read_text(encoding="utf-8"))
        else:
            self._download = Path(fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id())) / _DOWNLOAD
        file = study_of_job(fl_ctx)
        given = {arm: job_config(fl_ctx) / GIVEN_FILE.format(arm) for arm in file.study.given_arms}
        file = replace(file, given=given)
        self.run = Run(file, init if init.exists() else None, self._download, simulated, self._left_out)
        with self.run.recording_failure():
            self.run.open(*((SIMULATION, self._download) if simulated else self._lasting_folder(fl_ctx)))
        return self.run

    def _lasting_folder(self, fl_ctx: FLContext) -> tuple[str, Path]:
        """Return the run's id, which is its first job's, and its folder, which outlasts the jobs' own."""
        runs, run_id = Path(fl_ctx.get_workspace().get_root_dir()) / _RUNS, fl_ctx.get_job_id()
        if self._resume:
            link = runs / f"{self._resume}.run"
            if not (re.fullmatch(JOB_ID, self._resume) and link.exists()):
                raise OcufedError(
                    f"This server has no run of job {self._resume}. Take the id from `list_jobs`."
                )
            run_id = link.read_text(encoding="ascii")
        write_durably(runs / f"{fl_ctx.get_job_id()}.run", run_id.encode())
        return run_id, runs / run_id

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if self.run and event_type == EventType.FATAL_SYSTEM_ERROR:
            self._flares_reason = self._flares_reason or str(fl_ctx.get_prop(FLContextKey.EVENT_DATA))
        elif self.run and event_type == InfoCollector.EVENT_TYPE_GET_STATS:
            # For the console's `show_stats`. The record on disk is whole, and ours may be changing.
            if self.run.waiting:
                told = status(read_run(self.run.folder), self.run.waiting)
                fl_ctx.get_prop(InfoCollector.CTX_KEY_STATS_COLLECTOR).set_info("Ocufed", told)
        elif self.run and event_type == EventType.ABOUT_TO_END_RUN:
            # Recorded last, since FLARE's reasons name no site, and one of ours may come just after them.
            self.run.fail(self._flares_reason or f"{ABORTED}.")
            for part in ("summaries", "models"):
                if self._download != self.run.folder and (self.run.folder / part).exists():
                    shutil.copytree(self.run.folder / part, self._download / part, dirs_exist_ok=True)


def ledger_of(fl_ctx: FLContext) -> Ledger:
    ledger: Ledger = fl_ctx.get_engine().get_component(LEDGER_ID)
    return ledger


def rounds_of(fl_ctx: FLContext) -> Rounds:
    """Return the rounds that are going on."""
    rounds = ledger_of(fl_ctx).rounds
    assert rounds
    return rounds
