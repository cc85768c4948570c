"""Forest plots: a row for each estimate, with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from ocufed.evaluation.estimates import Estimate
from ocufed.report.figure import CHARACTER, Panel, Strip, new_axes, to_panel
from ocufed.report.styles import INK, MUTED, Style

_ROW = 13
_LONGEST_LABEL = 64


@dataclass(frozen=True)
class Tree:
    label: str
    estimate: Estimate
    style: Style


def forest(by_title: Mapping[str, Sequence[Tree]], axis: str) -> Strip:
    """A panel for each title, all on one scale that ends at 1."""
    trees = [tree for rows in by_title.values() for tree in rows]
    lowest = min((tree.estimate.low for tree in trees if tree.estimate.low is not None), default=0.5)
    start = min(lowest - 0.01, 0.95)
    left = 12 + CHARACTER * max(12, *(len(_shown(tree)) for tree in trees))
    return Strip([_panel(title, rows, axis, start, left) for title, rows in by_title.items()])


def _shown(tree: Tree) -> str:
    label = tree.label
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _panel(title: str, trees: Sequence[Tree], axis: str, start: float, left: float) -> Panel:
    axes = new_axes(title, (130, _ROW * len(trees) + 4), left=left)
    beside = axes.get_yaxis_transform()
    for row, tree in enumerate(trees):
        found = tree.estimate
        axes.text(-0.04, row, _shown(tree), transform=beside, ha="right", va="center_baseline", color=INK)
        if found.value is None:
            axes.text(0.04, row, "no figure", transform=beside, va="center_baseline", color=MUTED)
            continue
        dashes = (0, (1.2, 1.4)) if found.note else "-"
        axes.plot([found.low, found.high], [row, row], color=tree.style.colour, linestyle=dashes)  # type: ignore[arg-type]
        axes.plot(found.value, row, **tree.style.marker, markersize=5, clip_on=False)
    axes.set(xlim=(start, 1), ylim=(len(trees) - 0.35, -0.65), yticks=[], xlabel=axis)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return to_panel(axes, f"{axis} with its 95% interval: {title}")
