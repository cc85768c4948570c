"""A site's answers to the server: its bins, and each model's figures by fold, class and subgroup."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from ocufed.errors import OcufedError
from ocufed.evaluation.baselines import released_baselines
from ocufed.evaluation.bins import MOST_BINS, Bins, bin_scores, step_of
from ocufed.evaluation.changed_decisions import changed_decisions
from ocufed.evaluation.compared import compare_column
from ocufed.evaluation.disclosure import Detail, Disclosure, Group
from ocufed.evaluation.estimates import Estimate, Floats, Note, count_patients
from ocufed.evaluation.messages import (
    AskBins,
    AskFigures,
    AskValidation,
    ClassFigures,
    ComparedFigures,
    ConfusionRow,
    Figures,
    ModelFigures,
    Reply,
    Request,
    SiteBins,
    SiteFigures,
    SiteValidation,
    Thresholds,
)
from ocufed.evaluation.metrics import PATIENTS, Metric, class_accuracy, class_auc, metrics_for
from ocufed.evaluation.models import Model, is_guest, models_of
from ocufed.evaluation.operating_point import OperatingPoint, choose_operating_point
from ocufed.evaluation.overall import rank_among
from ocufed.evaluation.scores import DEFAULT_THRESHOLD, Sample, SiteScores
from ocufed.evaluation.update import site_update
from ocufed.groups.register import Register
from ocufed.study.classes import classes_of
from ocufed.study.records import GLOBAL
from ocufed.study.schema import Study

_SMALL_GROUP = Estimate(note=Note.SMALL_GROUP)
_SMALL_CLASS = Estimate(note=Note.SMALL_CLASS)
_FEW_MISTAKES = Estimate(note=Note.FEW_MISTAKES)


def answer(
    request: Request,
    study: Study,
    site: str,
    scores: SiteScores,
    *,
    register: Register,
    columns: Collection[str],
    keep_changes: Callable[[pd.DataFrame], object] | None = None,
) -> Reply:
    """Return the site's reply to one of the server's requests for statistics.

    `register` admits the groups that the reply tells of. Its minimum, and `columns`, come from the site's
    policy, and no request can loosen them. `keep_changes` gets the list of the decisions that an update
    changes, which is no part of the reply.
    """
    answers = _Answers(study, site, scores, register)
    if isinstance(request.body, AskValidation):
        return Reply(body=answers.validation())
    if isinstance(request.body, AskBins):
        return Reply(body=answers.bins(request.body))
    figures = answers.figures(request.body, columns)
    more: dict[str, object] = {"patients_set_aside": answers.disclosure.patients_set_aside()}
    if pair := answers.old_and_new(request.body.thresholds):
        more["update"] = site_update(*pair, answers.disclosure.test_set)
        if keep_changes:
            keep_changes(changed_decisions(*pair, scores.cases, answers.classes))
    return Reply(body=figures.model_copy(update=more))


class _Answers:
    """Builds a site's answer to each of the three kinds of request."""

    def __init__(self, study: Study, site: str, scores: SiteScores, register: Register) -> None:
        self.study, self.site, self.scores, self.min_cell = study, site, scores, register.min_cell
        self.classes = classes_of(study.task)
        self.disclosure = Disclosure(study, scores, register)

    def validation(self) -> SiteValidation:
        """Return, for each fold, the validation bins and the threshold that this site would choose."""
        bins, points = {}, {}
        if self.classes.positive and self.study.evaluation.operating_point != "default":
            for model, sample in self._samples("validation").items():
                folds = [sample.where(sample.fold == fold) for fold in range(self.study.evaluation.folds)]
                if model.kind == "global":
                    bins[model.key] = [self._validation_bins(fold) for fold in folds]
                if model.kind == "global" or model.belongs_to(self.site):
                    points[model.key] = [self._own_operating_point(fold) for fold in folds]
        return SiteValidation(bins=bins, operating_points=points)

    def bins(self, asked: AskBins) -> SiteBins:
        """Return the test bins of each model whose bins may leave the site."""
        found = {
            model.key: self._test_bins(sample) for model, sample in self._tested(asked.thresholds).items()
        }
        return SiteBins(test={key: bins for key, bins in found.items() if bins})

    def figures(self, asked: AskFigures, columns: Collection[str]) -> SiteFigures:
        """Return the cohort table, and each model's figures on the test images."""
        detail = self.disclosure.detail(columns)
        cohort = self.disclosure.cohort_table(detail)
        baselines = released_baselines(self.scores, self.classes, self.disclosure.cohort, detail)
        samples = self._tested(asked.thresholds)
        if not samples:
            return SiteFigures(cohort=cohort, subgroups=[], models={}, baselines=baselines)
        first = next(iter(samples.values()))
        for model, sample in samples.items():
            if not (np.array_equal(sample.case, first.case) and np.array_equal(sample.fold, first.fold)):
                raise OcufedError(
                    f"The {model.name} model of arm {model.arm} was not tested on the same images as the "
                    f"other models at {self.site}, so they cannot be compared."
                )

        scorer = Scorer(self.study, self.disclosure, detail)
        models = {
            model.key: scorer.score(sample, with_subgroups=not is_guest(self.study, model, self.site))
            for model, sample in samples.items()
        }
        areas = {
            model.key: sample.area
            for model, sample in samples.items()
            if sample.area and models[model.key].pooled.metrics["auc"].value is not None
        }
        for model, sample in samples.items():
            key, ranking = model.key, None
            if key in asked.other_sites and (own := self._test_bins(sample)):
                ranking = rank_among(sample, own, asked.other_sites[key], self.min_cell)
            covariance = {
                other: float(areas[key].influence @ areas[other].influence) for other in areas if key in areas
            }
            chooses = self.study.final and self.classes.positive and self.site in self.study.sites
            own_model = model.arm in self.study.trained_arms and (
                model.name == GLOBAL or model.belongs_to(self.site)
            )
            point = self._own_operating_point(sample) if chooses and own_model else None
            more = {"ranking": ranking, "covariance": covariance, "final_point": point}
            models[key] = models[key].model_copy(update=more)
        at_home = {m.key: sample for m, sample in samples.items() if not is_guest(self.study, m, self.site)}
        return SiteFigures(
            cohort=cohort,
            subgroups=[self.disclosure.cell(group) for group in detail.subgroups],
            models=models,
            splits=[[self.disclosure.cell(group) for group in fold] for fold in detail.splits],
            compared=list(scorer.compared(self.scores, at_home)),
            baselines=baselines,
        )

    def old_and_new(self, thresholds: Thresholds) -> tuple[Sample, Sample] | None:
        """Return the test predictions of the two models of the study's `update`, if the site has any."""
        if not ((update := self.study.update) and (samples := self._tested(thresholds))):
            return None
        return samples[Model(update.old, "global")], samples[Model(update.new, "global")]

    def _samples(self, split: str) -> dict[Model, Sample]:
        samples = self.scores.samples(split, self.classes)
        return {model: samples[model.key] for model in models_of(self.study) if model.key in samples}

    def _validation_bins(self, sample: Sample) -> Bins | None:
        """Return the bins of validation scores, unless a few patients are all its positives or negatives."""
        sides = (count_patients(sample.patient[sample.truth == side]) for side in (False, True))
        if not self._may_choose_threshold(sample) or any(0 < patients < self.min_cell for patients in sides):
            return None
        return bin_scores(sample.truth, sample.score, sample.patient, self.min_cell, MOST_BINS)

    def _test_bins(self, sample: Sample) -> Bins | None:
        test_set = self.disclosure.test_set
        if not (self.classes.positive and test_set and test_set.by_outcome):
            return None
        # Where the folds' thresholds differ, their summed counts mark no one point among the scores.
        thresholds = np.unique(sample.threshold)
        cut = step_of(thresholds[0]) if len(thresholds) == 1 else None
        return bin_scores(sample.truth, sample.score, sample.patient, self.min_cell, MOST_BINS, cut)

    def _may_choose_threshold(self, sample: Sample) -> bool:
        by_outcome = any(
            each and each.by_outcome for each in (self.disclosure.cohort, self.disclosure.test_set)
        )
        return by_outcome and count_patients(sample.patient) >= self.min_cell

    def _own_operating_point(self, sample: Sample) -> OperatingPoint:
        # These bins stay here, so they can be as fine as the grid. Only the threshold leaves.
        fine = None
        if self._may_choose_threshold(sample):
            fine = bin_scores(sample.truth, sample.score, sample.patient, 1, None)
        return choose_operating_point([fine] if fine else [], self.study.evaluation)

    def _tested(self, thresholds: Thresholds) -> dict[Model, Sample]:
        samples = self._samples("test")
        if not self.classes.positive:
            return samples
        return {
            model: replace(sample, threshold=self._checked(model, thresholds)[sample.fold])
            for model, sample in samples.items()
        }

    def _checked(self, model: Model, thresholds: Thresholds) -> Floats:
        """Return the model's threshold for each fold, and refuse any that the study cannot give.

        A server that could ask for counts at any threshold could narrow down one patient's score.
        """
        asked, settings = thresholds.get(model.key, []), self.study.evaluation
        if len(asked) != settings.folds:
            raise OcufedError(f"The request lacks a threshold for each fold of the model {model.key}.")
        source = self.study.arms[model.arm].source
        fixed = (
            source.threshold
            if source
            else DEFAULT_THRESHOLD
            if settings.operating_point == "default"
            else None
        )
        for threshold in asked:
            if not (step_of(threshold) is not None if fixed is None else threshold == fixed):
                raise OcufedError(f"The request has a threshold for {model.key} that the study cannot give.")
        return np.array(asked)


