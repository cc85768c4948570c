"""The site's `Learner`."""

from pathlib import Path

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.learner_spec import Learner

from ocufed.federation.shareables import pack_answer, read_config, read_tensors
from ocufed.federation.site.turns import taking_turns
from ocufed.federation.workspace import settings_of_site, study_of_job
from ocufed.site.context import Site
from ocufed.site.memory import reusing_memory
from ocufed.site.tasks import answer, open_site


class SiteLearner(Learner):
    def __init__(self) -> None:
        super().__init__()
        self.site: Site | None = None

    def answer(self, name: str, task: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        config = read_config(task)
        if self.site is None:
            study, startup = study_of_job(fl_ctx).study, Path(fl_ctx.get_workspace().get_startup_kit_dir())
            self.site = open_site(
                fl_ctx.get_identity_name(), study, settings_of_site(fl_ctx), config.run, startup
            )
        with taking_turns(self.site), reusing_memory():
            self.site.begin(config, lambda: bool(abort_signal.triggered))
            message = answer(self.site, name, config, read_tensors(task))
        return pack_answer(message)
