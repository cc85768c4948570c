"""What the server asks a site, and all that a site may answer.

A site first sends the bins of its test scores, then its figures and its ranks among the other sites' bins.
Where the study chooses its thresholds, an exchange about held-out patients comes before those two. Where
it has several findings, one about their combined decision comes last.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from ocufed.evaluation.bins import Bins
from ocufed.evaluation.columns import LONGEST_TEXT
from ocufed.evaluation.estimates import Count, Estimate, Note, Real, Share, Summary
from ocufed.evaluation.metrics import METRICS
from ocufed.evaluation.models import ModelKey
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.evaluation.overall import Ranking
from ocufed.evaluation.traits import Trait
from ocufed.settings import Name
from ocufed.study.records import FindingName

# For one column, or for one class of the severity.
MOST_CELLS = 30


def _known_metric(name: str) -> str:
    if name not in METRICS:
        raise ValueError("is not a metric of this version of Ocufed")
    return name


MetricName = Annotated[str, AfterValidator(_known_metric)]
Text = Annotated[str, StringConstraints(max_length=LONGEST_TEXT)]
# By fold.
Thresholds = dict[ModelKey, list[Share]]


class Size(Summary):
    images: Count
    patients: Count | None = None
    """Given for a cohort, a test set or a fold, if no few patients follow from it beside the images."""


class Cell(Summary):
    """A group of at least the minimum cell size."""

    column: Text
    values: list[Text]
    unnamed: bool
    """Whether the group also holds values too rare to name."""
    classes: list[Count]
    """The classes of the group's images, if the column decides the class, as a grade does."""
    size: Size
    by_outcome: list[Size] | None
    """The sizes of the negatives and the positives, or else of each class. None if they are withheld."""


class Cohort(Summary):
    """The table that describes all of a site's labelled images."""

    size: Size
    by_outcome: list[Size] | None
    classes: list[Cell]
    cells: list[Cell]


class ClassFigures(Summary):
    accuracy: Estimate
    auc: Estimate


class Figures(Summary):
    """One model's metrics on one group of test images."""

    size: Size | None
    """The group's size, or None if it is withheld."""
    metrics: dict[MetricName, Estimate]
    classes: list[ClassFigures] = []
    """Each class's figures, where there are more than two classes."""


class ConfusionRow(Summary):
    classes: list[Count]
    """The true class, or several small ones together."""
    predicted: list[Count]


class ModelFigures(Summary):
    """All that a site tells of one model's results on its test images."""

    pooled: Figures
    """The figures over all folds, or at an external site the final model's, as are all but the next two."""
    folds: list[Figures]
    of_folds: Figures | None = None
    """The figures over all folds, where `pooled` holds the final model's."""
    confusion: Annotated[list[Count], Field(min_length=4, max_length=4)] | None = None
    """True negatives, false positives, false negatives and true positives."""
    class_confusion: list[ConfusionRow] = []
    subgroups: list[Figures] = []
    """Each subgroup's figures, in the order of `SiteFigures.subgroups`."""
    covariance: dict[ModelKey, Real] = {}
    """The covariance of this model's pooled AUC with each model's. With itself, it is the variance."""
    ranking: Ranking | None = None
    fold_rankings: list[Ranking] = []
    """Each fold's, in place of `ranking`, where the site sent each fold's bins."""
    final_point: OperatingPoint | None = None
    """In a run without `Evaluation.within_folds`: the threshold that the site would give the final model."""


class Difference(Summary):
    """A model's figure minus a compared column's."""

    value: Real | None = None
    variance: Annotated[Real, Field(ge=0)] = 0.0
    note: Note | None = None


class Pairing(Summary):
    """A model's figures beside a compared column's, on the images that have a value in the column."""

    metrics: dict[MetricName, Estimate]
    differences: dict[MetricName, Difference]
    kappa: Estimate


class ComparedFigures(Summary):
    kind: Literal["grades", "scores"]
    threshold: Real | None
    figures: Figures
    models: dict[ModelKey, Pairing]


class Change(Summary):
    """One figure of an update's two models, on the same test set."""

    old: Share
    new: Share
    variance: Annotated[Real, Field(ge=0)]
    """Of their paired difference."""
    among: Annotated[int, Field(gt=0)]
    """The images or patients that it is about: for a sensitivity, those with the disease."""


