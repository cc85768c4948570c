"""What sites and the server tell each other, and a run records. None of it names a patient or a file."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from ocufed.settings import Name
from site_data_prep.site import Preprocessing

GLOBAL = "global"
ALL_SITES = "all sites"
"""Stands for a site's name beside sums and figures over the sites. No site's name has a space."""

INIT = "--init"
"""Stands for an arm's name beside the lineage of the model that training starts from."""

Mark = Annotated[str, StringConstraints(pattern="^([0-9a-f]{32})?$")]
Phrase = Annotated[str, StringConstraints(max_length=200)]
FindingName = Name | Literal[""]
"""Empty for the finding of a task in the short form."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Machine(Record):
    """All that must be the same for a run to repeat exactly."""

    device: Literal["cpu", "cuda"]
    processor: Phrase
    threads: int
    precision: Literal["float32", "bfloat16"]
    """The precision of training steps."""
    feature_precision: Literal["float32", "bfloat16"] = "float32"
    versions: dict[Phrase, Phrase]


class SplitSizes(Record):
    """The number of labelled images in each split."""

    train: int
    validation: int
    test: int
    pretrain: int = 0
    """The images of the training patients, with or without a label."""


class Cover(Record):
    """How one class's sums of features, at one site, bear on the rule against small groups."""

    lends: int
    """The fewest patients that the site adds to any combination of the sums, up to its minimum cell size."""
    needs: Literal["nothing", "in_folds", "always"]
    """Where its own sums would describe too few patients, unless other sites' are added to them."""


class SiteDescription(Record):
    """What a site says of itself at enrolment.

    Under differential privacy it has no counts: `folds` is empty, and the numbers are 0.
    """

    preprocessing: Preprocessing
    grading_scale: Literal["icdr", "messidor"] | None
    has_patient_ids: bool
    findings: list[Name] = []
    """Those of `task.findings` that it takes part in. An image is labelled if it has a class of any."""
    kept: int = 0
    """Images in the manifest: the labelled, the unlabelled and those outside the label scheme."""
    excluded: dict[Phrase, int] = {}
    """Files and rows that preparation left out, by kind of reason."""
    unlabelled: int = 0
    outside_scheme: int = 0
    held_back: int = 0
    """Labelled images that the site keeps out of its counts and tests, so that no few patients stand out."""
    set_aside: int = 0
    """Labelled images that it would have tested, had no model of the study seen their patients."""
    unrecorded: bool = False
    """Whether it sets everyone aside, because it has no record of a model that names it as a trainer."""
    covers: list[Cover] = []
    """By class, if the site sends an exact head's sums. Several findings add one for all images, last."""
    folds: list[SplitSizes] = []
    """By fold, with `FINAL` at the end if the study has final models."""
    validating_folds: list[int] = []
    """Under masks: the folds in which it has enough validation patients to add their loss to the sum."""
    public_sets: list[Phrase] = []
    """Those that it holds, of the public sets that the study's private heads can use."""
    min_cell: int
    releases_models: bool
    machine: Machine


class Validation(Record):
    loss: float
    images: int
    correct: int | None
    """Images whose most probable class is right for every finding that is known. None in pretraining."""


class Training(Record):
    loss: float
    images: int


class Traffic(Record):
    """The sum of one kind of entry in a site's gate log."""

    kind: Phrase
    messages: int
    bytes: int
    pooled: bool = False
    """Sent for a pooled arm, which no hospital can run."""


How = Literal["tested", "cross_validated", "older"]
"""Whose figure it is: the model's own; the folds' models', at its threshold; or theirs, at their own."""


class FoldEstimate(Record):
    """A figure of a final model, or of the folds' models where they stand in for it."""

    site: Phrase
    external: bool = False
    metric: Phrase
    value: float
    low: float | None = None
    high: float | None = None
    images: int | None = None
    patients: int | None = None
    note: Phrase | None = None
    """A code of `evaluation.estimates.Note`."""
    how: How = "older"


class Lesson(Record, frozen=True):
    """One study or adaptation in which a model saw patients. Only the sites know which patients."""

    mark: Mark = ""
    """What the sites file their records under. Empty where nothing is known but the sites' names."""
    study: Phrase = ""
    sites: tuple[Phrase, ...]
    """Their names at the time."""
    fold: int | None = None
    """The fold whose training and validation patients it saw. None for all patients."""
    pretrained: bool = False
    """Whether it also saw patients who had no label."""
    only_threshold: bool = False
    """Whether these patients chose its threshold, and did not shape its weights."""


def of_weights(lineage: Sequence[Lesson]) -> tuple[Lesson, ...]:
    """Return the lessons that pass to a model which starts from these weights, and gets a new threshold."""
    return tuple(lesson for lesson in lineage if not lesson.only_threshold)


def is_traceable(lineage: Sequence[Lesson]) -> bool:
    """Return whether the sites were told to record every patient that a model has seen."""
    return bool(lineage) and all(lesson.mark for lesson in lineage)


def public_set_name(name: str) -> str:
    """Return what stands for a site's name in a lesson on a public set. No site can bear it."""
    return f"public set {name}"


class FindingProvenance(Record):
    """What only the server knows of one finding of a finished model."""

    threshold: float | None
    threshold_problem: Phrase | None
    threshold_by_patient: bool = False
    threshold_chosen_on: Phrase | None = None
    labelled_at: tuple[Phrase, ...] = ()
    """The sites whose labels taught it to the model in this study."""
    estimates: tuple[FoldEstimate, ...] = ()


class Provenance(Record):
    """What only the server knows of a finished model."""

    findings: dict[FindingName, FindingProvenance]
    """Those that the model has learned. A site's local model lacks those that the site does not label."""
    trained_at: tuple[Phrase, ...]
    lineage: tuple[Lesson, ...] = ()
    started_from: Phrase | None
    pretrained_weights: Phrase | None = None