class Scorer:
    """Computes each model's figures, for the groups and in the detail that the disclosure allows."""

    def __init__(self, study: Study, disclosure: Disclosure, detail: Detail) -> None:
        classes = classes_of(study.task)
        self._disclosure, self._detail = disclosure, detail
        self._class_count = len(classes.names)
        self._metrics = metrics_for(classes)

    def compared(self, scores: SiteScores, samples: Mapping[str, Sample]) -> Iterator[ComparedFigures | None]:
        """Yield each compared column's figures, or None for a column that may not be reported."""
        for reading, group in zip(scores.readings, self._detail.compared, strict=True):
            if not (reading and group):
                yield None
                continue
            inside = {key: sample.where(group.members[sample.case]) for key, sample in samples.items()}
            size = self._disclosure.size(group)
            yield compare_column(reading, scores.cases.index, inside, size, not group.by_outcome)

    def score(self, sample: Sample, *, with_subgroups: bool) -> ModelFigures:
        """Return one model's figures: over all folds, for each fold, and for each subgroup."""
        test_set = self._disclosure.test_set
        folds = [
            self._figures(sample.where(sample.fold == k), fold) for k, fold in enumerate(self._detail.folds)
        ]
        if not test_set:
            return ModelFigures(pooled=self._withheld(), folds=folds)
        confusion = None
        if sample.positive and test_set.by_outcome:
            confusion = confusion_matrix(sample.truth, sample.called, labels=[False, True]).ravel().tolist()
        return ModelFigures(
            pooled=self._figures(sample, test_set) if len(folds) > 1 else folds[0],
            folds=folds,
            confusion=confusion,
            class_confusion=self._class_confusion(sample, test_set) if self._class_count > 2 else [],
            subgroups=list(self._subgroups(sample)) if with_subgroups else [],
        )

    def _subgroups(self, sample: Sample) -> Iterator[Figures]:
        groups = self._detail.subgroups
        metrics = {name: metric for name, metric in self._metrics.items() if metric.in_subgroups}
        for group, shares in zip(groups, self._disclosure.subgroup_metrics(sample, groups), strict=True):
            figures = self._measure(sample.where(group.members[sample.case]), metrics, group)
            for name, estimate in figures.metrics.items():
                if name != "auc" and name not in shares and estimate.value is not None:
                    figures.metrics[name] = _FEW_MISTAKES
            yield figures

    def _figures(self, sample: Sample, group: Group | None) -> Figures:
        if not group:
            return self._withheld()
        figures = self._measure(sample, self._metrics, group)
        for name, metric in self._metrics.items():
            if group.not_by_patient and metric.section == PATIENTS:
                figures.metrics[name] = Estimate(note=group.not_by_patient)
        if self._class_count == 2:
            return figures
        alone = {each.classes for each in group.by_class}
        classes = [
            ClassFigures(accuracy=class_accuracy(sample, k), auc=class_auc(sample, k))
            if (k,) in alone
            else ClassFigures(accuracy=_SMALL_CLASS, auc=_SMALL_CLASS)
            for k in range(self._class_count)
        ]
        return figures.model_copy(update={"classes": classes})

    def _withheld(self) -> Figures:
        """Return the empty figures that stand in for a group under the minimum cell size."""
        each = ClassFigures(accuracy=_SMALL_GROUP, auc=_SMALL_GROUP)
        return Figures(
            size=None,
            metrics=dict.fromkeys(self._metrics, _SMALL_GROUP),
            classes=[each] * self._class_count if self._class_count > 2 else [],
        )

    def _class_confusion(self, sample: Sample, test_set: Group) -> list[ConfusionRow]:
        """Return the confusion matrix among the classes, with the rows of small classes summed."""
        matrix = confusion_matrix(sample.target, sample.predicted, labels=np.arange(self._class_count))
        return [
            ConfusionRow(
                classes=list(group.classes), predicted=matrix[list(group.classes)].sum(axis=0).tolist()
            )
            for group in sorted(test_set.by_class, key=lambda group: group.classes)
        ]

    def _measure(self, sample: Sample, metrics: dict[str, Metric], group: Group) -> Figures:
        """Return the group's size, and those metrics of its sample that may leave."""
        patients = count_patients(sample.patient)

        def estimate(metric: Metric) -> Estimate:
            if patients < metric.cells * self._disclosure.min_cell:
                return Estimate(note=Note.TOO_TELLING)
            return metric.compute(sample) if group.by_outcome or not metric.by_outcome else _SMALL_CLASS

        size = self._disclosure.size(group)
        return Figures(size=size, metrics={name: estimate(metric) for name, metric in metrics.items()})
