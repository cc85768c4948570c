"""The model that ships: its one threshold, its figures at that threshold, and how they were estimated."""

from collections.abc import Iterator
from dataclasses import dataclass

from ocufed.evaluation.estimates import Estimate, share_over_sites
from ocufed.evaluation.messages import ModelFigures, Size
from ocufed.evaluation.models import Model, model_key
from ocufed.evaluation.operating_point import OperatingPoint, closest_operating_point
from ocufed.evaluation.record import ALL_SITES, Evaluation
from ocufed.study.records import GLOBAL, FoldEstimate, How
from ocufed.study.schema import Study

_QUOTED = (
    "auc",
    "sensitivity",
    "specificity",
    "accuracy",
    "patient_auc",
    "patient_sensitivity",
    "patient_specificity",
)


@dataclass(frozen=True)
class SiteEstimate:
    """A model's figures at one site, or at `ALL_SITES`: the training sites together."""

    site: str
    external: bool
    how: How
    size: Size | None
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Shipped:
    """What is known of a study's final model, or else of the model that the study tested."""

    point: OperatingPoint | None
    """None where the task has no positive class."""
    by_patient: bool
    """Whether the threshold aimed at patients, by the highest of their scores, and not at images."""
    sites: list[SiteEstimate]
    """The external sites, then the training sites together, and then each of them."""


def shipped_figures(study: Study, found: Evaluation, model: Model, site: str) -> Shipped:
    """Return a model's threshold and figures. `site` holds the model, if it is local or personalized."""
    holders = study.sites if model.kind == "global" else [model.owner or site]
    names = [*(study.external if model.kind != "personalized" else ()), *holders]
    tested = {name: each for name in names if (each := found.sites[name].models.get(model.key))}
    rows = [
        SiteEstimate(
            name,
            name in study.external,
            _how(study, found, model, figures),
            figures.pooled.size,
            {metric: each for metric, each in figures.pooled.metrics.items() if metric in _QUOTED},
        )
        for name, figures in tested.items()
    ]
    at_home = [row for row in rows if not row.external]
    if len(at_home) > 1:
        size, metrics = _together(found, model.key, [tested[row.site] for row in at_home])
        rows.insert(len(rows) - len(at_home), SiteEstimate(ALL_SITES, False, at_home[0].how, size, metrics))

    if source := study.arms[model.arm].source:
        return Shipped(found.operating_point(model.arm, model.name, 0, site), source.by_patient, rows)
    point = final_point(study, found, model.arm, model.name, model.owner or site)
    return Shipped(point, aims_at_patients(study, found, point), rows)


def source_of(study: Study, model: Model, site: str) -> Model | None:
    """Return the model whose head and threshold `model` has for the study's finding, as `site` holds it.

    Where the site does not label the finding, a personalized model has the global one's, and a local none.
    """
    if model.kind == "global":
        return model
    if (model.owner or site) in study.sites:
        return model
    return Model(model.arm, "global") if model.kind == "personalized" else None


def point_of(study: Study, found: Evaluation, model: Model, site: str) -> OperatingPoint | None:
    """Return a model's threshold for the study's finding, or None if it has none."""
    source = source_of(study, model, site)
    return found.operating_point(source.arm, source.name, 0, site) if source else None


def aims_at_patients(study: Study, found: Evaluation, point: OperatingPoint | None) -> bool:
    """Return whether this threshold of a trained model was chosen on patients' highest scores."""
    is_chosen = point is not None and not point.problem and study.evaluation.operating_point != "default"
    return is_chosen and found.within_folds


def how_estimated(study: Study, how: How) -> str:
    """Return the sentence that tells a reader where figures of this kind come from."""
    if how == "tested":
        return "This very model was tested, at this threshold, on patients that it did not train on."
    if study.evaluation.folds == 1:
        source = "a model trained in the same way without the test patients"
    else:
        source = f"{study.evaluation.folds} models trained in the same way, each on patients that it left out"
    if how == "cross_validated":
        return f"These are estimates: the figures of {source}, at this same threshold."
    pooled = ", with all their scores pooled" if study.evaluation.folds > 1 else ""
    return (
        f"These are estimates by an earlier version of Ocufed: the figures of {source}{pooled}. They were "
        "measured at a threshold for each of those models, which need not be this one."
    )


def final_point(study: Study, found: Evaluation, arm: str, model: str, site: str) -> OperatingPoint | None:
    """Return a final model's threshold, which is also that of its folds' models.

    `site` is the site that holds the model. The result is None where the task has no positive class.
    """
    if found.within_folds or not (study.final and found.operating_points):
        return found.operating_point(arm, model, 0, site)
    # Such a run stored no threshold for its final models, but all that it was worked out from.
    key = model_key(arm, model)
    if model != GLOBAL:
        figures = found.sites[site].models.get(key)
        point = figures.final_point if figures else None
    else:
        sent = [
            (found.bins[name][key], own)
            for name in study.sites
            if key in found.bins[name] and (own := found.sites[name].models[key].final_point)
        ]
        point = closest_operating_point(sent, study.evaluation)
    return point and point.model_copy(update={"chosen_on": "out_of_fold"})


def fold_estimates(shipped: Shipped) -> Iterator[FoldEstimate]:
    """Yield the figures that a final model's file records, and its card quotes."""
    for row in shipped.sites:
        where = {"site": row.site, "external": row.external, "how": row.how} | dict(row.size or {})
        for metric, estimate in row.metrics.items():
            if estimate.value is not None:
                yield FoldEstimate(metric=metric, **where, **estimate.model_dump(mode="json"))


def _how(study: Study, found: Evaluation, model: Model, figures: ModelFigures) -> How:
    is_only_model = study.evaluation.folds == 1 and not study.final
    if figures.of_folds or is_only_model or model.arm in study.given_arms:
        return "tested"
    return "cross_validated" if found.within_folds else "older"


def _together(
    found: Evaluation, key: str, sites: list[ModelFigures]
) -> tuple[Size | None, dict[str, Estimate]]:
    """Return the training sites' size and figures together, over the sites that gave their counts."""
    metrics = {name: each for name, each in found.overall.get(key) or () if isinstance(each, Estimate)}
    counted = [(each.pooled, each.confusion) for each in sites if each.confusion]
    for name, outcome in (("sensitivity", slice(2, 4)), ("specificity", slice(0, 2))):
        having = [(figures, size) for figures, counts in counted if (size := sum(counts[outcome]))]
        if not having:
            continue
        metrics[name] = share_over_sites([each.metrics[name] for each, _ in having], [n for _, n in having])
        by_patient = [each.metrics.get(f"patient_{name}", Estimate()) for each, _ in having]
        if all(each.value is not None for each in by_patient):
            metrics[f"patient_{name}"] = share_over_sites(by_patient)
    sizes = [figures.size for figures, _ in counted if figures.size]
    patients = [size.patients for size in sizes]
    total = Size(
        images=sum(size.images for size in sizes),
        patients=None if None in patients else sum(filter(None, patients)),
    )
    return total if sizes else None, metrics
