"""The end of a run: statistics from the sites' summaries, then the model files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from ocufed.evaluation.final import fold_estimates, shipped_figures, source_of
from ocufed.evaluation.models import Model, models_of
from ocufed.evaluation.record import Evaluation, StudyEvaluation
from ocufed.messages import Message
from ocufed.models.lineage import lessons_of_study, lineages_in, mark_of
from ocufed.models.model_file import describe_model, learned_part, save_models
from ocufed.server.exchange import Exchange
from ocufed.server.run import Run
from ocufed.stored.runs import write_figures
from ocufed.study.findings import studies_of
from ocufed.study.plan import FINAL, FittedModel, Stage, contributors
from ocufed.study.records import INIT, FindingProvenance, Lesson, Provenance
from ocufed.study.schema import Study
from ocufed.updates.weighting import Arrays


def conclude(exchange: Exchange) -> None:
    """Make the figures, have each site write its models and page, and write the server's files."""
    run, study = exchange.run, exchange.run.study
    if run.record.finished:
        return

    evaluation = _evaluate(exchange)
    figures = (each.model_dump_json() for each in evaluation.findings.values())
    run.mark = mark_of(study.name, str(study.seed), *figures)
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
    fewest = 0 if run.release.may_lose_sites else None
    kept = (models[step] for step in sorted(set().union(*provenance.values())))
    moments = {model.moments_key: found for model in kept if (found := _moments(run, model))}
    config = run.config(provenance=provenance, mark=run.mark)
    answers = exchange.ask("finish", config, study.all_sites, moments, fewest)
    run.record.traffic = {site: answer.documents["gate_log"].totals for site, answer in answers.items()}

    _write_models(run, evaluation)
    write_figures(run.folder, evaluation)
    run.finish()


class _SiteLost(Exception):
    """A site stopped answering. The others' thresholds and ranks may rest on what it had sent."""


def _evaluate(exchange: Exchange) -> StudyEvaluation:
    """Return the figures. If a site is lost on the way, they are made afresh without it."""
    run = exchange.run

    def ask(sites: Sequence[str], fields: Mapping[str, object]) -> dict[str, Message]:
        config = run.config(0, missing=list(run.record.missing), **fields)
        answers = exchange.ask_or_go_on("summarise", config, sites)
        if run.record.missing != config.missing:
            raise _SiteLost
        return answers

    while True:
        with suppress(_SiteLost):
            return run.release.evaluate(run.record.labellers, ask)


def _provenance(run: Run, evaluation: StudyEvaluation, model: FittedModel, site: str) -> Provenance:
    """Return what the model's file records of its thresholds and its origin, for the site that holds it."""
    named = (model.arm, model.model_name(site))
    evaluated = next(each for each in models_of(run.study) if (each.arm, each.name) == named)
    trained = set() if model.kind == "global" else {site}
    for member in model.members:
        trained |= _shaped_by(run, member)
    findings, choosers = {}, set()
    for name, study in studies_of(run.study, run.record.labellers).items():
        if source := source_of(study, evaluated, site):
            found = _of_finding(run, study, evaluation.findings[name], source, site, model.fold)
            teachers = tuple(each for each in study.sites if each in trained)
            findings[name] = found.model_copy(update={"labelled_at": teachers})
            if found.threshold_chosen_on == "out_of_fold":
                choosers |= set(study.sites) if source.kind == "global" else {site}
    names = [name for name in run.study.sites if name in trained] + run.record.init_trained_at
    given = run.study.arms[model.arm].source
    return Provenance(
        findings=findings,
        trained_at=given.trained_at if given else tuple(dict.fromkeys(names)),
        lineage=_lineage(run, model, site, [name for name in run.study.sites if name in choosers]),
        started_from=f"a model file with SHA-256 {given.sha256}" if given else run.record.init,
        pretrained_weights=run.record.pretrained.get(model.arm),
    )


def _of_finding(
    run: Run, study: Study, evaluation: Evaluation, model: Model, site: str, fold: int
) -> FindingProvenance:
    """Return a model's threshold and figures for the one finding of `study`."""
    if model not in models_of(study):
        # It left out a site that does not label the finding, or the only one that does. Nobody tested that.
        return FindingProvenance(threshold=None, threshold_problem="no_validation")
    shipped, is_given = shipped_figures(study, evaluation, model, site), model.arm in study.given_arms
    point, choosers = shipped.point, study.sites if model.kind == "global" else [site]
    has_ids = is_given or any(run.record.sites[each].has_patient_ids for each in choosers)
    return FindingProvenance(
        threshold=point.threshold if point else None,
        threshold_problem=point.problem if point else None,
        threshold_by_patient=shipped.by_patient and has_ids,
        threshold_chosen_on=point.chosen_on if point and not is_given else None,
        estimates=tuple(fold_estimates(shipped)) if fold == FINAL else (),
    )


def _lineage(run: Run, model: FittedModel, site: str, choosers: Sequence[str]) -> tuple[Lesson, ...]:
    """Return all that the model has learned from: before this study, and in it."""
    earlier = run.record.lineages or lineages_in(run.study, run.given, run.init)
    if model.arm in run.study.given_arms:
        return earlier[model.arm]
    # A starting model that says nothing of its patients leaves a gap, which the lineage must show.
    before = (earlier[INIT] or (Lesson(sites=()),)) if run.init else ()
    return (*before, *lessons_of_study(run.study, run.mark, model, site, choosers))


def _shaped_by(run: Run, stage: Stage) -> set[str]:
    """Return the sites whose patients shaped a stage's result through a shared model, here or before."""
    earlier = _shaped_by(run, stage.start) if stage.start else set()
    sites = set(contributors(run.study, stage))
    if stage.scope == "pooled":
        return earlier | sites
    if stage.at_sites or stage.public_set:
        return earlier
    return earlier | {site for each in run.progress(stage).rounds for site in sites - set(each.absent)}


def _write_models(run: Run, evaluation: StudyEvaluation) -> None:
    """Write the global models, and the sites' own where they were released."""
    study, record, load, files = run.study, run.record, run.checkpoints.model_loader(), {}
    released = [site for site in record.remaining(study.sites) if record.sites[site].releases_models]
    for model in run.plan.models:
        if model.arm not in study.trained_arms or not model.has_file(study):
            continue
        for site in contributors(study, model.members[0])[:1] if model.kind == "global" else released:
            holder = "" if model.kind == "global" else site
            prepared, provenance = record.sites[site].preprocessing, _provenance(run, evaluation, model, site)
            info = describe_model(study, model, site, prepared, provenance, _moments(run, model))
            path = run.folder / "models" / model.arm / holder / model.file_name
            files[path] = partial(learned_part, partial(load, model, holder), study.task, info), info
    save_models(files)


def _moments(run: Run, model: FittedModel) -> Arrays:
    known = model.kind == "global" and run.checkpoints.has_result(model.moments_key)
    return run.checkpoints.load_result(model.moments_key) if known else {}
