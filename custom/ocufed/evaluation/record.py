"""All that the server knows of a study's results: `summaries/evaluation.json`."""

from pathlib import Path

from ocufed.evaluation.bins import Bins
from ocufed.evaluation.estimates import Real, Summary
from ocufed.evaluation.messages import SiteFigures, SiteReferrals
from ocufed.evaluation.models import ModelKey, model_key
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.evaluation.overall import OverallAuc, SitePart, allow_for_binning
from ocufed.stored.runs import read_figures
from ocufed.study.records import ALL_SITES, GLOBAL, FindingName
from ocufed.study.schema import Study

__all__ = ["ALL_SITES", "Evaluation", "StudyEvaluation", "chooser", "read_evaluation"]


class Evaluation(Summary):
    """The figures of one finding, from the sites that label it."""

    sites: dict[str, SiteFigures]
    bins: dict[str, dict[ModelKey, Bins]]
    """The bins of the test scores, by site and model."""
    fold_bins: dict[str, dict[ModelKey, list[Bins]]] = {}
    standing_bins: dict[str, dict[ModelKey, Bins]] = {}
    """These two are the sites' `SiteBins.folds` and `SiteBins.standings`."""
    operating_points: dict[ModelKey, dict[str, list[OperatingPoint]]]
    """Each model's threshold for each fold, under `global` or the site that chose it."""
    overall: dict[ModelKey, OverallAuc]
    noise: dict[str, Real] = {}
    """Under differential privacy, the standard deviation of the noise on each site's test counts."""
    within_folds: bool = False
    """Whether only scores of one model were ranked, and each model has one threshold, aimed at patients.

    Earlier releases pooled the folds' scores, and chose a threshold for images in each fold.
    """

    @property
    def private(self) -> bool:
        return bool(self.noise)

    def operating_point(self, arm: str, model: str, fold: int, site: str) -> OperatingPoint | None:
        """Return the threshold that applies at `site`, or None if no class is positive."""
        if not self.operating_points:
            return None
        return self.operating_points[model_key(arm, model)][chooser(model, site)][fold]

    def threshold(self, arm: str, model: str, fold: int, site: str) -> float | None:
        point = self.operating_point(arm, model, fold, site)
        return point.threshold if point else None

    def left_out(self, study: Study, key: str) -> list[str]:
        """Return the training sites that tested a model, but are missing from its AUC over all sites."""
        tested = [site for site in study.sites if key in self.sites[site].models]
        return [site for site in tested if site not in self.overall[key].sites]

    def score_bins(self, key: str, site: str) -> list[Bins]:
        """Return the bins that hold a model's test scores at a site: one set, each fold's, or none."""
        whole = self.bins.get(site, {}).get(key)
        return [whole] if whole else self.fold_bins.get(site, {}).get(key, [])

    def roc_bins(self, key: str, site: str) -> list[Bins]:
        """Return the bins from which a model's ROC curve at a site is drawn."""
        standings = self.standing_bins.get(site, {}).get(key)
        return [standings] if standings else self.score_bins(key, site)

    def has_bins(self, site: str) -> bool:
        return bool(self.bins[site] or self.fold_bins.get(site))

    def part(self, key: str, site: str) -> SitePart | None:
        """Return what a site sent for a model's AUC over all sites, or None if it sent no bins or ranks."""
        bins = self.bins.get(site, {}).get(key)
        figures = self.sites[site].models.get(key) if site in self.sites else None
        if bins is None or figures is None or figures.ranking is None:
            return None
        points = self.operating_points.get(key, {}).get(chooser(key.split("/")[1], site), [])
        thresholds, finest = {point.threshold for point in points}, bins
        if figures.confusion and len(thresholds) == 1:
            finest = bins.split(thresholds.pop(), figures.confusion[0], figures.confusion[2])
        return SitePart(bins, figures.pooled.metrics["auc"].value, figures.ranking, finest)

    def fold_parts(self, key: str, site: str) -> list[SitePart]:
        """Return the same for each fold, or an empty list if the site did not send it for all of them."""
        bins, figures = self.fold_bins.get(site, {}).get(key, []), self.sites[site].models.get(key)
        if figures is None or not len(bins) == len(figures.folds) == len(figures.fold_rankings):
            return []
        each = zip(bins, figures.folds, figures.fold_rankings, strict=True)
        return [SitePart(own, fold.metrics["auc"].value, ranking, own) for own, fold, ranking in each]


class StudyEvaluation(Summary):
    findings: dict[FindingName, Evaluation]
    referrals: dict[str, SiteReferrals] = {}
    """By site, the figures of several findings' combined decision."""


def chooser(model: str, site: str) -> str:
    """Return whose patients set the threshold of a model tested at `site`: a site, or `global`."""
    kind, _, owner = model.partition(":")
    return {"local": owner, "personalized": site}.get(kind, GLOBAL)


def _checked(stored: Evaluation) -> Evaluation:
    """Return the figures without any AUC over all sites whose bins are too coarse to support it."""
    overall = {}
    for key, found in stored.overall.items():
        parts = [part for site in found.sites if (part := stored.part(key, site))]
        overall[key] = allow_for_binning(found, parts) if len(parts) > 1 else found
    return stored.model_copy(update={"overall": overall})


def read_evaluation(run: Path) -> StudyEvaluation:
    """Return the figures of the run in that folder."""
    stored = read_figures(run, StudyEvaluation)
    return stored.model_copy(
        update={"findings": {name: _checked(each) for name, each in stored.findings.items()}}
    )
