"""A site's answers to the server: its bins, and each model's figures by fold, class and subgroup."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from ocufed.errors import OcufedError
from ocufed.evaluation.baselines import released_baselines
from ocufed.evaluation.bins import MOST_BINS, Bins, bin_scores, blurred, step_of
from ocufed.evaluation.changed_decisions import changed_decisions
from ocufed.evaluation.compared import compare_column
from ocufed.evaluation.disclosure import Detail, Disclosure, Group
from ocufed.evaluation.estimates import Estimate, Note, count_patients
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
from ocufed.evaluation.operating_point import ChosenOn, OperatingPoint, choose_operating_point
from ocufed.evaluation.overall import Ranking, rank_among
from ocufed.evaluation.scores import Sample, SiteScores, checked_threshold
from ocufed.evaluation.update import site_update
from ocufed.groups.register import Admitting
from ocufed.study.classes import classes_of
from ocufed.study.schema import EvaluationSettings, SplitColumn, Study

ENOUGH_VALIDATION_PATIENTS = 10
"""Of each class. With fewer, a site's test patients help to choose the threshold of a single split."""

_SMALL_GROUP = Estimate(note=Note.SMALL_GROUP)
_SMALL_CLASS = Estimate(note=Note.SMALL_CLASS)
_KINDS_IN_TURN = ("global", "personalized", "local")
_FEW_MISTAKES = Estimate(note=Note.FEW_MISTAKES)


