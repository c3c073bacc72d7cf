"""How the outputs of one case were calculated, as the journal holds it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from lowtide.core.results.events import Event


class ParameterRead(NamedTuple):
    name: str
    date: str
    value: str
    place: str = ""


class Helper(NamedTuple):
    """A function of the project's that a formula called."""

    name: str
    place: str
    digest: str


class Calculation(Struct, omit_defaults=True):
    """The calculation of one variable in one period."""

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


class Calculated(Event):
    """How the outputs of a traced case came about."""

    calculations: list[Calculation]
    outputs: list[Output]
    raised: bool
    remarks: list[str] = []
    """What is odd about the case's inputs, or about the date of a parameter."""
    unknown: list[str] = []
    """The keys of the outputs that have no variable, when the case ran on another revision."""


class OutputValue(NamedTuple):
    variable: str
    title: str
    """The variable and the period, such as `tax@2024`."""
    member: str
    text: str


AN_ERROR = "an error"

OutputValues = dict[str, OutputValue]
"""What a case gave, by the keys that lead to each of its expected values."""
