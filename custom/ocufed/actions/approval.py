"""The tasks by which a hospital reads a study in plain words, approves it, and revokes the approval."""

import getpass
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ocufed.actions.options import StudyOptions
from ocufed.checks.data import label_problems
from ocufed.checks.privacy import size_problems
from ocufed.checks.study import network_problems
from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.federation.job import proposal_in, site_config_of
from ocufed.federation.kit.approvals import (
    Approval,
    Decision,
    changing_approvals,
    read_approvals,
    standing_approval,
    why_unapproved,
)
from ocufed.federation.kit.folder import Kit
from ocufed.report.ethics.facts import Facts, facts_of
from ocufed.study.loading import without_pooled_arms
from ocufed.study.policy import read_site_settings
from ocufed.study.problems import Problem, refuse
from ocufed.study.proposal import Proposal, sha256_of, shortened

_FEWEST_DIGITS = 8


@dataclass(frozen=True)
class Review:
    """What a person needs in order to decide on a study at one site."""

    facts: Facts
    approval: Approval | None
    """The approval that this very study has already."""
    status: str
    """A sentence on whether it was approved or revoked before, or on what changed since."""
    problems: list[Problem]
    """Why the study cannot be approved here, and any warnings."""


@dataclass(frozen=True)
class Approvals:
    approvals: list[Approval]
    """The oldest first."""
    problems: list[Problem]
    """Warnings, if the kit lets studies run without an approval."""


def read_proposal(options: StudyOptions) -> Proposal:
    """Return the study that `ocufed job` would write from these options. The source may also be that job."""
    if isinstance(options.source, str | Path) and (config := site_config_of(Path(options.source))):
        if options.changes or options.init or options.given:
            raise OcufedError(
                f"{options.source} is a job, which holds all its settings. Remove --set, --init and --given."
            )
        return proposal_in(config)
    return Proposal(without_pooled_arms(options.read())[0].study, sha256_of(options.init))


def review_study(kit_folder: Path, proposal: Proposal) -> Review:
    """Return what the study would read and send at the kit's site. Nothing is changed."""
    kit = site_kit(kit_folder)
    refuse(_study_problems(kit, proposal))
    settings = read_site_settings(kit.settings_file).for_study(proposal.study)
    approvals = read_approvals(kit)
    approval = standing_approval(approvals, proposal)
    status = f"It was approved {approval.approved}." if approval else why_unapproved(approvals, proposal)
    facts = facts_of(proposal, kit.name, settings)
    return Review(facts, approval, status or "", _site_problems(kit, proposal) + _not_enforced(kit))


def approve_study(kit_folder: Path, proposal: Proposal, by: str | None = None) -> Approval:
    """Record that a person has approved the study, and return the record. `by` defaults to the login.

    A study that is approved already keeps its record. One that the kit's policy would refuse is refused.
    """
    kit = site_kit(kit_folder)
    refuse(_study_problems(kit, proposal) or _site_problems(kit, proposal))
    with changing_approvals(kit) as approvals:
        approval = standing_approval(approvals, proposal)
        if approval is None:
            approval = Approval(
                study=proposal.study.name, digest=proposal.digest, approved=_now(by), terms=proposal.terms
            )
            approvals.append(approval)
    return approval


def revoke_approval(kit_folder: Path, study: str, by: str | None = None) -> Approvals:
    """Revoke every approval of a study, and return those. A running job of it ends.

    `study` is its name, its file or job, or the start of one approval's digest.
    """
    kit, revoked = site_kit(kit_folder), []
    with changing_approvals(kit) as approvals:
        if Path(study).exists() and study not in (each.study for each in approvals):
            study = read_proposal(StudyOptions(study)).study.name
        for position, each in enumerate(approvals):
            by_digest = len(study) >= _FEWEST_DIGITS and each.digest.startswith(study)
            if not each.revoked and (each.study == study or by_digest):
                approvals[position] = each.model_copy(update={"revoked": _now(by)})
                revoked.append(approvals[position])
        if not revoked:
            standing = [f"{each.study} ({shortened(each.digest)})" for each in approvals if not each.revoked]
            raise OcufedError(
                f"No approved study has the name or the digest '{study}', so nothing was revoked. "
                f"Approved here: {', '.join(standing) or 'none'}."
            )
    return Approvals(revoked, _not_enforced(kit))


def list_approvals(kit_folder: Path) -> Approvals:
    """Return all that was ever approved at the kit's site, with what was revoked."""
    kit = site_kit(kit_folder)
    return Approvals(read_approvals(kit), _not_enforced(kit))


def site_kit(folder: Path) -> Kit:
    """Return the kit in this folder, and refuse the server's."""
    kit = Kit.at(folder)
    if kit.role != "client":
        raise OcufedError(f"{folder} is the server's kit, and only a site approves. Give a site's kit.")
    return kit


def _study_problems(kit: Kit, proposal: Proposal) -> list[Problem]:
    """Return what keeps the study from being described for this site."""
    study, problems = proposal.study, []
    if kit.name not in study.all_sites:
        text = f"this kit is {kit.name}'s, and the study's sites are {', '.join(study.all_sites)}."
        problems.append(Problem("sites", text))
    for name, arm in study.given_arms.items():
        if not arm.source:
            text = f"has no model. Add --given {name}=MODEL, or give the job's folder in place of the file."
            problems.append(Problem(f"arms.{name}", text))
    return [*problems, *network_problems(study)]


def _site_problems(kit: Kit, proposal: Proposal) -> list[Problem]:
    """Return why the site's policy would refuse the study, or why it would spend its budget for nothing."""
    study = proposal.study
    settings = read_site_settings(kit.settings_file).for_study(study)
    found = settings.policy.problems(study, kit.name)
    problems = [replace(each, where=f"policy.{each.where}") for each in found]
    if not (study.privacy.epsilon and kit.name in study.all_sites):
        return problems
    data = SiteData(settings.folder, study, kit.name in study.external, settings.policy)
    if study.task.findings:
        # The job will refuse no label, since its refusal would tell the server of a patient's cell.
        problems += [each for each in label_problems(f"site {kit.name}", data) if not each.warning]
    return [*problems, *size_problems(study, [] if data.external else [data])]


def _not_enforced(kit: Kit) -> list[Problem]:
    """Return a warning for each way in which the kit runs what nobody has approved."""
    studies, problems = read_site_settings(kit.settings_file).policy.studies, []
    if studies != "approved":
        runs = "any study" if studies == "any" else "any study with a listed name"
        text = f"this site runs {runs}, approved or not. Write `studies: approved` in {kit.settings_file}."
        problems.append(Problem("policy.studies", text, warning=True))
    if kit.is_stock or kit.accepts_code:
        text = "this kit runs jobs that carry their own code, and no approval can bind those."
        problems.append(Problem("safeguards", text, warning=True))
    return problems


def _now(by: str | None) -> Decision:
    account = getpass.getuser()
    name = " ".join((by or "").split()) or account
    return Decision(by=name, account=account, at=datetime.now(UTC).replace(microsecond=0))
