"""Screen: choose a model and the day's folder, and work through the list."""

import io
from pathlib import Path

from flask import Blueprint, Response, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import MultiDict

from ocufed.app import screened_patient
from ocufed.app.chooser import chosen_file
from ocufed.app.context import current
from ocufed.app.day_form import DayForm
from ocufed.app.mistakes import MENDABLE
from ocufed.app.paging import Page
from ocufed.app.screening import Screening
from ocufed.app.section import Section
from ocufed.errors import OcufedError
from ocufed.screenings import wording
from ocufed.screenings.folder import State, state_of
from ocufed.screenings.grading import discard_day
from ocufed.screenings.records import Day
from ocufed.screenings.store import read_day, reading
from ocufed.stored.home import DAY_FOLDER, DAY_SHEET
from site_data_prep.questions import Question

blueprint = Blueprint("screen", __name__, url_prefix="/screen")
blueprint.register_blueprint(screened_patient.blueprint)
blueprint.context_processor(lambda: {"wording": wording})
section = Section(blueprint, "Screen", "Score the day's photographs, and confirm or overrule each result.")
# The most patients whose folder is looked at before their list is shown.
_CHECKED_AT_ONCE = 100


@blueprint.get("/")
def index(form: DayForm | None = None) -> str:
    home = current().home
    with reading(home) as store:
        days = store.days()
        page = Page.asked_for(len(days), 20)
        listed = [(day, store.counts(day.number)) for day in days[page.rows]]
    form = form or _first_form(days)
    return render_template("screen/index.html", form=form, models=home.models(), days=listed, page=page)


@blueprint.post("/")
def begin() -> ResponseReturnValue:
    from ocufed.screenings.days import begin_day

    home, form = current().home, DayForm(request.form)
    try:
        model = _chosen_model()
        day = begin_day(home, model, form.settings([], {}))
    except MENDABLE as error:
        form.ask(error)
        return index(form), 422
    if model not in (each.path for each in home.models()):
        home.add_model(model)
    return _screen(day)


@blueprint.get("/<int:number>/")
def worklist(number: int) -> str:
    """A look at a large day's folder takes a while, so its page asks for that once it is shown."""
    home, status = current().home, Screening.status_of(number)
    with reading(home) as store:
        day, counts, has_verdicts = store.day(number), store.counts(number), store.has_verdicts(number)
        page = Page.asked_for(sum(each.patients for each in counts.values()))
        patients = store.worklist(number, page.rows)
    is_checked = "checked" in request.args or page.total <= _CHECKED_AT_ONCE or not day.accounted_for
    return render_template(
        "screen/worklist.html",
        day=day,
        state=state_of(home, day) if is_checked else State.FINAL,
        is_checked=is_checked,
        status=status,
        counts=counts,
        has_verdicts=has_verdicts,
        patients=patients,
        page=page,
    )


@blueprint.get("/<int:number>/grade")
def grade(number: int) -> ResponseReturnValue:
    """Go to the most urgent patient who has no verdict."""
    return redirect(screened_patient.next_to_grade(number))


@blueprint.post("/<int:number>/find")
def find(number: int) -> ResponseReturnValue:
    """Go to the patient with this id, which travels in a form so that no address holds it."""
    with reading(current().home) as store:
        found = [each for each in store.patients_with([request.form["patient"]]) if each.day == number]
    if not found:
        return redirect(url_for(".worklist", number=number, unknown=""), 303)
    return redirect(url_for(".patient.show", number=found[0].number), 303)


@blueprint.post("/<int:number>/again")
def again(number: int) -> ResponseReturnValue:
    return _screen(read_day(current().home, number))


@blueprint.get("/<int:number>/settings")
def settings(number: int, form: DayForm | None = None) -> str:
    day = read_day(current().home, number)
    return render_template("screen/settings.html", day=day, form=form or DayForm.of(day))


@blueprint.post("/<int:number>/settings")
def amend(number: int) -> ResponseReturnValue:
    from ocufed.screenings.days import amend_day

    home, form = current().home, DayForm(request.form)
    day = read_day(home, number)
    try:
        if request.form["revision"] != str(day.revision):
            form = DayForm.of(day)
            raise OcufedError("Nothing was saved: this day was changed in another window. It now stands so.")
        amend_day(home, day, form.settings(day.thresholds, day.settings.options.only_eye))
    except MENDABLE as error:
        form.ask(error)
        return settings(number, form), 422
    return _screen(day)


@blueprint.post("/<int:number>/discard")
def discard(number: int) -> ResponseReturnValue:
    discard_day(current().home, number)
    current().workshop.dismiss(Screening.key_for(str(number)))
    return redirect(url_for(".index"), 303)


@blueprint.get("/<int:number>/workbook")
def workbook(number: int) -> Response:
    from ocufed.screenings.workbook import day_workbook

    home = current().home
    name = f"screening-{read_day(home, number).begun:%Y-%m-%d}.xlsx"
    return send_file(io.BytesIO(day_workbook(home, number)), as_attachment=True, download_name=name)


def _screen(day: Day) -> ResponseReturnValue:
    Screening.start(day)
    return redirect(url_for(".worklist", number=day.number), 303)


def _first_form(days: list[Day]) -> DayForm:
    """Return the form as the last day was read, since a clinic's camera names its files alike each day."""
    home = current().home
    if not days:
        offered = {"folder": home.path / DAY_FOLDER, "labels": home.path / DAY_FOLDER / DAY_SHEET}
        return DayForm(MultiDict({name: str(path) for name, path in offered.items() if path.exists()}))
    last, options = days[0], days[0].settings.options
    model = next((each.key for each in home.models() if each.path == last.model.path), "")
    kept = {"name_pattern": options.name_pattern or "", "folders": options.folders or ""}
    return DayForm(MultiDict({"model": model, **kept}))


def _chosen_model() -> Path:
    """Return the file that was typed, or else the one that was chosen from the list."""
    typed, listed = request.form.get("model_file", "").strip(), request.form.get("model")
    known = next((each.path for each in current().home.models() if each.key == listed), None)
    try:
        return known if known and not typed else chosen_file(typed)
    except OcufedError as error:
        raise OcufedError(Question(str(error), "model")) from None
