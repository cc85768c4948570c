"""The task of `ocufed site check`: whether a site's or the server's kit is ready for a study."""

import json
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import metadata
from pathlib import Path

import torch
from packaging.requirements import Requirement

from ocufed.checks.data import unreadable_images
from ocufed.checks.groups import hospital_group_problems
from ocufed.checks.precision import expected_intervals
from ocufed.checks.privacy import missing_public_sets, size_problems
from ocufed.checks.shortcuts import baselines_sentence, shortcut_problems, site_baselines
from ocufed.checks.site import site_problems
from ocufed.checks.study import machine_problems, weights_problems
from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.federation.kit.approvals import read_approvals, standing_approval, why_unapproved
from ocufed.federation.kit.folder import Kit, path_problems
from ocufed.federation.kit.safeguards import safeguard_problems
from ocufed.messages import Refusal
from ocufed.release.ledger import Charge, Ledger
from ocufed.study.policy import read_site_settings
from ocufed.study.privacy import peers_sharing_noise
from ocufed.study.problems import Problem
from ocufed.study.proposal import Proposal
from ocufed.study.schema import Compute, Study
from ocufed.training.device import choose_device, versions
from site_data_prep.errors import PrepError
from site_data_prep.site import read_site

_SERVER_TOPICS = ("weights", "versions", "paths", "safeguards", "certificates")
_RENEW_WITHIN = timedelta(days=60)
_CONNECT_SECONDS = 10
PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"

Findings = Iterator[str | Problem]
"""What one topic's check yields: a line for what is in order, and a `Problem` for what is not."""


@dataclass(frozen=True)
class Finding:
    """Something that the check found to be in order."""

    topic: str
    text: str


