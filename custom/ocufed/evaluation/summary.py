"""The strict types from which everything that leaves a site is built."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, Strict

Count = Annotated[int, Strict(), Field(ge=0, le=10**9)]
Real = Annotated[float, Strict()]
Share = Annotated[Real, Field(ge=0, le=1)]


class Summary(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
