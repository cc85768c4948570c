"""Performance within subgroups of each site's test images."""

from collections.abc import Iterator

from ocufed.evaluation.columns import column_name
from ocufed.evaluation.messages import Cell
from ocufed.evaluation.metrics import metrics_for
from ocufed.evaluation.models import Model
from ocufed.report.answers import answer_for
from ocufed.report.figure import Figure, Tree, forest
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.styles import style_of
from ocufed.report.table import Row, Table, estimated, whole
from ocufed.report.wording import cell_title, column_title, listed, site_title, title_at

_LEGEND = (
    "Test images, with 95% intervals that are not corrected for the number of subgroups: read them as "
    "exploratory. Subgroups under a site's minimum cell size are merged. A share of right "
    "answers is withheld where it would describe the few patients whom a model gets wrong."
)


def subgroups_section(run: FinishedRun) -> Section:
    """Return the forest plot and the tables of each site's subgroups."""
    sites = run.study.all_sites
    titles = [metric.title for metric in metrics_for(run.classes).values() if metric.in_subgroups]
    columns, headings = ["Images", *titles], ("Site and model", "Subgroup")
    models = {site: model for site in sites if (model := answer_for(run, site).model)}
    named = [row for site, model in models.items() for row in _rows(run, site, model)]
    every = [row for site in sites for model in run.tested_at(site) for row in _rows(run, site, model)]
    title = "Subgroups, for each site's main model"
    blocks: list[Block] = [Paragraph(text) for text in _gaps(run)]
    blocks.append(_forest(run, models))
    blocks.append(Table("subgroups", title, headings, columns, named, _LEGEND, "folded"))
    blocks.append(
        Table("subgroups-all", "Subgroups for every model", headings, columns, every, _LEGEND, "file")
    )
    return Section("subgroups", "Subgroups", blocks)


def _label(run: FinishedRun, cell: Cell) -> str:
    return f"{column_title(run.study, cell.column)}: {cell_title(run.study, cell)}"


def _forest(run: FinishedRun, models: dict[str, Model]) -> Figure:
    panels = {}
    for site, model in models.items():
        found, style = run.evaluation.sites[site], style_of(run.study, model, site)
        figures = found.models[model.key]
        trees = [
            Tree(_label(run, cell), each.metrics["auc"], style)
            for cell, each in zip(found.subgroups, figures.subgroups, strict=False)
            if each.metrics["auc"].value is not None
        ]
        if trees:
            everyone = Tree("Everyone", figures.pooled.metrics["auc"], style)
            panels[f"{site_title(run.study, site)}: {title_at(model, site)}"] = [everyone, *trees]
    legend = (
        "Each panel is of the model named above it. Lines are 95% intervals, dotted where unreliable. "
        "Subgroups without an AUC, such as a single grade, are only in the table."
    )
    return Figure("subgroups", "AUC by subgroup", [forest(panels, "AUC")] if panels else [], legend)


def _rows(run: FinishedRun, site: str, model: Model) -> Iterator[Row]:
    metrics = [name for name, metric in metrics_for(run.classes).items() if metric.in_subgroups]
    found = run.evaluation.sites[site]
    for cell, figures in zip(found.subgroups, found.models[model.key].subgroups, strict=False):
        yield Row(
            _label(run, cell),
            [
                whole(cell.size.images),
                *(estimated(figures.metrics[m]) for m in metrics),
            ],
            f"{site_title(run.study, site)}: {title_at(model, site)}",
        )


def _gaps(run: FinishedRun) -> Iterator[str]:
    """Yield a paragraph that names the subgroups which sites did not send, if there are any."""
    sent = {
        site: {cell.column for cell in run.evaluation.sites[site].subgroups}
        for site in run.record.remaining(run.study.all_sites)
    }
    lacking = []
    for column in dict.fromkeys(map(column_name, run.study.evaluation.subgroups)):
        if sites := [site for site, columns in sent.items() if column not in columns]:
            lacking.append(f"by {column} at {listed(sites)}")
    if not run.study.evaluation.subgroups and (sites := [site for site in sent if not sent[site]]):
        lacking.append(f"at {listed(sites)}")
    if lacking:
        yield (
            f"There are no subgroups {'; '.join(lacking)}. A site sends none for a column that it lacks, "
            "that its policy does not allow, or that would reveal a group under its minimum cell size."
        )
