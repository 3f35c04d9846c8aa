"""A line of the user's code, as a recording stores it."""

from typing import NamedTuple


class Place(NamedTuple):
    file: str
    line: int
    code: str
