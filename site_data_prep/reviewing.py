"""Reviewing without a download: a decision goes straight into the site, for the next `prepare` to apply."""

from contextlib import closing
from pathlib import Path

from site_data_prep.destination import writing
from site_data_prep.errors import PrepError
from site_data_prep.journal import JOURNAL_FILE, Journal
from site_data_prep.lock import locked
from site_data_prep.manifest import Tables
from site_data_prep.progress import Step
from site_data_prep.review.corrections import Correction, Decisions, add_correction, pending_corrections
from site_data_prep.review.page import is_listed, rewrite_review
from site_data_prep.site import REVIEW_LIST_FILE, read_site


def can_be_reviewed(site: Path) -> bool:
    """Whether `prepare` made the site. A partition is reviewed in its whole."""
    return (site / JOURNAL_FILE).is_file()


def list_for_review(site: Path) -> None:
    """Write the site's list of photographs to review, if the release that prepared it wrote none."""
    if not (site / REVIEW_LIST_FILE).exists():
        with writing(site), locked(site, _refuse_to_wait), closing(Journal(site)) as journal:
            info, manifest = read_site(site)
            rewrite_review(site, info, Tables.read(site, manifest), journal.records())


def save_decision(site: Path, source: str, decision: Correction) -> None:
    """Store a decision about one of the site's photographs. Raises PrepError."""
    with writing(site), locked(site, _refuse_to_wait):
        # A page that was left open must not bring back the name of a withdrawn patient's file.
        if not is_listed(site, source, decision.photograph):
            raise PrepError("This photograph has since been replaced or taken out. Reload the page.")
        add_correction(site, source, decision)


def pending_decisions(site: Path) -> Decisions:
    """Return, by source, the decisions that are saved and not yet applied."""
    by_time = sorted(pending_corrections(site).items(), key=lambda item: item[1].time)
    return {source: each for (source, _), each in by_time}


def _refuse_to_wait(step: Step) -> None:
    raise PrepError("The site is being changed just now. Try again when that has ended.")
