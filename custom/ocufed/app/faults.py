"""The page for a request that went wrong."""

from flask import Blueprint, render_template
from werkzeug.exceptions import HTTPException, NotFound

from ocufed.app.mistakes import MENDABLE, explain
from ocufed.screenings.store import NotScreened

blueprint = Blueprint("faults", __name__)


@blueprint.app_errorhandler(Exception)
def show(error: Exception) -> tuple[str, int]:
    """Answer every error, so that Flask logs no address and no message."""
    if isinstance(error, NotFound | NotScreened):
        title, text, status = "This is not here", "It may have been moved, withdrawn or deleted.", 404
    elif isinstance(error, HTTPException):
        title, text, status = error.name, "Nothing was changed. Go back, and try again.", error.code or 400
    else:
        title, text, status = "That did not work", explain(error), 422 if isinstance(error, MENDABLE) else 500
    return render_template("fault.html", title=title, text=text), status
