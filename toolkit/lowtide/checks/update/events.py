"""What `update` writes to the journal."""

from typing import Literal, NamedTuple

from msgspec import Struct

from lowtide.core.results.events import Event


class NewValue(NamedTuple):
    kind: Literal["number", "boolean", "date", "text"]
    value: str
    decimals: int = 0
    """The fewest decimals with which a number passes."""


class WrongValue(Struct, omit_defaults=True):
    keys: list[str]
    """The keys that lead to this value from the case's `output`."""
    new: list[NewValue | None] = []
    """One for each item of a list, with None for an item that passes."""
    why_left: str = ""


class Remark(NamedTuple):
    path: str
    line: int
    text: str


class WrongValues(Event, tag="wrong_values"):
    """The wrong values of a case that failed without raising an error."""

    case: str
    values: list[WrongValue]
    doubts: list[str] = []
    """What is odd about the case's inputs, and may be the real reason that it fails."""


class Updated(Event):
    diff: str
    values: int
    files: int
    is_written: bool
    comments: list[Remark]
    left: list[Remark]
