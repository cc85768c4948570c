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
    difference: float
    standard_error: float
    family: int
    """The number of comparisons that it is corrected for."""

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
        """Holds for the whole family at once, and leaves out 0 exactly when `corrected_p` is under 0.05."""
        return self._around(float(ndtri(1 - ALPHA / (2 * self.family))))

    def _around(self, z: float) -> tuple[float, float]:
        """Two figures from 0 to 1 differ by 1 at most."""
        half = z * self.standard_error
        return max(self.difference - half, -1.0), min(self.difference + half, 1.0)


@dataclass(frozen=True)
class Comparison:
    """The AUC of `model` less that of `baseline`."""

    site: str
    model: Model
    baseline: Model
    joining: bool
    """Whether it sets a federated model (the primary, if any) against training alone: a family of its own."""
    difference: float | None
    test: PairedTest | None
    note: Note | None


def paired_test(difference: float, variance: float, family: int) -> PairedTest | None:
    """None where the difference has no variance, as between models that order all images alike."""
    return PairedTest(difference, sqrt(variance), family) if variance > _NO_VARIANCE else None


def start_differences(study: Study, arm: str, other: str) -> list[str]:
    """The settings in which two arms' starting weights differ."""
    a, b = study.arms[arm], study.arms[other]
    if a.source or b.source:
        return ["origin"] * (a.source != b.source)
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
    """The arms, grouped by the weights that they start from."""
    groups: dict[str, list[str]] = {}
    for arm in study.arms:
        first = next((other for other in groups if not start_differences(study, arm, other)), arm)
        groups.setdefault(first, []).append(arm)
    return list(groups.values())


def is_federated(study: Study, model: Model) -> bool:
    return study.arms[model.arm].strategy not in ("local", "pooled", "given")


def has_primary(study: Study) -> bool:
    """Whether the study names the one federated arm that is to answer whether joining helped."""
    return study.primary_arm is not None and is_federated(study, Model(study.primary_arm, "global"))


def compare(study: Study, site: str, figures: SiteFigures) -> list[Comparison]:
    """Every pair of the site's models: first those that ask whether joining helped."""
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
    """Each model that left the site out, against its arm's that did not. They are a family of their own."""
    models = [model for model in models_of(study) if model.without == site]
    return [
        _compare(site, figures, model, Model(model.arm, "global"), False, len(models)) for model in models
    ]


def _nearest_arm(study: Study, arm: str, local_arms: list[str]) -> str:
    """The local arm that differs from `arm` in the least besides federation."""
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
