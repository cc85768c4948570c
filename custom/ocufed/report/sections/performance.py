"""Arms by sites: the AUC, its forest plot, the figures at the operating point, and those over the folds."""

from ocufed.evaluation.metrics import metrics_for
from ocufed.report.auc_tables import auc_tables, mean_over_folds
from ocufed.report.figure import Figure
from ocufed.report.forest import Tree, forest
from ocufed.report.run import ALL_SITES, FinishedRun
from ocufed.report.section import Block, Section
from ocufed.report.styles import style_of
from ocufed.report.table import Table, estimated
from ocufed.report.wording import (
    capital,
    class_title,
    model_title,
    out_of_fold,
    site_title,
)


def section(run: FinishedRun) -> Section:
    folds = run.study.evaluation.folds
    metrics = {name: m.title for name, m in metrics_for(run.classes).items() if m.section == "performance"}
    blocks: list[Block] = [*auc_tables(run), _forest(run)]
    blocks.append(
        Table(
            "performance",
            "Performance at each site",
            ("Site", "Model"),
            list(metrics.values()),
            run.rows_by_site(lambda found: [estimated(found.pooled.metrics[name]) for name in metrics]),
            f"With 95% intervals.{out_of_fold(run.study)} {_decisions(run)}",
        )
    )
    if folds > 1:
        blocks.append(
            Table(
                "folds",
                f"Mean and standard deviation over the {folds} folds",
                ("Site", "Model"),
                list(metrics.values()),
                run.rows_by_site(lambda found: [mean_over_folds(found, name) for name in metrics]),
                "Folds share training images, so the standard deviation describes their spread, and gives no "
                "interval.",
            )
        )
    if len(run.classes.names) > 2:
        blocks.append(_class_table(run, "accuracy", "Accuracy within each class"))
        blocks.append(_class_table(run, "auc", "AUC of each class against the rest"))
    return Section("performance", "Arms by sites", blocks)


def _decisions(run: FinishedRun) -> str:
    if not run.classes.positive:
        return "The most probable class is the model's answer."
    values = "PPV and NPV are the positive and negative predictive values at the site's own prevalence."
    if len(run.classes.names) == 2:
        return values
    return (
        f"Accuracy and kappa score the most probable grade; the others, referable against the rest. {values}"
    )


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


def _class_table(run: FinishedRun, figure: str, title: str) -> Table:
    return Table(
        f"class-{figure}",
        title,
        ("Site", "Model"),
        [capital(class_title(name)) for name in run.classes.names],
        run.rows_by_site(lambda found: [estimated(getattr(each, figure)) for each in found.pooled.classes]),
        f"With 95% intervals.{out_of_fold(run.study)}",
    )
