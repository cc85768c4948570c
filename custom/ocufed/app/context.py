"""What every page can ask for: the home, the kit and the long work of the running app."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flask import abort, current_app

from ocufed.app.workshop import Workshop
from ocufed.stored.home import Home, Place


@dataclass(frozen=True)
class Context:
    home: Home
    kit: Path | None
    workshop: Workshop


def current() -> Context:
    """Return the context of the app that is answering this request."""
    context: Context = current_app.extensions["ocufed"]
    return context


def place_of(key: str, places: Iterable[Place]) -> Place:
    """Return the place that has this key, or end the request with "not found"."""
    return next((place for place in places if place.key == key), None) or abort(404)
