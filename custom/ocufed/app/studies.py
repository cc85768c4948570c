"""Studies at a hospital's kit: reading, approving and revoking them, and what they have done here.

The kit's functions need FLARE, and so Linux. They are imported only when there is a kit.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from flask import Blueprint, Response, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocufed.app.chooser import typed_path
from ocufed.app.context import current
from ocufed.app.mistakes import MENDABLE, explain
from ocufed.app.section import Section
from ocufed.app.serving import file_inside, send_download, send_page
from ocufed.errors import OcufedError
from ocufed.stored.versioned import Versioned

if TYPE_CHECKING:
    from ocufed.actions.activity import RunAtSite
    from ocufed.study.proposal import Proposal

blueprint = Blueprint("studies", __name__, url_prefix="/studies")
section = Section(blueprint, "Studies", "Read and approve a study, and see what has left the hospital.")
_NO_NAME = "Type your name, for the record."


class _Chosen(Versioned):
    """Where the job or the study file lies that a person chose to read. It is stored under its digest."""

    source: Path


@blueprint.before_request
def _without_a_kit() -> str | None:
    return None if current().kit else render_template("studies/no_kit.html")


@blueprint.get("/")
def index(errors: dict[str, str] | None = None) -> str:
    from ocufed.actions.activity import read_activity
    from ocufed.actions.approval import list_approvals
    from ocufed.report.sections.traffic import size

    return render_template(
        "studies/index.html",
        activity=read_activity(_kit()),
        approvals=list_approvals(_kit()),
        readable={path.stem for path in _records().glob("*.json")},
        errors=errors or {},
        size=size,
    )


@blueprint.post("/read")
def choose() -> ResponseReturnValue:
    from ocufed.actions.approval import review_study

    source = typed_path(request.form["study"])
    try:
        if not (source and source.exists()):
            raise OcufedError("Choose the job's folder that the study's lead has sent you.")
        proposal = _proposal(source)
        # A study that is not for this site is refused here, beside the field.
        review_study(_kit(), proposal)
    except MENDABLE as error:
        return index({"study": explain(error)}), 422
    _Chosen(source=source).write(_records() / f"{proposal.digest}.json")
    return redirect(url_for(".read", digest=proposal.digest), 303)


@blueprint.get("/<digest>")
def read(digest: str, error: str = "") -> str:
    from ocufed.actions.approval import review_study

    review = review_study(_kit(), _chosen_proposal(digest))
    return render_template("studies/study.html", review=review, digest=digest, error=error)


@blueprint.post("/<digest>/approve")
def approve(digest: str) -> ResponseReturnValue:
    from ocufed.actions.approval import approve_study

    if not request.form["by"].strip():
        return read(digest, _NO_NAME), 422
    approve_study(_kit(), _chosen_proposal(digest), request.form["by"])
    return redirect(url_for(".index"), 303)


@blueprint.post("/<digest>/revoke")
def revoke(digest: str) -> ResponseReturnValue:
    from ocufed.actions.approval import revoke_approval

    name = request.form[f"by-{digest}"]
    if not name.strip():
        return index({digest: _NO_NAME}), 422
    revoke_approval(_kit(), digest, name)
    return redirect(url_for(".index"), 303)


@blueprint.get("/runs/<run>/")
def run(run: str) -> str:
    from ocufed.report.sections.traffic import size

    known = {model.path for model in current().home.models()}
    return render_template("studies/run.html", run=_run(run), known=known, size=size)


@blueprint.get("/runs/<run>/errors.html")
def errors_page(run: str) -> Response:
    found = _run(run)
    return send_page(found.folder, found.page.name) if found.page else abort(404)


@blueprint.get("/runs/<run>/errors.csv")
def errors_table(run: str) -> Response:
    return send_download(_run(run).folder, "errors.csv")


@blueprint.post("/runs/<run>/models")
def use_model(run: str) -> ResponseReturnValue:
    found = _run(run)
    model = file_inside(found.folder, request.form["model"])
    if model not in map(Path.resolve, found.models):
        abort(404)
    current().home.add_model(model)
    return redirect(url_for(".run", run=run), 303)


def _kit() -> Path:
    return current().kit or abort(404)


def _records() -> Path:
    return current().home.folder("studies")


def _proposal(source: Path) -> "Proposal":
    from ocufed.actions.approval import read_proposal
    from ocufed.actions.options import StudyOptions

    return read_proposal(StudyOptions(source))


def _chosen_proposal(digest: str) -> "Proposal":
    """Return the study that was chosen with this digest, so that what is approved is what was read."""
    source = _Chosen.read(file_inside(_records(), f"{digest}.json")).source
    proposal = _proposal(source)
    if proposal.digest != digest:
        raise OcufedError(
            f"{source} has changed since it was chosen. Choose it again under Studies, and read it."
        )
    return proposal


def _run(run: str) -> "RunAtSite":
    from ocufed.actions.activity import read_activity

    return next((each for each in read_activity(_kit()).runs if each.run == run), None) or abort(404)
