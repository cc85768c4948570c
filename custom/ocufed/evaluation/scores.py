"""A site's predictions, image by image. They stay at the site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ocufed.data.compared import Reading
from ocufed.data.targets import NO_CLASS, only_targets, targets_of
from ocufed.errors import OcufedError
from ocufed.evaluation.bins import step_of
from ocufed.evaluation.delong import Area, area, mean_area, share_below
from ocufed.evaluation.estimates import Bools, Floats, Ints
from ocufed.evaluation.models import Model, model_key
from ocufed.evaluation.traits import Traits
from ocufed.stored.scores import probabilities_in, probability_columns
from ocufed.study.classes import Classes, disease_score, head_sizes
from ocufed.study.plan import FINAL
from ocufed.study.schema import Study, Task

DEFAULT_THRESHOLD = 0.5


def checked_threshold(study: Study, model: Model, asked: float) -> float:
    """Return a threshold that the server sent for the study's finding, or refuse one that it cannot give.

    A server that could ask for counts at any threshold could narrow down one patient's score.
    """
    if source := study.arms[model.arm].source:
        is_possible = asked == source.threshold
    elif study.evaluation.operating_point == "default":
        is_possible = asked == DEFAULT_THRESHOLD
    else:
        is_possible = step_of(asked) is not None
    if not is_possible:
        raise OcufedError(f"The request has a threshold for {model.key} that the study cannot give.")
    return asked


@dataclass(frozen=True)
class Sample:
    """One model's predictions. Every array has an entry for each prediction.

    An image of an external site is predicted by every fold's model, and so has several entries.
    """

    case: Ints
    """The image's position in the site's cases."""
    fold: Ints
    patient: Ints
    target: Ints
    probabilities: Floats
    threshold: Floats
    positive: tuple[int, ...]
    one_model: bool = field(default=False, kw_only=True)
    """Whether the same model scored every fold, as a given model does."""

    def where(self, chosen: Bools | Ints) -> "Sample":
        """Return the chosen entries as a sample of their own."""
        arrays = ("case", "fold", "patient", "target", "probabilities", "threshold")
        return replace(self, **{name: getattr(self, name)[chosen] for name in arrays})

    @cached_property
    def model(self) -> Ints:
        """The number of the model that gave each score. Scores of different models are never compared."""
        return np.zeros_like(self.fold) if self.one_model else self.fold

    @property
    def has_several_models(self) -> bool:
        return len(np.unique(self.model)) > 1

    @cached_property
    def standing(self) -> Floats:
        """The share of the same model's scores that lie below each score."""
        shares = np.empty(len(self.score))
        for number in np.unique(self.model):
            own = self.model == number
            shares[own] = share_below(self.score[own], self.score[own])
        return shares

    @cached_property
    def truth(self) -> Bools:
        return np.isin(self.target, self.positive)

    @cached_property
    def score(self) -> Floats:
        return disease_score(self.probabilities, self.positive)

    @cached_property
    def called(self) -> Bools:
        """Whether the model calls the image positive."""
        return self.score >= self.threshold

    @cached_property
    def predicted(self) -> Ints:
        """The predicted class: by the threshold if there are two, and otherwise the most probable."""
        if self.probabilities.shape[1] == 2:
            return self.called.astype(int)
        return self.probabilities.argmax(axis=1)

    @cached_property
    def by_patient(self) -> "Sample":
        """A sample with one entry for each patient in each fold.

        A patient is positive if any of their images is, and has the highest of their images' scores.
        """
        unit = self.fold * (int(self.patient.max(initial=0)) + 1) + self.patient
        _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
        score = np.zeros(len(first))
        np.maximum.at(score, unit, self.score)
        return replace(
            self.where(first),
            target=(np.bincount(unit, self.truth) > 0).astype(int),
            probabilities=np.column_stack([1 - score, score]),
            positive=(1,),
        )

    @cached_property
    def area(self) -> Area | None:
        if self.positive:
            return area(self.truth, self.score, self.patient, self.model)
        return mean_area(self.target, self.probabilities, self.patient, self.model)


