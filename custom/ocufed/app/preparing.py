"""Preparing a site as long work, and the settings that a person is still checking."""

from pathlib import Path

from flask import url_for

from ocufed.app.workshop import Work
from ocufed.stored.home import Home, Place
from site_data_prep.errors import PrepError
from site_data_prep.journal import stored_origin
from site_data_prep.options import Options, remembered
from site_data_prep.prepare import prepare_site
from site_data_prep.progress import Progress, Step
from site_data_prep.questions import Question
from site_data_prep.site import Kind, read_info


class Preparing(Work):
    """One `ocufed prepare`. Until it has been done, the home may keep it as the site's draft."""

    kind = "prepare"

    site: Path
    photographs: Kind
    # None if the site no longer records its folder.
    images: Path | None
    options: Options

    @classmethod
    def again(cls, site: Path) -> "Preparing":
        """Return the work that last prepared the site."""
        kind, options = read_info(site).preprocessing.images, Options(**remembered(site, {}))
        return cls(site=site, photographs=kind, images=stored_origin(site), options=options)

    @property
    def place(self) -> Place:
        return Place(self.site, self.site.name)

    def folder(self) -> Path:
        """Return the folder of photographs. Raises PrepError, with a question, if it is not there."""
        if not (self.images and self.images.is_dir()):
            raise PrepError(Question("The folder of photographs is not there. Choose it again.", "images"))
        return self.images

    def subject(self) -> str:
        return str(self.site)

    def title(self) -> str:
        return f"Preparing {self.site.name}"

    def run(self, home: Home, progress: Progress) -> list[str]:
        progress(Step("Reading the folder and the sheet"))
        summary = prepare_site(self.photographs, self.folder(), self.site, self.options, progress=progress)
        if draft_of(home, self.place.key) == self:
            discard_draft(home, self.place.key)
        return summary.notes

    def result_url(self) -> str:
        return url_for("photographs.site", key=self.place.key)

    def form_url(self) -> str:
        return url_for("photographs.sheet", key=self.place.key)


def drafts(home: Home) -> list[Preparing]:
    """Return the settings that were begun and not yet carried out."""
    return [Preparing.read(path) for path in sorted(home.folder("drafts").glob("*.json"))]


def draft_of(home: Home, key: str) -> Preparing | None:
    """Return the draft for the site with this key, if there is one."""
    return next((draft for draft in drafts(home) if draft.place.key == key), None)


def keep_draft(home: Home, draft: Preparing) -> None:
    draft.write(_draft_file(home, draft.place.key))


def discard_draft(home: Home, key: str) -> None:
    _draft_file(home, key).unlink(missing_ok=True)


def _draft_file(home: Home, key: str) -> Path:
    return home.folder("drafts") / f"{key}.json"
