"""Showing a long list a page at a time."""

import math
from dataclasses import dataclass
from urllib.parse import urlencode

from flask import request


@dataclass(frozen=True)
class Page:
    """One page of a list of `total` rows. Its `number` counts from 1."""

    number: int
    size: int
    total: int

    @classmethod
    def asked_for(cls, total: int, size: int = 50) -> "Page":
        """Return the page that the request's `page` names, or the nearest that exists."""
        number = request.args.get("page", 1, type=int)
        return cls(max(min(number, math.ceil(total / size)), 1), size, total)

    @property
    def last(self) -> int:
        return max(math.ceil(self.total / self.size), 1)

    @property
    def rows(self) -> slice:
        """The page's rows, for `a_list[rows]` or `a_table.iloc[rows]`."""
        return slice((self.number - 1) * self.size, min(self.number * self.size, self.total))


def url_with(**changes: object) -> str:
    """Return the address of this request, with these arguments changed."""
    return f"?{urlencode(request.args.to_dict() | changes)}"
