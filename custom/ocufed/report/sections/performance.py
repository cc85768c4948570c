"""Arms by sites: the AUCs, the figures at the operating point, and the tests between models."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np

from ocufed.evaluation.comparisons import Comparison, has_primary
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.messages import ModelFigures
from ocufed.evaluation.metrics import PATIENTS, metrics_for
from ocufed.evaluation.models import Model
from ocufed.evaluation.overall import OverallAuc, heterogeneity
from ocufed.report.figure import Figure, Tree, forest
from ocufed.report.results import over_folds
from ocufed.report.run import ALL_SITES, FinishedRun
from ocufed.report.sections import Block, Section
from ocufed.report.styles import style_of
from ocufed.report.table import Entry, Row, Table, estimated, missing
from ocufed.report.wording import (
    EMPTY,
    NOTES,
    capital,
    class_titles,
    interval,
    listed,
    model_title,
    number,
    p_value,
    series_title,
    signed,
    site_title,
    title_at,
)

_SHARED = "Local models at every site"
_MOST_SHARED_IN_MAIN_TABLE = 6
_NO_HETEROGENEITY = "undefined: a site's AUC is missing, or has no variance"
_TEST_COLUMNS = ["Difference", "95% interval", "p", "Corrected interval", "Corrected p"]
_OVERLAP = (
    " Two models can differ clearly although their intervals overlap, because they were tested on the same "
    "patients."
)
_OF_TESTS = (
    "The first model's AUC minus the second's, by DeLong's paired test with patients as clusters. The "
    "corrected columns allow, by Bonferroni's method, for the number of this table's rows at that site."
)


def performance_section(run: FinishedRun) -> Section:
    """Return the tables and the forest plot of every model's figures at every site."""
    legend = f"With 95% intervals.{run.about_folds()} {_decisions(run)}"
    table = metrics_table(run, "performance", "Performance at each site", legend)
    if run.evaluation.private:
        together = [
            Row(model_title(model), [estimated(each) for each in found.values()], capital(ALL_SITES))
            for model in run.models
            if (found := run.over_all_sites(model))
        ]
        legend = f"With 95% intervals that allow for the noise. Other figures are {NOTES[Note.PRIVATE]}."
        table = replace(table, rows=[*table.rows, *together], legend=legend)
    blocks: list[Block] = [*auc_tables(run), _forest(run), table]
    if run.has_patient_figures:
        title = "Performance with the patient as the unit"
        legend = (
            "A patient is positive if any of their labelled images is, and has the highest of their scores. "
            f"The threshold is the same as for images. With 95% intervals.{run.about_folds()}"
        )
        blocks.append(metrics_table(run, PATIENTS, title, legend))
    if (folds := run.study.evaluation.folds) > 1:
        title = f"Mean and standard deviation over the {folds} folds"
        legend = "Folds share training images, so the SD describes their spread, and gives no interval."
        blocks.append(
            replace(metrics_table(run, "performance", title, legend, mean_over_folds), name="folds")
        )
    if len(run.classes.names) > 2 and not run.evaluation.private:
        blocks.append(_class_table(run, "accuracy", "Accuracy within each class"))
        blocks.append(_class_table(run, "auc", "AUC of each class against the rest"))
    return Section("performance", "Arms by sites" if len(run.models) > 1 else "Performance", blocks)


def _pooled(found: ModelFigures, metric: str) -> Entry:
    return estimated(found.pooled.metrics[metric])


def metrics_table(
    run: FinishedRun,
    name: str,
    title: str,
    legend: str,
    entry: Callable[[ModelFigures, str], Entry] = _pooled,
) -> Table:
    """Return a table of the metrics whose `section` is `name`, with a row for each site and model."""
    metrics = {key: each.title for key, each in metrics_for(run.classes).items() if each.section == name}
    if run.evaluation.private:
        metrics = {key: title for key, title in metrics.items() if key in OverallAuc.model_fields}
    rows = run.rows_by_site(lambda found: [entry(found, key) for key in metrics])
    return Table(name, title, ("Site", "Model"), list(metrics.values()), rows, legend)


def _decisions(run: FinishedRun) -> str:
    """Return the legend's sentences on what the figures at the threshold mean."""
    if not run.classes.positive:
        return "The most probable class is the model's answer."
    values = "PPV and NPV are the positive and negative predictive values at the site's own prevalence."
    if len(run.classes.names) == 2:
        return values
    return (
        "Accuracy and kappa are of the most probable grade. The other figures are of referable disease "
        f"against the rest. {values}"
    )


def _forest(run: FinishedRun) -> Figure:
    study = run.study

    def trees(site: str) -> list[Tree]:
        return [
            Tree(label, found.pooled.metrics["auc"], style_of(study, model, site))
            for label, model, found in run.titled_at(site)
        ]

    together = [
        Tree(model_title(model), run.evaluation.overall[model.key].auc, style_of(study, model))
        for model in run.models
        if model.key in run.evaluation.overall and not model.owner
        if run.evaluation.overall[model.key].auc.note != Note.OWN_MODELS
    ]
    panels = {site: trees(site) for site in study.sites} | {capital(ALL_SITES): together}
    panels |= {site_title(study, site): trees(site) for site in study.external}
    legend = "Lines are 95% intervals, dotted where unreliable."
    if len(run.models) > 1:
        legend += _OVERLAP
    legend += "".join(f" All sites: {text}." for text in run.omissions)
    strip = forest({title: rows for title, rows in panels.items() if rows}, "AUC")
    return Figure("forest", "Forest plot of the AUCs", [strip], legend)


