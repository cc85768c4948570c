"""The page of a long work, and its buttons."""

from flask import Blueprint, abort, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from ocufed.app.context import current
from ocufed.app.workshop import Status, Work

blueprint = Blueprint("work", __name__, url_prefix="/work")


def begin(work: Work) -> ResponseReturnValue:
    """Start the work, and send the browser to its page, which leads on to the result."""
    current().workshop.start(work)
    return redirect(url_for("work.show", key=work.key()), 303)


@blueprint.get("/<key>")
def show(key: str) -> ResponseReturnValue:
    status = current().workshop.status(key)
    if status is None:
        return redirect(url_for("start.index"))
    if status.state == "done":
        return redirect(status.work.result_url())
    return render_template("work.html", status=status)


@blueprint.get("/<key>/progress")
def progress(key: str) -> ResponseReturnValue:
    status = _status(key)
    return {"state": status.state, **status.step._asdict()}


@blueprint.post("/<key>/cancel")
def cancel(key: str) -> ResponseReturnValue:
    current().workshop.cancel(key)
    return redirect(url_for(".show", key=key), 303)


@blueprint.post("/<key>/continue")
def resume(key: str) -> ResponseReturnValue:
    return begin(_status(key).work)


@blueprint.post("/<key>/dismiss")
def dismiss(key: str) -> ResponseReturnValue:
    current().workshop.dismiss(key)
    return redirect(url_for("start.index"), 303)


def _status(key: str) -> Status:
    return current().workshop.status(key) or abort(404)
