"""One of the app's jobs, as the navigation and the first page show it."""

from dataclasses import dataclass

from flask import Blueprint


@dataclass(frozen=True)
class Section:
    """A blueprint whose view `index` is its first page."""

    blueprint: Blueprint
    title: str
    # One sentence on what a person does there.
    purpose: str
