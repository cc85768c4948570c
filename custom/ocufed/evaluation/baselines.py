"""How well a site's labels follow from the way of taking the photographs alone, and from age and sex alone.

A baseline is a ridge regression on a few traits, cross-validated over patients. Where the way of taking the
photographs nearly gives the label, that is a shortcut: a model can score well there and miss the disease.
"""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np
import pandas as pd

from ocufed.data.folds import split_patients
from ocufed.evaluation.delong import area
from ocufed.evaluation.disclosure import Detail, Group
from ocufed.evaluation.estimates import Estimate, Floats, Ints, Note, count_patients, wilson
from ocufed.evaluation.messages import MOST_CELLS, Baseline, Baselines
from ocufed.evaluation.scores import SiteScores
from ocufed.evaluation.traits import OF_PATIENT, OF_PHOTOGRAPHY, Trait, Traits
from ocufed.study.classes import Classes

FOLDS = 5
SHORTCUT_AUC = 0.9
BEYOND_CHANCE = 3.5
"""A shortcut's AUC must also exceed 0.5 by this many standard deviations of the AUC of random scores."""
DRAWS = 5
"""It must do both in each of this many draws of the folds."""

_PENALTY = 5.0
_MOST_DEVIATIONS = 4.0
# With fewer different ages than this, their AUC is little more than a table of counts.
_MANY_AGES = 10


def baselines_of(traits: Traits, cases: pd.DataFrame, classes: Classes) -> Baselines:
    """Return both baselines on these cases, which have `patient` and `target`, and any shortcut."""
    trial = _CrossValidation(cases, classes)
    terms = {trait: _terms(values.loc[cases.index]) for trait, values in traits.items()}
    photography, patient = (
        [trait for trait in group if trait in terms and terms[trait].size]
        for group in (OF_PHOTOGRAPHY, OF_PATIENT)
    )

    def terms_of(used: Sequence[Trait]) -> Floats:
        return np.hstack([terms[trait] for trait in used])

    def baseline(used: list[Trait]) -> Baseline | None:
        return Baseline(traits=used, auc=trial.estimate(terms_of(used))) if used else None

    # In a small clinic, the other traits' noise can hide one that gives the label, so each is tried alone.
    shortcut = [trait for trait in photography if trial.gives_label(terms[trait])]
    if photography and not shortcut and trial.gives_label(terms_of(photography)):
        strongest = sorted(photography, key=lambda trait: -(trial.estimate(terms[trait]).value or 0))
        fewest = (strongest[:count] for count in range(2, len(strongest)))
        shortcut = next((some for some in fewest if trial.gives_label(terms_of(some))), strongest)
    return Baselines(photography=baseline(photography), age_and_sex=baseline(patient), shortcut=shortcut)


def released_baselines(
    scores: SiteScores, classes: Classes, cohort: Group | None, detail: Detail
) -> Baselines | None:
    """Return the cohort's baselines as they may leave the site, or None if its classes are withheld.

    The AUC of a few categories follows from their counts by outcome. So without ages in years, the baseline
    of age and sex leaves only if the cohort table has all those counts.
    """
    if not (scores.traits and cohort and cohort.by_outcome and cohort.members.any()):
        return None
    cases = scores.cases[cohort.members]
    found = baselines_of(scores.traits, cases, classes)
    if not found.age_and_sex:
        return found
    ages = scores.traits.get("age", pd.DataFrame())
    if "years" in ages:
        may_leave = ages["years"][cases.index].nunique() >= _MANY_AGES
    else:
        may_leave = all(_is_counted_in_full(trait, detail) for trait in found.age_and_sex.traits)
    withheld = Baseline(traits=found.age_and_sex.traits, auc=Estimate(note=Note.SMALL_CLASS))
    return found if may_leave else found.model_copy(update={"age_and_sex": withheld})


def _is_counted_in_full(column: str, detail: Detail) -> bool:
    rows = [cell for cell in detail.cells if cell.column == column]
    return bool(rows) and all(row.by_outcome and len(row.values) + row.unnamed == 1 for row in rows)


def shortcut_phrase(found: Baselines) -> str:
    """Return the words for a shortcut's traits and the baseline's AUC, for the checks and the report."""
    assert found.photography
    *most, last = found.shortcut
    traits = f"{', '.join(most)} and {last}" if most else last
    return (
        f"the label can nearly be told from the photographs' {traits} alone (the way of taking them gives "
        f"an AUC of {found.photography.auc.value:.2f})"
    )


