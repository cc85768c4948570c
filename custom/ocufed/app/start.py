"""The first page: what can be done, what is under way, and what the home holds."""

from flask import Blueprint, render_template

from ocufed.app.context import current

blueprint = Blueprint("start", __name__)


@blueprint.get("/")
def index() -> str:
    home, work = current().home, current().workshop.unfinished()
    return render_template("start.html", home=home, sites=home.sites(), models=home.models(), work=work)
