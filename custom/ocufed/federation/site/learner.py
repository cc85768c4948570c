"""The site's `Learner`: one method a task."""

from collections.abc import Callable

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.learner_spec import Learner

from ocufed.federation.messages import Message, Order, read_order, read_tensors
from ocufed.federation.site import enrolment, fitting, results
from ocufed.federation.site.context import Site
from ocufed.federation.site.memory import reusing_memory
from ocufed.federation.site.turns import taking_turns
from ocufed.federation.workspace import settings_of_site, study_of_job
from ocufed.training.averaging import Arrays

Work = Callable[[Site, Order, dict[str, Arrays]], Message]
Handler = Callable[["SiteLearner", Shareable, FLContext, Signal], Shareable]


def _task(work: Work) -> Handler:
    def handle(learner: "SiteLearner", task: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        order = read_order(task)
        if learner.site is None:
            study = study_of_job(fl_ctx).study
            learner.site = Site(fl_ctx.get_identity_name(), study, settings_of_site(fl_ctx), order.run)
        site = learner.site
        with taking_turns(site), reusing_memory():
            site.begin(order, lambda: bool(abort_signal.triggered))
            message = work(site, order, read_tensors(task))
        message.documents["receipt"] = order.receipt()
        return message.to_shareable()

    return handle


class SiteLearner(Learner):
    def __init__(self) -> None:
        super().__init__()
        self.site: Site | None = None

    describe = _task(enrolment.describe)
    receive = _task(fitting.receive)
    moments = _task(fitting.moments)
    gradient = _task(fitting.gradient)
    train = _task(fitting.train)
    validate = _task(fitting.validate)
    train_alone = _task(fitting.train_alone)
    personalize = _task(fitting.train_alone)
    score = _task(results.score)
    release = _task(results.release)
    summarise = _task(results.summarise)
    finish = _task(results.finish)
