"""A screened patient's page, its pictures, and what a grader does there. Its address is a mere number."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flask import Blueprint, Response, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from werkzeug.exceptions import NotFound

from ocufed.app.context import current
from ocufed.app.mistakes import MENDABLE
from ocufed.app.screening import Screening
from ocufed.app.serving import file_inside
from ocufed.screenings import grading, pictures
from ocufed.screenings.folder import file_of, original, state_of
from ocufed.screenings.records import WAITING, Day, DrawnBox, ScreenedPatient, ScreenedPhotograph, now
from ocufed.screenings.store import NotScreened, reading
from site_data_prep.questions import Question, as_question

blueprint = Blueprint("patient", __name__, url_prefix="/patient")
# It saves typing the name again, until the browser is closed.
_GRADER_COOKIE = "ocufed-grader"


@blueprint.get("/<int:number>/")
def show(number: int, problem: Question | None = None) -> str:
    status = Screening.status_of(_patient(number)[0].number)
    home, (day, patient) = current().home, _patient(number)
    with reading(home) as store:
        is_graded = store.order(day.number)
    order = list(is_graded)
    at, photographs = order.index(number), patient.said.photographs
    # After a mistake the form keeps what was typed, unless that was about another state of things.
    is_retry = request.form.get("version") == patient.version
    return render_template(
        "screen/patient.html",
        day=day,
        patient=patient,
        state=state_of(home, day),
        status=status,
        graded=sum(is_graded.values()),
        total=len(order),
        previous=order[at - 1] if at else None,
        following=next(iter(order[at + 1 :]), None),
        in_place={each.source for each in photographs if original(day, each)},
        viewable={each.source for each in photographs if _viewable(day, each)},
        marked=_typed_labels(day, patient) if is_retry else _standing_labels(patient),
        note=request.form.get("note", "") if is_retry else "",
        grader=request.form.get("grader", request.cookies.get(_GRADER_COOKIE, "")),
        history=sorted([*patient.verdicts, *patient.changes], key=lambda each: each.time, reverse=True),
        saved=_just_saved(),
        problem=problem,
        printed=now(),
    )


@blueprint.post("/<int:number>/verdict")
def verdict(number: int) -> ResponseReturnValue:
    day, patient = _patient(number)
    judgement = grading.Judgement(
        request.form["decision"], request.form.get("note", ""), _typed_labels(day, patient)
    )

    def give(grader: grading.Grader) -> str:
        following = next_to_grade(day.number, after=number)
        grading.give_verdict(current().home, grader, judgement)
        return f"{following}?saved={number}"

    return _act(number, give)


@blueprint.post("/<int:number>/eye")
def only_eye(number: int) -> ResponseReturnValue:
    def record(grader: grading.Grader) -> str:
        grading.record_only_eye(current().home, grader, request.form["eye"])
        return _decide_again(number)

    return _act(number, record)


@blueprint.post("/<int:number>/box")
def box(number: int) -> ResponseReturnValue:
    """`place` is the editor's, or empty for the automatic crop."""
    try:
        drawn = DrawnBox.model_validate_json(typed) if (typed := request.form.get("place")) else None
    except ValidationError:
        abort(400)

    def draw(grader: grading.Grader) -> str:
        by_mark = {each.mark: each.source for each in _patient(number)[1].said.photographs}
        grading.draw_box(current().home, grader, by_mark.get(request.form["mark"], ""), drawn)
        return _decide_again(number)

    return _act(number, draw)


@blueprint.get("/<int:number>/<mark>/<any(crop, whole, map):kind>")
def picture(number: int, mark: str, kind: str) -> Response:
    day, photograph, path = _photograph(number, mark)
    if kind == "map":
        from ocufed.screenings.model import map_of

        jpeg = map_of(day, path, photograph.box)
    elif kind == "crop":
        jpeg = pictures.cropped_picture(path, day.model.preprocessing, photograph.box)
    else:
        jpeg = pictures.whole_picture(path)
    return Response(jpeg, mimetype="image/jpeg")


@blueprint.get("/<int:number>/<mark>/place")
def place(number: int, mark: str) -> ResponseReturnValue:
    """What the editor needs to know of a photograph."""
    day, photograph, path = _photograph(number, mark)
    size, crop = pictures.placement_of(path, day.model.preprocessing, photograph.box)
    return {
        "size": size,
        "place": {"box": crop.box, "angle": crop.angle, "oval": crop.oval}
        if crop
        else {"box": None, "angle": 0},
        "aperture": (crop and crop.aperture) or [],
        "automatic": not photograph.box,
    }


def next_to_grade(day: int, after: int | None = None) -> str:
    """Return the address of the next patient who is scored and has no verdict, or else of the worklist."""
    with reading(current().home) as store:
        is_graded = store.order(day)
        order = list(is_graded)
        at = order.index(after) if after in is_graded else -1
        for number in [*order[at + 1 :], *order[: max(at, 0)]]:
            if not is_graded[number] and store.patient(number).said.decision != WAITING:
                return url_for("screen.patient.show", number=number)
    return url_for("screen.worklist", number=day)


def _act(number: int, act: Callable[[grading.Grader], str]) -> ResponseReturnValue:
    """Do what a grader asks, and go to the address that it returns. A refusal shows the patient again."""
    name = request.form.get("grader", "")
    try:
        address = act(grading.Grader(name, number, request.form["version"]))
    except MENDABLE as error:
        return show(number, as_question(error)), 409 if isinstance(error, grading.ChangedMeanwhile) else 422
    response = redirect(address, 303)
    response.set_cookie(_GRADER_COOKIE, name.strip(), httponly=True, samesite="Strict")
    return response


def _decide_again(number: int) -> str:
    Screening.start(_patient(number)[0])
    return url_for(".show", number=number, deciding="")


def _patient(number: int) -> tuple[Day, ScreenedPatient]:
    with reading(current().home) as store:
        patient = store.patient(number)
        return store.day(patient.day), patient


def _just_saved() -> ScreenedPatient | None:
    with suppress(NotScreened):
        return _patient(request.args.get("saved", 0, type=int))[1]
    return None


def _photograph(number: int, mark: str) -> tuple[Day, ScreenedPhotograph, Path]:
    day, patient = _patient(number)
    photograph = next((each for each in patient.said.photographs if each.mark == mark), None) or abort(404)
    return day, photograph, _viewable(day, photograph) or abort(404)


def _viewable(day: Day, photograph: ScreenedPhotograph) -> Path | None:
    """Return the file that was scored, unless it has gone, or a link leads out of the day's folder to it."""
    if not original(day, photograph):
        return file_of(current().home, day, photograph)
    with suppress(NotFound):
        return file_inside(day.settings.folder, photograph.source)
    return None


def _typed_labels(day: Day, patient: ScreenedPatient) -> dict[str, dict[str, str]]:
    """Return the form's labels, by file and then by finding."""
    return {
        each.source: {
            name: label for name in day.model.findings if (label := request.form.get(f"saw-{at}-{name}"))
        }
        for at, each in enumerate(patient.said.photographs)
    }


def _standing_labels(patient: ScreenedPatient) -> dict[str, dict[str, str]]:
    labels = patient.verdict.labels if patient.verdict else {}
    return {each.source: labels.get(each.mark, {}) for each in patient.said.photographs}
