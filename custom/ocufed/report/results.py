"""A run's figures as one long table, the content of `metrics.csv`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

from ocufed.evaluation.columns import SEVERITY
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.messages import Figures, ModelFigures
from ocufed.evaluation.models import Model
from ocufed.report.answers import validations
from ocufed.report.cautions import cautions
from ocufed.report.findings.console import console_text
from ocufed.report.findings.referrals import referrals_of
from ocufed.report.recommendation import recommendations
from ocufed.report.run import ALL_SITES, FinishedRun, Run, RunOfFindings, open_run
from ocufed.report.update import update_answer
from ocufed.report.wording import NOTES, listed, model_title, number, read_as, site_title
from ocufed.study.classes import Classes
from ocufed.study.findings import COMBINED
from ocufed.study.schema import UNNAMED

COLUMNS = {
    **dict.fromkeys(["arm", "model", "site", "fold", "metric"], "str"),
    **dict.fromkeys(["value", "ci_low", "ci_high"], "float"),
    **dict.fromkeys(["n", "patients"], "Int64"),
    **dict.fromkeys(["fold_mean", "fold_sd", "error_bound"], "float"),
    **dict.fromkeys(["note", "data_note", "finding"], "str"),
}
# An interval of this width holds both guessing and a perfect model.
_USELESS_WIDTH = 0.5
Row = dict[str, object]
# Programs select rows of `metrics.csv` by their note, so these stay fixed whatever the page says.
_CSV_NOTES = NOTES | {
    Note.SMALL_GROUP: "withheld: under the site's minimum cell size, or a total would reveal such a group",
    Note.SMALL_CLASS: "withheld: a class is under the site's minimum cell size, or a total would reveal one",
    Note.TOO_TELLING: "withheld: the fit needs twice the site's minimum cell size",
    Note.COARSE_BINS: "withheld: the sites' score bins are too coarse to fix it within 0.02",
    Note.FEW_WITH_SEVERAL: "withheld: beside the figures by image, it would describe a few patients' images",
}


@dataclass(frozen=True)
class OverFolds:
    """A figure's mean and standard deviation over the folds."""

    mean: float
    sd: float
    folds: int
    """The number of folds in which the figure is defined."""


def read_results(run: str | Path) -> pd.DataFrame:
    """Return every figure of a finished run, in the columns of `metrics.csv`."""
    return results_frame(open_run(run))


def headline(run: str | Path) -> str:
    """Return a finished run's AUCs and cautions as plain text, for the console."""
    finished = open_run(run)
    if isinstance(finished, RunOfFindings):
        return console_text(finished)
    study = finished.study
    cells: dict[str, dict[str, str]] = {}
    for model in finished.models:
        found = {
            site_title(study, site): figures.models[model.key].pooled.metrics["auc"]
            for site, figures in finished.evaluation.sites.items()
            if model.key in figures.models
        }
        if (overall := finished.evaluation.overall.get(model.key)) and overall.auc.note != Note.OWN_MODELS:
            found[ALL_SITES] = overall.auc
        cells[model_title(model)] = {
            site: _short(auc, finished.evaluation.private) for site, auc in found.items()
        }
    order = [*study.sites, ALL_SITES, *(site_title(study, site) for site in study.external)]
    table = pd.DataFrame(cells).T.reindex(columns=order).dropna(axis=1, how="all").fillna("")
    mean = "" if finished.classes.positive else ", as a mean over the classes"
    noised = ", with 95% intervals that allow for the privacy noise" if finished.evaluation.private else ""
    lines = [study.data_note, f"AUC on the test images{mean}{noised}", table.to_string()]
    if "*" in table.to_string():
        lines.append("* This AUC is empty, or its interval is unreliable. The report says why.")
    if "?" in table.to_string():
        lines.append("? The noise leaves this AUC unknown: read its interval, and not its value.")
    lines.append(finished.about_folds().strip())
    for site in study.all_sites:
        for answer in validations(finished, site):
            figures = "; ".join(f"{title} {values[0]}" for title, values in answer.figures)
            lines.append(f"{answer.model and answer.model.arm} at {site}: {answer.heading}. {figures}.")
    if update := update_answer(finished):
        lines.append(" ".join([update.question, f"{update.heading}.", *update.sentences]))
    for each in recommendations(finished):
        file = f" Its file is {each.file.path}, {each.file.place}." if each.file else ""
        lines.append(f"{each.heading}.{file}")
    lines += [f"All sites: {text}." for text in finished.omissions]
    lines += [f"Caution: {text}" for text in cautions(finished)]
    return "\n".join(line for line in lines if line)


def results_frame(run: Run) -> pd.DataFrame:
    """Return the table that `metrics.csv` holds."""
    rows = [row | {"finding": _finding_name(part)} for part in run.parts for row in _finding_rows(part)]
    if isinstance(run, RunOfFindings):
        rows += [row | {"finding": COMBINED} for row in _combined_rows(run)]
    frame = pd.DataFrame(rows, columns=list(COLUMNS))
    frame["data_note"] = run.study.data_note
    return frame.astype(COLUMNS)


def _finding_name(run: FinishedRun) -> str:
    """Return the finding's name. That of a task in the short form follows from what the study says of it."""
    task = run.study.task
    if task.name != UNNAMED:
        return task.name
    if task.finding.scheme:
        return "retinopathy"
    return task.finding.column if task.finding.column != SEVERITY else run.study.disease or "diagnosis"


