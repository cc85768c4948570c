"""The first task of a job, at which the lead learns of every site that has yet to approve the study."""

from ocufed.errors import OcufedError
from ocufed.messages import Message
from ocufed.server.inquiry import Inquiry
from ocufed.server.run import Run
from ocufed.study.proposal import Proposal, sha256_of, shortened


class EnrolmentInquiry(Inquiry):
    """Asks every site to describe itself. It waits for all answers before it names those without approval."""

    def __init__(self, run: Run) -> None:
        lessons = [lesson for lineage in (run.record.lineages or {}).values() for lesson in lineage]
        super().__init__(
            run, "describe", run.config(lineage=list(dict.fromkeys(lessons))), run.study.all_sites
        )
        self._unapproved: list[str] = []

    def accept(self, site: str, message: Message) -> None:
        if (error := message.documents.get("error")) and error.cause == "approval":
            self.waiting.sites.discard(site)
            self._unapproved.append(site)
        else:
            super().accept(site, message)
        if self._unapproved and not self.waiting.sites:
            raise OcufedError(self._who_must_approve())

    def _who_must_approve(self) -> str:
        digest = shortened(Proposal.of(self.run.study, sha256_of(self.run.init)).digest)
        sites = ", ".join(sorted(self._unapproved))
        who = f"Sites {sites} have" if len(self._unapproved) > 1 else f"Site {sites} has"
        return (
            f"{who} yet to approve this study (digest {digest}). Send them the job's folder, for "
            "`ocufed site approve KIT JOB`, and then submit it again."
        )
