"""A study's facts as a page to print, and as text for a terminal."""

import textwrap

from ocufed.report.ethics.facts import Facts
from ocufed.report.figure import render
from ocufed.report.wording import DISCLAIMER

_WIDTH = 100


def as_html(facts: Facts) -> str:
    """Return the page for an ethics board."""
    return render("ethics.html", facts=facts, disclaimer=DISCLAIMER)


def as_text(facts: Facts, closing: str = "") -> str:
    """Return the same facts as lines of text, with `closing` as their last paragraph."""
    lines = [facts.title, f"Digest of the study: {facts.digest}"]
    for topic in facts.topics:
        lines += ["", topic.heading.upper()]
        for row in topic.table:
            lines.append(_wrapped(f"{row.title}. {row.what}", "- "))
            lines.append(_wrapped(f"How much: {row.amount} Seen by: {row.seen_by}", "  "))
        lines += [_wrapped(point, "- ") for point in topic.points]
    return "\n".join([*lines, "", _wrapped(closing, "")])


def _wrapped(text: str, first: str) -> str:
    """Return the text in lines. The study lead wrote some of it, so no character may steer the terminal."""
    harmless = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(
        harmless,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