@dataclass
class KitCheck:
    name: str = ""
    """The site's or the server's name. It is empty if the kit could not be opened."""
    findings: list[Finding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """What must be mended, and any warnings."""

    @property
    def ready(self) -> bool:
        return all(problem.warning for problem in self.problems)


def check_kit(
    kit_folder: Path,
    study: Study | None = None,
    progress: Callable[[Finding], object] | None = None,
    init: str | None = None,
) -> KitCheck:
    """Check a site's or the server's kit, and return all that is in order and every problem.

    Without a study, only what holds for any study is checked. `progress` gets each finding as it is made.
    `init` is the SHA-256 of the model that the study starts from.
    """
    try:
        kit = Kit.at(kit_folder)
        result = KitCheck(kit.name)
    except (OcufedError, OSError) as error:
        return KitCheck(problems=[Problem("kit", str(error))])
    checks: dict[str, Callable[[Kit, Study | None], Findings]] = {
        "data": _data,
        "approval": partial(_approval, init=init),
        "weights": _weights,
        "versions": _versions,
        "paths": _paths,
        "device": _device,
        "safeguards": _safeguards,
        "privacy": _privacy,
        "certificates": _certificates,
        "connection": _connection,
    }
    for topic in checks if kit.role == "client" else _SERVER_TOPICS:
        try:
            for found in checks[topic](kit, study):
                if isinstance(found, Problem):
                    result.problems.append(found)
                    continue
                result.findings.append(Finding(topic, found))
                if progress:
                    progress(result.findings[-1])
        except (OcufedError, PrepError, OSError, json.JSONDecodeError) as error:
            result.problems.append(Problem(topic, str(error)))
    return result


def _data(kit: Kit, study: Study | None) -> Findings:
    settings = read_site_settings(kit.settings_file)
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
        found = site_problems(study, kit.name, settings.folder, settings.public, settings.policy)
        problems = [each for _, each in found]
        yield from problems
        data = SiteData(settings.folder, study, kit.name in study.external, settings.policy)
        yield from size_problems(study, [] if data.external else [data])
        yield from () if data.external else missing_public_sets(study, settings.public)
        manifest, policy = data.manifest, settings.policy
        if all(each.warning for each in problems):
            yield from hospital_group_problems(kit.name, data, settings)
            baselines = site_baselines(kit.name, data, policy.columns)
            yield from shortcut_problems(baselines)
            for name, each in zip(data.findings, baselines.values(), strict=True):
                yield f"baselines that a model should beat{_of(name)}: {baselines_sentence(each)}"
        for column in (each.column for each in study.evaluation.compared):
            if not policy.allows_labels(column):
                yield Problem("policy.label_columns", f"lacks '{column}', which will not be compared.", True)
        for name in data.findings:
            expected = expected_intervals(data, policy.min_cell, name)
            yield f"expect these 95% intervals{_of(name)}: this site {expected}"
    yield f"{len(manifest):,} images of {manifest['patient'].nunique():,} patients in {settings.folder}"


def _of(finding: str) -> str:
    return f" for {finding}" if finding else ""


def _approval(kit: Kit, study: Study | None, init: str | None) -> Findings:
    studies = read_site_settings(kit.settings_file).policy.studies
    if studies != "approved":
        names = "any study" if studies == "any" else f"any study that is named {' or '.join(studies)}"
        yield f"none is needed: this site runs {names} (policy.studies)"
        return
    approvals = read_approvals(kit)
    if study is None:
        yield from [str(each) for each in approvals if not each.revoked] or ["no study is approved yet"]
    elif reason := why_unapproved(approvals, proposal := Proposal.of(study, init)):
        yield Problem("approval", f"{reason} Run `ocufed site approve KIT STUDY`.")
    else:
        yield str(standing_approval(approvals, proposal))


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
    """Return why torch cannot use this machine's NVIDIA card, or None if it has no such card."""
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
    if kit.role == "server" and kit.is_stock:
        return
    problems = safeguard_problems(kit)
    if not kit.uses_mutual_tls:
        text = "this kit does not use mutual TLS. Make it again, with `connection_security: mtls`."
        problems.append(Problem("safeguards", text))
    yield from problems
    if kit.role == "client" and all(problem.warning for problem in problems):
        in_place = "the gate and the guard are" if kit.has_guard else "the gate is"
        yield f"{in_place} in place; no log streaming and no console shell"
        if not kit.has_guard:
            text = "the guard is off. Run `ocufed site setup KIT SITE`, and then restart the site."
            yield Problem("safeguards", text)


def _privacy(kit: Kit, study: Study | None) -> Findings:
    settings = read_site_settings(kit.settings_file)
    ledger, policy = Ledger(settings), settings.policy
    try:
        charges = ledger.charges()
    except Refusal as error:
        # A study without differential privacy needs no ledger.
        yield Problem("privacy", str(error), warning=bool(study and not study.privacy.epsilon))
        return
    yield from spending_lines(charges, policy.total_epsilon)
    yield f"the ledger is {ledger.path}"
    if study and (reason := ledger.overspending(study)):
        yield Problem("privacy", reason)
    if study and study.privacy.epsilon and (peers := peers_sharing_noise(study, kit.name)):
        if unapproved := [peer for peer in peers if peer not in policy.peers]:
            yield f"this site adds all the noise, since policy.peers lacks {', '.join(unapproved)}"
        elif not policy.whole_noise:
            yield f"this site shares the noise with {', '.join(peers)}, if they sign with the approved keys"


def spending_lines(charges: list[Charge], total_epsilon: float | None) -> list[str]:
    """Return how much of the site's privacy budget is spent, and a line for each study that spent it."""
    spent = f"epsilon {sum(each.epsilon for each in charges):g} spent"
    if total_epsilon:
        spent += f" of {total_epsilon:g}"
    if charges:
        spent += f", with delta {sum(each.delta for each in charges):g}"
    return [spent, *(f"  {c.date}: {c.study}, epsilon {c.epsilon:g} (run {c.run})" for c in charges)]


def _certificates(kit: Kit, study: Study | None) -> Findings:
    end = min(kit.certificate(name).not_valid_after_utc for name in (f"{kit.role}.crt", "rootCA.pem"))
    left = end - datetime.now(UTC)
    if left < _RENEW_WITHIN:
        text = f"the kit's certificates end on {end:%Y-%m-%d}. Ask the study lead to renew them."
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