class _CrossValidation:
    """Folds of patients, and the outcomes to predict: disease, or else each class against the others."""

    def __init__(self, cases: pd.DataFrame, classes: Classes) -> None:
        target = cases["target"].to_numpy(int)
        sides = [classes.positive] if classes.positive else [(k,) for k in range(len(classes.names))]
        self._truth = np.column_stack([np.isin(target, side) for side in sides])
        self._ids = cases["patient"].astype(str).tolist()
        self._patient = patient = pd.factorize(cases["patient"])[0]
        self._sizes = np.array([[count_patients(patient[s]) for s in (t, ~t)] for t in self._truth.T])
        self._folds: dict[int, Ints] = {}

    def estimate(self, terms: Floats) -> Estimate:
        """Return the outcomes' mean AUC and its interval, too coarse to show one patient's rank or count."""
        if self._sizes.min() < FOLDS:
            return Estimate(note=Note.SMALL_CLASS)
        value = float(self._aucs(terms, draw=0).mean())
        # Each patient is both scored and learnt from, which doubles the variance where there is no signal.
        # A share of 0.5 has that variance with this many trials.
        exact = wilson(value, float(0.25 / (2 * self._variance_by_chance().max())))
        assert exact.low is not None and exact.high is not None
        return Estimate(
            value=round(value, 2), low=floor(20 * exact.low) / 20, high=ceil(20 * exact.high) / 20
        )

    def gives_label(self, terms: Floats) -> bool:
        """Return whether some outcome's AUC is very high and beyond chance, however the folds are drawn."""
        if self._sizes.min() < FOLDS:
            return False
        least = np.maximum(SHORTCUT_AUC, 0.5 + BEYOND_CHANCE * np.sqrt(self._variance_by_chance()))
        return all((self._aucs(terms, draw) >= least).any() for draw in range(DRAWS))

    def _variance_by_chance(self) -> Floats:
        """Return, for each outcome, Mann and Whitney's variance of the AUC of a random score a patient."""
        return (self._sizes.sum(axis=1) + 1) / (12 * self._sizes.prod(axis=1))

    def _aucs(self, terms: Floats, draw: int) -> Floats:
        """Return each outcome's AUC, from the scores that each patient gets from the other folds."""
        scores, fold = np.empty(self._truth.shape), self._drawn(draw)
        for tested in (fold == k for k in range(FOLDS)):
            known = terms[~tested] - terms[~tested].mean(axis=0)
            penalised = known.T @ known + _PENALTY * np.eye(terms.shape[1])
            scores[tested] = terms[tested] @ np.linalg.solve(penalised, known.T @ self._truth[~tested])
        # Equal traits must tie, whatever the order of a sum.
        pairs = zip(self._truth.T, scores.round(9).T, strict=True)
        areas = (area(truth, score, self._patient, model=fold) for truth, score in pairs)
        return np.array([found.value if found else 0.5 for found in areas])

    def _drawn(self, draw: int) -> Ints:
        """Return each photograph's fold. No study's seed plays a part, so every study finds the same."""
        if draw not in self._folds:
            outcomes: dict[str, frozenset[int]] = dict.fromkeys(self._ids, frozenset())
            # With one outcome, its column holds 0 or 1. With several, each photograph has one of them.
            codes = self._truth @ np.arange(1, self._truth.shape[1] + 1)
            for patient, code in zip(self._ids, codes.tolist(), strict=True):
                outcomes[patient] |= {code}
            splits = [split_patients(outcomes, FOLDS, fold, seed=draw) for fold in range(FOLDS)]
            fold_of = {each: k for k, split in enumerate(splits) for each in split if split[each] == "test"}
            self._folds[draw] = np.array([fold_of[patient] for patient in self._ids])
        return self._folds[draw]


def _terms(values: pd.DataFrame) -> Floats:
    """Return a trait as (photographs, terms). A trait that is the same for all has no terms.

    A number may bend at its quartiles, since cases can come from both a darker and a brighter camera.
    """
    terms = []
    for _, column in values.items():
        cells = column.to_numpy()
        if not pd.api.types.is_numeric_dtype(column):
            common = column.value_counts().sort_index().nlargest(MOST_CELLS).index
            # Doubled, an even division has a standard deviation of 1, as the numbers do.
            terms += [2.0 * (cells == value) for value in common if len(common) > 1]
        elif len(cells) and np.ptp(cells) > 1e-9:
            standard = ((cells - cells.mean()) / cells.std()).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            terms += [standard, *(abs(standard - knot) for knot in np.quantile(standard, [0.25, 0.5, 0.75]))]
    return np.array(terms).reshape(len(terms), len(values)).T
