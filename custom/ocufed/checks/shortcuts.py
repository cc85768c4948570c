"""Whether the way in which a site took its photographs nearly gives their labels.

Only the warning uses the word "shortcut", so that a search for it finds nothing at a sound site.
"""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ocufed.checks.data import site_and_finding
from ocufed.data.site import SiteData
from ocufed.evaluation.baselines import FOLDS, baselines_of, shortcut_phrase
from ocufed.evaluation.messages import Baseline, Baselines
from ocufed.evaluation.photography import traits_of
from ocufed.study.policy import Policy
from ocufed.study.problems import Problem
from ocufed.study.schema import Study


def site_baselines(site: str, data: SiteData, allowed: Collection[str]) -> dict[str, Baselines]:
    """Return the baselines of each finding, under the site's name and its own, given the allowed columns."""
    traits, narrowed = traits_of(data, allowed), {name: data.about(name) for name in data.findings}
    return {
        site_and_finding(site, name): baselines_of(traits, each.rows[each.is_labelled], each.classes)
        for name, each in narrowed.items()
    }


def simulated_baselines(study: Study, folders: Mapping[str, Path]) -> dict[str, Baselines]:
    """Return every site's baselines under a new kit's policy."""
    found: dict[str, Baselines] = {}
    for site in study.all_sites:
        found |= site_baselines(site, SiteData(folders[site], study), Policy().columns)
    return found


def shortcut_problems(baselines: Mapping[str, Baselines]) -> Iterator[Problem]:
    """Yield a warning for each site that has a shortcut."""
    for site, found in baselines.items():
        if found.shortcut:
            text = (
                f"has a shortcut: {shortcut_phrase(found)}. A model can score well here without seeing the "
                "disease. Photograph cases and controls alike, or test the model at a site that does."
            )
            yield Problem(f"site {site}", text, warning=True)


def baselines_sentence(found: Baselines) -> str:
    """Return one line with a site's two baselines."""
    if any(each and each.auc.value is None for each in (found.photography, found.age_and_sex)):
        return f"none, since a class has fewer than {FOLDS} patients."
    return (
        f"{_told(found.photography, 'the photographs are all alike')}; "
        f"{_told(found.age_and_sex, 'no age or sex to go by')}."
    )


def _told(baseline: Baseline | None, otherwise: str) -> str:
    if not baseline:
        return otherwise
    auc = baseline.auc
    return f"AUC {auc.value:.2f} ({auc.low:.2f} to {auc.high:.2f}) from {', '.join(baseline.traits)}"
