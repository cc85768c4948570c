"""Running a study in FLARE's simulator, watching it, and leaving no process behind."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from ocufed.data.overlap import rows_that_train_elsewhere
from ocufed.errors import OcufedError
from ocufed.federation.job import SERVER_CLASSES, SIMULATION_FILE, SITE_CLASSES, write_job
from ocufed.federation.kit.folder import path_problems
from ocufed.federation.processes import is_alive, kill_all, noted_sites
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.seen.old_runs import runs_beside
from ocufed.site.memory import ALLOCATOR
from ocufed.stored.runs import ABORTED, RUN_FILE, RunRecord, read_run
from ocufed.study.loading import StudyFile
from ocufed.study.policy import FEATURES, Policy, Simulation, SiteSettings, settings_name
from ocufed.study.problems import refuse

LOG_FILE = "flare.log"
_PROCESS = "ocufed.federation.simulator_process"
_WATCH_SECONDS = 0.25
# Beside any other work, OpenMP's spinning threads make training several times slower.
_PASSIVE = {"OMP_WAIT_POLICY": "PASSIVE"}
# FLARE would write thirty lines for each task.
_QUIET = {"FL_LOG_LEVEL": "WARNING"}
# On a disk with fewer free bytes, the server may have been unable to record why it ended.
_FULL_BELOW = 2**20


def run_simulator(
    file: StudyFile,
    folders: Mapping[str, Path],
    public: Mapping[str, Path],
    policy: Policy,
    run: Path,
    init: Path | None,
    features: Path | None,
    on_progress: Callable[[RunRecord], None],
) -> None:
    """Run the study to its end, or raise with the cause. `on_progress` gets each new state of the record."""
    study = file.study
    # FLARE splits its workspace's path at spaces, so the workspace cannot lie under the run.
    prefix = f"ocufed-{hashlib.sha256(bytes(run.resolve())).hexdigest()[:12]}-"
    for left_by_a_kill in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as temporary:
        job, workspace = Path(temporary, "job"), Path(temporary, "workspace")
        refuse(path_problems(workspace))
        write_job(file, job, init=init, tracking=False)
        local = workspace / "local"
        local.mkdir(parents=True)
        (workspace / "startup").mkdir()
        (local / "resources.json").write_text(
            json.dumps({"format_version": 2, "class_allow_list": SERVER_CLASSES + SITE_CLASSES})
        )
        (local / SIMULATION_FILE).write_text(str(run.resolve()), encoding="utf-8")
        simulation = Simulation(
            pool={site: folders[site].resolve() for site in study.sites},
            features={
                site: (features or run / "sites").resolve() / site / FEATURES for site in study.all_sites
            },
            runs={site: run.resolve() / "sites" / site for site in study.sites},
            copies=rows_that_train_elsewhere(study, folders, public),
            earlier=runs_beside(filter(None, [*file.given.values(), init])),
            turn=Path(temporary, "turn.lock"),
        )
        for site in study.all_sites:
            settings = SiteSettings(
                folder=folders[site].resolve(),
                output=run.resolve() / "sites" / site,
                ledger=run.resolve() / "sites" / site / "ledger",
                public={name: folder.resolve() for name, folder in public.items()},
                policy=policy,
                simulation=simulation,
            )
            if study.privacy.epsilon:
                set_up_ledger(settings)
            (local / settings_name(site)).write_text(settings.model_dump_json(), encoding="utf-8")

        command = [sys.executable, "-P", "-m", _PROCESS, _start_method(), str(job), str(workspace)]
        environment = ALLOCATOR | _PASSIVE | _QUIET | os.environ | {"TMPDIR": temporary, "NO_COLOR": "1"}
        if weights := environment.get("OCUFED_WEIGHTS"):
            environment["OCUFED_WEIGHTS"] = str(Path(weights).resolve())
        with (
            (run / LOG_FILE).open("ab") as log,
            subprocess.Popen(
                [*command, *study.all_sites],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            ) as process,
        ):
            _Watch(process, run, Path(temporary)).until_the_end(on_progress)


def _start_method() -> str:
    """Return `fork` if it is safe, which saves a small study 24% of its time and 37% of its memory.

    CUDA and macOS do not survive a fork.
    """
    return "fork" if psutil.LINUX and not torch.cuda.is_available() else "spawn"


class _Watch:
    def __init__(self, process: "subprocess.Popen[bytes]", run: Path, temporary: Path) -> None:
        self._process, self._run, self._temporary = process, run, temporary
        self._root = psutil.Process(process.pid)
        self._sites: dict[str, psutil.Process] = {}
        # A resumed run starts with the record, and perhaps the failure, of the attempt before.
        self._seen = self._version()

    def until_the_end(self, on_progress: Callable[[RunRecord], None]) -> None:
        try:
            while True:
                # Looked for first: a process that ends in good order has written the record before.
                loss = self._lost_process()
                if (version := self._version()) != self._seen:
                    self._seen, record = version, read_run(self._run)
                    if record.failure:
                        # FLARE aborts a simulation that loses a process, and that loss is the cause.
                        aborted = record.failure.startswith(ABORTED)
                        raise OcufedError((aborted and (loss or self._lost_process())) or record.failure)
                    on_progress(record)
                    if record.finished:
                        return
                if loss and shutil.disk_usage(self._run).free < _FULL_BELOW:
                    raise OcufedError(f"The disk of {self._run} is full. Free some space, and add --resume.")
                if loss:
                    raise OcufedError(f"{loss} FLARE's log is {self._run / LOG_FILE}.")
                time.sleep(_WATCH_SECONDS)
        finally:
            # All is on disk by now, so FLARE's slow, orderly shutdown has nothing left to save.
            kill_all([self._root, *self._sites.values()])

    def _version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = (self._run / RUN_FILE).stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _lost_process(self) -> str | None:
        """Return a message if a process has died. FLARE would wait for a dead site until the timeout."""
        if self._process.poll() is not None:
            return "FLARE's simulator ended before the study did."
        for site, pid in noted_sites(self._temporary).items():
            with suppress(psutil.NoSuchProcess):
                self._sites.setdefault(site, psutil.Process(pid))
            if site not in self._sites or not is_alive(self._sites[site]):
                return f"The process of site {site} ended unexpectedly. It was killed, or ran out of memory."
        return None
