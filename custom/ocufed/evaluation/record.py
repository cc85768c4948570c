"""All that the server knows of a study's results: `summaries/evaluation.json`."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ocufed.errors import OcufedError
from ocufed.evaluation.bins import Bins
from ocufed.evaluation.estimates import Real, Summary
from ocufed.evaluation.messages import SiteFigures
from ocufed.evaluation.models import ModelKey, model_key
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.evaluation.overall import OverallAuc
from ocufed.study.records import EVALUATION_FILE, GLOBAL


class Evaluation(Summary):
    format_version: Literal[1] = 1
    sites: dict[str, SiteFigures]
    bins: dict[str, dict[ModelKey, Bins]]
    """Of the test scores, by site."""
    operating_points: dict[ModelKey, dict[str, list[OperatingPoint]]]
    """By fold, under `global` or under the site that chose them."""
    overall: dict[ModelKey, OverallAuc]
    noise: dict[str, Real] = {}
    """Under differential privacy, the standard deviation of the noise on each site's test counts."""

    @property
    def private(self) -> bool:
        return bool(self.noise)

    def operating_point(self, arm: str, model: str, fold: int, site: str) -> OperatingPoint | None:
        """The one that applies at `site`. None where no class is positive."""
        if not self.operating_points:
            return None
        return self.operating_points[model_key(arm, model)][chooser(model, site)][fold]

    def threshold(self, arm: str, model: str, fold: int, site: str) -> float | None:
        point = self.operating_point(arm, model, fold, site)
        return point.threshold if point else None


def chooser(model: str, site: str) -> str:
    """Whose validation data fix the threshold of a model that is tested at `site`."""
    return {GLOBAL: GLOBAL, "personalized": site}.get(model, model.removeprefix("local:"))


def read_evaluation(run: Path) -> Evaluation:
    path = run / EVALUATION_FILE
    try:
        return Evaluation.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise OcufedError(f"{path} is missing. Restore it from a copy.") from None
    except ValidationError as error:
        problems = error.errors()
        if any(problem["loc"] == ("format_version",) for problem in problems):
            raise OcufedError(f"{run} was written by a newer Ocufed. Upgrade to open it.") from None
        raise OcufedError(f"{path} is damaged ({problems[0]['msg']}). Restore it from a copy.") from None
