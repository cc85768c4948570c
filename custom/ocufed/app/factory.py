"""Putting the app together from its frame and its sections."""

from datetime import datetime
from pathlib import Path

from flask import Flask, Response

from ocufed.app import (
    chooser,
    faults,
    learn,
    photographs,
    review,
    screen,
    start,
    studies,
    withdraw,
    work_pages,
)
from ocufed.app.context import Context
from ocufed.app.guard import Secrets, guard
from ocufed.app.paging import url_with
from ocufed.app.section import Section
from ocufed.app.thumbnails import small_picture
from ocufed.app.workshop import Workshop
from ocufed.stored.home import Home

# In the order of the navigation.
SECTIONS: list[Section] = [
    photographs.section,
    screen.section,
    learn.section,
    studies.section,
    withdraw.section,
]


class _Response(Response):
    def set_data(self, value: bytes | str) -> None:
        """Show a file's name even if it is not UTF-8."""
        super().set_data(value.encode(errors="replace") if isinstance(value, str) else value)


def create_app(home: Home, kit: Path | None, secrets: Secrets) -> Flask:
    """Return the WSGI application for a home that exists."""
    app = Flask(__package__)
    app.response_class = _Response
    app.extensions["ocufed"] = Context(home, kit and kit.resolve(), Workshop(home))
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals |= {"sections": SECTIONS, "url_with": url_with, "small_picture": small_picture}
    app.jinja_env.filters |= {"number": "{:,}".format, "counted": _counted, "moment": _moment}
    guard(app, secrets)
    for frame in (start, chooser, review, work_pages, faults):
        app.register_blueprint(frame.blueprint)
    for section in SECTIONS:
        app.register_blueprint(section.blueprint)
    return app


def _moment(time: datetime) -> str:
    """Return a time by this computer's clock, such as "3 Mar 2026, 14:05"."""
    local = time.astimezone()
    return f"{local.day} {local:%b %Y, %H:%M}"


def _counted(count: int, noun: str) -> str:
    """Return such words as "1 patient" and "1,200 patients"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
