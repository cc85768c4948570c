"""Which of a study's models the report recommends. No external site has a say, so none is flattered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import TypeVar

from ocufed.evaluation.models import Model
from ocufed.report.run import FinishedRun, Run
from ocufed.report.update import update_answer

# Models whose AUCs differ by less are tied, and their decisions settle it.
_TIE = 0.01
# In the order of preference: why the only arm of each scope is used. Hospitals cannot pool their images.
_ONLY = {
    "federated": "The hospitals trained it together, without sharing photographs.",
    "pooled": "It was trained on all the hospitals' photographs in one place.",
    "local": "",
}
Candidate = TypeVar("Candidate")


@dataclass(frozen=True)
class Choice:
    arm: str
    models: list[Model]
    """The arm's global model, or each site's own."""
    reason: str
    """The sentences that say why this arm was chosen."""
    flattered: bool = False
    """Whether the training sites' test figures chose it, and so are a little too good."""


def best(run: Run, candidates: Sequence[Candidate], figure: Callable[[Candidate, str], float]) -> Candidate:
    """Return the candidate with the highest AUC or, of those that tie with it, the best decisions."""
    highest = max(figure(each, "auc") for each in candidates)
    tied = [each for each in candidates if figure(each, "auc") > highest - _TIE]
    return max(tied, key=lambda each: (sum(figure(each, m) for m in run.decisions), figure(each, "auc")))


def choose(run: Run) -> Choice | None:
    """Return the arm to use, or None if the study is about a given model, which the user already has.

    One file holds all of a study's findings, so each of them gets the same arm.
    """
    whole = run.whole if isinstance(run, FinishedRun) else None
    choice = _choose(whole or run)
    return choice and replace(choice, models=_models(run, choice.arm))


@lru_cache(maxsize=1)
def _choose(run: Run) -> Choice | None:
    study = run.study
    if study.update and (update := update_answer(run.parts[0])):
        arm = study.update.new if update.verdict == "replace" else study.update.old
        return _named(run, arm, "It follows from the comparison above.")
    if study.primary_arm:
        return _named(run, study.primary_arm, "The study named it beforehand as its main model.")
    for scope, reason in _ONLY.items():
        arms = [name for name, arm in study.arms.items() if arm.scope == scope]
        if len(arms) == 1:
            return _named(run, arms[0], reason)
        if arms:
            return _by_figures(run, arms)
    return None


def _named(run: Run, arm: str, reason: str) -> Choice | None:
    return Choice(arm, _models(run, arm), reason) if arm in run.study.trained_arms else None


def _by_figures(run: Run, arms: list[str]) -> Choice:
    def figure(arm: str, metric: str) -> float:
        """Return the mean over the findings of the mean over the training sites, or 0 if none gave it."""
        parts = [part for part in run.parts if metric in ("auc", *part.decisions)]
        return fmean([fmean(values) for part in parts if (values := _values(part, arm, metric))] or [0.0])

    arm = best(run, arms, figure)
    among = f"Of the {len(arms)} {run.study.arms[arm].scope} ways of training that the study tried"
    if not any(figure(arm, metric) for metric in ("auc", *run.decisions)):
        return Choice(arm, _models(run, arm), f"{among}, this is the first: no figure tells them apart.")
    reason = f"{among}, this did best at the training hospitals"
    reason += ", on average over the findings. " if run.has_several_findings else ". "
    reason += "Picking the best flatters its figures there."
    if run.study.external:
        reason += " The external hospitals had no part in the choice."
    return Choice(arm, _models(run, arm), reason, flattered=True)


def _values(run: FinishedRun, arm: str, metric: str) -> list[float]:
    """Return an arm's figure at each training site that gave it."""
    models = _models(run, arm)
    values = [
        found.pooled.metrics[metric].value
        for site in run.study.sites
        for model, found in run.tested_at(site).items()
        if model in models
    ]
    return [value for value in values if value is not None]


def _models(run: Run, arm: str) -> list[Model]:
    return [
        model
        for model in run.models
        if model.arm == arm and model.kind != "personalized" and not model.without
        if model.owner not in run.record.missing
    ]
