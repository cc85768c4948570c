"""What a hospital is asked to approve: a study as hospitals run it, and the digest that names it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ocufed.study.schema import Study

MAY_CHANGE = {"federation": {"timeout", "min_sites"}, "compute": {"cache_mb"}}
"""The settings that a resume may change. They decide neither what a site reads nor what it sends."""
_SHOWN_DIGITS = 16


@dataclass(frozen=True)
class Proposal:
    study: Study
    """Without pooled arms. The arm of a given model holds the SHA-256 of that model's file."""
    init: str | None = None
    """The SHA-256 of the model file that training starts from."""

    @classmethod
    def of(cls, study: Study, init: str | None = None) -> "Proposal":
        """Return the proposal for a study, leaving out its pooled arms, which no hospital can run."""
        arms = {name: arm for name, arm in study.arms.items() if arm.scope != "pooled"}
        return cls(study.model_copy(update={"arms": arms}), init)

    @cached_property
    def terms(self) -> dict[str, Any]:
        """All that the digest covers.

        Defaults are written out, so that a release which changes one does not change what was approved.
        """
        settings = json.loads(self.study.model_dump_json(exclude=MAY_CHANGE), parse_float=_one_spelling)
        return dict(settings, order_of_arms=list(self.study.arms), init=self.init)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.terms, sort_keys=True).encode()).hexdigest()


def shortened(digest: str) -> str:
    """Return the start of a digest, which people compare and type. A site compares the whole."""
    return digest[:_SHOWN_DIGITS]


def sha256_of(model: Path | None) -> str | None:
    """Return the SHA-256 of a model's file, or None if there is no model."""
    if model is None:
        return None
    with model.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _one_spelling(number: str) -> float:
    """Return a whole number as an int, so that 3 and 3.0 give the same digest."""
    return int(value) if (value := float(number)).is_integer() else value
