"""The server's side of the evaluation: its exchanges with the sites."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ocufed.errors import OcufedError
from ocufed.evaluation.delong import auc_estimate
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
    Thresholds,
)
from ocufed.evaluation.models import Model, models_of
from ocufed.evaluation.operating_point import OperatingPoint, choose_operating_point, global_operating_point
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
    together = {model.key: _ranked_together(study, model, bins) for model in scored}

    requests = {site: _ask_figures(site, thresholds[site], together, bins) for site in study.all_sites}
    figures = _exchange(ask, requests, SiteFigures)

    found = Evaluation(
        sites=figures,
        bins={site: reply.test for site, reply in bins.items()},
        fold_bins={site: reply.folds for site, reply in bins.items() if reply.folds},
        standing_bins={site: reply.standings for site, reply in bins.items() if reply.standings},
        operating_points=points,
        overall={},
        within_folds=True,
    )
    shared = [m for m in scored if sum(m.key in figures[site].models for site in study.sites) > 1]
    overall = {model.key: _overall(found, model, together[model.key]) for model in shared}
    if study.evaluation.folds > 1 and any(
        overall[m.key].auc.value is None for m in shared if m.kind == "global"
    ):
        # The mean is another figure than the AUC across sites, so all models get it or none does.
        overall |= {m.key: mean for m in shared if (mean := _mean_of_sites(study, found, m))}
    return found.model_copy(update={"overall": overall})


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
        return {GLOBAL: [global_operating_point(sent, settings)] * folds}
    without_data = choose_operating_point([], settings)
    chosen = {site: reply.operating_points.get(model.key) for site, reply in validation.items()}
    return {
        site: [chosen.get(site) or without_data] * folds for site in study.sites if model.belongs_to(site)
    }


def _has_fold_models(study: Study, model: Model) -> bool:
    return study.evaluation.folds > 1 and model.arm in study.trained_arms


def _ranked_together(study: Study, model: Model, bins: dict[str, SiteBins]) -> list[str]:
    """Return the training sites that rank a model's scores among each other's bins."""
    if model.kind == "personalized":
        return []  # Each site has a model of its own.
    if not _has_fold_models(study, model):
        return [site for site in study.sites if model.key in bins[site].test]
    folds = {site: bins[site].folds.get(model.key, []) for site in study.sites}
    sites = [site for site in study.sites if len(folds[site]) == study.evaluation.folds]
    inside = sum(each.images for site in sites for each in folds[site])
    outside = sum(each.images for site in study.sites if (each := bins[site].test.get(model.key)))
    return sites if inside > outside else []


def _ask_figures(
    site: str, thresholds: Thresholds, together: dict[str, list[str]], bins: dict[str, SiteBins]
) -> Request:
    """Return the request for a site's figures, with the other sites' bins among which it ranks its scores."""
    whole, by_fold = {}, {}
    for key, sites in together.items():
        if site not in sites or not (others := [bins[other] for other in sites if other != site]):
            continue
        if key in bins[site].folds:
            by_fold[key] = [list(fold) for fold in zip(*(each.folds[key] for each in others), strict=True)]
        else:
            whole[key] = [each.test[key] for each in others]
    return Request(body=AskFigures(thresholds=thresholds, other_sites=whole, other_sites_by_fold=by_fold))


def _overall(found: Evaluation, model: Model, sites: list[str]) -> OverallAuc:
    """Return a model's AUC over the sites that ranked their scores together, or a note on why it has none."""
    key = model.key
    if len(sites) < 2:
        note = Note.OWN_MODELS if model.kind == "personalized" else Note.TOO_FEW_SITES
        return OverallAuc(auc=Estimate(note=note), sites=sites)
    parts = {
        site: found.fold_parts(key, site) or list(filter(None, [found.part(key, site)])) for site in sites
    }
    if silent := [site for site in sites if not parts[site]]:
        raise OcufedError(
            f"Site {silent[0]} sent score bins for the model {key}, and then no figures for it."
        )
    return overall_auc(*(dict(zip(sites, fold, strict=True)) for fold in zip(*parts.values(), strict=True)))


def _mean_of_sites(study: Study, found: Evaluation, model: Model) -> OverallAuc | None:
    """Return the mean of the training sites' cross-validated AUCs, weighted by images, if two have one."""
    key = model.key
    rows = {}
    for site in study.sites:
        figures = found.sites[site].models.get(key)
        if figures and figures.confusion and (size := figures.pooled.size) and key in figures.covariance:
            # To judge the interval, a site that does not count its patients is taken to have pairs of eyes.
            patients_an_image = size.patients / size.images if size.patients else 0.5
            fewer = min(sum(figures.confusion[:2]), sum(figures.confusion[2:])) * patients_an_image
            rows[site] = size.images, figures.pooled.metrics["auc"].value, figures.covariance[key], fewer
    if len(rows) < 2:
        return None
    images, aucs, variances, patients = np.array(list(rows.values())).T
    weights = images / images.sum()
    value, variance = min(round(float(weights @ aucs), 12), 1.0), float(weights**2 @ variances)
    auc = auc_estimate(value, variance, max(round(patients.sum()), 1), cross_validated=True)
    return OverallAuc(auc=auc, sites=list(rows), mean_of_sites=True)
