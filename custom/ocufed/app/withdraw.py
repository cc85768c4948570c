"""Withdraw a patient: find them, see what will go, confirm, and print the receipt.

An id travels in forms alone, and never in an address, which the browser's history would keep.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocufed.app.chooser import typed_path
from ocufed.app.context import current, place_of
from ocufed.app.mistakes import MENDABLE, explain
from ocufed.app.preparing import Preparing
from ocufed.app.section import Section
from ocufed.app.serving import file_inside
from ocufed.stored.home import Place
from ocufed.withdrawal import task
from ocufed.withdrawal.homes import (
    receipts_folder,
    screenings_like,
    screenings_of,
    was_screened,
    withdraw_screenings,
)
from ocufed.withdrawal.plan import Plan, Request
from ocufed.withdrawal.screenings import Screened
from site_data_prep.digests import exact_digest
from site_data_prep.image_record import IMAGES_FOLDER
from site_data_prep.questions import Question, as_question
from site_data_prep.removal import UnknownPatient, patients_like
from site_data_prep.site import require_finished
from site_data_prep.spelling import as_typed

blueprint = Blueprint("withdraw", __name__, url_prefix="/withdraw")
section = Section(
    blueprint,
    "Withdraw a patient",
    "Take a patient out of the sites and the screenings, and print a receipt.",
)
_MOST_LISTED = 30


@dataclass
class _Match:
    """A patient whom a search has found."""

    places: list[str] = field(default_factory=list)
    photographs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _AtSite:
    """A withdrawal from one site: its plan, or why none can be made."""

    site: Place
    request: Request
    plan: Plan | None
    error: str = ""
    # A screening has one of these very photographs, as it has for every site that verdicts made.
    was_screened: bool = False

    def problems(self) -> list[Question]:
        return [as_question(problem) for problem in self.plan.problems] if self.plan else []

    def pictures(self) -> list[str]:
        """Return the patient's crops, as paths in the site."""
        files = self.plan.removal.files if self.plan else []
        return [f"{IMAGES_FOLDER}/{path.name}" for path in files if path.parent.name == IMAGES_FOLDER]


@dataclass(frozen=True)
class _Found:
    """All that the home has of a patient."""

    patient: str
    sites: list[_AtSite]
    screenings: list[Screened]

    @property
    def digest(self) -> str:
        """Changes with what would go, so that nothing goes that the page did not show."""
        planned = [
            (each.site.key, each.plan.removal.sources, each.request.results)
            for each in self.sites
            if each.plan
        ]
        return exact_digest(repr([planned, [(each.key, each.photographs) for each in self.screenings]]))


@blueprint.route("/", methods=["GET", "POST"])
def index() -> str:
    typed = request.form.get("typed", "").strip()
    matches, unread = _search(typed) if typed else ({}, [])
    receipts = [
        (place, number, datetime.fromtimestamp(task.receipt_file(place.path, number).stat().st_mtime, UTC))
        for place in _receipt_places()
        for number in task.receipt_numbers(place.path)
    ]
    return render_template(
        "withdraw/index.html",
        typed=typed,
        matches=sorted(matches.items(), key=lambda match: (as_typed(match[0]) != as_typed(typed), match[0])),
        most=_MOST_LISTED,
        unread=unread,
        receipts=sorted(receipts, key=lambda receipt: receipt[2], reverse=True),
    )


@blueprint.post("/patient")
def patient() -> ResponseReturnValue:
    """Show what would go. If that was shown and is confirmed, remove what is ticked."""
    form, found = request.form, _find(request.form["patient"])
    ticked = set(form.getlist("ticked"))
    sites = [each for each in found.sites if each.plan and each.site.key in ticked]
    screenings = [each for each in found.screenings if each.key in ticked]
    error = ""
    if "confirm" in form:
        if form["shown"] != found.digest:
            error = "What would go has changed, so nothing was removed. Check it again."
        elif not (sites or screenings):
            error = "Tick at least one place from which the patient is to go."
        elif "understood" not in form:
            error = "Tick this box to go on."
        else:
            kept = len(found.sites) + len(found.screenings) - len(sites) - len(screenings)
            return redirect(
                url_for(".receipts", receipt=_carry_out(sites, screenings), kept=kept or None), 303
            )
    return render_template("withdraw/patient.html", found=found, error=error), 422 if error else 200


@blueprint.get("/receipts")
def receipts() -> str:
    texts = []
    for key, _, number in (each.partition("-") for each in request.args.getlist("receipt")):
        folder = place_of(key, _receipt_places()).path
        name = task.receipt_file(folder, int(number)).name if number.isdecimal() else abort(404)
        # A receipt is added to at each attempt, and the last says how things stand.
        texts.append(file_inside(folder, name).read_text("utf-8", "replace").strip().split("\n\n"))
    kept = request.args.get("kept", 0, type=int)
    return render_template("withdraw/receipts.html", receipts=texts or abort(404), kept=kept)


def _search(typed: str) -> tuple[dict[str, _Match], list[str]]:
    """Return the patients who may be meant, by id, and why any site could not be searched."""
    home, matches, unread = current().home, defaultdict[str, _Match](_Match), []
    for site in home.sites():
        try:
            for patient, photographs in patients_like(site.path, typed).items():
                matches[patient].places.append(site.name)
                matches[patient].photographs += photographs
        except MENDABLE as error:
            unread.append(f"{site.name} was not searched. {explain(error)}")
    for screened in screenings_like(home, typed):
        matches[screened.patient].places.append(screened.day)
        matches[screened.patient].photographs += screened.photographs
    return matches, unread


def _find(patient: str) -> _Found:
    home, sites = current().home, []
    for site in home.sites():
        moved = typed_path(request.form.get(f"moved-{site.key}", ""))
        deleted = tuple(map(Path, request.form.getlist(f"deleted-{site.key}")))
        asked = Request(
            site.path, patient, results=(moved,) if moved else (), forget=deleted, is_from_a_form=True
        )
        try:
            # This refuses a site that is being prepared, where planning would first wait for it.
            require_finished(site.path)
            plan = task.plan_withdrawal(asked)
            sites.append(_AtSite(site, asked, plan, was_screened=was_screened(home, plan)))
        except UnknownPatient:
            continue
        except MENDABLE as error:
            sites.append(_AtSite(site, asked, None, explain(error)))
    return _Found(patient, sites, screenings_of(home, patient, [each.plan for each in sites if each.plan]))


def _carry_out(sites: list[_AtSite], screenings: list[Screened]) -> list[str]:
    """Withdraw the patient from these places, and return what stands for each receipt in an address."""
    receipts = []
    for each in sites:
        receipts.append(f"{each.site.key}-{task.withdraw(each.request, each.plan).number}")
        # The notes of the last `prepare` may name their files.
        current().workshop.dismiss(Preparing.key_for(str(each.site.path)))
    if screenings:
        receipts.append(f"{_screenings_place().key}-{withdraw_screenings(current().home, screenings).number}")
    return receipts


def _screenings_place() -> Place:
    return Place(receipts_folder(current().home), "Screenings")


def _receipt_places() -> list[Place]:
    return [*current().home.sites(), _screenings_place()]
