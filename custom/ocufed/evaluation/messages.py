"""What the server asks a site, and all that a site may answer.

A site first sends the bins of its test scores, then its figures and its ranks among the other sites' bins.
Where the study chooses its thresholds, an exchange about the validation data comes before those two.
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
    patients: Count


class Cell(Summary):
    """A group of at least the minimum cell size."""

    column: Text
    values: list[Text]
    unnamed: bool
    """Whether it also holds values too rare to name."""
    classes: list[Count]
    """The classes that it lies within, where its values decide the class."""
    size: Size
    by_outcome: list[Size] | None
    """Negative then positive, or by class where no class is positive. None is withheld."""


class Cohort(Summary):
    """All of a site's labelled images."""

    size: Size
    by_outcome: list[Size] | None
    classes: list[Cell]
    cells: list[Cell]


class ClassFigures(Summary):
    accuracy: Estimate
    auc: Estimate


class Figures(Summary):
    size: Size | None
    """None where the group is withheld."""
    metrics: dict[MetricName, Estimate]
    classes: list[ClassFigures] = []
    """By class, where there are more than two."""


class ConfusionRow(Summary):
    classes: list[Count]
    """The true class, or several small ones together."""
    predicted: list[Count]


class ModelFigures(Summary):
    pooled: Figures
    """Over the test predictions of every fold."""
    folds: list[Figures]
    confusion: Annotated[list[Count], Field(min_length=4, max_length=4)] | None = None
    """True negatives, false positives, false negatives and true positives."""
    class_confusion: list[ConfusionRow] = []
    subgroups: list[Figures] = []
    """In the order of `SiteFigures.subgroups`."""
    covariance: dict[ModelKey, Real] = {}
    """Of its pooled AUC with each model's, its own included."""
    ranking: Ranking | None = None
    final_point: OperatingPoint | None = None
    """What the site would choose for the final model, on its out-of-fold predictions alone."""


class Difference(Summary):
    """A model's figure less a column's."""

    value: Real | None = None
    variance: Annotated[Real, Field(ge=0)] = 0.0
    note: Note | None = None


class Pairing(Summary):
    """A model beside a column, on the column's images."""

    metrics: dict[MetricName, Estimate]
    differences: dict[MetricName, Difference]
    kappa: Estimate


class ComparedFigures(Summary):
    kind: Literal["grades", "scores"]
    threshold: Real | None
    figures: Figures
    models: dict[ModelKey, Pairing]


class AskValidation(Summary):
    kind: Literal["validation"] = "validation"


class SiteValidation(Summary):
    kind: Literal["validation"] = "validation"
    bins: dict[ModelKey, list[Bins | None]]
    """By fold, for the global models."""
    operating_points: dict[ModelKey, list[OperatingPoint]]
    """By fold, on the site's data alone, for the global models and its own."""


class AskBins(Summary):
    kind: Literal["bins"] = "bins"
    thresholds: Thresholds


class SiteBins(Summary):
    kind: Literal["bins"] = "bins"
    test: dict[ModelKey, Bins]
    """Over every fold."""


class AskFigures(Summary):
    kind: Literal["figures"] = "figures"
    thresholds: Thresholds
    other_sites: dict[ModelKey, list[Bins]]
    """The test bins of the other sites that count in the AUC over all sites."""


class SiteFigures(Summary):
    kind: Literal["figures"] = "figures"
    cohort: Cohort | None
    subgroups: list[Cell]
    """Of the test images."""
    models: dict[ModelKey, ModelFigures]
    splits: list[list[Cell]] = []
    """By fold. Empty where they are withheld."""
    compared: list[ComparedFigures | None] = []
    """In the order of `evaluation.compare`."""


class Request(Summary):
    body: Annotated[AskValidation | AskBins | AskFigures, Field(discriminator="kind")]


class Reply(Summary):
    body: Annotated[SiteValidation | SiteBins | SiteFigures, Field(discriminator="kind")]
