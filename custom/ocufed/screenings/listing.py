"""Reading a day's folder as `predict` does: which files are to be scored, and whose they are."""

from typing import NamedTuple

from ocufed.errors import OcufedError
from ocufed.inference.prediction import files_to_score
from ocufed.inference.screening.records import Roster
from ocufed.inference.screening.roster import read_roster
from ocufed.screenings.folder import signature
from ocufed.screenings.records import Settings
from site_data_prep.errors import PrepError
from site_data_prep.questions import Question


class Listing(NamedTuple):
    settings: Settings
    signature: str
    roster: Roster
    sources: list[str]
    # On what was passed over.
    notes: list[str]


# At most one listing: that of the last check, until the screening that follows takes it.
_checked: dict[str, Listing] = {}


def check_folder(settings: Settings) -> str:
    """Raise what the user must settle before the folder can be screened, or else return its signature."""
    listing = read_folder(settings)
    _checked.clear()
    _checked[listing.signature] = listing
    return listing.signature


def read_folder(settings: Settings) -> Listing:
    """Return the folder's listing, which is the caller's to change. Raises OcufedError or PrepError."""
    try:
        if not settings.folder.is_dir():
            raise OcufedError(f"The folder {settings.folder} is not there. Say where it is now.")
        # Taken first, so that a file which arrives meanwhile counts as a change.
        as_found = signature(settings)
        if (checked := _checked.pop(as_found, None)) and checked.settings == settings:
            return checked
        root, sources, documents, notes = files_to_score(settings.folder, settings.options.labels)
    except (OcufedError, PrepError) as error:
        raise OcufedError(Question(str(error), "folder")) from None
    return Listing(
        settings, as_found, read_roster(root, sources, settings.options, documents), sources, notes
    )
