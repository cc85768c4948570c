"""The provisioning builder that makes FLARE's kits ready for Ocufed, and closes what they leak by default."""

import json
from pathlib import Path
from typing import Any

from nvflare.lighter.entity import Participant, Project
from nvflare.lighter.spec import Builder, ProvisionContext

from ocufed.federation.job import GATE, PACKAGE, SERVER_CLASSES, SITE_CLASSES
from ocufed.federation.kit.settings import settings_text
from ocufed.study.policy import settings_name

RESOURCES, AUTHORIZATION, PRIVACY = "resources.json", "authorization.json", "privacy.json"
_STORAGE = {"path": PACKAGE + "kit.server.KitStorage"}
# FLARE waits a quarter of an hour for a site that died as the job ended.
_OUTCOME_SECONDS = 60


class KitBuilder(Builder):
    """List it after `StaticFileBuilder`. A participant with `accept_code: true` takes jobs with code."""

    def build(self, project: Project, ctx: ProvisionContext) -> None:
        server = project.get_server()
        _build_server(Path(ctx.get_local_dir(server)), server)
        for site in project.get_clients():
            _build_site(Path(ctx.get_local_dir(site)), site)


def _build_site(local: Path, site: Participant) -> None:
    resources = _default(local, RESOURCES)
    resources["class_allow_list"] = SITE_CLASSES
    resources["allow_log_streaming"] = False
    resources["components"] = [each for each in resources["components"] if each["id"] != "site_log_streamer"]
    _write(local / RESOURCES, resources)

    # Those who submit studies may start, watch and abort them here. None may read this machine's files.
    submitter = {"submit_job": "any", "manage_job": "any", "view": "any", "operate": "o:site"}
    closed = {"shell_commands": "none", "byoc": _code_right(site)}
    permissions = {
        "project_admin": submitter | closed,
        "lead": submitter | closed,
        "org_admin": {"view": "any", "operate": "o:site", "shell_commands": "none", "byoc": "none"},
    }
    _write(local / AUTHORIZATION, {"format_version": "1.0", "permissions": permissions})

    scope = {"name": "ocufed", "task_result_filters": [{"path": GATE}]}
    _write(local / PRIVACY, {"scopes": [scope], "default_scope": scope["name"]})
    (local / settings_name(site.name)).write_text(settings_text(), encoding="utf-8")


def _build_server(local: Path, server: Participant) -> None:
    resources = _default(local, RESOURCES)
    resources["class_allow_list"] = SERVER_CLASSES
    resources["snapshot_persistor"]["args"]["storage"] = _STORAGE | {"args": {"folder": "store/snapshots"}}
    components = {each["id"]: each for each in resources["components"]}
    del components["log_receiver"]
    components["job_manager"]["args"]["uri_root"] = "store/jobs"
    components["job_store"] |= _STORAGE
    components["caretaker"] = {"id": "caretaker", "path": PACKAGE + "kit.server.Caretaker"}
    resources["components"] = list(components.values())
    resources["client_outcome_wait_timeout"] = _OUTCOME_SECONDS
    _write(local / RESOURCES, resources)

    authorization = _default(local, AUTHORIZATION)
    permissions = authorization["permissions"]
    permissions["project_admin"] = dict.fromkeys(permissions["lead"], "any")
    for role in ("project_admin", "lead"):
        permissions[role] |= {"byoc": _code_right(server), "server-predeployed-flwr": "none"}
    _write(local / AUTHORIZATION, authorization)


def _code_right(participant: Participant) -> str:
    return "any" if participant.get_prop("accept_code") is True else "none"


def _default(local: Path, name: str) -> dict[str, Any]:
    path = local / f"{name}.default"
    if not path.exists():
        raise ValueError("In the project's builders, list KitBuilder after StaticFileBuilder.")
    content: dict[str, Any] = json.loads(path.read_bytes())
    return content


def _write(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
