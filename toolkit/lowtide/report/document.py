"""A summary's content, apart from its format. All of its strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    tone: str = ""
    """"good", "bad" or nothing."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    """A column whose name ends in ">" is aligned right."""
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Verbatim:
    text: str


Block = Heading | Text | Table | Verbatim