def _class_table(run: FinishedRun, figure: str, title: str) -> Table:
    return Table(
        f"class-{figure}",
        title,
        ("Site", "Model"),
        class_titles(run.study),
        run.rows_by_site(lambda found: [estimated(getattr(each, figure)) for each in found.pooled.classes]),
        f"With 95% intervals.{run.about_folds()}",
    )


def _series(run: FinishedRun) -> dict[str, dict[str, Model]]:
    """Return the rows of the AUC table: by each row's title, its model at each site."""
    series: dict[str, dict[str, Model]] = {}
    for model in (each for each in run.models if not each.without):
        sites = [model.owner] if model.owner else run.study.all_sites
        series.setdefault(series_title(model), {}).update(dict.fromkeys(sites, model))
    return series


def has_heterogeneity(run: FinishedRun) -> bool:
    """Return whether any model has a measure of how its AUC differs between sites."""
    return len(run.study.sites) > 1 and any(_between_sites(run, each).data for each in _series(run).values())


def auc_tables(run: FinishedRun) -> list[Table]:
    """Return the table of AUCs by arm and site, and a second one if many local models were shared."""
    study, spread = run.study, has_heterogeneity(run)
    own = {label: _entries(run, models, spread) for label, models in _series(run).items()}
    shared = {
        model_title(model): _entries(run, dict.fromkeys(study.all_sites, model), spread)
        for model in run.models
        if model.owner and run.record.sites[model.owner].releases_models and len(study.all_sites) > 1
    }
    columns = list(next(iter(own.values())))
    rows = [Row(label, list(entries.values())) for label, entries in own.items()]
    more = [Row(label, list(entries.values()), _SHARED) for label, entries in shared.items()]
    main = Table(
        "auc", "AUC of each arm at each site", ("Group", "Model"), columns, rows, _legend(run, spread), "open"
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


def _entries(run: FinishedRun, models: dict[str, Model], spread: bool) -> dict[str, Entry]:
    """Return one row of the AUC table, by column. `models` holds the row's model at each site."""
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
    between = {"Between sites": _between_sites(run, models)} if spread else {}
    return at(study.sites) | together | between | at(study.external)


def _overall(run: FinishedRun, models: dict[str, Model]) -> Entry:
    model, *others = set(models.values())
    if others or not (found := run.evaluation.overall.get(model.key)):
        return Entry()
    entry = estimated(found.auc)
    note = "; ".join(filter(None, [entry.note, run.without(model)]))
    return replace(entry, note=note, data={**(entry.data or {}), "error bound": found.error_bound})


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
    note = "unreliable: near an AUC of 1, the test finds differences too readily" if spread.unreliable else ""
    return Entry(f"I\N{SUPERSCRIPT TWO} {spread.i_squared:.0%}", f"p {p_value(spread.p, '= ')}", note, data)


def _legend(run: FinishedRun, spread: bool) -> str:
    legend = f"Test images, with 95% intervals.{run.about_folds()}"
    legend += " A cell is blank where it does not apply to the model."
    if not run.classes.positive:
        legend += " The AUC is the mean over the classes, each against the rest."
    elif len(run.classes.names) > 2:
        legend += " The AUC is that of referable disease against the rest."
    given = [each for each in run.evaluation.overall.values() if each.auc.value is not None]
    if bounds := [each.error_bound for each in given if each.error_bound is not None]:
        legend += (
            " All sites: the training sites' test images taken together, which is not a mean of AUCs. It "
            f"comes from summaries, with an error bound of {ceil(max(bounds) * 1e4) / 1e4:.4f}: the AUC of "
            "the gathered scores cannot lie further from it."
        )
    if any(each.mean_of_sites for each in given):
        legend += " All sites: the mean of the sites' AUCs, weighted by images."
    if spread:
        legend += (
            " Between sites: the share of the variation between the training sites' AUCs that chance does "
            "not explain, with the p of Cochran's Q."
        )
    return legend


def comparisons_section(run: FinishedRun) -> Section:
    """Return the tables of DeLong's tests: against training alone, and all other pairs."""

    def rows(joining: bool) -> list[Row]:
        return [
            _comparison_row(run, each)
            for found in run.comparisons.values()
            for each in found
            if each.joining == joining
        ]

    title = f"{'The primary arm' if has_primary(run.study) else 'Federated models'} against training alone"
    joining = Table("joining", title, ("Site", "Models"), _TEST_COLUMNS, rows(True), _OF_TESTS)
    others = replace(joining, name="comparisons", title="Every other pair of models", rows=rows(False))
    return Section("comparisons", "Tests between arms", [joining, replace(others, prominence="folded")])


def _comparison_row(run: FinishedRun, found: Comparison) -> Row:
    notes = [NOTES[found.note]] if found.note else []
    if differences := run.start_differences(found.model.arm, found.baseline.arm):
        notes.append(
            f"these two models also differ in {listed(differences)}, so the difference in AUC may not come "
            "from the method"
        )
    difference = EMPTY if found.difference is None else signed(found.difference)
    entries = [Entry(difference, note="; ".join(notes), data={"": found.difference})]
    if test := found.test:
        entries += [
            _interval(test.interval),
            Entry(p_value(test.p), data={"": test.p, "from z": test.z}),
            _interval(test.corrected_interval),
            Entry(p_value(test.corrected_p), data={"": test.corrected_p, "for comparisons": test.family}),
        ]
    else:
        entries += [Entry(EMPTY, data={})] * (len(_TEST_COLUMNS) - 1)
    label = f"{title_at(found.model, found.site)} vs {title_at(found.baseline, found.site)}"
    return Row(label, entries, site_title(run.study, found.site))


def _interval(ends: tuple[float, float]) -> Entry:
    return Entry(interval(*ends, signed), data={"low": ends[0], "high": ends[1]})
