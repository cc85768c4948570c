"""Whether a private study has enough patients to show anything, asked before any budget is spent.

The answer rests on exact counts, so it is given only at the site or in a simulation, and never to a server.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ocufed.checks.precision import AUC, expected_figures, noise_on_counts
from ocufed.data.folds import HELD_OUT_PARTS, VALIDATION_PARTS
from ocufed.data.site import SiteData
from ocufed.data.targets import NO_CLASS, only_targets
from ocufed.evaluation.estimates import Estimate
from ocufed.study.classes import classes_by_finding
from ocufed.study.privacy import public_sets_of_heads
from ocufed.study.problems import Problem
from ocufed.study.schema import UNNAMED, Study

_REMEDY = "Add patients, raise privacy.epsilon, or keep fewer arms"
_REMEDY_FOR_A_FINDING = (
    "Remove this finding, add patients, raise privacy.epsilon, or keep fewer arms and findings"
)
# A split holds one in so many patients.
_PARTS = {"test": HELD_OUT_PARTS, "validation": VALIDATION_PARTS * HELD_OUT_PARTS / (HELD_OUT_PARTS - 1)}


def size_problems(study: Study, training: Iterable[SiteData]) -> Iterator[Problem]:
    """Refuse a private study whose test of some finding could not tell a good model from guessing.

    A hospital knows only its own of the `training` sites, and takes the others to be like it.
    """
    known = list(training) if study.privacy.epsilon else []
    for name, classes in classes_by_finding(study.task).items():
        if classes.positive and any(name in data.findings for data in known):
            yield from _finding_problems(study, name, known)


def _finding_problems(study: Study, name: str, known: list[SiteData]) -> Iterator[Problem]:
    labellers = [data for data in known if name in data.findings]
    ill = [each for data in labellers for each in _is_ill(data, name)]
    sites, cases, others = len(study.sites), sum(ill), len(ill) - sum(ill)

    def expected(split: str) -> dict[str, Estimate]:
        positives, negatives = (
            round(count * sites / len(known) / _PARTS[split]) for count in (cases, others)
        )
        # Every site adds the whole noise to its own histogram.
        variance = sum(noise_on_counts(data, name, split) ** 2 for data in labellers) * sites / len(known)
        return expected_figures(positives, negatives, math.sqrt(variance))

    where, remedy = ("privacy", _REMEDY) if name == UNNAMED else (f"privacy, {name}", _REMEDY_FOR_A_FINDING)
    counts = f"{cases:,} patients with the disease and {others:,} without"
    verdict = (
        f"At epsilon {study.privacy.epsilon:g}, the noise would hide whether a model with an AUC of {AUC:g} "
        "is better than guessing, and the budget would be spent for nothing."
    )
    lowest = expected("test")["auc"].low
    if lowest is not None and lowest > 0.5:
        chooses = name != UNNAMED and study.evaluation.operating_point != "default"
        if chooses and expected("validation")["auc"].value is None:
            text = "the noise is likely to hide the validation patients, so that no threshold can be chosen."
            yield Problem(where, f"{text} {remedy}.", warning=True)
    elif len(known) == sites:
        yield Problem(where, f"the study is too small: it has {counts}. {verdict} {remedy}.")
    else:
        yield Problem(
            where,
            f"a study of {sites} sites like this one is too small: this site has {counts}. {verdict} "
            f"{remedy}. If the other sites are far larger, this one's noise costs their model more than its "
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


def _is_ill(data: SiteData, finding: str) -> list[bool]:
    """Return, for each patient with the finding's label, whether any of their photographs shows it."""
    target = only_targets(data.rows).iloc[:, list(data.by_finding).index(finding)]
    is_positive = target[target != NO_CLASS].isin(data.by_finding[finding].classes.positive)
    return list(is_positive.groupby(data.rows["patient"]).any())
