"""Where a job and a kit keep what is ours."""

from pathlib import Path

from nvflare.apis.fl_context import FLContext

from ocufed.errors import OcufedError
from ocufed.federation.job import STUDY_FILE, proposal_in
from ocufed.federation.kit.approvals import read_approvals, why_unapproved
from ocufed.federation.kit.folder import Kit
from ocufed.messages import Refusal
from ocufed.stored.upgrades.defaults import OldDefault, changes_for
from ocufed.study.loading import StudyFile, read_study_file
from ocufed.study.policy import Policy, SiteSettings, read_site_settings, settings_name
from ocufed.study.proposal import Proposal

_OLD_DEFAULTS = "ocufed_old_defaults"


def job_config(fl_ctx: FLContext) -> Path:
    return Path(fl_ctx.get_workspace().get_app_config_dir(fl_ctx.get_job_id()))


def kit_config(fl_ctx: FLContext) -> Path:
    return Path(fl_ctx.get_workspace().get_site_config_dir())


def study_of_job(fl_ctx: FLContext) -> StudyFile:
    """Return the job's study, as the site's learner and its gate must both read it."""
    file = read_study_file(job_config(fl_ctx) / STUDY_FILE)
    changes = changes_for(fl_ctx.get_prop(_OLD_DEFAULTS) or (), file.document)
    return read_study_file(file.document, changes) if changes else file


def note_old_defaults(fl_ctx: FLContext, defaults: list[OldDefault]) -> None:
    """Read the study with these defaults from now on. The site's policy and approval must fit that."""
    fl_ctx.set_prop(_OLD_DEFAULTS, defaults, private=True, sticky=True)


def proposal_of_job(fl_ctx: FLContext) -> Proposal:
    return Proposal.of(study_of_job(fl_ctx).study, proposal_in(job_config(fl_ctx)).init)


def require_approval(proposal: Proposal, policy: Policy, fl_ctx: FLContext) -> None:
    """Raise `Refusal` if the policy asks for an approval, and the study has none at this moment."""
    kit = Kit(kit_config(fl_ctx).parent, "client")
    # FLARE's stock kit runs any code that a job carries, and may have no Ocufed with which to approve.
    if policy.studies != "approved" or (kit.is_stock and "studies" not in policy.model_fields_set):
        return
    try:
        reason = why_unapproved(read_approvals(kit), proposal)
    except (OcufedError, OSError) as error:
        reason = str(error)
    if reason:
        raise Refusal("approval", reason)


def settings_of_site(fl_ctx: FLContext) -> SiteSettings:
    try:
        if Kit(kit_config(fl_ctx).parent, "client").lacks_guard:
            raise Refusal("guard")
        return read_site_settings(kit_config(fl_ctx) / settings_name(fl_ctx.get_identity_name()))
    except (OcufedError, OSError) as error:
        raise Refusal("settings", str(error)) from None
