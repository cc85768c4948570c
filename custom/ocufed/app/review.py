"""Reviewing a site's crops, with the cards and the editor of review.html. Each decision is saved at once."""

import json
from importlib.resources import files
from pathlib import Path

from flask import Blueprint, Response, abort, render_template, request, send_file
from flask.typing import ResponseReturnValue
from pydantic import TypeAdapter

from ocufed.app.context import current, place_of
from ocufed.app.mistakes import MENDABLE, explain
from ocufed.app.serving import file_inside, send_picture
from site_data_prep.review.corrections import Correction
from site_data_prep.review.page import as_rows, read_review
from site_data_prep.reviewing import can_be_reviewed, list_for_review, pending_decisions, save_decision
from site_data_prep.site import REVIEW_LIST_FILE, read_info

_SHARED = Path(str(files("site_data_prep.review")))
# As many as cards.js shows at once. The page fetches the others after it has drawn these.
_FIRST_CARDS = 60
_DECISION = TypeAdapter(tuple[str, Correction])

blueprint = Blueprint(
    "review",
    __name__,
    url_prefix="/review",
    static_folder=_SHARED / "static",
    template_folder=_SHARED / "templates",
)


@blueprint.get("/<key>/")
def cards(key: str) -> str:
    site = place_of(key, current().home.sites())
    if not can_be_reviewed(site.path):
        abort(404)
    list_for_review(site.path)
    data = read_review(site.path, _FIRST_CARDS) | {"pending": as_rows(pending_decisions(site.path))}
    return render_template("photographs/review.html", site=site, info=read_info(site.path), data=data)


@blueprint.get("/<key>/list")
def whole_list(key: str) -> Response:
    return send_file(file_inside(_folder(key), REVIEW_LIST_FILE), "application/jsonl")


@blueprint.get("/<key>/<any(images, previews):kind>/<name>")
def picture(key: str, kind: str, name: str) -> Response:
    return send_picture(_folder(key), f"{kind}/{name}")


@blueprint.get("/<key>/decisions")
def decisions(key: str) -> ResponseReturnValue:
    """What is applied and what is pending, which another tab may have changed."""
    site = _folder(key)
    return {"applied": read_review(site, 0)["corrections"], "pending": as_rows(pending_decisions(site))}


@blueprint.post("/<key>/decisions")
def decide(key: str) -> ResponseReturnValue:
    try:
        source, decision = _DECISION.validate_python(json.loads(request.form["decision"]))
    except ValueError:
        abort(400)
    try:
        save_decision(_folder(key), source, decision)
    except MENDABLE as error:
        return {"problem": explain(error)}, 409
    return {}


def _folder(key: str) -> Path:
    return place_of(key, current().home.sites()).path
