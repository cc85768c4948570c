"""The answer for each hospital: did joining help, by how much, and how sure is that?"""

from dataclasses import dataclass, field
from typing import Literal

from ocufed.evaluation.comparisons import Comparison, is_federated, start_differences
from ocufed.evaluation.models import Model
from ocufed.report.run import FinishedRun
from ocufed.report.wording import NOTES, capital, interval, listed, number, p_value, signed, title_at

Verdict = Literal["better", "worse", "mixed", "unsettled", "unknown"]

_AT_TRAINING_SITE = {
    "better": "Joining helped",
    "worse": "Training alone did better",
    "mixed": "It depends on the method",
    "unsettled": "Not settled by these data",
    "unknown": "This run cannot tell",
}
_AT_EXTERNAL_SITE = _AT_TRAINING_SITE | {
    "better": "Federation beat every single site",
    "worse": "A single site did better",
}


@dataclass(frozen=True)
class Answer:
    site: str
    external: bool
    verdict: Verdict
    sentences: list[str]
    model: Model | None
    """The one that stands for the site wherever the report has room for only one."""
    comparison: Comparison | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def heading(self) -> str:
        heading = (_AT_EXTERNAL_SITE if self.external else _AT_TRAINING_SITE)[self.verdict]
        doubtful = self.verdict != "unsettled" and self.comparison and self.comparison.note
        return f"{heading}, on weak evidence" if doubtful else heading

    @property
    def gain(self) -> str:
        found = self.comparison
        return signed(found.difference) if found and found.difference is not None else ""

    @property
    def span(self) -> tuple[float, float, float] | None:
        """The gain between the ends of its corrected interval."""
        if not (self.comparison and (test := self.comparison.test)):
            return None
        return test.corrected_interval[0], test.difference, test.corrected_interval[1]

    @property
    def certainty(self) -> list[str]:
        if not (self.comparison and (test := self.comparison.test)):
            return []
        return [
            f"95% interval {interval(*test.corrected_interval, signed)}",
            f"p {p_value(test.corrected_p, '= ')}",
        ]


def answer_for(run: FinishedRun, site: str) -> Answer:
    external = site in run.study.external
    aucs = {
        model: value
        for model, figures in run.tested_at(site).items()
        if (value := figures.pooled.metrics["auc"].value) is not None
    }
    by_model: dict[Model, list[Comparison]] = {}
    for comparison in run.comparisons[site]:
        if comparison.joining and comparison.difference is not None:
            by_model.setdefault(comparison.model, []).append(comparison)
    if not by_model:
        return _without_comparison(run, site, aucs)

    # At an external site, a federated model has the local model of every training site to beat.
    better = [model for model, found in by_model.items() if all(_sign(each) > 0 for each in found)]
    worse = [model for model, found in by_model.items() if any(_sign(each) < 0 for each in found)]
    model = max(better or [m for m in by_model if m not in worse] or by_model, key=aucs.__getitem__)
    shown = max(by_model[model], key=lambda each: (model in better or _sign(each) <= 0, aucs[each.baseline]))
    verdict: Verdict = "unsettled"
    if better:
        verdict = "mixed" if worse else "better"
    elif len(worse) == len(by_model):
        verdict = "worse"
        shown = min(by_model[model], key=lambda each: (_sign(each), -aucs[each.baseline]))

    alone = f"the model of {shown.baseline.owner} alone" if external else "training alone"
    if sum(arm.strategy == "local" for arm in run.study.arms.values()) > 1:
        alone += f" ({shown.baseline.arm})"
    sentences = [
        f"AUC {number(aucs[model])} with {_quoted(model, site)}, "
        f"against {number(aucs[shown.baseline])} for {alone}."
    ]
    if len(by_model) > 1:
        rival = "every single site" if external else "training alone"
        sentences.append(
            f"Of {len(by_model)} federated models, {len(better) or 'none'} clearly beat {rival}, "
            f"and {len(worse) or 'none'} clearly did worse."
        )
    best_alone = max((each for each in aucs if each.kind == "local"), key=aucs.__getitem__)
    if best_alone.arm != shown.baseline.arm and aucs[best_alone] > aucs[model]:
        sentences.append(
            f"Trained alone in another way, {_quoted(best_alone, site)} reached {number(aucs[best_alone])}."
        )
    return Answer(site, external, verdict, sentences, model, shown, _warnings(run, shown))


def _sign(comparison: Comparison) -> int:
    """1 or -1 where the corrected interval leaves out 0."""
    low, high = comparison.test.corrected_interval if comparison.test else (0.0, 0.0)
    return int(low > 0) - int(high < 0)


def _quoted(model: Model, site: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{title_at(model, site)}\N{RIGHT DOUBLE QUOTATION MARK}"


def _warnings(run: FinishedRun, shown: Comparison) -> list[str]:
    warnings = [capital(NOTES[shown.note]) + "."] if shown.note else []
    if differences := start_differences(run.study, shown.model.arm, shown.baseline.arm):
        warnings.append(f"The two also differ in {listed(differences)}, so this is not federation alone.")
    return warnings


def _without_comparison(run: FinishedRun, site: str, aucs: dict[Model, float]) -> Answer:
    study, tested = run.study, run.tested_at(site)
    federated = [model for model in aucs if is_federated(study, model)]
    model = max(federated or aucs, key=aucs.__getitem__, default=next(iter(tested), None))
    if model is None:
        sentences = ["No model was tested here: local models stayed at their own sites."]
    elif not aucs:
        note = tested[model].pooled.metrics["auc"].note
        sentences = [f"The AUC is {NOTES[note]}." if note else "There is no AUC."]
    else:
        if not any(is_federated(study, each) for each in run.models):
            reason = "The study has no federated arm."
        elif not any(each.kind == "local" for each in run.models):
            reason = "The study has no local arm to compare with."
        else:
            reason = "Local models stayed at their own sites, so none was tested here."
        which = "The highest AUC" if len(federated or aucs) > 1 else "The AUC"
        of_federated = " of a federated model" if federated and len(federated) < len(aucs) else ""
        sentences = [reason, f"{which}{of_federated} is {number(aucs[model])}, with {_quoted(model, site)}."]
    return Answer(site, site in study.external, "unknown", sentences, model)
