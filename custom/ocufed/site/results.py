"""The tasks that evaluate. Each image's scores stay in the site's folder, and summaries leave."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ocufed.data.compared import read_compared
from ocufed.data.site import NO_CLASS
from ocufed.evaluation.at_site import answer
from ocufed.evaluation.scores import SiteScores
from ocufed.inference.site_page import Entry, write_site_page
from ocufed.messages import GateLog, Message, Refusal, TaskConfig
from ocufed.models.model_file import describe_model, save_models
from ocufed.site.context import Site
from ocufed.site.fitting import RECONSTRUCTIONS
from ocufed.site.gate import traffic
from ocufed.study.plan import FittedModel
from ocufed.study.records import FINAL
from ocufed.updates.weighting import Arrays
from site_data_prep.tables import read_csv, write_csv

SCORES = "scores"
PAGE = "errors.html"


def score(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """Score a global model, a model of the site's own, or the one that `config.holder` released."""
    fitted = site.fitted(config)
    keys = [phase.key for phase in fitted.members]
    members = [tensors[key] if tensors else site.checkpoints.load_result(key) for key in keys]
    if fitted.kind == "global" and fitted.is_kept_at(site.study, site.name):
        for key, weights in zip(keys, members, strict=True):
            site.checkpoints.save_result(key, weights)
    splits = ["test"] if config.holder else fitted.splits_at(site.study, site.name)
    parts = [site.data.split(fitted.fold, split).assign(split=split, site=site.name) for split in splits]
    # A small site may have no validation patient to score with a model that leaves another out.
    if fitted.fold == FINAL or not parts or (fitted.without and parts[0].empty):
        return Message()

    rows = pd.concat(parts)
    pairs = zip(fitted.members, members, strict=True)
    probabilities = np.mean([site.probabilities(phase, weights, rows) for phase, weights in pairs], 0)

    model = fitted.model_name(config.holder or site.name)
    table = rows[["split", "patient", "target"]].assign(
        arm=fitted.arm,
        model=model,
        fold=fitted.fold,
        case=rows.index,
        source=site.data.manifest["source"][rows.index],
    )
    table[[f"p_{target}" for target in range(probabilities.shape[1])]] = probabilities
    path = _scores_file(site, fitted.arm, model, fitted.fold)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_csv(path, table)
    return Message()


def release(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    if not site.releases_models:
        raise Refusal("policy", "The job asked for a local model, which the study or the policy keeps here.")
    phase = site.fitted(config).members[config.member]
    return Message(tensors={"local_model": site.checkpoints.load_result(phase.key)})


def summarise(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    data, policy = site.data, site.settings.policy
    cases = data.manifest.assign(target=data.rows["target"])[data.rows["target"] != NO_CLASS]
    tables = [_read_scores(path) for path in sorted((site.folder / SCORES).glob("*/*.csv"))]
    # An external site has none if every model stayed at its own site.
    predictions = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    if tables:
        predictions = predictions[~predictions["model"].isin([f"local:{name}" for name in config.missing])]
    settings = site.study.evaluation
    scores = SiteScores(
        cases,
        predictions.drop(columns=["source", "patient", "target"], errors="ignore"),
        [data.split_of_row(fold)[cases.index] for fold in range(0 if data.external else settings.folds)],
        [
            read_compared(data, each) if policy.allows_labels(each.column) else None
            for each in settings.compared
        ],
    )
    request = config.requests[site.name]
    reply = answer(request, site.study, site.name, scores, min_cell=policy.min_cell, columns=policy.columns)
    return Message({"statistics": reply})


def finish(
    site: Site, config: TaskConfig, tensors: dict[str, Arrays], page_may_fail: bool = False
) -> Message:
    """Write the models that stay here and the site's page, and drop the checkpoints. It can be repeated."""
    load, entries, files = site.checkpoints.model_loader(), [], {}
    for step, provenance in config.provenance[site.name].items():
        fitted = site.plan.steps[step]
        assert isinstance(fitted, FittedModel)
        prepared, moments = site.data.info.preprocessing, tensors.get(fitted.moments_key, {})
        members, info = (
            partial(load, fitted, ""),
            describe_model(site.study, fitted, site.name, prepared, provenance, moments),
        )
        # In a simulation, the run's own folder has the global models already.
        spare = site.study.keep_models != "all" and site.settings.simulation and fitted.kind == "global"
        path = site.folder / "models" / fitted.arm / f"{fitted.kind}-{fitted.file_name}"
        if fitted.has_file(site.study) and not spare and not path.exists():
            files[path] = members, info
        if fitted.fold == 0:
            table = scores_of(site, fitted.arm, fitted.model_name(site.name), fitted.fold)
            table = table[table["split"] == "test"]
            image, label = (
                table["case"].map(each) for each in (site.data.rows["path"], site.data.manifest["label"])
            )
            backbone = fitted.members[0].frozen_key
            entries.append(Entry(members, info, table.assign(image=image, label=label), backbone))
    save_models(files)
    rebuilt = sorted((site.folder / RECONSTRUCTIONS).glob("*.png"))
    try:
        if not (site.folder / PAGE).exists():
            write_site_page(site.folder / PAGE, entries, rebuilt, site=site.name)
    except Exception as error:
        # Under differential privacy, a failure that one patient's image caused must not be told.
        if not page_may_fail:
            raise
        (site.folder / PAGE).write_text(f"This page could not be made ({type(error).__name__}).")
    shutil.rmtree(site.state, ignore_errors=True)
    return Message(
        {"gate_log": GateLog(totals=traffic(site.settings.output, config.run, site.study, site.plan))}
    )


def scores_of(site: Site, arm: str, model: str, fold: int) -> pd.DataFrame:
    return _read_scores(_scores_file(site, arm, model, fold))


def _scores_file(site: Site, arm: str, model: str, fold: int) -> Path:
    return site.folder / SCORES / arm / f"{model.replace(':', '-')}-fold-{fold}.csv"


def _read_scores(path: Path) -> pd.DataFrame:
    table = read_csv(path)
    types = dict.fromkeys(["fold", "case", "target"], int) | {c: float for c in table if c.startswith("p_")}
    return table.astype(types)
