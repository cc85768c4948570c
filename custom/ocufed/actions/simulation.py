"""The tasks `simulate` and `validate`: a study on one machine, from its checks to its report."""

import fcntl
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ocufed.actions.options import SiteFolders, StudyOptions
from ocufed.actions.report import Report, make_report
from ocufed.checks.shortcuts import shortcut_problems, simulated_baselines
from ocufed.checks.study import simulation_problems
from ocufed.errors import OcufedError
from ocufed.federation.simulator import LOG_FILE, run_simulator
from ocufed.folders import require_empty
from ocufed.models.given import validation_study
from ocufed.progress import ProgressLines
from ocufed.server.run import refuse_if_changed
from ocufed.site.digests import what_changed
from ocufed.stored.runs import RUN_FILE, STATE_FOLDER, RunRecord, read_run
from ocufed.stored.upgrades.defaults import changes_for, old_defaults
from ocufed.study.loading import read_study_file
from ocufed.study.policy import Policy
from ocufed.study.problems import Problem, refuse
from ocufed.study.schema import Study
from site_data_prep.progress import Progress, Step, ignore

_LOCK_FILE = ".lock"


@dataclass(frozen=True)
class RunOptions:
    out: Path
    """The run's folder. It must be new, unless the run is resumed."""
    resume: bool = False
    min_cell: int | None = None
    """The sites' minimum cell size, in place of a new kit's."""
    features: Path | None = None
    """A folder that keeps a frozen backbone's features from run to run."""


@dataclass(frozen=True)
class Simulated:
    report: Report
    problems: list[Problem]
    """Warnings. Any other problem is raised before the run begins."""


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
    return run_simulation(
        StudyOptions(study, changes, Path(init) if init else None, _paths(given)),
        SiteFolders(_paths(sites), _paths(public)),
        RunOptions(Path(out), resume, min_cell, Path(features) if features else None),
        lambda step: say(step.doing),
    ).report.page


def validate_model(
    model: Path,
    folders: SiteFolders,
    run: RunOptions,
    changes: Sequence[str] = (),
    progress: Progress = ignore,
) -> Simulated:
    """Test a finished model at each site, with its weights and its threshold untouched."""
    study = StudyOptions(validation_study(model, list(folders.sites)), changes, given={"given": model})
    return run_simulation(study, folders, run, progress)


def run_simulation(
    options: StudyOptions, folders: SiteFolders, run: RunOptions, progress: Progress = ignore
) -> Simulated:
    """Check a study, run it in FLARE's simulator, and write its report.

    Each warning and each round is a step of `progress`. A round's counts are of the steps of the plan.
    """
    if not ((run.out / RUN_FILE).exists() or (run.out / _LOCK_FILE).exists()):
        require_empty(run.out)
    elif not run.resume:
        require_empty(run.out, "Add --resume to continue its run, or choose another --out.")
    file = _as_begun(options, run.out).read()
    min_cell = (
        _same_min_cell(read_run(run.out), run.min_cell) if (run.out / RUN_FILE).exists() else run.min_cell
    )
    problems = simulation_problems(file, folders.sites, folders.public, options.init, min_cell, run.out)
    refuse(problems)
    problems += shortcut_problems(simulated_baselines(file.study, folders.sites))
    for warning in problems:
        progress(Step(f"Warning: {warning}"))

    with _alone_in(run.out):
        earlier = read_run(run.out) if (run.out / RUN_FILE).exists() else None
        if earlier:
            refuse_if_changed(earlier, file.study, options.init)
            _refuse_changed_data(file.study, folders.sites, folders.public, run.out)
        if not (earlier and earlier.finished):
            verb, lines = "Resuming" if earlier else "Starting", ProgressLines(earlier)
            progress(Step(f"{verb} FLARE's simulator. Its log is {run.out / LOG_FILE}"))

            def on_record(record: RunRecord) -> None:
                for line in lines.of(record):
                    progress(Step(line, record.steps_done, len(record.plan.steps)))

            policy = _policy_for(file.study, min_cell)
            run_simulator(
                file, folders.sites, folders.public, policy, run.out, options.init, run.features, on_record
            )
        shutil.rmtree(run.out / STATE_FOLDER, ignore_errors=True)
        return Simulated(make_report(run.out), problems)


def _paths(named: Mapping[str, str | Path] | None) -> dict[str, Path]:
    return {name: Path(path) for name, path in (named or {}).items()}


@contextmanager
def _alone_in(run: Path) -> Iterator[None]:
    """Make the run's folder, and keep any other simulation out of it."""
    run.mkdir(parents=True, exist_ok=True)
    with (run / _LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OcufedError(f"Another simulation is running in {run}. Wait for it, or stop it.") from None
        yield


def _policy_for(study: Study, min_cell: int | None) -> Policy:
    """Return a policy that allows all that the study asks, since in a simulation the user owns every site."""
    return Policy(
        min_cell=min_cell or Policy().min_cell,
        share_local_models=True,
        studies="any",
        onnx_models=True,
        columns=(*Policy().columns, *study.evaluation.subgroups),
        label_columns=(
            *(column for finding in study.task.by_name.values() for column in finding.columns),
            *(each.column for each in study.evaluation.compared),
        ),
    )


def _as_begun(options: StudyOptions, out: Path) -> StudyOptions:
    """Return the options, with any old defaults under which the run in `out` began."""
    if not (out / RUN_FILE).exists():
        return options
    earlier, document = read_run(out), read_study_file(options.source, options.changes).document
    changes = changes_for(old_defaults(earlier.study, earlier.study_file, document), document)
    return replace(options, changes=[*options.changes, *changes])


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
