"""A job's first workflow."""

import gc

from ocufed.federation import internals
from ocufed.federation.server.workflow import Workflow
from ocufed.server.exchange import Exchange
from ocufed.server.steps import enrol


class Enrolment(Workflow):
    """Every site checks itself against the study, and describes itself."""

    def work(self, exchange: Exchange) -> None:
        # FLARE collects garbage after every round. This spares it the libraries' many objects.
        gc.freeze()
        internals.survive_broken_uploads()
        enrol(exchange, {client.name for client in self.fl_ctx.get_engine().get_clients()})