def _combined_rows(run: RunOfFindings) -> Iterator[Row]:
    for model in run.models:
        for tested in referrals_of(run, model):
            size = {"patients" if tested.by_patient else "n": tested.size}
            where = {"arm": model.arm, "model": model.name, "site": tested.site}
            for metric, (estimate, remark) in tested.metrics.items():
                fold = "final" if tested.of_final_model else "all"
                yield _row(fold, metric, estimate, Figures(size=None, metrics={}), remark) | size | where


def _finding_rows(run: FinishedRun) -> list[Row]:
    rows: list[Row] = []
    for model in run.models:
        for site, figures in run.evaluation.sites.items():
            if model.key in figures.models:
                where = {"arm": model.arm, "model": model.name, "site": site}
                rows += [where | row for row in _site_rows(run, site, figures.models[model.key])]
        rows += [_overall_row(run, model, *each) for each in run.over_all_sites(model).items()]
    return rows + [row for site in run.study.all_sites for row in _compared_rows(run, site)]


def over_folds(estimates: list[Estimate]) -> OverFolds | None:
    """Return the mean and SD of the folds' values, or None if fewer than two folds have one."""
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    return OverFolds(fmean(values), stdev(values), len(values)) if len(values) > 1 else None


def _short(auc: Estimate, is_noised: bool) -> str:
    """Return an AUC for the console with its mark, and under noise with its interval."""
    text, mark = "" if auc.value is None else number(auc.value), "*" if auc.note else " "
    if is_noised and auc.low is not None and auc.high is not None:
        text += f" ({auc.low:.2f} to {auc.high:.2f})"
        mark = "?" if auc.high - auc.low >= _USELESS_WIDTH or auc.low <= 0.5 <= auc.high else mark
    return text + mark


def _named(figures: Figures, classes: Classes) -> dict[str, Estimate]:
    """Return the figures by their name in `metrics.csv`, including those of each class."""
    named = dict(figures.metrics)
    for name, of_class in zip(classes.names, figures.classes, strict=False):
        named |= {f"class_accuracy:{name}": of_class.accuracy, f"class_auc:{name}": of_class.auc}
    return named


def _row(fold: str, metric: str, estimate: Estimate, figures: Figures, *remarks: str) -> Row:
    notes = [_CSV_NOTES[estimate.note]] if estimate.note else []
    return {
        "fold": fold,
        "metric": metric,
        "value": estimate.value,
        "ci_low": estimate.low,
        "ci_high": estimate.high,
        "n": figures.size.images if figures.size else None,
        "patients": figures.size.patients if figures.size else None,
        "note": "; ".join([*notes, *remarks]),
    }


def _site_rows(run: FinishedRun, site: str, figures: ModelFigures) -> Iterator[Row]:
    folds = [_named(fold, run.classes) for fold in figures.folds]
    always = {} if run.classes.positive else {"auc": ["the mean over the classes, each against the rest"]}
    whole = figures.of_folds or figures.pooled
    for metric, estimate in _named(whole, run.classes).items():
        remarks = list(always.get(metric, []))
        spread = over_folds([fold[metric] for fold in folds])
        if spread and spread.folds < len(folds):
            remarks.append(f"fold_mean and fold_sd cover {spread.folds} of {len(folds)} folds")
        if site in run.study.external and len(folds) > 1:
            how = (
                "each is ranked on its own"
                if run.evaluation.within_folds
                else "those predictions are taken together"
            )
            remarks.append(f"every fold's model scored every image, and {how}")
        row = _row("all", metric, estimate, whole, *remarks)
        yield row | ({"fold_mean": spread.mean, "fold_sd": spread.sd} if spread else {})
    for k, fold in enumerate(folds):
        for metric, estimate in fold.items():
            yield _row(str(k), metric, estimate, figures.folds[k], *always.get(metric, []))
    for metric, estimate in _named(figures.pooled, run.classes).items() if figures.of_folds else ():
        yield _row("final", metric, estimate, figures.pooled, *always.get(metric, []))


def _compared_rows(run: FinishedRun, site: str) -> Iterator[Row]:
    fold = "final" if run.tests_final(site) else "all"
    for column, found in run.compared_at(site).items():
        own = found.figures
        for metric, estimate in own.metrics.items():
            row = _row("all", metric, estimate, own, f"a column of the manifest, {read_as(found)}")
            yield row | {"arm": column, "model": column, "site": site}
        for model in run.tested_at(site):
            named = {f"kappa_with:{column}": found.models[model.key].kappa}
            for metric, (value, test, note) in run.tests_against(site, column, model).items():
                low, high = test.interval if test else (None, None)
                named[f"{metric}_minus:{column}"] = Estimate(value=value, low=low, high=high, note=note)
            for metric, estimate in named.items():
                yield _row(fold, metric, estimate, own) | {
                    "arm": model.arm,
                    "model": model.name,
                    "site": site,
                }


def _overall_row(run: FinishedRun, model: Model, metric: str, estimate: Estimate) -> Row:
    overall = run.evaluation.overall[model.key]
    sizes = [
        size for site in overall.sites if (size := run.evaluation.sites[site].models[model.key].pooled.size)
    ]
    patients, remarks = [size.patients for size in sizes], []
    if estimate.value is not None and not overall.mean_of_sites:
        remarks.append(f"the test images of {listed(overall.sites)} taken together, from summaries")
    if lacking := run.without(model):
        remarks.append(lacking)
    return _row("all", metric, estimate, Figures(size=None, metrics={}), *remarks) | {
        "arm": model.arm,
        "model": model.name,
        "site": ALL_SITES,
        "n": sum(size.images for size in sizes) or None,
        "patients": None if None in patients else sum(filter(None, patients)) or None,
        "error_bound": overall.error_bound,
    }
