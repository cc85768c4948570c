"""The tasks that evaluate. Each image's scores stay in the site's folder, and summaries leave."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ocufed.data.targets import NO_CLASS, only_targets, target_columns
from ocufed.inference.site_page import Entry, write_site_page
from ocufed.messages import GateLog, Message, Refusal, TaskConfig
from ocufed.methods.given import Given
from ocufed.models.model_file import describe_model, learned_part, save_models
from ocufed.seen.study import remember_study
from ocufed.site.context import Site
from ocufed.site.fitting import RECONSTRUCTIONS
from ocufed.site.gate import traffic
from ocufed.site.given import given_probabilities
from ocufed.stored.scores import probabilities_in, probability_columns
from ocufed.study.classes import head_sizes
from ocufed.study.plan import FINAL, FittedModel, Stage
from ocufed.study.schema import UNNAMED
from ocufed.updates.weighting import Arrays, Tensors

PAGE = "errors.html"


def score(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Score a global model, a model of the site's own, or the one that `config.holder` released."""
    fitted = site.fitted(config)
    keys = [stage.key for stage in fitted.members]
    members = [tensors[key] if tensors else site.checkpoints.load_result(key) for key in keys]
    if fitted.kind == "global" and fitted.is_kept_at(site.study, site.name):
        for key, weights in zip(keys, members, strict=True):
            site.checkpoints.save_result(key, weights)
    splits = ["test"] if config.holder else fitted.splits_at(site.study, site.name)
    # An external site tests every model on the same images. A training site has none left for a final one.
    fold = 0 if fitted.fold == FINAL and site.name in site.study.external else fitted.fold
    parts = [site.data.split(fold, split).assign(split=split, site=site.name) for split in splits]
    # A small site may have no validation patient to score with a model that leaves another out.
    if fold == FINAL or not parts or (fitted.without and parts[0].empty):
        return Message()

    rows = pd.concat(parts)
    pairs = zip(fitted.members, members, strict=True)
    probabilities = np.mean([probabilities_of(site, stage, weights, rows) for stage, weights in pairs], 0)

    model = fitted.model_name(config.holder or site.name)
    table = rows[["split", "patient", *only_targets(rows)]].assign(
        arm=fitted.arm,
        model=model,
        fold=fitted.fold,
        case=rows.index,
        source=site.data.manifest["source"][rows.index],
    )
    table[probability_columns(probabilities.shape[1])] = probabilities
    site.scores.write(fitted.arm, model, fitted.fold, table)
    return Message()


def probabilities_of(site: Site, stage: Stage, weights: Arrays, rows: pd.DataFrame) -> np.ndarray:
    """Return (images, classes), from a stage's result."""
    if rows.empty:
        return np.zeros((0, sum(head_sizes(site.study.task))))
    if isinstance(stage.method, Given) and stage.method.source:
        return given_probabilities(site, stage, stage.method.source, weights, rows)
    return site.scorer(stage).probabilities(weights, rows)


def release(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Send a model of the site's own, if both the study and the site's policy share such models."""
    if not site.releases_models:
        raise Refusal("policy", "The job asked for a local model, which the study or the policy keeps here.")
    stage = site.fitted(config).members[config.member]
    return Message(tensors={"local_model": site.checkpoints.load_result(stage.key)})


def summarise(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    return site.release.summarise(site.in_run, site.data, config)


def finish(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Write the models that stay here and the site's page, and drop the checkpoints. It can be repeated."""
    if config.mark:
        remember_study(config.mark, site.data, site.name, site.settings)
    load, entries, files, lenders = site.checkpoints.model_loader(), [], {}, {}
    for step, provenance in config.provenance[site.name].items():
        fitted = site.plan.steps[step]
        assert isinstance(fitted, FittedModel)
        prepared, moments = site.data.info.preprocessing, tensors.get(fitted.moments_key, {})
        info = describe_model(site.study, fitted, site.name, prepared, provenance, moments)
        members = partial(learned_part, partial(load, fitted, ""), site.study.task, info)
        # In a simulation, the run's own folder has the global models already.
        spare = not site.study.keeps_all_models and site.settings.simulation and fitted.kind == "global"
        path = _file_of(site, fitted)
        if site.settings.simulation and (lender := site.plan.lender_of(site.study, fitted)):
            lenders[path] = _file_of(site, lender)
        if fitted.has_file(site.study) and not spare and not path.exists():
            files[path] = members, info
        if fitted.fold == 0:
            entries.append(Entry(members, info, _test_scores(site, fitted), fitted.backbone))
    save_models(files, lenders)
    rebuilt = sorted((site.folder / RECONSTRUCTIONS).glob("*.png"))
    try:
        if not (site.folder / PAGE).exists():
            write_site_page(site.folder / PAGE, entries, rebuilt, site=site.name)
    except Exception as error:
        if site.release.tells_failures:
            raise
        (site.folder / PAGE).write_text(f"This page could not be made ({type(error).__name__}).")
    shutil.rmtree(site.state, ignore_errors=True)
    return Message(
        {"gate_log": GateLog(totals=traffic(site.settings.output, config.run, site.study, site.plan))}
    )


def _file_of(site: Site, fitted: FittedModel) -> Path:
    return site.folder / "models" / fitted.arm / f"{fitted.kind}-{fitted.file_name}"


def _test_scores(site: Site, fitted: FittedModel) -> dict[str, pd.DataFrame]:
    """Return a model's scores of the test images, for each finding that the site labels."""
    data, names = site.data, list(site.study.task.by_name)
    scores = site.scores.read(fitted.arm, fitted.model_name(site.name), fitted.fold)
    tables = {}
    for name, target in zip(names, target_columns(names), strict=True):
        if name == UNNAMED or name in data.findings:
            known = scores[(scores["split"] == "test") & (scores[target] != NO_CLASS)]
            table = probabilities_in(known, site.study.task, name)
            tables[name] = table.join(known[["source", "patient"]]).assign(
                target=known[target],
                image=known["case"].map(data.rows["path"]),
                label=known["case"].map(data.about(name).manifest["label"]),
            )
    return tables
