"""ROC curves."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from ocufed.report.figure import Figure
from ocufed.report.run import FinishedRun
from ocufed.report.score_curves import roc_points
from ocufed.report.section import Section
from ocufed.report.site_curves import Curve, about_panels, site_strips, unit_square


def section(run: FinishedRun) -> Section:
    legend = "Curves join exact points, one for each score bin. Markers are the operating points."
    strips = site_strips(run, "ROC curves", _draw, "chance")
    return Section("roc", "ROC curves", [Figure("roc", "ROC curves", strips, legend + about_panels(run))])


def _draw(axes: Axes, curves: Sequence[Curve]) -> None:
    unit_square(axes, "1 \N{MINUS SIGN} specificity", "Sensitivity")
    for curve in curves:
        axes.plot(*roc_points(curve.bins), **curve.line)
        metrics = curve.figures.pooled.metrics
        sensitivity, specificity = metrics["sensitivity"].value, metrics["specificity"].value
        if sensitivity is not None and specificity is not None:
            axes.plot(1 - specificity, sensitivity, **curve.style.marker, zorder=3, clip_on=False)
