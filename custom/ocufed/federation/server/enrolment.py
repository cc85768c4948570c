"""The job's first workflow: open the run, and have every site check and describe itself."""

import gc

from ocufed import __version__
from ocufed.errors import OcufedError
from ocufed.federation.server.exchange import Exchange


class Enrolment(Exchange):
    def work(self) -> None:
        # FLARE collects garbage after every round. This spares it the libraries' many objects.
        gc.freeze()
        ledger = self.ledger
        ledger.open(self.fl_ctx)
        sites = ledger.study.all_sites
        connected = {client.name for client in self._engine.get_clients()}
        if missing := [site for site in sites if site not in connected]:
            raise OcufedError(
                f"Site {', '.join(missing)} is not connected. Every site must be, at the start."
            )
        answers = self.ask("describe", ledger.order(), sites)
        ledger.record.sites = {site: answers[site].documents["description"] for site in sites}
        for site, description in ledger.record.sites.items():
            if (theirs := description.machine.versions.get("ocufed")) != __version__:
                raise OcufedError(
                    f"Site {site} runs Ocufed {theirs}, and the server {__version__}. Install the same."
                )
        ledger.save()
