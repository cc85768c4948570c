"""FLARE's proof-of-concept mode: a real server and real sites, all on this machine's loopback."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import psutil
from nvflare.lighter.constants import CtxKey, ProvisionMode
from nvflare.lighter.prov_utils import prepare_builders
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner

from ocufed.errors import OcufedError
from ocufed.federation.job import PACKAGE
from ocufed.federation.kit.folder import Kit, path_problems
from ocufed.federation.kit.settings_file import default_text
from ocufed.federation.kit.setup import set_up_kit
from ocufed.federation.processes import kill_all
from ocufed.folders import require_empty
from ocufed.study.problems import refuse
from site_data_prep.site import read_site

ADMIN = "lead@example.org"
# With this name, and with no other, FLARE's server listens on loopback alone.
_SERVER = "localhost"
_PROJECT = "poc"
# A kit's scripts run whichever python3 comes first.
_PYTHONS = str(Path(sys.executable).parent)
_BUILDERS = (
    "nvflare.lighter.impl.workspace.WorkspaceBuilder",
    "nvflare.lighter.impl.static_file.StaticFileBuilder",
    PACKAGE + "kit.builder.KitBuilder",
    "nvflare.lighter.impl.cert.CertBuilder",
)


def run_poc(sites: Mapping[str, Path], out: Path, port: int, say: Callable[[str], object]) -> None:
    """Run a server and these sites until interrupted. Kits in `out` are used again, with their jobs."""
    for folder in sites.values():
        read_site(folder)
    refuse(path_problems(out))
    kits = out.resolve() / _PROJECT / "prod_00"
    if not all((kits / name).is_dir() for name in (_SERVER, *sites)):
        require_empty(out)
        _provision(list(sites), out.resolve(), port)
        for name in sites:
            # Whoever runs the command owns every site, so the study alone decides what leaves.
            text = default_text(approval=False, masks=False)
            Kit.at(kits / name).settings_file.write_text(text, encoding="utf-8")
    for name, folder in sites.items():
        refuse(set_up_kit(kits / name, folder).problems)

    with ExitStack() as stack:
        processes = {name: _start(kits / name, stack) for name in (_SERVER, *sites)}
        say(f"The server and {len(sites)} sites are starting. Their kits and logs are in {kits}")
        say(f"In another terminal: {shlex.quote(str(_console(kits / ADMIN)))}")
        say("Ctrl-C stops them.")
        while not (ended := [name for name, process in processes.items() if process.poll() is not None]):
            time.sleep(0.2)
        raise OcufedError(
            f"{ended[0]} has stopped, so the others were too. See {kits / ended[0]}/console.log."
        )


def _provision(sites: list[str], out: Path, port: int) -> None:
    participants = [
        {"name": _SERVER, "type": "server", "org": _PROJECT, "fed_learn_port": port},
        {"name": ADMIN, "type": "admin", "org": _PROJECT, "role": "project_admin"},
        *({"name": site, "type": "client", "org": _PROJECT} for site in sites),
    ]
    builders = [
        {"path": path, "args": {"config_folder": "config"} if "static" in path else {}} for path in _BUILDERS
    ]
    project = {"api_version": 3, "name": _PROJECT, "participants": participants, "builders": builders}
    try:
        ctx = Provisioner(str(out), prepare_builders(project)).provision(
            prepare_project(project), ProvisionMode.POC
        )
    except ValueError as error:
        raise OcufedError(f"FLARE cannot provision these sites: {error}") from None
    if ctx.get(CtxKey.BUILD_ERROR):
        raise OcufedError("FLARE could not provision the kits. Its reason is above.")


def _console(kit: Path) -> Path:
    """Write a script that opens the admin console from any terminal, and return its path."""
    script, admin = kit / "console.sh", shlex.quote(str(kit / "startup" / "fl_admin.sh"))
    script.write_text(
        f'#!/bin/sh\nPATH={shlex.quote(_PYTHONS)}:"$PATH" exec {admin} "$@"\n', encoding="utf-8"
    )
    script.chmod(0o755)
    return script


def _start(kit: Path, stack: ExitStack) -> "subprocess.Popen[bytes]":
    """Start a kit's process, and return it. Closing `stack` kills it."""
    path = os.pathsep.join([_PYTHONS, os.environ.get("PATH", os.defpath)])
    log = stack.enter_context((kit / "console.log").open("ab"))
    command = [str(kit / "startup" / "sub_start.sh"), "--once"]
    process = subprocess.Popen(
        command, stdout=log, stderr=log, env=os.environ | {"PATH": path}, start_new_session=True
    )
    stack.enter_context(process)
    # Every finished round is on disk, so an orderly shutdown has nothing to save.
    stack.callback(kill_all, [psutil.Process(process.pid)])
    return process