class Answers:
    """Builds a site's answer about one finding, to each of the three kinds of request."""

    def __init__(self, study: Study, site: str, scores: SiteScores, register: Admitting) -> None:
        """`register` admits the groups that the answers tell of."""
        self.study, self.site, self.scores, self.min_cell = study, site, scores, register.min_cell
        self.classes = classes_of(study.task)
        self.disclosure = Disclosure(study, scores, register)

    def reply(
        self,
        request: Request,
        columns: Collection[str],
        keep_changes: Callable[[pd.DataFrame], object] | None = None,
    ) -> Reply:
        """Return the reply to a request, with tables by those `columns` that the study asks for.

        `keep_changes` gets the list of the decisions that an update changes, which is no part of the reply.
        """
        if isinstance(request.body, AskValidation):
            return Reply(body=self.validation())
        if isinstance(request.body, AskBins):
            return Reply(body=self.bins(request.body))
        figures = self.figures(request.body, columns)
        more: dict[str, object] = {"patients_set_aside": self.disclosure.patients_set_aside()}
        if pair := self.old_and_new(request.body.thresholds):
            more["update"] = site_update(*pair, self.disclosure.test_set)
            if keep_changes:
                keep_changes(changed_decisions(*pair, self.scores.cases, self.classes))
        return Reply(body=figures.model_copy(update=more))

    def validation(self) -> SiteValidation:
        """Return, for each model, the bins of the patients who choose its threshold, and their own choice."""
        bins, points = {}, {}
        chooses = self.site in self.study.sites and self.study.evaluation.operating_point != "default"
        for model, sample, chosen_on in self._choosing() if chooses and self.classes.positive else ():
            patients, settings = sample.by_patient, self.study.evaluation
            may_choose = self._may_choose_threshold(patients)
            if model.kind == "global":
                bins[model.key] = threshold_bins(patients, settings, self.min_cell) if may_choose else None
            points[model.key] = (
                own_operating_point(patients, settings, chosen_on)
                if may_choose
                else OperatingPoint(problem="no_validation")
            )
        return SiteValidation(bins=bins, operating_points=points)

    def bins(self, asked: AskBins) -> SiteBins:
        """Return the test bins of each model whose bins may leave the site."""
        test, folds, standings = {}, {}, {}
        samples = self._tested(asked.thresholds)
        for model, sample in (self._finals(samples) or samples).items():
            if by_fold := self._fold_bins(sample):
                folds[model.key] = by_fold
            elif whole := self._test_bins(sample):
                test[model.key] = whole
                if sample.has_several_models:
                    standings[model.key] = self._standing_bins(sample)
        return SiteBins(test=test, folds=folds, standings=standings)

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

        scorer, finals = Scorer(self.study, self.disclosure, detail), self._finals(samples)
        # A model's subgroups can stand in the way of a later one's, so the shared models go first.
        scored = {
            model: scorer.score(
                samples[model], finals.get(model), with_subgroups=not is_guest(self.study, model, self.site)
            )
            for model in sorted(samples, key=lambda model: _KINDS_IN_TURN.index(model.kind))
        }
        models = {model.key: scored[model] for model in samples}
        samples = finals or samples
        areas = {
            model.key: sample.area
            for model, sample in samples.items()
            if sample.area and models[model.key].pooled.metrics["auc"].value is not None
        }
        for model, sample in samples.items():
            key, ranking = model.key, None
            if (
                key in asked.other_sites
                and not sample.has_several_models
                and (own := self._test_bins(sample))
            ):
                ranking = rank_among(sample, own, asked.other_sites[key], self.min_cell)
            covariance = {
                other: float(areas[key].influence @ areas[other].influence) for other in areas if key in areas
            }
            fold_rankings = self._fold_rankings(sample, asked.other_sites_by_fold.get(key, []))
            more = {"ranking": ranking, "fold_rankings": fold_rankings, "covariance": covariance}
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
        samples = self._finals(samples) or samples
        return samples[Model(update.old, "global")], samples[Model(update.new, "global")]

    def _samples(self, *splits: str) -> dict[Model, Sample]:
        samples = self.scores.samples(splits, self.classes)
        return {
            model: replace(samples[model.key], one_model=model.arm in self.study.given_arms)
            for model in models_of(self.study)
            if model.key in samples
        }

    def _finals(self, tested: dict[Model, Sample]) -> dict[Model, Sample]:
        """Return the predictions of each tested model's final one, or nothing unless all of them have one.

        A given model is its own final model.
        """
        scored, finals = self.scores.final_samples(self.classes), {}
        for model, sample in tested.items() if scored else ():
            final = sample.where(sample.fold == 0) if sample.one_model else scored.get(model.key)
            if final is None:
                return {}
            finals[model] = replace(final, threshold=np.full(len(final.case), sample.threshold[0]))
        return finals

    def _choosing(self) -> Iterator[tuple[Model, Sample, ChosenOn]]:
        """Yield each model whose threshold the site helps to choose, with the predictions that choose it."""
        settings, validated = self.study.evaluation, self._samples("validation")
        held_out = self._samples("test") if settings.folds > 1 else self._samples("validation", "test")
        for model in models_of(self.study):
            if model.arm in self.study.given_arms or is_guest(self.study, model, self.site):
                continue
            sample = validated.get(model)
            # Only the site that it left out tests such a model, and a named test set is for testing alone.
            only_validation = model.without or isinstance(settings.split, SplitColumn)
            is_enough = sample and min(_patients_by_outcome(sample.by_patient)) >= ENOUGH_VALIDATION_PATIENTS
            if only_validation or (is_enough and settings.folds == 1 and not self.study.final):
                if sample:
                    yield model, sample, "validation"
            elif model in held_out:
                yield model, held_out[model], "out_of_fold"

    def _test_bins(self, sample: Sample) -> Bins | None:
        test_set = self.disclosure.test_set
        if not (self.classes.positive and test_set and test_set.by_outcome):
            return None
        cut = step_of(sample.threshold[0])
        return bin_scores(sample.truth, sample.score, sample.patient, self.min_cell, MOST_BINS, cut)

    def _folds_of(self, sample: Sample) -> list[Sample]:
        return [sample.where(sample.fold == fold) for fold in range(self.study.evaluation.folds)]

    def _fold_bins(self, sample: Sample) -> list[Bins]:
        """Return the bins of each fold's model, or none unless every fold may be counted by outcome."""
        if not (
            sample.has_several_models
            and all(fold and fold.by_outcome for fold in self.disclosure.decide_on_folds())
        ):
            return []
        found = [bins for fold in self._folds_of(sample) if (bins := self._test_bins(fold))]
        return found if len(found) == self.study.evaluation.folds else []

    def _standing_bins(self, sample: Sample) -> Bins:
        bins = bin_scores(sample.truth, sample.standing, sample.patient, self.min_cell, MOST_BINS)
        assert bins, "the same patients were enough for bins of their scores"
        return bins

    def _fold_rankings(self, sample: Sample, others: list[list[Bins]]) -> list[Ranking]:
        """Return how each fold's scores rank among the other sites' bins of that fold, if both are there."""
        own = self._fold_bins(sample) if others else []
        if not own or len(own) != len(others):
            return []
        each = zip(self._folds_of(sample), own, others, strict=True)
        return [rank_among(fold, bins, theirs, self.min_cell) for fold, bins, theirs in each]

    def _may_choose_threshold(self, sample: Sample) -> bool:
        by_outcome = any(
            each and each.by_outcome for each in (self.disclosure.cohort, self.disclosure.test_set)
        )
        return by_outcome and count_patients(sample.patient) >= self.min_cell

    def _tested(self, thresholds: Thresholds) -> dict[Model, Sample]:
        samples = self._samples("test")
        if not self.classes.positive:
            return samples
        return {
            model: replace(sample, threshold=np.full(len(sample.case), self._checked(model, thresholds)))
            for model, sample in samples.items()
        }

    def _checked(self, model: Model, thresholds: Thresholds) -> float:
        """Return the model's one threshold for all folds."""
        asked = thresholds.get(model.key, [])
        if len(asked) != self.study.evaluation.folds or len(set(asked)) > 1:
            raise OcufedError(f"The request lacks one threshold for all folds of the model {model.key}.")
        return checked_threshold(self.study, model, asked[0])


