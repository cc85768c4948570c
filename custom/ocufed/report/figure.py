"""A figure of the report: small panels, which the page lays out to suit its width, and its file in a grid."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from xml.etree import ElementTree

import jinja2
import matplotlib.figure
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ocufed.evaluation.estimates import Estimate
from ocufed.report.styles import INK, MUTED, RULE, Style

POINTS_AN_INCH = 72
# The mean width of a character of the figures' text, in points.
CHARACTER = 4.5
_SVG = "http://www.w3.org/2000/svg"
# A cell of a site's sheet can hold control characters.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LOOK = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 8.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.labelpad": 3,
    "axes.edgecolor": RULE,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef1",
    "grid.linewidth": 0.6,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2.5,
    "ytick.major.pad": 2.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "lines.scale_dashes": False,
}
ElementTree.register_namespace("", _SVG)
ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")
_ROW = 13
_LONGEST_LABEL = 64
_LINE = 14
_SAMPLE = 30
_MARGIN = 6
_EDGE = 2
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocufed.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class Panel:
    svg: str
    width: float
    height: float


@dataclass(frozen=True)
class Strip:
    """Panels that share one key."""

    panels: Sequence[Panel]
    key: Sequence[tuple[str, Style]] = ()

    @property
    def width(self) -> float:
        return max(panel.width for panel in self.panels)

    @property
    def wide(self) -> bool:
        """Whether a phone has room for only one panel."""
        return self.width > 200

    @property
    def columns(self) -> int:
        if self.wide:
            return 3 if self.width <= 250 and len(self.panels) not in (2, 4) else 2
        return 3 if len(self.panels) in (1, 2, 3, 5, 6, 9) else 4


@dataclass(frozen=True)
class Figure:
    name: str
    """The stem of its file."""
    title: str
    strips: Sequence[Strip]
    legend: str = ""
    kind: str = field(default="figure", init=False)

    @property
    def paired(self) -> bool:
        """Whether its strips are several, and short enough to stand two abreast."""
        return len(self.strips) > 1 and all(len(s.panels) <= 2 and not s.wide for s in self.strips)


@contextmanager
def drawing() -> Iterator[None]:
    """Panels are made inside this, which keeps the user's own Matplotlib settings and ours apart."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        # Text stays text, so it is the reader's fonts that must hold the letters.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_axes(
    title: str,
    size: tuple[float, float] = (126, 126),
    *,
    left: float = 38,
    bottom: float = 31,
    subtitle: str = "",
) -> Axes:
    """`size` is that of the plot, and `left` and `bottom` the margins for its labels, all in points."""
    top = 30 if subtitle else 19
    width, height = left + size[0] + 9, bottom + size[1] + top
    canvas = matplotlib.figure.Figure(figsize=(width / POINTS_AN_INCH, height / POINTS_AN_INCH))
    for text, below, weight in ((title, 12, "bold"), (subtitle, 23, "normal")):
        if text:
            needed = 1.15 * CHARACTER * len(text)
            start = max(2, min(left, width - needed))
            points = 9 * min(1, (width - 4) / needed)
            canvas.text(start / width, 1 - below / height, text, weight=weight, size=points)
    return canvas.add_axes((left / width, bottom / height, size[0] / width, size[1] / height))


def to_panel(axes: Axes, description: str) -> Panel:
    """`description` is read out in place of the picture. No two panels of a page may share one."""
    canvas, drawn = axes.get_figure(), io.StringIO()
    assert isinstance(canvas, matplotlib.figure.Figure)
    # Long numbers on the axis would push its label off the panel.
    if axes.get_ylabel() and (box := axes.yaxis.get_tightbbox()) and box.x0 < _EDGE:
        x, y, across, up = axes.get_position().bounds
        shift = (_EDGE - box.x0) / canvas.bbox.width
        axes.set_position((x + shift, y, across - shift, up))
    with matplotlib.rc_context({"svg.hashsalt": description}):
        canvas.savefig(drawn, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    width, height = (round(float(inches) * POINTS_AN_INCH, 1) for inches in canvas.get_size_inches())
    root = ElementTree.fromstring(_NOT_IN_XML.sub("", drawn.getvalue()))
    # Matplotlib's style sheet would reach the whole page, and its groups have the same ids in every panel.
    root.remove(root[0])
    for element in root.iter():
        element.tail = None
        if element.tag == f"{{{_SVG}}}g":
            element.attrib.pop("id", None)
            element.text = None
    root.attrib |= {"width": f"{width:g}", "height": f"{height:g}", "stroke-linejoin": "round"}
    root.attrib |= {"role": "img", "aria-label": description}
    return Panel(ElementTree.tostring(root, encoding="unicode"), width, height)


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
    return Strip([_forest_panel(title, rows, axis, start, left) for title, rows in by_title.items()])


def _shown(tree: Tree) -> str:
    label = tree.label
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _forest_panel(title: str, trees: Sequence[Tree], axis: str, start: float, left: float) -> Panel:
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


def to_svg(figure: Figure, data_note: str) -> str:
    width = max(strip.width * min(strip.columns, len(strip.panels)) for strip in figure.strips)
    panels, keys, notes = [], [], []
    y: float = _MARGIN
    for strip in figure.strips:
        x: float = _MARGIN
        for label, style in strip.key:
            length = _SAMPLE + 1.1 * CHARACTER * len(label) + 10
            if x > _MARGIN and x + length > width:
                x, y = _MARGIN, y + _LINE
            keys.append((x, y, label, style))
            x += length
            width = max(width, length)
        y += _LINE * bool(strip.key)
        for start in range(0, len(strip.panels), strip.columns):
            row = strip.panels[start : start + strip.columns]
            panels += [(column * strip.width, y, panel) for column, panel in enumerate(row)]
            y += max(panel.height for panel in row) + _MARGIN
    for line in textwrap.wrap(data_note, int((width - 2 * _MARGIN) / CHARACTER)):
        y += _LINE
        notes.append((_MARGIN, y - _MARGIN, line))
    return render(
        "figure.svg.j2", figure=figure, width=width, height=y, panels=panels, keys=keys, notes=notes
    )


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
