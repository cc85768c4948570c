"""The models that a study evaluates, and the key under which messages hold each."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import StringConstraints

from ocufed.study.planner import sites_left_out
from ocufed.study.schema import Study

_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}"
ModelKey = Annotated[
    str, StringConstraints(pattern=rf"^{_NAME}/(global|personalized|(local|without):{_NAME})$")
]


def model_key(arm: str, model: str) -> str:
    return f"{arm}/{model}"


@dataclass(frozen=True)
class Model:
    """One model of an arm, such as its global model, or the one that a site trained alone."""

    arm: str
    kind: Literal["global", "personalized", "local"]
    owner: str | None = None
    """The site that trained a local model."""
    without: str | None = None
    """The site that a global model left out, and the only one that tests it."""

    @property
    def name(self) -> str:
        """The model's name in the `model` column of `metrics.csv`."""
        if self.without:
            return f"without:{self.without}"
        return f"local:{self.owner}" if self.owner else self.kind

    @property
    def key(self) -> str:
        return model_key(self.arm, self.name)

    def belongs_to(self, site: str) -> bool:
        """Return whether the site trained this model alone, or personalized it."""
        return self.kind == "personalized" or self.owner == site


def models_of(study: Study) -> list[Model]:
    """Return every model that the study evaluates, arm by arm."""
    models = []
    for name, arm in study.arms.items():
        if arm.scope == "local":
            models += [Model(name, "local", site) for site in study.sites]
        else:
            models.append(Model(name, "global"))
        if arm.personalize:
            models.append(Model(name, "personalized"))
        models += [Model(name, "global", without=site) for site in sites_left_out(study, arm)]
    return models


def is_guest(study: Study, model: Model, site: str) -> bool:
    """Return whether `site` is a training site that tests this model, but had no part in training it."""
    return site in study.sites and (model.owner not in (None, site) or model.without == site)