def threshold_bins(patients: Sample, settings: EvaluationSettings, min_cell: int) -> Bins | None:
    """Return blurred bins of the patients' scores, unless a few are all the positives or negatives."""
    if any(0 < count < min_cell for count in _patients_by_outcome(patients)):
        return None
    bins = bin_scores(patients.truth, patients.score, patients.patient, min_cell, MOST_BINS)
    return bins and blurred(bins, settings.operating_point != "specificity", min_cell)


def own_operating_point(
    patients: Sample, settings: EvaluationSettings, chosen_on: ChosenOn
) -> OperatingPoint:
    """Return the threshold that one site's patients give on their own."""
    # These bins stay here, so they can be as fine as the grid. Only the threshold leaves.
    fine = bin_scores(patients.truth, patients.score, patients.patient, 1, None)
    return choose_operating_point([fine] if fine else [], settings, chosen_on)


def _patients_by_outcome(sample: Sample) -> list[int]:
    return [count_patients(sample.patient[sample.truth == side]) for side in (False, True)]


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
            hidden = not group.by_outcome or any(map(self._compares_few, inside.values()))
            yield compare_column(reading, scores.cases.index, inside, size, hidden)

    def score(self, sample: Sample, final: Sample | None, *, with_subgroups: bool) -> ModelFigures:
        """Return one model's figures: over all folds, for each fold, and for each subgroup.

        Where the final model was tested too, all but the folds' figures are its own.
        """
        test_set = self._disclosure.test_set
        folds = [
            self._figures(sample.where(sample.fold == k), fold) for k, fold in enumerate(self._detail.folds)
        ]
        if not test_set:
            return ModelFigures(pooled=self._withheld(), folds=folds, of_folds=final and self._withheld())
        whole, of_folds = self._figures(sample, test_set) if len(folds) > 1 else folds[0], None
        if final:
            sample, whole, of_folds = final, self._figures(final, test_set), whole
        confusion = None
        if sample.positive and test_set.by_outcome:
            confusion = confusion_matrix(sample.truth, sample.called, labels=[False, True]).ravel().tolist()
        return ModelFigures(
            pooled=whole,
            folds=folds,
            of_folds=of_folds,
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
                if name not in shares and estimate.value is not None:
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

    def _compares_few(self, sample: Sample) -> bool:
        """Return whether a large enough group is so spread over the folds that its AUC rests on a few."""
        compared = sample.area if sample.has_several_models else None
        return compared is not None and compared.patients < self._disclosure.min_cell

    def _measure(self, sample: Sample, metrics: dict[str, Metric], group: Group) -> Figures:
        """Return the group's size, and those metrics of its sample that may leave."""
        patients = count_patients(sample.patient)

        def estimate(metric: Metric) -> Estimate:
            if patients < metric.cells * self._disclosure.min_cell:
                return Estimate(note=Note.TOO_TELLING)
            if metric.ranks and self._compares_few(sample):
                return _SMALL_CLASS
            return metric.compute(sample) if group.by_outcome or not metric.by_outcome else _SMALL_CLASS

        size = self._disclosure.size(group)
        return Figures(size=size, metrics={name: estimate(metric) for name, metric in metrics.items()})
