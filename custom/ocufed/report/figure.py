"""The report's figures. A figure is made of small panels, each of which knows how to draw itself.

Each panel is drawn once, as an SVG of its own, with the room that Matplotlib measures for its labels. The
page's style sheet arranges the panels to suit the screen, and Matplotlib's packers arrange them in a file.
"""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from xml.etree import ElementTree

import jinja2
import matplotlib.figure
import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnchoredOffsetbox, DrawingArea, HPacker, TextArea, VPacker
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from ocufed.evaluation.estimates import Estimate
from ocufed.report.styles import INK, MUTED, RULE, Style
from ocufed.report.wording import for_xml

# Every length here is in points.
POINTS_AN_INCH = 72
_SVG = "http://www.w3.org/2000/svg"
_LOOK = {
    "figure.dpi": POINTS_AN_INCH,
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 8.5,
    "text.color": INK,
    # With a fixed place for titles, Matplotlib does not measure each plot to find one.
    "axes.titley": 1,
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
_NO_METADATA = dict.fromkeys(["Date", "Creator", "Format", "Type"])
_LINE = 13
_LABEL_LINE = 10
_MARGIN = 4
_KEY_SAMPLE, _KEY_GAP = 22, 12
_TITLE_CHARACTER = 5.5
_LABEL_CHARACTERS = 34
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocufed.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@contextmanager
def drawing() -> Iterator[None]:
    """Apply the report's Matplotlib settings, and restore the user's own afterwards."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        # Text stays text, so it is the reader's fonts that must hold the letters.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def text_width(text: str) -> float:
    """Return the width of the text's longest line in the figures' font. Call it while drawing."""
    measure = partial(text_to_path.get_text_width_height_descent, prop=FontProperties(), ismath=False)
    return max(measure(line)[0] for line in text.splitlines() or [""])


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    """What a screen reader says in place of the picture. No two panels of a page may share one."""
    draw: Callable[[Axes], None]
    size: tuple[float, float] = (126, 126)
    """The width and height of the plot, without its labels and title."""
    subtitle: str = ""

    def draw_on(self, axes: Axes) -> None:
        self.draw(axes)
        characters = int(max(self.size[0], 126) / _TITLE_CHARACTER)
        # Unlike `set_title`, an annotation gets room for its width too.
        below: Artist = axes
        for text, weight in ((self.subtitle, "normal"), (self.title, "bold")):
            if text:
                below = axes.annotate(
                    textwrap.fill(text, characters),
                    (0, 1),
                    (0, 4 if below is axes else 1),
                    xycoords=below,
                    textcoords="offset points",
                    annotation_clip=False,
                    va="bottom",
                    size=9,
                    weight=weight,
                )

    def alone(self) -> Axes:
        """Return the panel drawn on a canvas that is just as large as the plot."""
        axes = matplotlib.figure.Figure(_inches(*self.size)).add_axes((0, 0, 1, 1))
        self.draw_on(axes)
        return axes


@dataclass(frozen=True)
class _Drawn:
    """A strip's panels, drawn."""

    svgs: list[str]
    width: float
    """The width of each, with its labels."""


@dataclass(frozen=True)
class Strip:
    """Panels that share one key."""

    panels: Sequence[Panel]
    key: Sequence[tuple[str, Style]] = ()

    @cached_property
    def drawn(self) -> _Drawn:
        """Draw the panels with equal margins, so that the page shows them aligned and at one scale."""
        with drawing():
            plots = [panel.alone() for panel in self.panels]
            boxes = [(axes.get_tightbbox() or axes.bbox).padded(_MARGIN) for axes in plots]
            shared = Bbox.union(boxes)
            above = max(box.y1 - panel.size[1] for box, panel in zip(boxes, self.panels, strict=True))
            svgs = []
            for axes, panel in zip(plots, self.panels, strict=True):
                frame = Bbox([_inches(*shared.min), _inches(shared.x1, panel.size[1] + above)])
                svgs.append(_for_page(_svg(axes.figure.figure, panel.description, frame), panel.description))
        return _Drawn(svgs, round(shared.width, 1))

    @property
    def width(self) -> float:
        return self.drawn.width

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
    """The name of the figure's file, without its ending."""
    title: str
    strips: Sequence[Strip]
    legend: str = ""
    kind: str = field(default="figure", init=False)

    @property
    def paired(self) -> bool:
        """Whether its strips are several, and short enough to stand two abreast."""
        return len(self.strips) > 1 and all(len(s.panels) <= 2 and not s.wide for s in self.strips)


def _inches(x: float, y: float) -> tuple[float, float]:
    return x / POINTS_AN_INCH, y / POINTS_AN_INCH


def _svg(canvas: matplotlib.figure.Figure, name: str, frame: Bbox | None = None) -> ElementTree.Element:
    """Return the canvas, or its part within `frame`. Ids follow from `name`, and so never vary."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        canvas.savefig(text, format="svg", bbox_inches=frame, metadata=_NO_METADATA)
    return ElementTree.fromstring(for_xml(text.getvalue()))


def _for_page(root: ElementTree.Element, description: str) -> str:
    """Return an SVG's text in a form that can stand among others in the page."""
    # Matplotlib's style sheet would reach the whole page, and its groups have the same ids in every panel.
    root.remove(root[0])
    for element in root.iter():
        element.tail = None
        if element.tag == f"{{{_SVG}}}g":
            element.attrib.pop("id", None)
            element.text = None
    root.attrib |= {"stroke-linejoin": "round", "role": "img", "aria-label": description}
    # The reader's font may be a little wider than the one that was measured.
    root.attrib["overflow"] = "visible"
    return ElementTree.tostring(root, encoding="unicode")


def to_svg(figure: Figure, data_note: str) -> str:
    """Return the figure's file: each strip as a grid under its key, and the data note below them."""
    with drawing():
        width = max(
            *(strip.width * min(strip.columns, len(strip.panels)) for strip in figure.strips),
            *(_key_entry_width(strip) for strip in figure.strips),
        )
        rows: list[Artist] = []
        places: list[_Place] = []
        for strip in figure.strips:
            own, columns = [_Place(svg) for svg in strip.drawn.svgs], int(width / strip.width + 0.01)
            if strip.key:
                rows.append(_key(strip, int(width / _key_entry_width(strip))))
            rows += [_side_by_side(own[k : k + columns]) for k in range(0, len(own), columns)]
            places += own
        if note := _wrapped(data_note, width):
            rows.append(TextArea("\n".join(note), textprops={"style": "italic"}))
        canvas = matplotlib.figure.Figure()
        whole = AnchoredOffsetbox(
            "upper left", borderpad=0, child=_stacked(rows), frameon=False, bbox_to_anchor=canvas.bbox
        )
        canvas.add_artist(whole)
        canvas.set_size_inches(_inches(*whole.get_window_extent().size))
        root = _svg(canvas, figure.name)
        root.extend(place.filled(canvas.bbox.height) for place in places)
    title = ElementTree.Element(f"{{{_SVG}}}title")
    title.text = figure.title
    root.insert(0, title)
    return ElementTree.tostring(root, encoding="unicode")


class _Place(DrawingArea):
    """An empty box that keeps the place of a drawn panel while Matplotlib arranges a file."""

    def __init__(self, svg: str) -> None:
        self._panel = ElementTree.fromstring(svg)
        _, _, width, height = map(float, self._panel.attrib["viewBox"].split())
        super().__init__(width, height)

    def filled(self, file_height: float) -> ElementTree.Element:
        """Return the panel as an SVG group, moved to where the box was drawn."""
        left, bottom = self.get_offset()
        top = file_height - bottom - self.height
        group = ElementTree.Element(f"{{{_SVG}}}g", transform=f"translate({left:.2f} {top:.2f})")
        group.extend(self._panel)
        return group


def _side_by_side(boxes: Sequence[Artist], gap: float = 0) -> HPacker:
    return HPacker(children=list(boxes), sep=gap, align="top")


def _stacked(boxes: Sequence[Artist]) -> VPacker:
    return VPacker(children=list(boxes), sep=_MARGIN, align="left")


def _key(strip: Strip, columns: int) -> HPacker:
    """Return the strip's key, in so many columns at most."""
    entries = []
    for label, style in strip.key:
        sample = DrawingArea(_KEY_SAMPLE, _LABEL_LINE, 0, _LABEL_LINE / 2)
        look = style.line | (style.marker if style.shape else {})
        sample.add_artist(Line2D([0, _KEY_SAMPLE / 2, _KEY_SAMPLE], [0, 0, 0], markevery=[1], **look))
        entries.append(_side_by_side([sample, TextArea(label)], _MARGIN))
    return _side_by_side([_stacked(entries[k::columns]) for k in range(len(entries[:columns]))], _KEY_GAP)


def _wrapped(text: str, width: float) -> list[str]:
    """Return the text as lines that fit the width. Matplotlib's own wrapping breaks at spaces alone."""
    for characters in range(int(width / 4), 0, -5):
        lines = textwrap.wrap(text, characters)
        if text_width("\n".join(lines)) <= width:
            break
    return lines


def _key_entry_width(strip: Strip) -> float:
    return _KEY_SAMPLE + _MARGIN + _KEY_GAP + max((text_width(label) for label, _ in strip.key), default=0)


@dataclass(frozen=True)
class Tree:
    """One row of a forest plot."""

    label: str
    estimate: Estimate
    style: Style

    @property
    def lines(self) -> list[str]:
        """The label, broken into lines so that a long one does not shrink the plot on a phone."""
        return textwrap.wrap(
            self.label, _LABEL_CHARACTERS, max_lines=3, placeholder="\N{HORIZONTAL ELLIPSIS}"
        )

    @property
    def height(self) -> float:
        return _LINE + _LABEL_LINE * max(len(self.lines) - 1, 0)


def forest(by_title: Mapping[str, Sequence[Tree]], axis: str) -> Strip:
    """Return a forest plot with a panel for each title, all on one scale that ends at 1."""
    lows = [tree.estimate.low for trees in by_title.values() for tree in trees]
    lowest = min((low for low in lows if low is not None), default=0.5)
    start = min(lowest - 0.01, 0.95)
    panels = [
        Panel(
            title,
            f"{axis} with its 95% interval: {title}",
            partial(_draw_forest, trees=trees, axis=axis, start=start),
            size=(130, sum(tree.height for tree in trees) + _MARGIN),
        )
        for title, trees in by_title.items()
    ]
    return Strip(panels)


def _draw_forest(axes: Axes, trees: Sequence[Tree], axis: str, start: float) -> None:
    beside = axes.get_yaxis_transform()
    bottom = 0.0
    for tree in trees:
        found, row = tree.estimate, bottom + tree.height / 2
        bottom += tree.height
        axes.text(-0.04, row, "\n".join(tree.lines), transform=beside, ha="right", va="center")
        if found.value is None:
            axes.text(0.04, row, "no figure", transform=beside, va="center_baseline", color=MUTED)
            continue
        dashes = (0, (1.2, 1.4)) if found.note else "-"
        axes.plot([found.low, found.high], [row, row], color=tree.style.colour, linestyle=dashes)  # type: ignore[arg-type]
        axes.plot(found.value, row, **tree.style.marker, markersize=5, clip_on=False)
    axes.set(xlim=(start, 1), ylim=(bottom + _MARGIN / 2, -_MARGIN / 2), yticks=[], xlabel=axis)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
