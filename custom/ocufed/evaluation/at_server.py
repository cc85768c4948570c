"""The server's side of the evaluation: its exchanges with the sites."""

from collections.abc import Callable
from typing import TypeVar

from ocufed.errors import OcufedError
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
from ocufed.evaluation.operating_point import OperatingPoint, choose_operating_point
from ocufed.evaluation.overall import OverallAuc, SitePart, overall_auc
from ocufed.evaluation.record import Evaluation, chooser
from ocufed.study.classes import classes_of
from ocufed.study.records import GLOBAL
from ocufed.study.schema import Study

__all__ = ["Evaluation", "evaluate"]

Ask = Callable[[dict[str, Request]], dict[str, Reply]]
Body = TypeVar("Body", SiteValidation, SiteBins, SiteFigures)


def evaluate(study: Study, ask: Ask) -> Evaluation:
    """`ask` sends each named site its request, and returns every reply."""
    scored = models_of(study) if classes_of(study.task).positive else []
    validation = {}
    if scored and study.evaluation.operating_point != "default":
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
    together = {key: sites for key, sites in together.items() if len(sites) > 1}

    requests = {}
    for site in study.all_sites:
        others = {
            key: [bins[other].test[key] for other in sites if other != site]
            for key, sites in together.items()
            if site in sites
        }
        requests[site] = Request(body=AskFigures(thresholds=thresholds[site], other_sites=others))
    figures = _exchange(ask, requests, SiteFigures)

    return Evaluation(
        sites=figures,
        bins={site: reply.test for site, reply in bins.items()},
        operating_points=points,
        overall={key: _overall(key, sites, bins, figures) for key, sites in together.items()},
    )


def _exchange(ask: Ask, requests: dict[str, Request], kind: type[Body]) -> dict[str, Body]:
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
    folds, settings = study.evaluation.folds, study.evaluation
    if model.kind == "global":
        sent = [reply.bins[model.key] for reply in validation.values() if model.key in reply.bins]
        by_fold = [[bins for of_site in sent if (bins := of_site[fold])] for fold in range(folds)]
        return {GLOBAL: [choose_operating_point(fold, settings) for fold in by_fold]}
    without_data = [choose_operating_point([], settings)] * folds
    chosen = {site: reply.operating_points.get(model.key) for site, reply in validation.items()}
    return {site: chosen.get(site) or without_data for site in study.sites if model.belongs_to(site)}


def _overall(
    key: str, sites: list[str], bins: dict[str, SiteBins], figures: dict[str, SiteFigures]
) -> OverallAuc:
    parts = {}
    for site in sites:
        found = figures[site].models.get(key)
        if found is None or found.ranking is None:
            raise OcufedError(f"Site {site} sent score bins for the model {key}, and then no figures for it.")
        parts[site] = SitePart(bins[site].test[key], found.pooled.metrics["auc"].value, found.ranking)
    return overall_auc(parts)
