"""The server's side of the evaluation: its exchanges with the sites."""

from collections.abc import Callable
from typing import TypeVar

from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.messages import (
    AskBins,
    AskFigures,
    AskValidation,
    Reply,
    Request,
    SiteBins,
    SiteFigures,
    SiteValidation,
)
from ocufed.evaluation.models import Model, models_of
from ocufed.evaluation.operating_point import OperatingPoint, choose_operating_point, shared_operating_point
from ocufed.evaluation.overall import OverallAuc, overall_auc
from ocufed.evaluation.record import Evaluation, chooser
from ocufed.study.classes import classes_of
from ocufed.study.records import GLOBAL
from ocufed.study.schema import Study

__all__ = ["Evaluation", "empty_reply", "evaluate"]

Ask = Callable[[dict[str, Request]], dict[str, Reply]]
Body = TypeVar("Body", SiteValidation, SiteBins, SiteFigures)


def evaluate(study: Study, ask: Ask) -> Evaluation:
    """Ask the sites for their statistics, and return the study's whole evaluation.

    `ask` sends each named site its request, and returns every site's reply.
    """
    scored = models_of(study) if classes_of(study.task).positive else []
    validation = {}
    if scored and study.sites and study.evaluation.operating_point != "default":
        # External sites are not asked: they must not shape a threshold.
        validation = _exchange(ask, dict.fromkeys(study.sites, Request(body=AskValidation())), SiteValidation)
    points = {model.key: _operating_points(study, model, validation) for model in scored}
    thresholds = {
        site: {
            model.key: [point.threshold for point in points[model.key][chooser(model.name, site)]]
            for model in scored
            if chooser(model.name, site) in points[model.key]
        }
        for site in study.all_sites
    }

    requests = {site: Request(body=AskBins(thresholds=thresholds[site])) for site in study.all_sites}
    bins = _exchange(ask, requests, SiteBins)
    together = {model.key: [site for site in study.sites if model.key in bins[site].test] for model in scored}

    requests = {}
    for site in study.all_sites:
        others = {
            key: [bins[other].test[key] for other in sites if other != site]
            for key, sites in together.items()
            if site in sites and len(sites) > 1
        }
        requests[site] = Request(body=AskFigures(thresholds=thresholds[site], other_sites=others))
    figures = _exchange(ask, requests, SiteFigures)

    found = Evaluation(
        sites=figures,
        bins={site: reply.test for site, reply in bins.items()},
        operating_points=points,
        overall={},
    )
    shared = [key for key in together if sum(key in figures[site].models for site in study.sites) > 1]
    return found.model_copy(update={"overall": {key: _overall(found, key, together[key]) for key in shared}})


def empty_reply(request: Request) -> Reply:
    """Return the reply that stands in for a site that has dropped out."""
    if isinstance(request.body, AskValidation):
        return Reply(body=SiteValidation(bins={}, operating_points={}))
    if isinstance(request.body, AskBins):
        return Reply(body=SiteBins(test={}))
    return Reply(body=SiteFigures(cohort=None, subgroups=[], models={}))


def _exchange(ask: Ask, requests: dict[str, Request], kind: type[Body]) -> dict[str, Body]:
    """Send the requests, and return each site's answer after checking that it is of this `kind`."""
    replies = ask(requests)
    bodies = {}
    for site in requests:
        body = replies[site].body if site in replies else None
        if not isinstance(body, kind):
            raise OcufedError(f"Site {site} did not send the statistics that it was asked for.")
        bodies[site] = body
    return bodies


def _operating_points(
    study: Study, model: Model, validation: dict[str, SiteValidation]
) -> dict[str, list[OperatingPoint]]:
    """Return a model's threshold for each fold, under `global` or the site that chose it."""
    folds, settings = study.evaluation.folds, study.evaluation
    if source := study.arms[model.arm].source:
        return {GLOBAL: [OperatingPoint(threshold=source.threshold)] * folds}
    if model.kind == "global":
        sent = [
            (reply.bins[model.key], reply.operating_points[model.key])
            for site, reply in validation.items()
            if site != model.without and model.key in reply.bins and model.key in reply.operating_points
        ]
        by_fold = [[(bins[k], own[k]) for bins, own in sent] for k in range(folds)]
        return {GLOBAL: [shared_operating_point(fold, settings) for fold in by_fold]}
    without_data = [choose_operating_point([], settings)] * folds
    chosen = {site: reply.operating_points.get(model.key) for site, reply in validation.items()}
    return {site: chosen.get(site) or without_data for site in study.sites if model.belongs_to(site)}


def _overall(found: Evaluation, key: str, sites: list[str]) -> OverallAuc:
    """Return a model's AUC over the given sites, or a note that they are too few."""
    if len(sites) < 2:
        return OverallAuc(auc=Estimate(note=Note.TOO_FEW_SITES), sites=sites)
    parts = {site: part for site in sites if (part := found.part(key, site))}
    if silent := [site for site in sites if site not in parts]:
        raise OcufedError(
            f"Site {silent[0]} sent score bins for the model {key}, and then no figures for it."
        )
    return overall_auc(parts)
