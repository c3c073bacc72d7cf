"""What `explain` and `update` learn of a case, as the journal holds it."""

from typing import Literal, NamedTuple

from msgspec import Struct


class ParameterRead(NamedTuple):
    name: str
    date: str
    value: str


class Helper(NamedTuple):
    """A function of the project's that a formula called."""

    name: str
    place: str
    digest: str


class Calculation(Struct, omit_defaults=True):
    """Of one variable in one period."""

    name: str
    period: str
    value: str
    source: Literal["formula", "input", "uprated", "default", "engine", "error"]
    """The engine makes some values itself, as when it adds up months."""
    branch: str = ""
    is_default: bool = False
    """Whether its value is all zero, or all the variable's default."""
    place: str = ""
    definition: str = ""
    """A digest of its formula, and of the variable's attributes."""
    variables: list[int] = []
    """What it read. Each is the position of an earlier calculation."""
    parameters: list[ParameterRead] = []
    helpers: list[Helper] = []


class Output(Struct, omit_defaults=True):
    calculation: int
    wrong: list[str] = []
    """What the case expects instead, for each check of it that fails."""


class NewValue(NamedTuple):
    kind: Literal["number", "boolean", "date", "text"]
    value: str
    decimals: int = 0
    """The fewest with which a number passes."""


class WrongValue(Struct, omit_defaults=True):
    keys: list[str]
    """Those that lead to it from the case's `output`."""
    new: list[NewValue | None] = []
    """One for each item of a list, with None for an item that passes."""
    why_left: str = ""


class Remark(NamedTuple):
    path: str
    line: int
    text: str
