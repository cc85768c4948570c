"""A kit's record of the studies that its hospital has approved. Revoked approvals stay in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from ocufed.errors import OcufedError
from ocufed.federation.kit.folder import Kit
from ocufed.settings import Settings
from ocufed.study.loading import differences
from ocufed.study.proposal import Proposal, shortened
from site_data_prep.files import write_atomically

APPROVALS = "approvals.json"
_LOCK_SECONDS = 30
_MOST_CHANGES = 8


class Decision(Settings):
    """Who approved or revoked, and when."""

    by: str
    account: str
    """The login under which the command ran."""
    at: datetime

    def __str__(self) -> str:
        account = "" if self.account == self.by else f" (login {self.account})"
        return f"by {self.by}{account} on {self.at:%Y-%m-%d at %H:%M} UTC"


class Approval(Settings):
    study: str
    """The study's name."""
    digest: str
    approved: Decision
    revoked: Decision | None = None
    terms: dict[str, Any]
    """The settings that were approved, from which the digest was made."""

    def __str__(self) -> str:
        text = f"{self.study}, digest {shortened(self.digest)}: approved {self.approved}"
        return f"{text}; REVOKED {self.revoked}" if self.revoked else text


class _File(BaseModel):
    format_version: Literal[1] = 1
    approvals: list[Approval]


def read_approvals(kit: Kit) -> list[Approval]:
    """Return all of the kit's approvals, the oldest first."""
    path = kit.local / APPROVALS
    try:
        return _File.model_validate_json(path.read_bytes()).approvals
    except FileNotFoundError:
        return []
    except ValidationError:
        raise OcufedError(
            f"{path} is damaged, or a later Ocufed wrote it, so no study counts as approved. "
            "Restore it, or move it away and approve the studies again."
        ) from None


@contextmanager
def changing_approvals(kit: Kit) -> Iterator[list[Approval]]:
    """Yield the kit's approvals, and save the list as the block leaves it. Other commands wait meanwhile."""
    with FileLock(kit.local / f".{APPROVALS}.lock", timeout=_LOCK_SECONDS):
        yield (approvals := read_approvals(kit))
        content = _File(approvals=approvals).model_dump_json(indent=2).encode()
        # The site's process may run under another account than the person who approves.
        write_atomically(kit.local / APPROVALS, content, sync=True, mode=0o644)


def standing_approval(approvals: list[Approval], proposal: Proposal) -> Approval | None:
    """Return the approval of this very study that has not been revoked, if there is one."""
    return next((each for each in approvals if each.digest == proposal.digest and not each.revoked), None)


def why_unapproved(approvals: list[Approval], proposal: Proposal) -> str | None:
    """Return a sentence on why the study has no approval, or None if it has one."""
    if standing_approval(approvals, proposal):
        return None
    study = f"The study {proposal.study.name} (digest {shortened(proposal.digest)})"
    if same := [each for each in approvals if each.digest == proposal.digest]:
        return f"{study} had its approval revoked {same[-1].revoked}."
    if namesakes := [each for each in approvals if each.study == proposal.study.name]:
        return f"{study} differs from the one approved {namesakes[-1].approved}: " + _changes(
            namesakes[-1], proposal
        )
    return f"{study} has not been approved here."


def _changes(earlier: Approval, proposal: Proposal) -> str:
    lines = differences(earlier.terms, proposal.terms)
    # A change to a shared section shows in every arm too.
    lines = [line for line in lines if not (line.startswith("arms.") and line.split(".", 2)[-1] in lines)]
    if len(lines) > _MOST_CHANGES:
        lines[_MOST_CHANGES:] = [f"and {len(lines) - _MOST_CHANGES} more"]
    return f"{'; '.join(lines)}."
