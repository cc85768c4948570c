"""Whether a kit is ready for a study: data, weights, versions, device, safeguards and connection."""

import json
import os
import shlex
import socket
import ssl
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from importlib import metadata
from pathlib import Path

import torch
from packaging.requirements import Requirement

from ocufed.data.checks import unreadable_images
from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.evaluation.precision import expected_intervals
from ocufed.federation.job import GATE
from ocufed.federation.kit.folder import AUTHORIZATION, PRIVACY, RESOURCES, Kit, path_problems
from ocufed.messages import Refusal
from ocufed.site.budget import Ledger
from ocufed.study.checks import machine_problems, site_problems, weights_problems
from ocufed.study.policy import read_site_settings, settings_name
from ocufed.study.problems import Problem
from ocufed.study.schema import Compute, Study
from ocufed.training.device import choose_device, versions
from site_data_prep.errors import PrepError
from site_data_prep.site import read_site

_RENEW_WITHIN = timedelta(days=60)
_CONNECT_SECONDS = 10
PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"

Findings = Iterator[str | Problem]
"""What is as it should be, and what is not."""


def check_kit(kit: Kit, study: Study | None) -> Iterator[tuple[str, str | Problem]]:
    """Each finding, after its topic."""
    checks: dict[str, Callable[[Kit, Study | None], Findings]] = {
        "data": _data,
        "weights": _weights,
        "versions": _versions,
        "paths": _paths,
        "device": _device,
        "safeguards": _safeguards,
        "privacy": _privacy,
        "certificates": _certificates,
        "connection": _connection,
    }
    for topic in checks if kit.role == "client" else ("weights", "versions", "paths", "certificates"):
        try:
            yield from ((topic, finding) for finding in checks[topic](kit, study))
        except (OcufedError, PrepError, OSError, json.JSONDecodeError) as error:
            yield topic, Problem(topic, str(error))


def _data(kit: Kit, study: Study | None) -> Findings:
    settings = read_site_settings(kit.local / settings_name(kit.name))
    settings = settings.for_study(study) if study else settings
    if study is None:
        _, manifest = read_site(settings.folder)
        yield from unreadable_images("data", [str(settings.folder / image) for image in manifest["image"]])
    elif kit.name not in study.all_sites:
        raise OcufedError(
            f"this kit is {kit.name}'s, and the study's sites are {', '.join(study.all_sites)}."
        )
    else:
        yield from (Problem(f"policy.{p.where}", p.text) for p in settings.policy.problems(study, kit.name))
        yield from (
            problem for _, problem in site_problems(study, kit.name, settings.folder, settings.public)
        )
        data = SiteData(settings.folder, study, kit.name in study.external)
        manifest, policy = data.manifest, settings.policy
        for column in (each.column for each in study.evaluation.compared):
            if not policy.allows_labels(column):
                yield Problem("policy.label_columns", f"lacks '{column}', which will not be compared.", True)
        yield f"expect these 95% intervals: it {expected_intervals(data, policy.min_cell)}"
    yield f"{len(manifest):,} images of {manifest['patient'].nunique():,} patients in {settings.folder}"


def _weights(kit: Kit, study: Study | None) -> Findings:
    if kit.role == "client":
        yield "none are needed here: the server sends them"
    elif study is None:
        yield Problem("weights", "not checked. Name the study to check them.", warning=True)
    elif problems := weights_problems(study):
        yield from problems
    else:
        yield "all that the study needs are on this machine"


def _versions(kit: Kit, study: Study | None) -> Findings:
    for wanted in map(Requirement, metadata.requires("ocufed") or ()):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            found = next((each.version for each in metadata.distributions(name=wanted.name)), None)
            if found is None or not wanted.specifier.contains(found, prereleases=True):
                text = (
                    f"Ocufed needs {wanted.name}{wanted.specifier}, and finds {found}. Install Ocufed again."
                )
                yield Problem("versions", text)
    yield ", ".join(f"{name} {version}" for name, version in versions().items())


def _paths(kit: Kit, study: Study | None) -> Findings:
    yield from path_problems(kit.folder)


def _device(kit: Kit, study: Study | None) -> Findings:
    compute = study.compute if study else Compute()
    if compute.device != "cpu" and not torch.cuda.is_available() and (cause := _why_no_cuda()):
        text = f"this machine has an NVIDIA card, but only its CPU can be used: {cause}"
        yield Problem("device", text, warning=True)
    if problems := machine_problems(study) if study else []:
        yield from problems
        return
    try:
        device = choose_device(compute)
        # torch lists a card that is too old for it, and fails only at the first kernel.
        with device.autocast():
            ones = torch.ones(1, 1, 8, 8, device=device.device)
            torch.conv2d(ones, ones).item()
    except RuntimeError as error:
        raise OcufedError(
            f"torch cannot compute on this machine's card ({str(error).splitlines()[0]}). Install a build of "
            "torch for that card, or set CUDA_VISIBLE_DEVICES to nothing to train on the CPU."
        ) from None
    machine = device.describe()
    yield f"{machine.processor}, {machine.threads} threads, {machine.precision}"


