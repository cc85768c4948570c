"""The provisioning builder that makes FLARE's kits ready for Ocufed, and closes what they leak by default."""

from pathlib import Path
from typing import Any

from nvflare.lighter.entity import Participant, Project
from nvflare.lighter.spec import Builder, ProvisionContext

from ocufed.federation.job import GATE, PACKAGE, SERVER_CLASSES, SITE_CLASSES
from ocufed.federation.kit.folder import AUTHORIZATION, GUARD, JOB_REAPER, PRIVACY, RESOURCES, Kit
from ocufed.federation.kit.settings_file import default_text
from ocufed.study.policy import settings_name

_STORAGE = {"path": PACKAGE + "kit.server.KitStorage"}
# FLARE waits a quarter of an hour for a site that died as the job ended.
_OUTCOME_SECONDS = 60


class KitBuilder(Builder):
    """Adds Ocufed's protections to every kit. List it after `StaticFileBuilder`, among the builders of a
    participant's file for `nvflare package`, or of a project's file for `nvflare provision`.

    A participant with `accept_code: true` also runs jobs that carry their own code.
    """

    def build(self, project: Project, ctx: ProvisionContext) -> None:
        server = project.get_server()
        _build_server(Kit(Path(ctx.get_local_dir(server)).parent, "server"), server)
        for site in project.get_clients():
            _build_site(Kit(Path(ctx.get_local_dir(site)).parent, "client"), site)


def _build_site(kit: Kit, site: Participant) -> None:
    resources = _default(kit, RESOURCES)
    _require_mutual_tls(kit)
    resources["class_allow_list"] = SITE_CLASSES
    resources["allow_log_streaming"] = False
    resources["components"] = [each for each in resources["components"] if each["id"] != "site_log_streamer"]
    # A site that takes code may lack Ocufed. If it has it, `ocufed site setup` adds the guard.
    if _code_right(site) == "none":
        resources["components"].append(GUARD)
    kit.write(RESOURCES, resources)

    # Those who submit studies may start, watch and abort them here. None may read this machine's files.
    submitter = {"submit_job": "any", "manage_job": "any", "view": "any", "operate": "o:site"}
    closed = {"shell_commands": "none", "byoc": _code_right(site)}
    permissions = {
        "project_admin": submitter | closed,
        "lead": submitter | closed,
        "org_admin": {"view": "any", "operate": "o:site", "shell_commands": "none", "byoc": "none"},
    }
    kit.write(AUTHORIZATION, {"format_version": "1.0", "permissions": permissions})

    scope = {"name": "ocufed", "task_result_filters": [{"path": GATE}]}
    kit.write(PRIVACY, {"scopes": [scope], "default_scope": scope["name"]})
    # No approval can bind a job's own code, and such a site may lack Ocufed's commands.
    text = default_text(approval=_code_right(site) == "none")
    (kit.local / settings_name(site.name)).write_text(text, encoding="utf-8")


def _build_server(kit: Kit, server: Participant) -> None:
    resources = _default(kit, RESOURCES)
    _require_mutual_tls(kit)
    resources["class_allow_list"] = SERVER_CLASSES
    resources["snapshot_persistor"]["args"]["storage"] = _STORAGE | {"args": {"folder": "store/snapshots"}}
    components = {each["id"]: each for each in resources["components"]}
    del components["log_receiver"]
    components["job_manager"]["args"]["uri_root"] = "store/jobs"
    components["job_store"] |= _STORAGE
    components["job_reaper"] = JOB_REAPER
    resources["components"] = list(components.values())
    resources["client_outcome_wait_timeout"] = _OUTCOME_SECONDS
    kit.write(RESOURCES, resources)

    authorization = _default(kit, AUTHORIZATION)
    permissions = authorization["permissions"]
    permissions["project_admin"] = dict.fromkeys(permissions["lead"], "any")
    for role in ("project_admin", "lead"):
        permissions[role] |= {"byoc": _code_right(server), "server-predeployed-flwr": "none"}
    kit.write(AUTHORIZATION, authorization)


def _require_mutual_tls(kit: Kit) -> None:
    """Refuse any other connection. In `nvflare package` the study lead's profile chooses it, not the site."""
    if not kit.uses_mutual_tls:
        raise ValueError("Ocufed needs mutual TLS. The study lead must set `connection_security: mtls`.")


def _code_right(participant: Participant) -> str:
    """Return the participant's value of FLARE's `byoc` right, which admits jobs that carry code."""
    return "any" if participant.get_prop("accept_code") is True else "none"


def _default(kit: Kit, name: str) -> dict[str, Any]:
    """Return the content of FLARE's default for a file in the kit's `local` folder."""
    if not (kit.local / f"{name}.default").exists():
        raise ValueError("In the project's builders, list KitBuilder after StaticFileBuilder.")
    return kit.read(f"{name}.default")
