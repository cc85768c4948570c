"""What the report's first screen says where the way of taking the photographs nearly gives the label."""

from ocufed.evaluation.baselines import shortcut_phrase
from ocufed.report.run import FinishedRun


def shortcut_warnings(run: FinishedRun) -> list[str]:
    """Return a short paragraph on each site that has found a shortcut."""
    return [
        f"Site {site} has a shortcut: {shortcut_phrase(found)}. A model can score well there without seeing "
        f"the disease, so do not trust that site's figures{_learnt(run, site)}."
        for site in run.study.all_sites
        if (found := run.evaluation.sites[site].baselines) and found.shortcut
    ]


def _learnt(run: FinishedRun, site: str) -> str:
    trains = site in run.study.sites and run.study.trained_arms
    return ". Models that trained there may have learnt it, so judge them at other sites" if trains else ""