def _why_no_cuda() -> str | None:
    """None if the machine has no NVIDIA card."""
    vendors = (path for path in PCI_DEVICES.glob("*/vendor") if path.read_text().strip() == _NVIDIA)
    if not any(path.with_name("class").read_text().startswith(_DISPLAY_CLASS) for path in vendors):
        return None
    if not torch.version.cuda:
        return "this torch was built without CUDA. Install a CUDA build of the same version."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides the card."
    return (
        f"torch finds no driver for CUDA {torch.version.cuda}. Install one, or a build of this torch "
        "version for the CUDA version that `nvidia-smi` shows."
    )


def _safeguards(kit: Kit, study: Study | None) -> Findings:
    if kit.is_stock:
        raise OcufedError("this kit was not made with Ocufed's builder. Ask the study lead for one that was.")
    privacy = kit.read(PRIVACY)
    filters = [scope.get("task_result_filters", []) for scope in privacy.get("scopes", [])]
    gated = privacy.get("default_scope") and all({"path": GATE} in each for each in filters)
    streams = kit.read(RESOURCES).get("allow_log_streaming") is not False
    faults = {
        f"{PRIVACY} does not put the gate before every job. Restore the file.": not (filters and gated),
        f"{RESOURCES} lets logs stream to the server. Restore the file.": streams,
        f"{AUTHORIZATION} lets the console read files here. Restore the file.": kit.grants("shell_commands"),
        "this kit lacks the guard, so a changed server could read this machine's files. "
        f"Run `{_setup_command(kit)}`, and then restart the site.": not kit.has_guard,
    }
    problems = [Problem("safeguards", text) for text, found in faults.items() if found]
    yield from problems
    if not problems:
        yield "the gate and the guard are in place; no log streaming and no console shell"
    if kit.grants("byoc"):
        yield Problem("safeguards", "this site accepts jobs that carry code, which can do anything.", True)


def _privacy(kit: Kit, study: Study | None) -> Findings:
    settings = read_site_settings(kit.local / settings_name(kit.name))
    ledger, total = Ledger(settings), settings.policy.total_epsilon
    try:
        charges = ledger.charges()
    except Refusal as error:
        raise OcufedError(str(error)) from None
    spent = f"epsilon {sum(each.epsilon for each in charges):g} spent" + (f" of {total:g}" if total else "")
    yield spent + f", with delta {sum(each.delta for each in charges):g}" * bool(charges)
    yield from (f"  {each.date}: {each.study}, epsilon {each.epsilon:g} (run {each.run})" for each in charges)
    if study and (reason := ledger.overspending(study)):
        yield Problem("privacy", reason)


def _setup_command(kit: Kit) -> str:
    try:
        folder = str(read_site_settings(kit.local / settings_name(kit.name)).folder)
    except OcufedError:
        folder = "SITE"
    return shlex.join(["ocufed", "site", "setup", str(kit.folder), folder])


def _certificates(kit: Kit, study: Study | None) -> Findings:
    end = min(kit.certificate(name).not_valid_after_utc for name in (f"{kit.role}.crt", "rootCA.pem"))
    left = end - datetime.now(UTC)
    if left < _RENEW_WITHIN:
        text = f"they end on {end:%Y-%m-%d}. The study lead must provision new kits."
        yield Problem("certificates", text, warning=left > timedelta(0))
    else:
        yield f"valid until {end:%Y-%m-%d}"


def _connection(kit: Kit, study: Study | None) -> Findings:
    host, port = kit.server
    context = ssl.create_default_context(cafile=kit.startup("rootCA.pem"))
    context.load_cert_chain(kit.startup("client.crt"), kit.startup("client.key"))
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as plain:
            context.wrap_socket(plain, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        raise OcufedError(
            f"the server at {host}:{port} is not this kit's ({error.verify_message}). "
            "The kit is of another project or an older provisioning, or a proxy opens the traffic."
        ) from None
    except OSError as error:
        raise OcufedError(
            f"{host}:{port} cannot be reached ({error}). "
            "Check that the server runs, and that the firewall lets this machine connect to it."
        ) from None
    yield f"TLS to {host}:{port} works, and the server is this project's"
