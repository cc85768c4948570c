"""A finished model, tested as it is. Nothing trains, and its threshold stays."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints

from ocufed.methods.method import Method
from ocufed.recipe import Recipe
from ocufed.settings import Count, Fraction, Name, Number, Positive, Probability, Settings

Short = Annotated[str, StringConstraints(max_length=200)]


class GraphInterface(Settings):
    """How an ONNX graph takes a photograph, and answers."""

    # A default must equal, in type too, what is read back from a stored study.
    model_config = ConfigDict(validate_default=True)

    size: Annotated[Count, Field(ge=32, le=2048)]
    layout: Literal["channels_first", "channels_last"] = "channels_first"
    mean: tuple[Number, Number, Number] = (0, 0, 0)
    std: tuple[Positive, Positive, Positive] = (1, 1, 1)
    """The graph gets (RGB from 0 to 1 - mean) / std."""
    output: Literal["probabilities", "logits"]


class Threshold(Settings):
    """A given model's threshold for one finding, and how it came about."""

    threshold: Probability
    operating_point: Short = "default"
    target: Fraction | None = None
    by_patient: bool = False
    """Whether the target is of patients, by the highest of their scores, and not of images."""


class Source(Settings):
    """What `--given` found in the model's file. It stands in the job's study, so every site can read it."""

    sha256: Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
    threshold: Probability
    operating_point: Short = "default"
    target: Fraction | None = None
    by_patient: bool = False
    """These four are the `Threshold` of the model's first finding."""
    trained_at: tuple[Short, ...] = ()
    onnx: GraphInterface | None = None
    # Left out of dumps when empty, since approvals hold a digest of the dump.
    further: dict[Name, Threshold] = Field(default={}, exclude_if=lambda further: not further)
    """The thresholds of its other findings, by name."""

    def __hash__(self) -> int:
        # A stage is hashed with its method, and pydantic cannot hash `further`.
        return hash(self.sha256)

    def about(self, finding: str) -> "Source":
        """Return the source with that finding's threshold as its only one."""
        return self.model_copy(update=dict(self.further.get(finding, ())) | {"further": {}})


class Given(Method):
    name = "given"

    source: Source | None = None

    def sentence(self, arm: Recipe) -> str:
        assert self.source
        what = f"an ONNX graph at {arm.model.size} pixels" if self.source.onnx else "a finished model"
        return (
            f"nothing was trained: {what} (SHA-256 {self.source.sha256}) was tested with its weights "
            "untouched"
        )

    def problems(self, arm: Recipe) -> Iterator[tuple[str, bool]]:
        for section in ("pretrain", "train", "finetune", "personalize"):
            if section in arm.model_fields_set and getattr(arm, section):
                yield (f"a given model is tested as it is. Remove {section}.", False)
