"""Whether a kit still holds all that `KitBuilder` puts into one. Nothing here repairs a kit."""

from ocufed.federation.job import GATE, SERVER_CLASSES, SITE_CLASSES
from ocufed.federation.kit.folder import AUTHORIZATION, JOB_REAPER, PRIVACY, RESOURCES, Kit
from ocufed.study.problems import Problem


def safeguard_problems(kit: Kit) -> list[Problem]:
    """Return a problem for each protection that the kit lacks, and a warning if it accepts code."""
    if kit.is_stock:
        text = (
            "this kit was not made with Ocufed's builder, so it runs any code that the server sends. Make it "
            "again, with the builders of provisioning/participant.yml."
        )
        return [Problem("safeguards", text)]
    faults = _site_faults(kit) if kit.role == "client" else _server_faults(kit)
    problems = [
        Problem(
            "safeguards",
            f"{kit.local / file} {fault}. Replace that file with the one from a newly provisioned kit, "
            "and restart.",
        )
        for file, fault in faults
    ]
    if kit.role == "client" and kit.accepts_code:
        text = "this site accepts jobs that carry code, which can do anything."
        problems.append(Problem("safeguards", text, warning=True))
    return problems


def _site_faults(kit: Kit) -> list[tuple[str, str]]:
    """Return each fault of a site's kit, after the name of the file that has it."""
    faults = []
    if not _gate_holds_for_every_job(kit):
        faults.append((PRIVACY, "does not put the gate before every job"))
    if kit.read(RESOURCES).get("allow_log_streaming") is not False:
        faults.append((RESOURCES, "lets logs stream to the server"))
    if kit.grants("shell_commands"):
        faults.append((AUTHORIZATION, "lets the console read files here"))
    if kit.lacks_guard:
        faults.append((RESOURCES, "lacks the guard, so a changed server could read this machine's files"))
    return faults + _unlisted_classes(kit, SITE_CLASSES)


def _server_faults(kit: Kit) -> list[tuple[str, str]]:
    """Return each fault of the server's kit, after the name of the file that has it."""
    faults = []
    if JOB_REAPER not in kit.read(RESOURCES).get("components", []):
        faults.append((RESOURCES, "lacks Ocufed's JobReaper, which ends the jobs of lost sites"))
    return faults + _unlisted_classes(kit, SERVER_CLASSES)


def _gate_holds_for_every_job(kit: Kit) -> bool:
    privacy = kit.read(PRIVACY)
    filters = [scope.get("task_result_filters", []) for scope in privacy.get("scopes", [])]
    return bool(privacy.get("default_scope") and filters) and all({"path": GATE} in each for each in filters)


def _unlisted_classes(kit: Kit, needed: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return a fault if FLARE would refuse a class that Ocufed's jobs name."""
    allowed = tuple(kit.read(RESOURCES).get("class_allow_list", []))
    unlisted = [path for path in needed if not path.startswith(allowed)]
    return [(RESOURCES, f"lacks {', '.join(unlisted)} in its class_allow_list")] if unlisted else []
