"""Telling what a user can mend from a fault of the program, and logging a fault without patients' data."""

import logging
import traceback

from ocufed.errors import OcufedError
from site_data_prep.errors import PrepError
from site_data_prep.questions import as_question

MENDABLE = (OcufedError, PrepError, OSError)
"""The errors whose text is for the user, as on the command line."""


def explain(error: Exception) -> str:
    """Return what to tell the user of an error. A fault of the program is logged too."""
    if isinstance(error, MENDABLE):
        return as_question(error).in_a_form
    # The error's own text may name a patient, so only the lines of code go to the log.
    lines = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__package__).error("A fault in Ocufed: %s\n%s", type(error).__name__, lines)
    return (
        f"This is a fault in Ocufed ({type(error).__name__}: {error}). The window in which the app was "
        "started shows where it happened."
    )
