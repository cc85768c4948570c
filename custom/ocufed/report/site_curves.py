"""Figures with a panel for each site, and in it a curve for each model, drawn from score bins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from ocufed.evaluation.bins import Bins, can_join
from ocufed.evaluation.messages import ModelFigures
from ocufed.report.figure import Panel, Strip
from ocufed.report.run import FinishedRun
from ocufed.report.styles import REFERENCE, Style, arm_groups, style_of
from ocufed.report.wording import site_title, title_at

UNIT_TICKS = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True)
class Curve:
    """One model's curve in one site's panel."""

    bins: Sequence[Bins]
    """The bins of its scores: one set, or each fold's."""
    roc_bins: Sequence[Bins]
    figures: ModelFigures
    style: Style

    @property
    def joined(self) -> bool:
        return _joined(self.roc_bins, self.figures)

    @property
    def line(self) -> dict[str, Any]:
        """The arguments for Matplotlib's `plot`: a line, or dots where the bins are too few to join."""
        dots = self.style.marker | {"linewidth": 0, "markersize": 2.5}
        return self.style.line if self.joined else dots


def _joined(bins: Sequence[Bins], figures: ModelFigures) -> bool:
    auc = figures.pooled.metrics["auc"].value
    return auc is None or can_join(bins, auc)


def _has_both_outcomes(bins: Sequence[Bins]) -> bool:
    return any(any(each.positives) for each in bins) and any(any(each.negatives) for each in bins)


def site_strips(
    run: FinishedRun, what: str, draw: Callable[[Sequence[Curve], Axes], None], reference: str
) -> list[Strip]:
    """Return a strip for each group of arms, with a panel that `draw` fills for each site.

    A site that withheld its bins, or lacks a class, gets no panel. `reference` names the dotted line.
    """
    strips = []
    for arms in arm_groups(run.study):
        panels, key = [], {}
        for site in run.study.all_sites:
            curves = []
            for model, figures in run.tested_at(site).items():
                bins = run.evaluation.score_bins(model.key, site)
                if model.arm in arms and _has_both_outcomes(bins):
                    style = key[title_at(model, site)] = style_of(run.study, model, site)
                    curves.append(Curve(bins, run.evaluation.roc_bins(model.key, site), figures, style))
            if curves:
                description = f"{what} at {site} of {', '.join(arms)}"
                panels.append(Panel(site_title(run.study, site), description, partial(draw, curves)))
        if panels:
            strips.append(Strip(panels, [*key.items(), (reference, REFERENCE)]))
    return strips


def unit_square(axes: Axes, x: str, y: str) -> None:
    """Give the plot axes from 0 to 1 with these labels, and a dotted diagonal."""
    axes.plot([0, 1], [0, 1], **REFERENCE.line, linewidth=0.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=x, ylabel=y)
    labels = [f"{tick:g}" for tick in UNIT_TICKS]
    axes.set_xticks(UNIT_TICKS, labels)
    axes.set_yticks(UNIT_TICKS, labels)


def about_panels(run: FinishedRun) -> str:
    """Return the sentences that explain unjoined points and missing panels, for a legend."""
    study = run.study
    text = ""
    if not all(
        _joined(bins, found)
        for site in study.all_sites
        for model, found in run.tested_at(site).items()
        if (bins := run.evaluation.roc_bins(model.key, site))
    ):
        text += (
            " Where a site has too few score bins to draw a reliable curve, only the exact points are drawn."
        )
    drawn = [
        site
        for site in study.all_sites
        if any(_has_both_outcomes(run.evaluation.score_bins(model.key, site)) for model in run.models)
    ]
    if len(drawn) < len(study.all_sites):
        text += " A site has no panel if it tested no model, lacks a class, or has too few patients."
    return text
