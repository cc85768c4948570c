"""The figures of the one decision: a patient is referred if any referring finding reaches its threshold.

A site can judge that decision only by the findings that it labels. So it tests it twice, on the same
patients: with those findings alone, which is exact, and with all of the model's, where a patient who seems
healthy may be referred for a disease that nobody labelled.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Bools, count_patients
from ocufed.evaluation.messages import Decisions, ModelReferrals, SiteReferrals
from ocufed.evaluation.metrics import METRICS
from ocufed.evaluation.models import Model, ModelKey, models_of
from ocufed.evaluation.scores import Sample, SiteScores, checked_threshold
from ocufed.groups.register import Count, Register
from ocufed.study.classes import classes_by_finding, referring
from ocufed.study.findings import about
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for

_MOST_LEFT_OUT = 2
"""Of the healthy patients, as a multiple of the minimum cell size."""


class Referrals:
    """One site's figures of the decision. Making it settles whom they are about, from the data alone."""

    def __init__(self, study: Study, scores: SiteScores, labelled: list[str], register: Register) -> None:
        """`labelled` are the findings that the site takes part in."""
        self._study, self._scores, self._classes = study, scores, classes_by_finding(study.task)
        self._labelled = [name for name in referring(study.task) if name in labelled]
        self._sides: tuple[Bools, Bools] | None = None
        """The photographs that should be referred, and those that should not. None if they are withheld."""
        self._by_patient = True
        if self._labelled:
            self._sides = self._admitted(register)
        if self._labelled and not self._sides:
            self._by_patient = False
            self._sides = self._admitted(register)

    def _admitted(self, register: Register) -> tuple[Bools, Bools] | None:
        """Return the two sides, less a few healthy patients if only a few are on neither."""
        scores, ids = self._scores, self._scores.cases["patient"]
        targets = [(scores.target_of(self._study.task, name), self._classes[name]) for name in self._labelled]
        ill = np.any([np.isin(target, classes.positive) for target, classes in targets], axis=0)
        unsettled = np.any([target < 0 for target, _ in targets], axis=0)
        if self._by_patient:
            ill, unsettled = (
                np.bincount(scores.patient, each)[scores.patient] > 0 for each in (ill, unsettled)
            )
        tested = np.any([scores.tested_in(fold) for fold in range(self._study.evaluation.folds)], axis=0)
        ill, well, neither = tested & ill, tested & ~ill & ~unsettled, tested & ~ill & unsettled
        line = sorted(set(ids[well]), key=lambda each: (seed_for("apart", each), each))
        for count in range(min(_MOST_LEFT_OUT * register.min_cell, len(line)) if neither.any() else 1):
            sides = ill, well & ~ids.isin(line[:count]).to_numpy()
            if tested.any() and register.admit(
                *(Count(side, self._by_patient, drawn=True) for side in sides)
            ):
                return sides
        return None

    def figures(self, thresholds: Mapping[ModelKey, Mapping[str, float]]) -> SiteReferrals:
        """Return each model's figures. `thresholds` are by model, and then by referring finding."""
        if not self._sides:
            return SiteReferrals(findings=self._labelled)
        models = {
            model.key: self._of_model(model, thresholds[model.key])
            for model in models_of(self._study)
            if model.key in thresholds
        }
        patient = self._scores.patient
        ill, well = (count_patients(patient[s]) if self._by_patient else int(s.sum()) for s in self._sides)
        return SiteReferrals(
            findings=self._labelled, by_patient=self._by_patient, ill=ill, well=well, models=models
        )

    def _of_model(self, model: Model, thresholds: Mapping[str, float]) -> ModelReferrals:
        if not set(self._labelled) <= thresholds.keys() <= set(referring(self._study.task)):
            raise OcufedError(f"The request lacks a threshold for each referring finding of {model.key}.")
        samples = {name: self._sample(model, name, thresholds[name]) for name in thresholds}
        return ModelReferrals(
            labelled=self._decisions([samples[name] for name in self._labelled]),
            whole=self._decisions(list(samples.values())),
        )

    def _sample(self, model: Model, name: str, threshold: float) -> Sample:
        """Return a model's test predictions of one finding. Where a final model was tested, they are its."""
        scores = self._scores.of_model(model).about(self._study.task, name, with_unknown=True)
        classes = self._classes[name]
        sample = (scores.final_samples(classes) or scores.samples("test", classes))[model.key]
        threshold = checked_threshold(about(self._study, name), model, threshold)
        return replace(sample, threshold=np.full(len(sample.case), threshold))

    def _decisions(self, samples: list[Sample]) -> Decisions:
        assert self._sides
        (ill, well), first = self._sides, samples[0]
        referred = np.any([sample.called for sample in samples], axis=0)
        sample = replace(
            first,
            target=ill[first.case].astype(int),
            probabilities=np.column_stack([~referred, referred]).astype(float),
            threshold=np.ones(len(referred)),
            positive=(1,),
        ).where((ill | well)[first.case])
        sample = sample.by_patient if self._by_patient else sample
        return Decisions(**{name: METRICS[name].compute(sample) for name in Decisions.model_fields})
