"""A model's figures on a site's test images: over all folds, by fold, by class and by subgroup."""

from collections.abc import Collection

import numpy as np

from ocufed.evaluation.cells import Group
from ocufed.evaluation.disclosure import Disclosure
from ocufed.evaluation.estimates import Estimate, Note, count_patients
from ocufed.evaluation.messages import Cell, ClassFigures, ConfusionRow, Figures, ModelFigures, Size
from ocufed.evaluation.metrics import Metric, class_accuracy, class_auc, metrics_for
from ocufed.evaluation.sample import Sample
from ocufed.study.classes import classes_of
from ocufed.study.schema import Study

_SMALL_GROUP = Estimate(note=Note.SMALL_GROUP)
_SMALL_CLASS = Estimate(note=Note.SMALL_CLASS)


class Scorer:
    """Settles once, from the layout of the test set, what may be told of every model."""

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

    def subgroup_cells(self) -> list[Cell]:
        return [self._disclosure.cell(row, self._tested) for row in self._subgroups]

    def score(self, sample: Sample, *, with_subgroups: bool) -> ModelFigures:
        if not self._large_enough:
            return ModelFigures(pooled=self._withheld(), folds=[self._withheld() for _ in self._shows_fold])
        pooled = self._figures(sample, self._classes)
        folds = [pooled]
        if len(self._shows_fold) > 1:
            folds = [
                self._figures(sample.where(sample.fold == k), self._classes_in_folds)
                if shown
                else self._withheld()
                for k, shown in enumerate(self._shows_fold)
            ]
        confusion = None
        if sample.positive and not self._disclosure.hides_positives:
            confusion = np.bincount(2 * sample.truth + sample.called, minlength=4).tolist()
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

    def _figures(self, sample: Sample, class_groups: list[Group]) -> Figures:
        figures = self._measure(sample, self._metrics, not self._disclosure.hides_positives)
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
        each = ClassFigures(accuracy=_SMALL_GROUP, auc=_SMALL_GROUP)
        return Figures(
            size=None,
            metrics=dict.fromkeys(self._metrics, _SMALL_GROUP),
            classes=[each] * self._class_count if self._class_count > 2 else [],
        )

    def _class_confusion(self, sample: Sample) -> list[ConfusionRow]:
        return [
            ConfusionRow(
                classes=list(group.classes),
                predicted=np.bincount(
                    sample.predicted[group.members[sample.case]], minlength=self._class_count
                ).tolist(),
            )
            for group in sorted(self._classes, key=lambda group: group.classes)
        ]

    def _measure(self, sample: Sample, metrics: dict[str, Metric], by_outcome: bool) -> Figures:
        size = Size(images=len(np.unique(sample.case)), patients=count_patients(sample.patient))

        def estimate(metric: Metric) -> Estimate:
            if size.patients < metric.cells * self._disclosure.rule.min_cell:
                return Estimate(note=Note.TOO_TELLING)
            return metric.compute(sample) if by_outcome or not metric.by_outcome else _SMALL_CLASS

        return Figures(size=size, metrics={name: estimate(metric) for name, metric in metrics.items()})
