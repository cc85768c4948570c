"""A site's answers to the server: its bins, and each model's figures by fold, class and subgroup."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
from sklearn.metrics import confusion_matrix

from ocufed.errors import OcufedError
from ocufed.evaluation.bins import MOST_BINS, Bins, bin_scores, step_of
from ocufed.evaluation.compared import compare_column
from ocufed.evaluation.disclosure import Disclosure, Group
from ocufed.evaluation.estimates import Estimate, Floats, Note, count_patients
from ocufed.evaluation.messages import (
    AskBins,
    AskFigures,
    AskValidation,
    Cell,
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
    Size,
    Thresholds,
)
from ocufed.evaluation.metrics import PATIENTS, Metric, class_accuracy, class_auc, metrics_for
from ocufed.evaluation.models import Model, is_guest, models_of
from ocufed.evaluation.operating_point import OperatingPoint, choose_operating_point
from ocufed.evaluation.overall import rank_among
from ocufed.evaluation.scores import DEFAULT_THRESHOLD, Sample, SiteScores
from ocufed.study.classes import classes_of
from ocufed.study.records import GLOBAL
from ocufed.study.schema import Study

_SMALL_GROUP = Estimate(note=Note.SMALL_GROUP)
_SMALL_CLASS = Estimate(note=Note.SMALL_CLASS)


def answer(
    request: Request, study: Study, site: str, scores: SiteScores, *, min_cell: int, columns: Collection[str]
) -> Reply:
    """Return the site's reply to one of the server's requests for statistics.

    `min_cell` and `columns` come from the site's policy, and no request can loosen them.
    """
    answers = _Answers(study, site, scores, max(min_cell, 1))
    if isinstance(request.body, AskValidation):
        return Reply(body=answers.validation())
    if isinstance(request.body, AskBins):
        return Reply(body=answers.bins(request.body))
    return Reply(body=answers.figures(request.body, columns))


class _Answers:
    """Builds a site's answer to each of the three kinds of request."""

    def __init__(self, study: Study, site: str, scores: SiteScores, min_cell: int) -> None:
        self.study, self.site, self.scores, self.min_cell = study, site, scores, min_cell
        self.classes = classes_of(study.task)
        self.disclosure = Disclosure(study, scores, min_cell)

    def validation(self) -> SiteValidation:
        """Return, for each fold, the validation bins and the threshold that this site would choose."""
        bins, points = {}, {}
        if self.classes.positive and self.study.evaluation.operating_point != "default":
            for model, sample in self._samples("validation").items():
                folds = [sample.where(sample.fold == fold) for fold in range(self.study.evaluation.folds)]
                if model.kind == "global":
                    bins[model.key] = [self._bin(fold) for fold in folds]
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
        cohort = self.disclosure.cohort(columns)
        samples = self._tested(asked.thresholds)
        if not samples:
            return SiteFigures(cohort=cohort, subgroups=[], models={})
        first = next(iter(samples.values()))
        for model, sample in samples.items():
            if not (np.array_equal(sample.case, first.case) and np.array_equal(sample.fold, first.fold)):
                raise OcufedError(
                    f"The {model.name} model of arm {model.arm} was not tested on the same images as the "
                    f"other models at {self.site}, so they cannot be compared."
                )

        scorer = Scorer(self.study, self.disclosure, first, columns)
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
            subgroups=scorer.subgroup_cells(),
            models=models,
            splits=self.disclosure.splits(columns) if cohort else [],
            compared=list(scorer.compared(self.scores, at_home)),
        )

    def _samples(self, split: str) -> dict[Model, Sample]:
        samples = self.scores.samples(split, self.classes)
        return {model: samples[model.key] for model in models_of(self.study) if model.key in samples}

    def _may_bin(self, sample: Sample) -> bool:
        shows_positives = bool(self.classes.positive) and not self.disclosure.hides_positives
        return shows_positives and count_patients(sample.patient) >= self.min_cell

    def _bin(self, sample: Sample, cut: int | None = None) -> Bins | None:
        if not self._may_bin(sample):
            return None
        return bin_scores(sample.truth, sample.score, sample.patient, self.min_cell, MOST_BINS, cut)

    def _test_bins(self, sample: Sample) -> Bins | None:
        # Where the folds' thresholds differ, their summed counts mark no one point among the scores.
        thresholds = np.unique(sample.threshold)
        return self._bin(sample, step_of(thresholds[0]) if len(thresholds) == 1 else None)

    def _own_operating_point(self, sample: Sample) -> OperatingPoint:
        # These bins stay here, so they can be as fine as the grid. Only the threshold leaves.
        fine = (
            bin_scores(sample.truth, sample.score, sample.patient, 1, None) if self._may_bin(sample) else None
        )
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
    """Computes each model's figures, and withholds those that would describe too few patients.

    What to withhold is decided once, from the test set alone, so it is the same for every model.
    """

    def __init__(
        self, study: Study, disclosure: Disclosure, layout: Sample, columns: Collection[str]
    ) -> None:
        classes = classes_of(study.task)
        self._disclosure = disclosure
        self._class_count = len(classes.names)
        self._metrics = metrics_for(classes)

        rule = disclosure.rule
        cases = np.arange(len(rule.patient))
        self._tested = np.isin(cases, layout.case)
        self._large_enough = rule.passes(self._tested)
        folds = [Group(np.isin(cases, layout.case[layout.fold == k])) for k in range(study.evaluation.folds)]
        shown = rule.standing_alone(folds)
        self._shows_fold = [fold in shown and bool(fold.members.any()) for fold in folds]

        # At an external site every fold holds every image, so this is one stratum.
        fold_of_case = np.zeros(len(cases), dtype=int)
        fold_of_case[layout.case] = layout.fold
        self._classes = disclosure.classes(self._tested)
        self._classes_in_folds = disclosure.classes(self._tested, fold_of_case)
        self._subgroups = disclosure.subgroups(columns, self._tested)
        self._not_by_patient = disclosure.why_not_by_patient([self._tested])
        self._folds_not_by_patient = self._not_by_patient or disclosure.why_not_by_patient(
            [fold.members for fold in folds]
        )

    def compared(self, scores: SiteScores, samples: Mapping[str, Sample]) -> Iterator[ComparedFigures | None]:
        """Yield each compared column's figures, or None for a column that may not be reported.

        A column's images must not differ by only a few patients from any other group whose figures leave.
        """
        told = [self._tested, *(row.group.members & self._tested for row in self._subgroups)]
        for reading in scores.readings:
            valued = self._tested & scores.cases.index.isin(reading.table.index if reading else [])
            members = self._disclosure.set_apart(valued, told)
            if not (reading and members.any()):
                yield None
                continue
            told.append(members)
            inside = {key: sample.where(members[sample.case]) for key, sample in samples.items()}
            yield compare_column(reading, scores.cases.index, inside, self._disclosure.hides_positives)

    def subgroup_cells(self) -> list[Cell]:
        """Return the name and size of each subgroup of the test set that may be shown."""
        return [self._disclosure.cell(row, self._tested) for row in self._subgroups]

    def score(self, sample: Sample, *, with_subgroups: bool) -> ModelFigures:
        """Return one model's figures: over all folds, for each fold, and for each subgroup."""
        if not self._large_enough:
            return ModelFigures(pooled=self._withheld(), folds=[self._withheld() for _ in self._shows_fold])
        pooled = self._figures(sample, self._classes, self._not_by_patient)
        folds = [pooled]
        if len(self._shows_fold) > 1:
            folds = [
                self._figures(
                    sample.where(sample.fold == k), self._classes_in_folds, self._folds_not_by_patient
                )
                if shown
                else self._withheld()
                for k, shown in enumerate(self._shows_fold)
            ]
        confusion = None
        if sample.positive and not self._disclosure.hides_positives:
            confusion = confusion_matrix(sample.truth, sample.called, labels=[False, True]).ravel().tolist()
        in_subgroups = {name: metric for name, metric in self._metrics.items() if metric.in_subgroups}
        return ModelFigures(
            pooled=pooled,
            folds=folds,
            confusion=confusion,
            class_confusion=self._class_confusion(sample) if self._class_count > 2 else [],
            subgroups=[
                self._measure(sample.where(row.group.members[sample.case]), in_subgroups, row.by_outcome)
                for row in (self._subgroups if with_subgroups else [])
            ],
        )

    def _figures(self, sample: Sample, class_groups: list[Group], not_by_patient: Note | None) -> Figures:
        figures = self._measure(sample, self._metrics, not self._disclosure.hides_positives)
        for name, metric in self._metrics.items():
            if not_by_patient and metric.section == PATIENTS:
                figures.metrics[name] = Estimate(note=not_by_patient)
        if self._class_count == 2:
            return figures
        alone = {group.classes for group in class_groups}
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

    def _class_confusion(self, sample: Sample) -> list[ConfusionRow]:
        """Return the confusion matrix among the classes, with the rows of small classes summed."""
        matrix = confusion_matrix(sample.target, sample.predicted, labels=np.arange(self._class_count))
        return [
            ConfusionRow(
                classes=list(group.classes), predicted=matrix[list(group.classes)].sum(axis=0).tolist()
            )
            for group in sorted(self._classes, key=lambda group: group.classes)
        ]

    def _measure(self, sample: Sample, metrics: dict[str, Metric], by_outcome: bool) -> Figures:
        """Return the sample's size and metrics.

        Unless `by_outcome`, metrics that would reveal the number of positive patients are withheld.
        """
        size = Size(images=len(np.unique(sample.case)), patients=count_patients(sample.patient))

        def estimate(metric: Metric) -> Estimate:
            if size.patients < metric.cells * self._disclosure.rule.min_cell:
                return Estimate(note=Note.TOO_TELLING)
            return metric.compute(sample) if by_outcome or not metric.by_outcome else _SMALL_CLASS

        return Figures(size=size, metrics={name: estimate(metric) for name, metric in metrics.items()})
