"""Where the file of a study's model lies."""

from dataclasses import dataclass

from ocufed.evaluation.models import Model
from ocufed.report.run import Run
from ocufed.study.plan import FINAL


@dataclass(frozen=True)
class ModelFile:
    path: str
    kept_at: str | None = None
    """The hospital in whose own results the path starts. None if it starts in the run's folder."""

    @property
    def place(self) -> str:
        return f"in the results that stayed at {self.kept_at}" if self.kept_at else "in the run's folder"


def model_file(run: Run, model: Model, site: str) -> ModelFile | None:
    """Return the final model's file, or else the first fold's. None if the study wrote no such file.

    `site` holds the model if it is personalized.
    """
    study, holder = run.study, model.owner or site
    wanted = model.arm, model.kind, FINAL if study.final else 0, model.without
    fitted = next((m for m in run.plan.models if (m.arm, m.kind, m.fold, m.without) == wanted), None)
    if not fitted or model.arm not in study.trained_arms or not fitted.has_file(study):
        return None
    if model.kind == "global":
        return ModelFile(f"models/{model.arm}/{fitted.file_name}")
    if holder in run.record.missing:
        return None
    if run.record.sites[holder].releases_models:
        return ModelFile(f"models/{model.arm}/{holder}/{fitted.file_name}")
    at_site = f"models/{model.arm}/{model.kind}-{fitted.file_name}"
    return ModelFile(f"sites/{holder}/{at_site}") if run.record.simulated else ModelFile(at_site, holder)
