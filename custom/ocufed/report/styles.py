"""How each model is drawn. Colours are Okabe and Ito's, and each arm has a marker shape of its own too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import cos, pi, sin
from typing import Any

from ocufed.evaluation.comparisons import start_groups
from ocufed.evaluation.models import Model, models_of
from ocufed.report.table import even_parts
from ocufed.study.schema import Study

INK, MUTED, RULE = "#1c2430", "#525c6b", "#9aa3af"
Shape = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Style:
    colour: str
    shape: Shape = ()
    """The corners of the marker."""
    dashes: tuple[float, ...] = ()
    hollow: bool = False

    @property
    def fill(self) -> str:
        return "white" if self.hollow else self.colour

    @property
    def line(self) -> dict[str, Any]:
        """The line's arguments for Matplotlib's `plot`."""
        return {"color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}

    @property
    def marker(self) -> dict[str, Any]:
        """The marker's arguments for Matplotlib's `plot`."""
        corners = [*self.shape, self.shape[0]]
        return {"marker": corners, "mec": self.colour, "mfc": self.fill, "mew": 0.9}


def _polygon(corners: int, turn: float = 0.0) -> Shape:
    angles = (2 * pi * (k / corners + turn) for k in range(corners))
    return tuple((round(sin(angle), 2), round(cos(angle), 2)) for angle in angles)


_OF_ARMS = (
    Style("#000000", _polygon(4, 1 / 8)),
    Style("#E69F00", _polygon(4)),
    Style("#0072B2", _polygon(12)),
    Style("#009E73", _polygon(3)),
    Style("#CC79A7", _polygon(3, 1 / 2)),
    Style("#56B4E9", _polygon(5)),
)
# Where several sites' local models share a panel. Taken in step, the two lists give 20 different lines.
_LOCAL_COLOURS = ("#D55E00", "#332288", "#999933", "#882255", "#777777")
_LOCAL_DASHES = ((), (7, 2), (5, 1.5, 1, 1.5), (2, 1.2))
REFERENCE = Style(RULE, dashes=(1.2, 1.8))


def arm_groups(study: Study) -> list[Sequence[str]]:
    """Return the arms in groups that can share a panel.

    A group has no more arms than there are colours, and arms with the same starting weights stay together.
    """
    groups: list[Sequence[str]] = []
    for same_start in start_groups(study):
        for arms in even_parts(same_start, len(_OF_ARMS)):
            if groups and len(groups[-1]) + len(arms) <= len(_OF_ARMS):
                arms = [*groups.pop(), *arms]
            groups.append(arms)
    return groups


def style_of(study: Study, model: Model, site: str | None = None) -> Style:
    """Return how a model is drawn in the panel of `site`, where it was tested."""
    group = next(arms for arms in arm_groups(study) if model.arm in arms)
    style = _OF_ARMS[group.index(model.arm)]
    if model.owner and site in study.external:
        k = [each for each in models_of(study) if each.owner and each.arm in group].index(model)
        return replace(style, colour=_LOCAL_COLOURS[k % 5], dashes=_LOCAL_DASHES[k % 4])
    return replace(style, dashes=(3.5, 2), hollow=True) if model.kind == "personalized" else style
