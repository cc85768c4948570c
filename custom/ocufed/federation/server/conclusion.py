"""A job's last workflow."""

from ocufed.federation.server.workflow import Workflow
from ocufed.server.conclusion import conclude
from ocufed.server.exchange import Exchange


class Conclusion(Workflow):
    """The sites' summaries become figures, and the models are written."""

    def work(self, exchange: Exchange) -> None:
        conclude(exchange)
