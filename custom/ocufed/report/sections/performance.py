"""Arms by sites: the AUC, its forest plot, the figures at the operating point, and those over the folds."""

from collections.abc import Callable, Iterator

import numpy as np

from ocufed.evaluation.heterogeneity import heterogeneity
from ocufed.evaluation.messages import ModelFigures
from ocufed.evaluation.metrics import metrics_for
from ocufed.evaluation.models import Model
from ocufed.report.figure import Figure
from ocufed.report.forest import Tree, forest
from ocufed.report.results import over_folds
from ocufed.report.run import ALL_SITES, FinishedRun
from ocufed.report.section import Block, Section
from ocufed.report.styles import style_of
from ocufed.report.table import Entry, Row, Table, estimated, missing
from ocufed.report.wording import (
    capital,
    class_title,
    model_title,
    number,
    p_value,
    series_title,
    site_title,
)

_NO_HETEROGENEITY = "undefined: a site's AUC is missing, or has no variance"


def section(run: FinishedRun) -> Section:
    folds = run.study.evaluation.folds
    metrics = {name: m.title for name, m in metrics_for(run.classes).items() if m.section == "performance"}
    others = {name: title for name, title in metrics.items() if name != "auc"}
    blocks: list[Block] = [_auc_table(run), _forest(run)]
    blocks.append(
        Table(
            "metrics",
            "Performance at each site",
            ("Site", "Model"),
            list(others.values()),
            run.rows_by_site(lambda found: [estimated(found.pooled.metrics[name]) for name in others]),
            f"With 95% intervals.{_out_of_fold(run)} {_decisions(run)}",
        )
    )
    if folds > 1:
        blocks.append(
            Table(
                "folds",
                f"Mean and standard deviation over the {folds} folds",
                ("Site", "Model"),
                [title for name, title in metrics.items() if name != "average_precision"],
                run.rows_by_site(
                    lambda found: [_spread(found, name) for name in metrics if name != "average_precision"]
                ),
                "Folds share training images, so the standard deviation describes their spread, and gives no "
                "interval.",
            )
        )
    if len(run.classes.names) > 2:
        blocks.append(_class_table(run, "accuracy", "Accuracy within each class"))
        blocks.append(_class_table(run, "auc", "AUC of each class against the rest"))
    return Section("performance", "Arms by sites", blocks)


def _out_of_fold(run: FinishedRun) -> str:
    if run.study.evaluation.folds == 1:
        return ""
    external = " At an external site, the predictions of every fold's model are taken together."
    return " Out-of-fold predictions are pooled." + external * bool(run.study.external)


def _decisions(run: FinishedRun) -> str:
    if not run.classes.positive:
        return "The most probable class is the model's answer."
    values = "PPV and NPV are the positive and negative predictive values at the site's own prevalence."
    if len(run.classes.names) == 2:
        return values
    return (
        f"Accuracy and kappa score the most probable grade; the others, referable against the rest. {values}"
    )


def _auc_table(run: FinishedRun) -> Table:
    study, overall = run.study, run.evaluation.overall
    columns: dict[str, Callable[[dict[str, Model]], Entry]] = {}

    def at(site: str) -> Callable[[dict[str, Model]], Entry]:
        found = run.tested_at(site, guests=True)
        return lambda row: (
            estimated(found[row[site]].pooled.metrics["auc"]) if row.get(site) in found else Entry()
        )

    columns |= {site: at(site) for site in study.sites}
    if overall:
        columns[capital(ALL_SITES)] = lambda row: _overall(run, row)
    if len(study.sites) > 1:
        columns["Between sites"] = lambda row: _between_sites(run, row)
    columns |= {site_title(study, site): at(site) for site in study.external}

    legend = f"Test images, with 95% intervals.{_out_of_fold(run)}"
    if not run.classes.positive:
        legend += " The AUC is the mean over the classes, each against the rest."
    elif len(run.classes.names) > 2:
        legend += " The AUC is that of referable disease against the rest."
    if bounds := [each.error_bound for each in overall.values() if each.error_bound is not None]:
        legend += (
            " All sites: the training sites' test images taken together, which is not a mean of AUCs. It comes "
            f"from summaries, and is certain to lie within {np.ceil(max(bounds) * 1e4) / 1e4:.4f} of the AUC of "
            "the gathered scores."
        )
    if len(study.sites) > 1:
        legend += (
            " Between sites: the share of the variation between the training sites' AUCs that chance does not "
            "explain (I\N{SUPERSCRIPT TWO}), with the p of Cochran's Q."
        )
    rows = [
        Row(label, [entry(models) for entry in columns.values()], group)
        for group, label, models in _series(run)
    ]
    return Table(
        "auc", "AUC of each arm at each site", ("Group", "Model"), list(columns), rows, legend, "open"
    )


