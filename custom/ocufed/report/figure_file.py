"""A figure as one SVG file: its panels in a grid, with their keys."""

import textwrap

from ocufed.report.figure import CHARACTER, Figure
from ocufed.report.rendering import render

_LINE = 14
_SAMPLE = 30
_MARGIN = 6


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
