"""The types of settings, for the study file, a method and a site's policy."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

_TRUTH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _as_text(value: Any) -> Any:
    """Return a number or a truth value as text, since YAML reads a name such as 2024 as a number."""
    return json.dumps(value) if isinstance(value, int | float) else value


def _no_truth_value(value: Any) -> Any:
    """Return the value, but refuse `true` and `yes`, which would otherwise pass as the number 1."""
    if isinstance(value, bool) or str(value).casefold() in _TRUTH_WORDS:
        raise ValueError("should be a number, not true or false")
    return value


def _truth_value(value: Any) -> Any:
    """Return True or False for a word such as `yes` or `off`, and any other value unchanged."""
    return _TRUTH_WORDS.get(str(value).casefold(), value)


# Names become folder names and FLARE participants.
Name = Annotated[
    str,
    StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=48),
    BeforeValidator(_as_text),
]
Text = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_as_text)]
Whole = Annotated[int, BeforeValidator(_no_truth_value)]
Number = Annotated[float, BeforeValidator(_no_truth_value)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
BelowOne = Annotated[Number, Field(ge=0, lt=1)]
Fraction = Annotated[Number, Field(gt=0, lt=1)]
TruthOrText = Annotated[bool | Text, BeforeValidator(_truth_value)]
Note = Annotated[str, BeforeValidator(_as_text)]


class Settings(BaseModel):
    """The base of every block of settings. It is read-only, and refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
