"""Whether a private study has enough patients to show anything, asked before any budget is spent.

The answer rests on exact counts, so it is given only at the site or in a simulation, and never to a server.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ocufed.checks.precision import AUC, expected_figures
from ocufed.data.folds import HELD_OUT_PARTS
from ocufed.data.site import SiteData
from ocufed.study.privacy import public_sets_of_heads, sigma_of
from ocufed.study.problems import Problem
from ocufed.study.schema import Study

_REMEDY = "Add patients, raise privacy.epsilon, or keep fewer arms"


def size_problems(study: Study, training: Iterable[SiteData]) -> Iterator[Problem]:
    """Refuse a private study whose test could not tell a good model from guessing.

    A hospital knows only its own of the `training` sites, and takes the others to be like it.
    """
    known = list(training) if study.privacy.epsilon else []
    if not (known and known[0].classes.positive):
        return
    ill = [each for data in known for each in _is_ill(data)]
    sites, cases, others = len(study.sites), sum(ill), len(ill) - sum(ill)
    positives, negatives = (round(count * sites / len(known) / HELD_OUT_PARTS) for count in (cases, others))
    # Every site adds the whole noise to its own histogram.
    lowest = expected_figures(positives, negatives, sigma_of(study) * math.sqrt(sites))["auc"].low
    if lowest is not None and lowest > 0.5:
        return
    counts = f"{cases:,} patients with the disease and {others:,} without"
    verdict = (
        f"At epsilon {study.privacy.epsilon:g}, the noise would hide whether a model with an AUC of {AUC:g} "
        "is better than guessing, and the budget would be spent for nothing."
    )
    if len(known) == sites:
        yield Problem("privacy", f"the study is too small: it has {counts}. {verdict} {_REMEDY}.")
    else:
        yield Problem(
            "privacy",
            f"a study of {sites} sites like this one is too small: this site has {counts}. {verdict} "
            f"{_REMEDY}. If the other sites are far larger, this one's noise costs their model more than its "
            "patients bring, so ask to be listed under external.",
        )


def missing_public_sets(study: Study, public: Mapping[str, Path]) -> Iterator[Problem]:
    """Warn of each public set that a private head could use, and that has no folder on this machine."""
    for name in public_sets_of_heads(study):
        if name not in public:
            text = (
                "has no folder here. Unless a training site holds it, the private head trains without, and "
                f"may be less accurate. Add --public {name}=FOLDER, or at a hospital "
                f"`public: {{{name}: FOLDER}}` to its settings."
            )
            yield Problem(f"public set {name}", text, warning=True)


def _is_ill(data: SiteData) -> list[bool]:
    """Return, for each labelled patient, whether any of their photographs shows the disease."""
    rows = data.rows[data.is_labelled]
    return list(rows["target"].isin(data.classes.positive).groupby(rows["patient"]).any())