@dataclass(frozen=True, eq=False)
class SiteScores:
    """A site's labelled images, and every model's predictions for them. `about` narrows them to a finding."""

    cases: pd.DataFrame
    """A row for each labelled image: `patient`, the `target_columns`, and the other columns."""
    predictions: pd.DataFrame
    """Columns `arm`, `model`, `fold`, `split`, `case` (from the index of `cases`), `p_0`, `p_1`, ..."""
    splits: list[pd.Series] = field(default_factory=list)
    """Each case's split, for each fold. An external site has none."""
    readings: list[Reading | None] = field(default_factory=list)
    """The values of each compared column, or None if the site lacks it or its policy keeps it back."""
    held_back: frozenset[str] = frozenset()
    """Patients among the cases whom nothing counts."""
    set_aside: frozenset[str] = frozenset()
    """Patients among the cases who were not tested, because a model had seen them."""
    traits: Traits = field(default_factory=dict)
    """What the baselines are made from. It is measured only when the figures are asked for."""

    labels: Mapping[str, pd.Series] = field(default_factory=dict)
    """Each finding's labels as the sheet has them, where they are not the cases' `label`."""

    def target_of(self, task: Task, name: str) -> Ints:
        """Return each case's class of one of the task's findings."""
        return targets_of(self.cases)[:, list(task.by_name).index(name)]

    def about(self, task: Task, name: str, with_unknown: bool = False) -> "SiteScores":
        """Return the cases that have a label of one finding, or else all, with the predictions of it."""
        target = self.target_of(task, name)
        cases = self.cases.drop(columns=only_targets(self.cases).columns).assign(target=target)
        cases = cases.assign(label=self.labels[name]) if name in self.labels else cases
        cases, predictions = cases[(target != NO_CLASS) | with_unknown], self.predictions
        if not predictions.empty:
            others = predictions.drop(columns=probability_columns(sum(head_sizes(task))))
            predictions = others.assign(**probabilities_in(predictions, task, name))
            predictions = predictions[~predictions["case"].isin(self.cases.index.difference(cases.index))]
        return replace(
            self,
            cases=cases,
            predictions=predictions,
            splits=[split[cases.index] for split in self.splits],
            readings=self.readings if name == task.first_name else [],
        )

    def of_model(self, model: Model) -> "SiteScores":
        rows = self.predictions
        return replace(self, predictions=rows[(rows["arm"] == model.arm) & (rows["model"] == model.name)])

    @cached_property
    def patient(self) -> Ints:
        return pd.factorize(self.cases["patient"])[0]

    @cached_property
    def target(self) -> Ints:
        return self.cases["target"].to_numpy(dtype=int)

    def tested_in(self, fold: int) -> Bools:
        """Return whether each case was tested in this fold."""
        if self.predictions.empty:
            return np.zeros(len(self.cases), dtype=bool)
        chosen = (self.predictions["split"] == "test") & (self.predictions["fold"] == fold)
        return self.cases.index.isin(self.predictions["case"][chosen])

    def samples(self, split: str | Sequence[str], classes: Classes) -> dict[str, Sample]:
        """Return the folds' predictions for one split or several, by the model's key.

        Entries are sorted by fold and then by case, and have the default threshold.
        """
        if (rows := self.predictions).empty:
            return {}
        splits = [split] if isinstance(split, str) else split
        return self._samples(rows[rows["split"].isin(splits) & (rows["fold"] != FINAL)], classes)

    def final_samples(self, classes: Classes) -> dict[str, Sample]:
        """Return each final model's predictions, as those of a single fold. Only an external site has any."""
        if (rows := self.predictions).empty:
            return {}
        return self._samples(rows[rows["fold"] == FINAL].assign(fold=0), classes)

    def _samples(self, chosen: pd.DataFrame, classes: Classes) -> dict[str, Sample]:
        found = {}
        for (arm, model), rows in chosen.groupby(["arm", "model"], observed=True):
            case = self.cases.index.get_indexer(rows["case"])
            fold = rows["fold"].to_numpy(dtype=int)
            probabilities = rows[[f"p_{k}" for k in range(len(classes.names))]].to_numpy(dtype=float)
            if (case < 0).any():
                raise OcufedError(f"Arm {arm} has predictions for images that are not among the cases.")
            if not ((probabilities >= 0) & (probabilities <= 1)).all():
                raise OcufedError(
                    f"The {model} model of arm {arm} gave scores that are not probabilities. "
                    "Its training may have diverged: try a lower `train.lr`."
                )
            order = np.lexsort((case, fold))
            case = case[order]
            found[model_key(arm, model)] = Sample(
                case=case,
                fold=fold[order],
                patient=self.patient[case],
                target=self.target[case],
                probabilities=probabilities[order],
                threshold=np.full(len(case), DEFAULT_THRESHOLD),
                positive=classes.positive,
            )
        return found
