"""Add photographs: choose a folder and a sheet, check how they are read, crop, and see the site."""

import re
from pathlib import Path

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocufed.app.chooser import chosen_file, chosen_folder, typed_path
from ocufed.app.context import current, place_of
from ocufed.app.mistakes import MENDABLE, explain
from ocufed.app.paging import Page
from ocufed.app.preparing import Preparing, discard_draft, draft_of, drafts, keep_draft
from ocufed.app.section import Section
from ocufed.app.sheet_form import SheetForm, amended
from ocufed.app.work_pages import begin
from ocufed.errors import OcufedError
from site_data_prep.options import Options
from site_data_prep.questions import as_question
from site_data_prep.reviewing import can_be_reviewed, pending_decisions
from site_data_prep.site import (
    EXCLUDED_FILE,
    INFO_FILE,
    MANIFEST_FILE,
    UNFINISHED_FILE,
    SiteInfo,
    read_info,
    require_finished,
)
from site_data_prep.tables import read_csv

blueprint = Blueprint("photographs", __name__, url_prefix="/photographs")
section = Section(
    blueprint,
    "Add photographs",
    "Turn a folder of photographs and a sheet into a site, and review the crops.",
)
_SITE_NAME = re.compile(r"\w([\w .-]{0,46}\w)?")


@blueprint.get("/")
def index(error: str = "") -> str:
    home = current().home
    sites = [(site, _finished_info(site.path), len(_pending(site.path))) for site in home.sites()]
    known = {site.key for site, *_ in sites}
    begun = [draft.place for draft in drafts(home) if draft.place.key not in known]
    return render_template("photographs/index.html", sites=sites, begun=begun, error=error)


@blueprint.post("/existing")
def add_existing() -> ResponseReturnValue:
    try:
        folder = chosen_folder(request.form["folder"])
        if not _finished_info(folder):
            raise OcufedError("This folder holds no finished site. A site has a file site.json.")
    except MENDABLE as error:
        return index(explain(error)), 422
    return redirect(url_for(".site", key=current().home.add_site(folder).key), 303)


@blueprint.get("/new")
def new() -> str:
    return render_template("photographs/new.html", errors={})


@blueprint.post("/new")
def create() -> ResponseReturnValue:
    home, form, errors = current().home, request.form, {}
    for name, check in (("images", chosen_folder), ("labels", _optional_sheet), ("name", _new_site)):
        try:
            check(form[name])
        except MENDABLE as error:
            errors[name] = explain(error)
    if errors:
        return render_template("photographs/new.html", errors=errors), 422
    draft = Preparing(
        site=_new_site(form["name"]),
        photographs="face" if form["kind"] == "face" else "fundus",
        images=chosen_folder(form["images"]),
        options=Options(labels=_optional_sheet(form["labels"])),
    )
    keep_draft(home, draft)
    return redirect(url_for(".sheet", key=draft.place.key), 303)


@blueprint.get("/<key>/sheet")
def sheet(key: str) -> ResponseReturnValue:
    draft = _draft(key)
    if (status := current().workshop.status(draft.key())) and status.is_active:
        return redirect(url_for("work.show", key=draft.key()))
    return render_template("photographs/sheet.html", form=SheetForm.of(draft), site=draft.place)


@blueprint.post("/<key>/sheet")
def answer(key: str) -> ResponseReturnValue:
    """Keep the answers. Cropping begins only with settings whose result the page has shown."""
    shown = _draft(key)
    try:
        draft = amended(shown, request.form)
    except ValueError:
        abort(400)
    keep_draft(current().home, draft)
    if "crop" in request.form and draft == shown:
        return begin(draft)
    return redirect(url_for(".sheet", key=key, unseen="yes" if "crop" in request.form else None), 303)


@blueprint.post("/<key>/discard")
def discard(key: str) -> ResponseReturnValue:
    discard_draft(current().home, _draft(key).place.key)
    return redirect(url_for(".index"), 303)


@blueprint.get("/<key>/")
def site(key: str) -> ResponseReturnValue:
    place = place_of(key, current().home.sites())
    status = current().workshop.status(Preparing.key_for(str(place.path)))
    if status and (status.is_active or not _finished_info(place.path)):
        return redirect(url_for("work.show", key=status.work.key()))
    can_go_on = draft_of(current().home, key) or (place.path / INFO_FILE).exists()
    if (place.path / UNFINISHED_FILE).exists() and can_go_on:
        return redirect(url_for(".sheet", key=key))
    require_finished(place.path)
    info, manifest = read_info(place.path), read_csv(place.path / MANIFEST_FILE, ["label", "patient"])
    labels = manifest.groupby("label")["patient"].agg(["size", "nunique"])
    return render_template(
        "photographs/site.html",
        site=place,
        info=info,
        labels=list(labels.itertuples()),
        is_prepared_here=can_be_reviewed(place.path),
        pending=len(_pending(place.path)),
        notes=[as_question(note).in_a_form for note in status.notes] if status else [],
    )


@blueprint.get("/<key>/left-out")
def left_out(key: str) -> str:
    place = place_of(key, current().home.sites())
    excluded = read_csv(place.path / EXCLUDED_FILE, ["source", "reason"])
    page = Page.asked_for(len(excluded))
    rows = excluded.iloc[page.rows].to_dict("records")
    return render_template("photographs/left_out.html", site=place, rows=rows, page=page)


@blueprint.post("/<key>/apply")
def apply(key: str) -> ResponseReturnValue:
    return begin(Preparing.again(place_of(key, current().home.sites()).path))


def _draft(key: str) -> Preparing:
    home = current().home
    return draft_of(home, key) or Preparing.again(place_of(key, home.sites()).path)


def _optional_sheet(text: str) -> Path | None:
    path = typed_path(text)
    # A folder of sheets is read as one.
    return path and (path if path.is_dir() else chosen_file(text))


def _new_site(name: str) -> Path:
    if not _SITE_NAME.fullmatch(name.strip()):
        raise OcufedError("Give the site a short name of letters and digits, such as eye-clinic.")
    folder = current().home.new_site(name.strip()).path
    if folder.exists():
        raise OcufedError("There is a site with this name. Choose another, or open that site and add to it.")
    return folder


def _finished_info(site: Path) -> SiteInfo | None:
    try:
        return None if (site / UNFINISHED_FILE).exists() else read_info(site)
    except MENDABLE:
        return None


def _pending(site: Path) -> list[str]:
    """Return the photographs with a decision that is not yet applied. `prepare` names a damaged file."""
    try:
        return list(pending_decisions(site))
    except MENDABLE:
        return []
