"""The one gate that every answer of a site passes. It fails closed, and logs what it lets out."""

from nvflare.apis.filter import Filter
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply

from ocufed.federation.shareables import pack_answer, read_answer
from ocufed.federation.workspace import proposal_of_job, require_approval, settings_of_site, study_of_job
from ocufed.messages import Failure, Message, Refusal, is_full_disk
from ocufed.site.gate import append_to_log, entries_of, fault_of
from ocufed.study.plan import Plan
from ocufed.study.planner import plan_study
from ocufed.study.policy import SiteSettings
from ocufed.study.proposal import Proposal
from ocufed.study.schema import Study

_LOGGED = "ocufed_gate_logged"


class Gate(Filter):
    """A job declares it, and so does the site's `privacy.json`, which holds for jobs that do not."""

    def __init__(self) -> None:
        super().__init__()
        self._job: tuple[Study, Plan] | None = None
        self._proposal: Proposal | None = None

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        # What leaves is built anew from the checked parts, so no header or meta entry rides along.
        try:
            message = read_answer(shareable)
        except Exception:
            self._note_refusal(fl_ctx, "not a message of a listed kind")
            return make_reply(ReturnCode.TASK_RESULT_FILTER_ERROR)
        task_id = message.documents["task_id"]
        if "error" in message.documents:
            message = Message({"task_id": task_id, "error": message.documents["error"]})
        try:
            settings = settings_of_site(fl_ctx)
            try:
                self._check(message, settings, fl_ctx)
            except Refusal as refusal:
                self._note_refusal(fl_ctx, str(refusal))
                message = Message({"task_id": task_id, "error": Failure(cause=refusal.cause)})
            if not fl_ctx.get_prop(_LOGGED):
                append_to_log(settings.output, fl_ctx.get_job_id(), entries_of(message))
                fl_ctx.set_prop(_LOGGED, True, private=True, sticky=False)
        except Exception as error:
            # Nothing that cannot be checked and logged leaves, but for the fixed words of why.
            cause = message.documents.get("error", Failure(cause="disk" if is_full_disk(error) else "gate"))
            message = Message({"task_id": task_id, "error": cause})
        return pack_answer(message)

    def _check(self, message: Message, settings: SiteSettings, fl_ctx: FLContext) -> None:
        """Raise `Refusal` if the message may not leave."""
        if "error" in message.documents:
            return
        # The approval may have been revoked while the site worked on this answer.
        self._proposal = self._proposal or proposal_of_job(fl_ctx)
        require_approval(self._proposal, settings.policy, fl_ctx)
        if self._job is None:
            study = study_of_job(fl_ctx).study
            self._job = study, plan_study(study)
        if fault := fault_of(message, *self._job, fl_ctx.get_identity_name(), settings):
            raise Refusal("gate", fault)

    def _note_refusal(self, fl_ctx: FLContext, reason: str) -> None:
        self.log_warning(fl_ctx, f"The gate refused a message: {reason}", fire_event=False)
        append_to_log(settings_of_site(fl_ctx).output, fl_ctx.get_job_id(), [{"refused": reason}])
