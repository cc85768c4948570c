"""The end of a run: statistics from the sites' summaries, then the model files."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ocufed.evaluation.at_server import empty_reply, evaluate
from ocufed.evaluation.final import final_point, fold_estimates
from ocufed.evaluation.messages import Reply, Request
from ocufed.evaluation.models import model_key
from ocufed.evaluation.private import private_evaluation, private_operating_point
from ocufed.evaluation.record import Evaluation
from ocufed.models.model_file import describe_model, save_models
from ocufed.server.exchange import Exchange
from ocufed.server.run import Run
from ocufed.study.plan import FittedModel, contributors, sigma_of
from ocufed.study.records import EVALUATION_FILE, FINAL, GLOBAL, Provenance
from ocufed.training.checkpoints import write_durably
from ocufed.updates.weighting import Arrays


def conclude(exchange: Exchange) -> None:
    run, study = exchange.run, exchange.run.study
    if run.record.finished:
        return

    evaluation = _evaluate_privately(exchange) if study.privacy.epsilon else _evaluate(exchange)
    models = {step: each for step, each in enumerate(run.plan.steps) if isinstance(each, FittedModel)}
    provenance = {
        site: {
            step: _provenance(run, evaluation, model, site)
            for step, model in models.items()
            if model.is_kept_at(study, site)
        }
        for site in run.record.remaining(study.all_sites)
    }
    # The figures of a site that is lost only now are complete.
    fewest = 0 if exchange.may_lose_sites else None
    kept = (models[step] for step in sorted(set().union(*provenance.values())))
    moments = {model.moments_key: found for model in kept if (found := _moments(run, model))}
    answers = exchange.ask("finish", run.config(provenance=provenance), study.all_sites, moments, fewest)
    run.record.traffic = {site: answer.documents["gate_log"].totals for site, answer in answers.items()}

    _write_models(run, evaluation)
    write_durably(run.folder / EVALUATION_FILE, evaluation.model_dump_json().encode())
    run.finish()


class _SiteLost(Exception):
    """The others' thresholds and ranks may rest on what it sent before."""


def _evaluate(exchange: Exchange) -> Evaluation:
    run = exchange.run

    def summaries(requests: dict[str, Request]) -> dict[str, Reply]:
        config = run.config(requests=requests, missing=list(run.record.missing))
        answers = exchange.ask_or_go_on("summarise", config, list(requests))
        if run.record.missing != config.missing:
            raise _SiteLost
        nothing = {site: empty_reply(request) for site, request in requests.items()}
        return nothing | {site: answer.documents["statistics"] for site, answer in answers.items()}

    while True:
        with suppress(_SiteLost):
            return evaluate(run.study, summaries)


def _evaluate_privately(exchange: Exchange) -> Evaluation:
    run, study = exchange.run, exchange.run.study
    sigma, keys = sigma_of(study), {arm: model_key(arm, GLOBAL) for arm in study.arms}

    def histograms(sites: Sequence[str], thresholds: dict[str, float]) -> dict[str, dict[str, np.ndarray]]:
        answers = exchange.ask("summarise", run.config(thresholds=thresholds), sites)
        counts = {site: answer.documents["histograms"].counts for site, answer in answers.items()}
        return {site: {keys[arm]: np.array(counts[site].get(arm, [])) for arm in keys} for site in counts}

    told = histograms(study.sites, {}) if study.evaluation.operating_point != "default" else {}
    points = {
        key: private_operating_point(
            [each[key] for each in told.values()], [sigma] * len(told), study.evaluation
        )
        for key in keys.values()
    }
    tested = histograms(study.all_sites, {arm: points[key].threshold for arm, key in keys.items()})
    return private_evaluation(study, tested, dict.fromkeys(tested, sigma), points)


def _provenance(run: Run, evaluation: Evaluation, model: FittedModel, site: str) -> Provenance:
    name, final = model.model_name(site), model.fold == FINAL
    if final:
        point = final_point(run.study, evaluation, model.arm, name, site)
    else:
        point = evaluation.operating_point(model.arm, name, model.fold, site)
    trained, phases = {site} if model.kind != "global" else set(), list(model.members)
    for phase in phases:
        phases += [phase.start] if phase.start else []
        sites = set(contributors(run.study, phase))
        if phase.strategy.place == "pool":
            trained |= sites
        elif not phase.at_sites and phase.kind != "public":
            trained |= {name for each in run.progress(phase).rounds for name in sites - {*each.absent}}
    names = [name for name in run.study.sites if name in trained] + run.record.init_trained_at
    source = run.study.arms[model.arm].source
    return Provenance(
        threshold=point.threshold if point else None,
        threshold_problem=point.problem if point else None,
        trained_at=source.trained_at if source else tuple(dict.fromkeys(names)),
        started_from=f"a model file with SHA-256 {source.sha256}" if source else run.record.init,
        pretrained_weights=run.record.pretrained.get(model.arm),
        estimates=tuple(fold_estimates(run.study, evaluation, model.arm, name, site)) if final else (),
    )


def _write_models(run: Run, evaluation: Evaluation) -> None:
    study, record, load, files = run.study, run.record, run.checkpoints.model_loader(), {}
    released = [site for site in record.remaining(study.sites) if record.sites[site].releases_models]
    for model in (
        each for each in run.plan.models if each.arm in study.trained_arms and each.has_file(study)
    ):
        for site in contributors(study, model.members[0])[:1] if model.kind == "global" else released:
            holder, provenance = (
                "" if model.kind == "global" else site,
                _provenance(run, evaluation, model, site),
            )
            info = describe_model(
                study, model, site, record.sites[site].preprocessing, provenance, _moments(run, model)
            )
            files[run.folder / "models" / model.arm / holder / model.file_name] = (
                partial(load, model, holder),
                info,
            )
    save_models(files)


def _moments(run: Run, model: FittedModel) -> Arrays:
    known = model.kind == "global" and run.checkpoints.has_result(model.moments_key)
    return run.checkpoints.load_result(model.moments_key) if known else {}
