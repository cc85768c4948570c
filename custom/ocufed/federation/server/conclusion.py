"""The job's last workflow: statistics from the sites' summaries, then the model files."""

from ocufed.evaluation.at_server import evaluate
from ocufed.evaluation.messages import Reply, Request
from ocufed.federation.model_files import write_model
from ocufed.federation.server.exchange import Exchange
from ocufed.study.plan import Outcome
from ocufed.study.records import EVALUATION_FILE
from ocufed.training.checkpoints import write_durably


class Conclusion(Exchange):
    def work(self) -> None:
        ledger, study = self.ledger, self.ledger.study
        if ledger.record.finished:
            return
        evaluation = evaluate(study, self._summaries)
        outcomes = {
            step: outcome for step, outcome in enumerate(ledger.plan.steps) if isinstance(outcome, Outcome)
        }

        def threshold(outcome: Outcome, site: str) -> float | None:
            return evaluation.threshold(outcome.arm, outcome.model_name(site), outcome.fold, site)

        thresholds = {
            site: {
                step: threshold(each, site) for step, each in outcomes.items() if each.is_kept_at(study, site)
            }
            for site in study.all_sites
        }
        answers = self.ask("finish", ledger.order(thresholds=thresholds), study.all_sites)
        ledger.record.traffic = {site: answers[site].documents["gate_log"].totals for site in study.all_sites}

        released = [site for site in study.sites if ledger.record.sites[site].releases_models]
        for outcome in outcomes.values():
            for site in study.sites[:1] if outcome.kind == "global" else released:
                self._write_model(outcome, site, threshold(outcome, site))
        write_durably(ledger.folder / EVALUATION_FILE, evaluation.model_dump_json().encode())
        ledger.finish()

    def _summaries(self, requests: dict[str, Request]) -> dict[str, Reply]:
        answers = self.ask("summarise", self.ledger.order(requests=requests), list(requests))
        return {site: answers[site].documents["statistics"] for site in requests}

    def _write_model(self, outcome: Outcome, site: str, threshold: float | None) -> None:
        ledger, is_global = self.ledger, outcome.kind == "global"
        folder = ledger.folder / "models" / outcome.arm
        path = (folder if is_global else folder / site) / f"fold-{outcome.fold}.safetensors"
        names = [phase.key if is_global else f"{phase.key}.{site}" for phase in outcome.members]
        members = [
            ledger.checkpoints.frozen_part(phase) | ledger.checkpoints.load_result(name)
            for phase, name in zip(outcome.members, names, strict=True)
        ]
        write_model(
            path, ledger.study, outcome, site, members, ledger.record.sites[site].preprocessing, threshold
        )