def _series(run: FinishedRun) -> Iterator[tuple[str, str, dict[str, Model]]]:
    """Each row's group and label, and the model that stands in it at each site."""
    own: dict[str, dict[str, Model]] = {}
    for model in run.models:
        sites = [model.owner] if model.owner else run.study.all_sites
        own.setdefault(series_title(model), {}).update(dict.fromkeys(sites, model))
    yield from (("", label, models) for label, models in own.items())
    for model in run.models:
        if model.owner and run.record.sites[model.owner].releases_models and len(run.study.all_sites) > 1:
            yield "Local models at every site", model_title(model), dict.fromkeys(run.study.all_sites, model)


def _overall(run: FinishedRun, row: dict[str, Model]) -> Entry:
    keys = {model.key for model in row.values()}
    found = run.evaluation.overall.get(keys.pop()) if len(keys) == 1 else None
    if found is None:
        return Entry()
    entry = estimated(found.auc)
    return Entry(
        entry.text, entry.detail, entry.note, {**(entry.data or {}), "error bound": found.error_bound}
    )


def _between_sites(run: FinishedRun, row: dict[str, Model]) -> Entry:
    aucs, variances = [], []
    for site in run.study.sites:
        key = row[site].key
        found = run.evaluation.sites[site].models.get(key)
        if found is None or key not in found.covariance:
            return missing(_NO_HETEROGENEITY)
        aucs.append(found.pooled.metrics["auc"].value)
        variances.append(found.covariance[key])
    spread = heterogeneity(np.array(aucs), np.array(variances))
    if spread is None:
        return missing(_NO_HETEROGENEITY)
    data = {"I squared": spread.i_squared, "p": spread.p}
    return Entry(f"{spread.i_squared:.0%}", f"p {p_value(spread.p, '= ')}", data=data)


def _forest(run: FinishedRun) -> Figure:
    study = run.study

    def trees(site: str) -> list[Tree]:
        return [
            Tree(label, found.pooled.metrics["auc"], style_of(study, model))
            for label, model, found in run.titled_at(site)
        ]

    together = [
        Tree(model_title(model), run.evaluation.overall[model.key].auc, style_of(study, model))
        for model in run.models
        if model.key in run.evaluation.overall and not model.owner
    ]
    panels = {site: trees(site) for site in study.sites} | {capital(ALL_SITES): together}
    panels |= {site_title(study, site): trees(site) for site in study.external}
    return Figure(
        "forest",
        "Forest plot of the AUCs",
        [forest({title: rows for title, rows in panels.items() if rows}, "AUC")],
        "Lines are 95% intervals, dotted where unreliable. Two models can differ clearly although their "
        "intervals overlap, because they were tested on the same patients.",
    )


def _spread(found: ModelFigures, metric: str) -> Entry:
    spread = over_folds([fold.metrics[metric] for fold in found.folds])
    if spread is None:
        return missing("undefined or withheld in all folds, or in all but one")
    note = "leaves out folds in which it is undefined or withheld" if spread.folds < len(found.folds) else ""
    data = {"mean": spread.mean, "SD": spread.sd, "folds": spread.folds}
    return Entry(number(spread.mean), f"SD {number(spread.sd)}", note, data)


def _class_table(run: FinishedRun, figure: str, title: str) -> Table:
    return Table(
        f"class-{figure}",
        title,
        ("Site", "Model"),
        [capital(class_title(name)) for name in run.classes.names],
        run.rows_by_site(lambda found: [estimated(getattr(each, figure)) for each in found.pooled.classes]),
        f"With 95% intervals.{_out_of_fold(run)}",
    )
