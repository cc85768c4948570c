"""The report's main table: each arm's AUC at each site, over all sites, and its spread between them."""

from dataclasses import replace
from math import ceil

import numpy as np

from ocufed.evaluation.heterogeneity import heterogeneity
from ocufed.evaluation.messages import ModelFigures
from ocufed.evaluation.models import Model
from ocufed.report.results import over_folds
from ocufed.report.run import ALL_SITES, FinishedRun
from ocufed.report.table import Entry, Row, Table, estimated, missing
from ocufed.report.wording import capital, model_title, number, out_of_fold, p_value, series_title, site_title

_SHARED = "Local models at every site"
_MOST_SHARED_IN_MAIN_TABLE = 6
_NO_HETEROGENEITY = "undefined: a site's AUC is missing, or has no variance"


def auc_tables(run: FinishedRun) -> list[Table]:
    study = run.study
    series: dict[str, dict[str, Model]] = {}
    for model in run.models:
        sites = [model.owner] if model.owner else study.all_sites
        series.setdefault(series_title(model), {}).update(dict.fromkeys(sites, model))
    own = {label: _entries(run, models) for label, models in series.items()}
    shared = {
        model_title(model): _entries(run, dict.fromkeys(study.all_sites, model))
        for model in run.models
        if model.owner and run.record.sites[model.owner].releases_models and len(study.all_sites) > 1
    }
    columns = list(next(iter(own.values())))
    rows = [Row(label, list(entries.values())) for label, entries in own.items()]
    more = [Row(label, list(entries.values()), _SHARED) for label, entries in shared.items()]
    main = Table(
        "auc", "AUC of each arm at each site", ("Group", "Model"), columns, rows, _legend(run), "open"
    )
    if len(more) <= _MOST_SHARED_IN_MAIN_TABLE:
        return [replace(main, rows=rows + more)]
    return [
        main,
        replace(main, name="auc-local", title="AUC of each local model", rows=more, prominence="folded"),
    ]


def mean_over_folds(found: ModelFigures, metric: str) -> Entry:
    spread = over_folds([fold.metrics[metric] for fold in found.folds])
    if spread is None:
        return missing("undefined or withheld in all folds, or in all but one")
    note = "leaves out folds in which it is undefined or withheld" if spread.folds < len(found.folds) else ""
    data = {"": spread.mean, "SD": spread.sd, "folds": spread.folds}
    return Entry(number(spread.mean), f"SD {number(spread.sd)}", note, data)


def _entries(run: FinishedRun, models: dict[str, Model]) -> dict[str, Entry]:
    """A row, by column. `models` holds the model that stands in it at each site."""
    study = run.study

    def at(sites: tuple[str, ...]) -> dict[str, Entry]:
        entries = {}
        for site in sites:
            found = run.evaluation.sites[site].models.get(models[site].key) if site in models else None
            entries[site_title(study, site)] = estimated(found.pooled.metrics["auc"]) if found else Entry()
            if study.evaluation.folds > 1:
                entries[f"{site}, mean of folds"] = mean_over_folds(found, "auc") if found else Entry()
        return entries

    together = {capital(ALL_SITES): _overall(run, models)} if run.evaluation.overall else {}
    between = {"Between sites": _between_sites(run, models)} if len(study.sites) > 1 else {}
    return at(study.sites) | together | between | at(study.external)


def _overall(run: FinishedRun, models: dict[str, Model]) -> Entry:
    keys = {model.key for model in models.values()}
    found = run.evaluation.overall.get(keys.pop()) if len(keys) == 1 else None
    if found is None:
        return Entry()
    entry = estimated(found.auc)
    return replace(entry, data={**(entry.data or {}), "error bound": found.error_bound})


def _between_sites(run: FinishedRun, models: dict[str, Model]) -> Entry:
    aucs, variances = [], []
    for site in run.study.sites:
        key = models[site].key
        found = run.evaluation.sites[site].models.get(key)
        if found is None or key not in found.covariance:
            return missing(_NO_HETEROGENEITY)
        aucs.append(found.pooled.metrics["auc"].value)
        variances.append(found.covariance[key])
    spread = heterogeneity(np.array(aucs), np.array(variances))
    if spread is None:
        return missing(_NO_HETEROGENEITY)
    data = {"I squared": spread.i_squared, "p": spread.p}
    return Entry(f"I\N{SUPERSCRIPT TWO} {spread.i_squared:.0%}", f"p {p_value(spread.p, '= ')}", data=data)


def _legend(run: FinishedRun) -> str:
    legend = f"Test images, with 95% intervals.{out_of_fold(run.study)} A blank does not apply."
    if not run.classes.positive:
        legend += " The AUC is the mean over the classes, each against the rest."
    elif len(run.classes.names) > 2:
        legend += " The AUC is that of referable disease against the rest."
    if bounds := [
        each.error_bound for each in run.evaluation.overall.values() if each.error_bound is not None
    ]:
        legend += (
            " All sites: the training sites' test images taken together, which is not a mean of AUCs. It "
            f"comes from summaries, with an error bound of {ceil(max(bounds) * 1e4) / 1e4:.4f}: the AUC of "
            "the gathered scores cannot lie further from it."
        )
    if len(run.study.sites) > 1:
        legend += (
            " Between sites: the share of the variation between the training sites' AUCs that chance does "
            "not explain, with the p of Cochran's Q."
        )
    return legend
