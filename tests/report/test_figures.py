"""Figures, as the page's panels and as files."""

import re
from xml.etree import ElementTree

import matplotlib
import pytest

from ocufed.evaluation.estimates import Estimate
from ocufed.report.figure import Figure, Panel, Strip, Tree, forest, to_svg
from ocufed.report.styles import REFERENCE, Style

TEXT = r"_<b>$\x$ & 5%"


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def figure(title="north", label="chance"):
    panel = Panel(title, "A line", lambda axes: axes.plot([0, 1], [0, 1]), subtitle=title)
    return Figure("line", title, [Strip([panel], [(label, REFERENCE)])])


def test_users_text_stays_text_in_titles_keys_and_notes():
    made = figure(TEXT, TEXT)
    assert texts(made.strips[0].drawn.svgs[0]).count(TEXT) == 2
    assert texts(to_svg(made, TEXT + "\x01")).count(TEXT) == 4


def test_a_file_depends_on_neither_the_run_nor_the_users_settings():
    first = to_svg(figure(), "Synthetic.")
    with matplotlib.rc_context({"font.size": 30, "svg.fonttype": "path", "savefig.bbox": "tight"}):
        assert to_svg(figure(), "Synthetic.") == first


@pytest.mark.parametrize("note", ["合成データ" * 30, "W" * 150])
def test_a_long_note_without_spaces_is_broken_into_lines(note):
    lines = [line for line in texts(to_svg(figure(), note)) if line in note]
    assert "".join(lines) == note
    # Each of these letters is over 8 points wide, and the one panel is under 200.
    assert max(map(len, lines)) < 25


def test_a_strips_panels_have_one_width_whatever_their_labels():
    def tree(label):
        return Tree(label, Estimate(value=0.8, low=0.7, high=0.9), Style("#000", ((0, 1), (1, 0))))

    strip = forest({"north": [tree("a")], "south": [tree("a"), tree("a long label " * 9)]}, "AUC")
    short, long = (ElementTree.fromstring(svg).get("width") for svg in strip.drawn.svgs)
    assert short == long
    assert 250 < strip.width < 330


def test_a_files_last_axis_keeps_its_label_under_long_titles_and_unequal_panels():
    tree = Tree("Sex: Female", Estimate(value=0.8, low=0.7, high=0.9), Style("#000", ((0, 1), (1, 0))))
    merged = Tree("Age: 40 to 49, 70 and over or other", tree.estimate, tree.style)
    rows = [[tree] * count for count in (4, 4, 2, 4, 4, 4, 2, 6)]
    rows[2][1] = merged
    title = "university-teaching-hospital-of-north-shire-{}: federated-averaging-with-personalization-long"
    strip = forest({title.format(k) + ", personalized": trees for k, trees in enumerate(rows)}, "AUC")
    root = ElementTree.fromstring(to_svg(Figure("subgroups", "AUC by subgroup", [strip]), ""))
    # Each panel is a group that has been moved to its place.
    moved = {group: re.findall(r"[\d.]+", group.get("transform")) for group in root if group.get("transform")}
    labels = [
        (float(left), float(top) + float(each.get("y")))
        for group, (left, top) in moved.items()
        for each in group.iter("{http://www.w3.org/2000/svg}text")
        if each.text == "AUC"
    ]
    assert len(set(labels)) == 8
    assert max(y for _, y in labels) < float(root.get("height").removesuffix("pt"))


def test_a_panel_is_drawn_once_for_the_page_and_the_file():
    drawn = []
    made = Figure("empty", "Empty", [Strip([Panel("north", "Nothing", drawn.append)])])
    assert "north" in texts(to_svg(made, "")) and "north" in texts(made.strips[0].drawn.svgs[0])
    assert len(drawn) == 1
