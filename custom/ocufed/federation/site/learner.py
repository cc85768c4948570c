"""The Learner: a thin adapter between FLARE's tasks and the site."""

from pathlib import Path

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.learner_spec import Learner

from ocufed.federation import internals
from ocufed.federation.shareables import pack_answer, read_config, read_tensors
from ocufed.federation.workspace import (
    note_old_defaults,
    proposal_of_job,
    require_approval,
    settings_of_site,
    study_of_job,
)
from ocufed.site.context import Site
from ocufed.site.memory import reusing_memory
from ocufed.site.tasks import answer, open_site
from ocufed.study.proposal import Proposal

# Longer than the server takes to ask again for a lost part, which spares sending the whole.
_STALLED_SECONDS = 720


class SiteLearner(Learner):
    def __init__(self) -> None:
        super().__init__()
        self.site: Site | None = None
        self._proposal: Proposal | None = None

    def train(self, data: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        return self.answer("train", data, fl_ctx, abort_signal)

    def validate(self, data: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        return self.answer("validate", data, fl_ctx, abort_signal)

    def answer(self, name: str, task: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        """Return the site's answer to any task. The first of a job opens the site."""
        config = read_config(task)
        if config.old_defaults and self._proposal is None:
            note_old_defaults(fl_ctx, config.old_defaults)
        settings = self.site.settings if self.site else settings_of_site(fl_ctx)
        self._proposal = self._proposal or proposal_of_job(fl_ctx)
        require_approval(self._proposal, settings.policy, fl_ctx)
        if self.site is None:
            study, startup = study_of_job(fl_ctx).study, Path(fl_ctx.get_workspace().get_startup_kit_dir())
            self.site = open_site(fl_ctx.get_identity_name(), study, settings, config.run, startup)
            internals.poll_as_told()
            internals.resend_stalled_uploads(_STALLED_SECONDS)
        # The buffers that brought the task go back before the wait.
        internals.trim_heap()
        with self.site.turn_for(config), reusing_memory():
            self.site.begin(config, lambda: bool(abort_signal.triggered))
            message = answer(self.site, name, config, read_tensors(task))
        return pack_answer(message)
