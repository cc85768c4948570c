"""A study on one machine, from its checks to its report."""

import fcntl
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ocufed.checks.study import simulation_problems
from ocufed.errors import OcufedError
from ocufed.federation.simulator import LOG_FILE, run_simulator
from ocufed.folders import require_empty
from ocufed.models.given import with_given
from ocufed.progress import Progress
from ocufed.report.build import build_report
from ocufed.server.run import refuse_if_changed
from ocufed.site.digests import what_changed
from ocufed.stored.runs import RUN_FILE, STATE_FOLDER, RunRecord, read_run
from ocufed.study.loading import read_study_file
from ocufed.study.policy import Policy
from ocufed.study.problems import refuse
from ocufed.study.schema import Study

_LOCK_FILE = ".lock"


def simulate(
    study: str | Path | Study | dict[str, Any],
    sites: Mapping[str, str | Path],
    out: str | Path,
    *,
    changes: Sequence[str] = (),
    public: Mapping[str, str | Path] | None = None,
    init: str | Path | None = None,
    given: Mapping[str, str | Path] | None = None,
    resume: bool = False,
    min_cell: int | None = None,
    features: str | Path | None = None,
    say: Callable[[str], object] = print,
) -> Path:
    """Run a study, a study file or a preset in FLARE's simulator, and return the path of its report.

    `sites` and `public` map names to site folders, and `given` arms to model files.
    `changes` are `KEY=VALUE`, as for `--set`.
    `features` keeps a frozen backbone's features from run to run. `say` is called with each line of progress.
    """
    run, start = Path(out), Path(init) if init else None
    folders = {name: Path(folder) for name, folder in sites.items()}
    public_sets = {name: Path(folder) for name, folder in (public or {}).items()}
    if not ((run / RUN_FILE).exists() or (run / _LOCK_FILE).exists()):
        require_empty(run)
    elif not resume:
        require_empty(run, "Add --resume to continue its run, or choose another --out.")

    file = with_given(
        read_study_file(study, changes), {arm: Path(path) for arm, path in (given or {}).items()}
    )
    problems = simulation_problems(file, folders, public_sets, start)
    refuse(problems)
    for warning in problems:
        say(f"Warning: {warning}")

    run.mkdir(parents=True, exist_ok=True)
    with (run / _LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OcufedError(f"Another simulation is running in {run}. Wait for it, or stop it.") from None
        earlier = read_run(run) if (run / RUN_FILE).exists() else None
        if earlier:
            refuse_if_changed(earlier, file.study, start)
            min_cell = _same_min_cell(earlier, min_cell)
            _refuse_changed_data(file.study, folders, public_sets, run)
        if not (earlier and earlier.finished):
            say(f"{'Resuming' if earlier else 'Starting'} FLARE's simulator. Its log is {run / LOG_FILE}")
            # In a simulation the user owns every site, so the study alone decides whether models leave.
            policy = Policy(
                min_cell=min_cell or Policy().min_cell,
                share_local_models=True,
                onnx_models=True,
                columns=(*Policy().columns, *file.study.evaluation.subgroups),
                label_columns=(file.study.task.column, *(c.column for c in file.study.evaluation.compared)),
            )
            progress = Progress(earlier)

            def on_progress(record: RunRecord) -> None:
                for line in progress.lines(record):
                    say(line)

            run_simulator(
                file,
                folders,
                public_sets,
                policy,
                run,
                start,
                Path(features) if features else None,
                on_progress,
            )
        shutil.rmtree(run / STATE_FOLDER, ignore_errors=True)
        return build_report(run)


def _same_min_cell(earlier: RunRecord, asked: int | None) -> int | None:
    before = next((site.min_cell for site in earlier.sites.values()), asked)
    if asked not in (None, before):
        raise OcufedError(
            f"--min-cell was {before} when the run began. Give that to resume, or start afresh."
        )
    return before


def _refuse_changed_data(
    study: Study, folders: Mapping[str, Path], public: Mapping[str, Path], run: Path
) -> None:
    for site in study.all_sites:
        if changed := what_changed(study, site, folders[site], public, run / "sites" / site):
            raise OcufedError(
                f"The {changed} of site {site} changed after the run began. "
                "Restore them to resume, or start afresh."
            )
