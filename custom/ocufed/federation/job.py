"""A study as a FLARE job folder. The job holds no path and no patient data."""

import json
import re
import shutil
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ocufed.errors import OcufedError
from ocufed.messages import TASKS
from ocufed.methods.local_steps import LocalSteps
from ocufed.study.loading import StudyFile, load_study
from ocufed.study.proposal import Proposal, sha256_of
from ocufed.study.schema import Arm, Study

STUDY_FILE = "study.yaml"
INIT_FILE = "init.safetensors"
INIT_DIGEST_FILE = "init.sha256"
GIVEN_FILE = "given-{}.model"
SIMULATION_FILE = "ocufed-simulation.txt"
JOB_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"

LEDGER_ID, LEARNER_ID, PACING_ID = "ledger", "learner", "pacing"
AGGREGATOR_ID, PERSISTOR_ID, GENERATOR_ID = "aggregator", "persistor", "shareable_generator"

PACKAGE = "ocufed.federation."
GATE = PACKAGE + "gate.Gate"
_LEARNER, _EXECUTOR = PACKAGE + "site.learner.SiteLearner", PACKAGE + "site.executor.SiteExecutor"
_SERVER = PACKAGE + "server."
_GENERATOR = (
    "nvflare.app_common.shareablegenerators.full_model_shareable_generator.FullModelShareableGenerator"
)
_TENSORBOARD = "nvflare.app_opt.tracking.tb.tb_receiver.TBAnalyticsReceiver"
# Each side's `class_allow_list`. FLARE's own list would let a job stream a site's logs.
SERVER_CLASSES = (_SERVER, _GENERATOR, _TENSORBOARD)
SITE_CLASSES = (_LEARNER, _EXECUTOR, GATE)
# A site is reported dead when it was restarted or has been silent for ten minutes, so more waiting is futile.
_DEAD_SITES = {"dead_client_grace_period": 2, "dead_client_check_lead_time": 2}
# FLARE's default of 2 MB makes a request of nearly every tensor of a ViT.
_TRANSFER = {"np_download_chunk_size": 32 * 2**20}


def write_job(
    file: StudyFile,
    out: Path,
    *,
    init: Path | None = None,
    resume: str | None = None,
    left_out: Sequence[str] = (),
    with_code: bool = False,
    tracking: bool = True,
) -> None:
    """Write the job into the folder `out`. `left_out` names the pooled arms that the study has lost."""
    study = file.study
    ledger = {name: value for name, value in (("resume", resume), ("left_out", list(left_out))) if value}
    _write_json(out / "meta.json", _meta(study))
    apps = {
        "app_server": ("server", _server_config(study, ledger, tracking)),
        "app_site": ("client", _site_config(study)),
    }
    for app, (role, config) in apps.items():
        _write_json(out / app / "config" / f"config_fed_{role}.json", config)
        (out / app / "config" / STUDY_FILE).write_text(file.text, encoding="utf-8")
        for package in ("ocufed", "site_data_prep") if with_code else ():
            source, ignore = str(files(package)), shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, out / app / "custom" / package, ignore=ignore)
    for arm, path in file.given.items():
        shutil.copyfile(path, out / "app_server" / "config" / GIVEN_FILE.format(arm))
    if init:
        shutil.copyfile(init, out / "app_server" / "config" / INIT_FILE)
        (out / "app_site" / "config" / INIT_DIGEST_FILE).write_text(f"{sha256_of(init)}\n", encoding="ascii")


def site_config_of(job: Path) -> Path | None:
    """Return the folder with the sites' copy of the study, or None if the path is no job.

    A job's folder, the sites' part of it and the study file in that part all count as the job.
    """
    folders = (job / "app_site" / "config", job / "config", job.parent if job.name == STUDY_FILE else job)
    return next((each for each in folders if (each / "config_fed_client.json").is_file()), None)


def proposal_in(config: Path) -> Proposal:
    """Return what a job asks of a site. `config` is the folder with the sites' copy of the study."""
    path = config / INIT_DIGEST_FILE
    init = path.read_text(encoding="ascii", errors="replace").strip() if path.exists() else None
    if init is not None and not re.fullmatch("[0-9a-f]{64}", init):
        raise OcufedError(f"{path} holds no SHA-256. Ask the study lead for the job again.")
    return Proposal.of(load_study(config / STUDY_FILE), init)


def _meta(study: Study) -> dict[str, Any]:
    sites = list(study.all_sites)
    meta = {
        "name": study.name,
        "resource_spec": {},
        "deploy_map": {"app_server": ["server"], "app_site": sites},
    }
    # FLARE ends a job that loses a mandatory client, or falls below `min_clients`.
    if fewest := study.federation.min_sites:
        return meta | {"min_clients": fewest}
    return meta | {"min_clients": len(sites), "mandatory_clients": sites}


def _component(name: str, path: str, **args: Any) -> dict[str, Any]:
    return {"id": name, "path": path, "args": args}


def _arm_workflow(name: str, arm: Arm) -> dict[str, Any]:
    with_variate = isinstance(arm.last_method, LocalSteps) and "variate" in arm.last_method.broadcasts
    form = "ArmScatterAndGatherScaffold" if with_variate else "ArmScatterAndGather"
    components = {
        "aggregator_id": AGGREGATOR_ID,
        "persistor_id": PERSISTOR_ID,
        "shareable_generator_id": GENERATOR_ID,
    }
    return _component(f"arm-{name}", f"{_SERVER}arm.{form}", arm=name, **components)


def _server_config(study: Study, ledger: dict[str, Any], tracking: bool) -> dict[str, Any]:
    components = [
        _component(LEDGER_ID, _SERVER + "ledger.Ledger", **ledger),
        _component(AGGREGATOR_ID, _SERVER + "aggregator.CheckedAggregator"),
        _component(PERSISTOR_ID, _SERVER + "persistor.PhasePersistor"),
        _component(PACING_ID, _SERVER + "pacing.Pacing"),
        _component(GENERATOR_ID, _GENERATOR),
    ]
    if tracking:
        components.append(_component("tensorboard", _TENSORBOARD, events=["analytix_log_stats"]))
    return {
        "format_version": 2,
        **_DEAD_SITES,
        **_TRANSFER,
        "components": components,
        "workflows": [
            _component("enrolment", _SERVER + "enrolment.Enrolment"),
            *(_arm_workflow(name, arm) for name, arm in study.arms.items()),
            _component("conclusion", _SERVER + "conclusion.Conclusion"),
        ],
    }


def _site_config(study: Study) -> dict[str, Any]:
    return {
        "format_version": 2,
        **_TRANSFER,
        # By default FLARE sends an answer again after 300 s, which a thin line can need for one.
        **dict.fromkeys(("submit_task_result_timeout", "np_min_download_timeout"), study.federation.timeout),
        "components": [_component(LEARNER_ID, _LEARNER)],
        "executors": [{"tasks": list(TASKS), "executor": _component("executor", _EXECUTOR)}],
        "task_result_filters": [{"tasks": list(TASKS), "filters": [_component("gate", GATE)]}],
    }


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
