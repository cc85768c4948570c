"""Learn from use: agreement, drift, and validating or adapting a model on its verdicts."""

from typing import get_args

from flask import Blueprint, Response, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocufed.actions.learning import Action, Learned, learn_from_verdicts, learned_from
from ocufed.app.context import current
from ocufed.app.section import Section
from ocufed.app.serving import send_page
from ocufed.app.work_pages import begin
from ocufed.app.workshop import Work
from ocufed.screenings import wording
from ocufed.screenings.experience import experience_with, used_models
from ocufed.stored.home import Home, Place
from site_data_prep.progress import Progress

blueprint = Blueprint("learn", __name__, url_prefix="/learn")
section = Section(
    blueprint,
    "Learn from use",
    "See how often graders agree with the model, and validate or adapt it on their verdicts.",
)
_TITLES = {
    "site": "Making a site of the verdicts",
    "validate": "Validating the model on the verdicts",
    "adapt": "Adapting the model to the verdicts",
}


class Learning(Work):
    """One `learn_from_verdicts`."""

    kind = "learn"

    identity: str
    action: Action

    def subject(self) -> str:
        return self.identity

    def title(self) -> str:
        return _TITLES[self.action]

    def run(self, home: Home, progress: Progress) -> None:
        learn_from_verdicts(home, self.identity, self.action, progress)

    def result_url(self) -> str:
        done = (each for each in learned_from(current().home, self.identity) if each.action == self.action)
        latest = next(done, None) or abort(404)
        return url_for("learn.result", identity=self.identity, key=latest.key)


@blueprint.get("/")
def index() -> str:
    home = current().home
    models = used_models(home)
    if not models:
        return render_template("learn/empty.html")
    experience = experience_with(home, request.args.get("model", models[0].identity))
    status = current().workshop.status(Learning.key_for(experience.model.identity))
    return render_template(
        "learn/index.html",
        models=models,
        experience=experience,
        results=learned_from(home, experience.model.identity),
        status=status if status and status.state != "done" else None,
        wording=wording,
    )


@blueprint.post("/<identity>")
def act(identity: str) -> ResponseReturnValue:
    if request.form["action"] not in get_args(Action):
        abort(400)
    return begin(Learning.model_validate({"identity": identity, "action": request.form["action"]}))


@blueprint.get("/<identity>/<key>/")
def result(identity: str, key: str) -> str:
    learned = _learned(identity, key)
    model = next((each for each in used_models(current().home) if each.identity == identity), None)
    site = Place(learned.site, learned.site.name)
    return render_template("learn/result.html", learned=learned, model=model or abort(404), site=site)


@blueprint.get("/<identity>/<key>/report")
def report(identity: str, key: str) -> Response:
    page = _learned(identity, key).report or abort(404)
    return send_page(page.parent, page.name)


def _learned(identity: str, key: str) -> Learned:
    return next((each for each in learned_from(current().home, identity) if each.key == key), None) or abort(
        404
    )
