"""ROC curves; whether scores can be read as probabilities; and whether acting on them does good."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ocufed.evaluation.bins import calibration_points, net_benefit, roc_points
from ocufed.report.figure import Figure
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Section
from ocufed.report.sections.performance import metrics_table
from ocufed.report.site_curves import Curve, about_panels, site_strips, unit_square
from ocufed.report.styles import REFERENCE, RULE

_THRESHOLDS = np.linspace(0.01, 0.8, 80)


def roc_section(run: FinishedRun) -> Section:
    """Return the figure of each site's ROC curves."""
    legend = "Curves join exact points, one for each score bin. Markers are the operating points."
    if run.study.evaluation.folds > 1 and run.evaluation.within_folds:
        legend = (
            "A curve is the mean of the folds' own, where each calls the same share of its images positive. "
            "Markers are the figures at the threshold, which need not lie on it."
        )
    if any(map(run.tests_final, run.study.external)):
        legend += " At an external site, the curves are those of the final models."
    strips = site_strips(run, "ROC curves", _draw_roc, "chance")
    return Section("roc", "ROC curves", [Figure("roc", "ROC curves", strips, legend + about_panels(run))])


def _draw_roc(curves: Sequence[Curve], axes: Axes) -> None:
    unit_square(axes, "1 \N{MINUS SIGN} specificity", "Sensitivity")
    for curve in curves:
        axes.plot(*roc_points(*curve.roc_bins), **curve.line)
        metrics = curve.figures.pooled.metrics
        sensitivity, specificity = metrics["sensitivity"].value, metrics["specificity"].value
        if sensitivity is not None and specificity is not None:
            axes.plot(1 - specificity, sensitivity, **curve.style.marker, zorder=3, clip_on=False)


def calibration_section(run: FinishedRun) -> Section:
    """Return the calibration plots and their table, and the decision curves."""
    legend = (
        "With 95% intervals. A lower Brier score is better. The ideal intercept is 0: above it, scores "
        "are too low. The ideal slope is 1: below it, scores are too extreme."
    )
    table = metrics_table(run, "calibration", "Brier score, calibration intercept and slope", legend)
    blocks: list[Block] = [
        Figure(
            "calibration",
            "Calibration",
            site_strips(run, "Calibration", _draw_calibration, "perfect calibration"),
            "Each point is a group of images of about equal size. Above the diagonal, scores are too low."
            + about_panels(run),
        ),
        replace(table, prominence="folded"),
        Figure(
            "decision-curve",
            "Decision curves",
            site_strips(run, "Decision curves", _draw_decisions, "refer everyone"),
            "The net benefit of referring every image that scores at least the threshold, at the site's "
            "own prevalence. Referring nobody gives 0. Between the edges of score bins the curves are "
            "interpolated." + about_panels(run),
        ),
    ]
    return Section("calibration", "Calibration and net benefit", blocks)


def _draw_calibration(curves: Sequence[Curve], axes: Axes) -> None:
    unit_square(axes, "Mean score", "Share positive")
    for curve in curves:
        axes.plot(*calibration_points(*curve.bins), **curve.style.line, **curve.style.marker, ms=3, lw=0.9)


def _draw_decisions(curves: Sequence[Curve], axes: Axes) -> None:
    folds = curves[0].bins
    prevalence = sum(sum(bins.positives) for bins in folds) / sum(bins.images for bins in folds)
    axes.axhline(0, color=RULE, linewidth=0.6)
    axes.plot(_THRESHOLDS, prevalence - (1 - prevalence) * _THRESHOLDS / (1 - _THRESHOLDS), **REFERENCE.line)
    for curve in curves:
        edges = np.unique(np.concatenate([bins.edges[1:-1] for bins in curve.bins]))
        thresholds = _THRESHOLDS if curve.joined else edges
        benefits = [bins.images * net_benefit(bins, thresholds) for bins in curve.bins]
        axes.plot(
            thresholds, np.sum(benefits, axis=0) / sum(bins.images for bins in curve.bins), **curve.line
        )
    axes.set(xlim=(0, _THRESHOLDS[-1]), ylim=(-0.15 * prevalence, 1.05 * prevalence))
    axes.set(xlabel="Threshold probability", ylabel="Net benefit", xticks=[0, 0.2, 0.4, 0.6, 0.8])
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
