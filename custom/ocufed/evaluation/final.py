"""What the folds say of a final model, which has no patients left to be validated or tested on."""

from collections.abc import Iterator

from ocufed.evaluation.models import model_key
from ocufed.evaluation.operating_point import OperatingPoint, choose_operating_point, shared_operating_point
from ocufed.evaluation.record import ALL_SITES, Evaluation
from ocufed.study.records import GLOBAL, FoldEstimate
from ocufed.study.schema import Study

_QUOTED = ("auc", "sensitivity", "specificity", "accuracy")


def final_point(study: Study, found: Evaluation, arm: str, model: str, site: str) -> OperatingPoint | None:
    """Return a final model's threshold, chosen on the training sites' out-of-fold predictions.

    `site` is the site that holds the model. The result is None where the task has no positive class.
    """
    if not found.operating_points:
        return None
    key = model_key(arm, model)
    if model != GLOBAL:
        figures = found.sites[site].models.get(key)
        return figures.final_point if figures else choose_operating_point([], study.evaluation)
    sent = [
        (found.bins[name][key], own)
        for name in study.sites
        if key in found.bins[name] and (own := found.sites[name].models[key].final_point)
    ]
    point, rule = shared_operating_point(sent, study.evaluation), study.evaluation.operating_point
    if rule not in ("sensitivity", "specificity") or point.problem or any(own.problem for _, own in sent):
        return point
    # Both assure the target: the bins, and the most cautious of the sites' own. The closer one is taken.
    cautious, closer = (min, max) if rule == "sensitivity" else (max, min)
    return OperatingPoint(threshold=closer(point.threshold, cautious(own.threshold for _, own in sent)))


def fold_estimates(
    study: Study, found: Evaluation, arm: str, model: str, site: str
) -> Iterator[FoldEstimate]:
    """Yield the cross-validated figures that a final model's card quotes as estimates."""
    key = model_key(arm, model)
    for name in study.all_sites if model == GLOBAL else [site]:
        if key not in found.sites[name].models:
            continue
        pooled = found.sites[name].models[key].pooled
        where = {"site": name, "external": name in study.external} | dict(pooled.size or {})
        for metric in _QUOTED:
            if (estimate := pooled.metrics.get(metric)) and estimate.value is not None:
                yield FoldEstimate(metric=metric, **where, **estimate.model_dump(mode="json"))
    if model == GLOBAL and key in found.overall and found.overall[key].auc.value is not None:
        yield FoldEstimate(site=ALL_SITES, metric="auc", **found.overall[key].auc.model_dump(mode="json"))
