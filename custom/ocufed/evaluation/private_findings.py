"""Evaluating every finding of a private study, from one noised release for each arm and split.

A site lays its findings' histograms end to end, each scaled by the root of its share of the budget, so that
one patient moves them all by at most 1. The shares follow from the site's own columns.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ocufed.data.targets import NO_CLASS, targets_of
from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Bools, Floats
from ocufed.evaluation.messages import Decisions, ModelReferrals, SiteReferrals
from ocufed.evaluation.models import model_key
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.evaluation.private import (
    HISTOGRAM_LENGTH,
    NoisedCounts,
    histogram,
    private_evaluation,
    private_operating_point,
)
from ocufed.evaluation.record import StudyEvaluation
from ocufed.methods.head import rows_by_finding
from ocufed.stored.scores import probabilities_in
from ocufed.study.classes import classes_by_finding, disease_score, referring
from ocufed.study.findings import COMBINED, studies_of
from ocufed.study.privacy import shares_of_counts, sigma_of
from ocufed.study.records import GLOBAL
from ocufed.study.schema import Study

Thresholds = dict[str, dict[str, float]]
"""By arm, and then by finding."""
Counts = Mapping[str, Mapping[str, Sequence[float]]]
"""The noised `site_counts`, by site and then by arm."""

# The combined decision counts well and ill patients in three cells: not referred, referred only for a finding
# that the site does not label, and referred for one that it does.
_REFERRED = {"labelled": np.array([0.0, 0, 1]), "whole": np.array([0.0, 1, 1])}
_CELLS = 3


# At a site.


class _Scored(NamedTuple):
    """One finding, with an entry for each image."""

    known: Bools
    ill: Bools
    score: Floats


def site_counts(
    study: Study, labelled: Collection[str], table: pd.DataFrame, split: str, thresholds: Mapping[str, float]
) -> Floats:
    """Return a site's counts of one split, before the noise. One patient moves them by at most 1, in L2 norm.

    `table` holds an arm's scores, and `labelled` are the findings that the site takes part in.
    """
    table = table[table["split"] == split]
    scored, patient, parts = _by_finding(study, table), table["patient"].to_numpy(), []
    for name, share in shares_of_counts(study, labelled, split).items():
        if name == COMBINED:
            deciding = {each: scored[each] for each in referring(study.task)}
            counts = _referral_counts(deciding, labelled, patient, thresholds)
        else:
            known, ill, score = scored[name]
            counts = histogram(ill[known], score[known], patient[known], thresholds[name])
        parts.append(math.sqrt(share) * counts)
    return np.concatenate(parts)


def _by_finding(study: Study, table: pd.DataFrame) -> dict[str, _Scored]:
    classes = classes_by_finding(study.task)
    return {
        name: _Scored(
            target != NO_CLASS,
            np.isin(target, classes[name].positive),
            disease_score(probabilities_in(table, study.task, name).to_numpy(), classes[name].positive),
        )
        for name, target in zip(classes, targets_of(table).T, strict=True)
    }


def _referral_counts(
    deciding: Mapping[str, _Scored],
    labelled: Collection[str],
    patient: np.ndarray,
    thresholds: Mapping[str, float],
) -> Floats:
    """Return the patients in the combined decision's cells, the well first. Each is in one cell at most.

    As in `referrals.py`, a patient with no disease and an unknown label is neither well nor ill.
    """
    _, who = np.unique(patient, return_inverse=True)

    def in_any(by_finding: list[Bools]) -> Bools:
        return np.bincount(who, np.any(by_finding, axis=0)) > 0

    called = {name: each.score >= thresholds[name] for name, each in deciding.items()}
    own = [name for name in deciding if name in labelled]
    ill, unsettled = (
        in_any([deciding[name].ill for name in own]),
        in_any([~deciding[name].known for name in own]),
    )
    cell = _CELLS * ill + in_any(list(called.values())) + in_any([called[name] for name in own])
    return np.bincount(cell[ill | ~unsettled], minlength=2 * _CELLS).astype(float)


# At the server.


class _Part(NamedTuple):
    """What a site sent of one finding, or of the combined decision, on the scale of patients."""

    counts: dict[str, Floats]
    """By arm."""
    sigma: float


def evaluate(
    study: Study, labellers: Mapping[str, Collection[str]], ask: Callable[[Sequence[str], Thresholds], Counts]
) -> StudyEvaluation:
    """Return the figures of each finding and of the one decision. With thresholds, `ask` is for a test."""
    studies, keys = studies_of(study, labellers), {arm: model_key(arm, GLOBAL) for arm in study.arms}
    labelled = {site: [name for name in studies if site in labellers[name]] for site in study.all_sites}

    chooses = study.evaluation.operating_point != "default"
    validated = _parts(study, labelled, "validation", ask(study.sites, {}) if chooses else {})
    points: dict[str, dict[str, OperatingPoint]] = {arm: {} for arm in study.arms}
    for name, own in studies.items():
        parts = validated[name].values()
        for arm in study.arms:
            counts, sigmas = [each.counts[arm] for each in parts], [each.sigma for each in parts]
            points[arm][name] = private_operating_point(counts, sigmas, own.evaluation)

    thresholds = {arm: {name: point.threshold for name, point in points[arm].items()} for arm in points}
    tested = _parts(study, labelled, "test", ask(study.all_sites, thresholds))
    findings = {
        name: private_evaluation(
            own,
            {site: {keys[arm]: part.counts[arm] for arm in keys} for site, part in tested[name].items()},
            {site: part.sigma for site, part in tested[name].items()},
            {keys[arm]: points[arm][name] for arm in keys},
        )
        for name, own in studies.items()
    }
    # With a threshold that only stands in for one, a model makes no decisions.
    refers = referring(study.task)
    deciding = [arm for arm in study.arms if not any(points[arm][name].problem for name in refers)]
    referrals = {
        site: _referrals([name for name in refers if name in labelled[site]], part, deciding)
        for site, part in tested[COMBINED].items()
    }
    return StudyEvaluation(findings=findings, referrals=referrals)


def _parts(
    study: Study, labelled: Mapping[str, Collection[str]], split: str, counts: Counts
) -> dict[str, dict[str, _Part]]:
    """Return the parts of the sites' counts, by finding or `COMBINED`, and then by site."""
    parts: dict[str, dict[str, _Part]] = {name: {} for name in (*study.task.by_name, COMBINED)}
    for site, by_arm in counts.items():
        shares = shares_of_counts(study, labelled[site], split)
        lengths = [2 * _CELLS if name == COMBINED else HISTOGRAM_LENGTH for name in shares]
        sent = {arm: np.array(by_arm.get(arm, [])) for arm in study.arms}
        if any(len(each) != sum(lengths) or not np.isfinite(each).all() for each in sent.values()):
            raise OcufedError(f"A site's noised histogram is not {sum(lengths)} finite numbers.")
        for (name, share), places in zip(shares.items(), rows_by_finding(lengths), strict=True):
            scale = math.sqrt(share)
            parts[name][site] = _Part(
                {arm: sent[arm][places] / scale for arm in sent}, sigma_of(study) / scale
            )
    return parts


def _referrals(findings: list[str], part: _Part, arms: Sequence[str]) -> SiteReferrals:
    """Return a site's figures of the combined decision. They come without numbers of patients."""

    def noised(counts: Floats) -> NoisedCounts:
        return NoisedCounts(counts[:_CELLS], counts[_CELLS:], part.sigma**2, np.eye(_CELLS))

    def decisions(found: NoisedCounts, referred: Floats) -> Decisions:
        return Decisions(
            sensitivity=found.share(found.positives, referred),
            specificity=found.share(found.negatives, 1 - referred),
        )

    models = {
        model_key(arm, GLOBAL): ModelReferrals(
            **{kind: decisions(noised(part.counts[arm]), referred) for kind, referred in _REFERRED.items()}
        )
        for arm in arms
    }
    return SiteReferrals(findings=findings, models=models)