class SiteUpdate(Summary):
    by_patient: bool
    """Whether the decisions are those for patients, and not for images."""
    changes: dict[MetricName, Change]


class Baseline(Summary):
    """How well the cohort's labels follow from a few traits alone."""

    traits: list[Trait]
    auc: Estimate


class Baselines(Summary):
    """A site's two baselines. None stands for one whose traits are unknown, kept back or constant."""

    photography: Baseline | None
    age_and_sex: Baseline | None
    shortcut: list[Trait] = []
    """The traits of the photography that nearly give the label: each alone, or else a few together."""


class AskValidation(Summary):
    kind: Literal["validation"] = "validation"


class SiteValidation(Summary):
    kind: Literal["validation"] = "validation"
    bins: dict[ModelKey, Bins | None]
    """Each global model's blurred bins of the patients who choose its threshold."""
    operating_points: dict[ModelKey, OperatingPoint]
    """The threshold from this site's patients alone, for the global models and its own."""


class AskBins(Summary):
    kind: Literal["bins"] = "bins"
    thresholds: Thresholds


class SiteBins(Summary):
    kind: Literal["bins"] = "bins"
    test: dict[ModelKey, Bins]
    """Each model's bins of all its test scores, unless it has `folds`: the two would differ by a few."""
    folds: dict[ModelKey, list[Bins]] = {}
    """Each fold's bins, where the folds have models of their own and every fold may be told of."""
    standings: dict[ModelKey, Bins] = {}
    """Where such folds may not be told of: bins of each score's standing in its fold, for the ROC curve."""


class AskFigures(Summary):
    kind: Literal["figures"] = "figures"
    thresholds: Thresholds
    other_sites: dict[ModelKey, list[Bins]]
    """The test bins of the other sites that count in the AUC over all sites."""
    other_sites_by_fold: dict[ModelKey, list[list[Bins]]] = {}
    """The same for each fold, where the folds have models of their own."""


class SiteFigures(Summary):
    kind: Literal["figures"] = "figures"
    cohort: Cohort | None
    subgroups: list[Cell]
    """The subgroups of the test images."""
    models: dict[ModelKey, ModelFigures]
    splits: list[list[Cell]] = []
    """The sizes of each fold's splits. The list is empty if they are withheld."""
    compared: list[ComparedFigures | None] = []
    """Each compared column's figures, in the order of `evaluation.compare`."""
    update: SiteUpdate | None = None
    """The two models of the study's `update`, side by side."""
    patients_set_aside: Count | None = None
    """How many were not tested because a model had seen them. None if nobody was, or it is withheld."""
    baselines: Baselines | None = None


class Request(Summary):
    body: Annotated[AskValidation | AskBins | AskFigures, Field(discriminator="kind")]


class Reply(Summary):
    body: Annotated[SiteValidation | SiteBins | SiteFigures, Field(discriminator="kind")]


class Decisions(Summary):
    sensitivity: Estimate
    specificity: Estimate


class ModelReferrals(Summary):
    """How a model's one decision fares against the referring findings that a site labels."""

    labelled: Decisions
    """If only those findings referred."""
    whole: Decisions
    """With all of the model's. Unless the site labels them all, some of its false alarms may be right."""


class SiteReferrals(Summary):
    findings: list[Name]
    """The referring findings that the site labels."""
    by_patient: bool = True
    """Whether patients are counted, and not photographs."""
    ill: Count | None = None
    """How many have one of those findings. None if it is withheld, as a private study's always is."""
    well: Count | None = None
    """How many are known to have none of them."""
    models: dict[ModelKey, ModelReferrals] = {}


class Requests(Summary):
    """All that one exchange asks of a site."""

    findings: dict[FindingName, Request] = {}
    labellers: dict[FindingName, list[Name]] = {}
    """The sites that take part in each finding. The others' own models have not learned it."""
    referrals: dict[ModelKey, dict[Name, Share]] | None = None
    """For the figures of the combined decision: each model's thresholds, by referring finding."""


class Replies(Summary):
    findings: dict[FindingName, Reply] = {}
    referrals: SiteReferrals | None = None
