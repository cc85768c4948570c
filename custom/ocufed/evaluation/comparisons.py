"""DeLong's paired test between the models at a site, with Bonferroni's correction."""

from dataclasses import dataclass
from itertools import combinations
from math import sqrt

from scipy.special import ndtr, ndtri

from ocufed.evaluation.estimates import ALPHA, Note, Z
from ocufed.evaluation.messages import SiteFigures
from ocufed.evaluation.models import Model, is_guest, models_of
from ocufed.study.schema import Study

# Two variances less twice a covariance cancel to rounding error of about this size.
_NO_VARIANCE = 1e-15


@dataclass(frozen=True)
class PairedTest:
    """A two-sided z test of the difference between two figures from the same images."""

    difference: float
    standard_error: float
    family: int
    """The number of comparisons that Bonferroni's correction allows for."""

    @property
    def z(self) -> float:
        return self.difference / self.standard_error

    @property
    def p(self) -> float:
        return float(2 * ndtr(-abs(self.z)))

    @property
    def corrected_p(self) -> float:
        return min(1.0, self.p * self.family)

    @property
    def interval(self) -> tuple[float, float]:
        return self._around(Z)

    @property
    def corrected_interval(self) -> tuple[float, float]:
        """The interval after Bonferroni's correction. It excludes 0 just when `corrected_p` < 0.05."""
        return self._around(float(ndtri(1 - ALPHA / (2 * self.family))))

    def _around(self, z: float) -> tuple[float, float]:
        """Return the difference plus and minus `z` standard errors, kept within -1 and 1."""
        half = z * self.standard_error
        return max(self.difference - half, -1.0), min(self.difference + half, 1.0)


@dataclass(frozen=True)
class Comparison:
    """The AUC of `model` minus the AUC of `baseline`, at one site."""

    site: str
    model: Model
    baseline: Model
    joining: bool
    """Whether it compares a federated model with training alone. Such tests are corrected as one family."""
    difference: float | None
    test: PairedTest | None
    note: Note | None


def paired_test(difference: float, variance: float, family: int) -> PairedTest | None:
    """Return the test, or None if the difference has no variance, as when two models rank alike."""
    return PairedTest(difference, sqrt(variance), family) if variance > _NO_VARIANCE else None


def start_differences(study: Study, arm: str, other: str) -> list[str]:
    """Return the names of the settings in which two arms' starting weights differ."""
    a, b = study.arms[arm], study.arms[other]
    if a.source or b.source:
        return ["where they were trained"] if a.source != b.source else []
    starts = {
        "network": a.model.name != b.model.name,
        "pretrained weights": a.model.pretrained != b.model.pretrained,
        "input size": a.model.size != b.model.size,
        "layers read": a.model.layers != b.model.layers,
        "ensemble size": a.model.ensemble != b.model.ensemble,
        "pretraining": a.pretrain != b.pretrain,
    }
    return [name for name, differs in starts.items() if differs]


def start_groups(study: Study) -> list[list[str]]:
    """Return the arms' names, grouped by the weights that they start from."""
    groups: dict[str, list[str]] = {}
    for arm in study.arms:
        first = next((other for other in groups if not start_differences(study, arm, other)), arm)
        groups.setdefault(first, []).append(arm)
    return list(groups.values())


def is_federated(study: Study, model: Model) -> bool:
    return study.arms[model.arm].scope == "federated"


def has_primary(study: Study) -> bool:
    """Return whether the study names one federated arm to answer whether joining helped."""
    return study.primary_arm is not None and is_federated(study, Model(study.primary_arm, "global"))


def compare(study: Study, site: str, figures: SiteFigures) -> list[Comparison]:
    """Return a comparison for every pair of the site's models, with federated against local ones first."""
    models = [m for m in models_of(study) if m.key in figures.models and not is_guest(study, m, site)]
    local = [model for model in models if model.kind == "local"]
    joining = [
        (model, baseline)
        for model in models
        if is_federated(study, model) and (model.arm == study.primary_arm or not has_primary(study))
        for baseline in local
        if baseline.arm == _nearest_arm(study, model.arm, [m.arm for m in local])
    ]
    others = [(b, a) for a, b in combinations(models, 2) if (a, b) not in joining and (b, a) not in joining]
    return [
        _compare(site, figures, model, baseline, pairs is joining, len(pairs))
        for pairs in (joining, others)
        for model, baseline in pairs
    ]


def compare_left_out(study: Study, site: str, figures: SiteFigures) -> list[Comparison]:
    """Return a comparison of each model trained without the site with its arm's global model.

    These tests are corrected as a family of their own.
    """
    models = [model for model in models_of(study) if model.without == site]
    return [
        _compare(site, figures, model, Model(model.arm, "global"), False, len(models)) for model in models
    ]


def _nearest_arm(study: Study, arm: str, local_arms: list[str]) -> str:
    """Return the local arm whose network, start and settings are most like those of `arm`."""
    own = study.arms[arm]

    def distance(name: str) -> tuple[bool, int, bool, bool]:
        other = study.arms[name]
        differences = start_differences(study, arm, name)
        return "network" in differences, len(differences), other.model != own.model, other.train != own.train

    return min(local_arms, key=distance)


def _compare(
    site: str, figures: SiteFigures, model: Model, baseline: Model, joining: bool, family: int
) -> Comparison:
    a, b = figures.models[model.key], figures.models[baseline.key]
    first, second = a.pooled.metrics["auc"], b.pooled.metrics["auc"]
    note = first.note or second.note
    if first.value is None or second.value is None:
        return Comparison(site, model, baseline, joining, None, None, note)
    difference = first.value - second.value
    if baseline.key not in a.covariance:
        return Comparison(site, model, baseline, joining, difference, None, Note.PRIVATE)
    variance = a.covariance[model.key] + b.covariance[baseline.key] - 2 * a.covariance[baseline.key]
    test = paired_test(difference, variance, family)
    return Comparison(site, model, baseline, joining, difference, test, note if test else Note.NO_SPREAD)
