"""A summary's content, apart from its format. All of its strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowtide.core.config.text import one_line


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
    is_exact: bool = False
    """Whether a program may read it from a pipe, so that not a byte may change."""
    beside: str = ""
    """More text for a page, which has room to show the two side by side."""


class Row(NamedTuple):
    depth: int
    text: str
    place: str = ""
    is_open: bool = False
    """Whether a page shows the rows below it from the start."""


@dataclass(frozen=True)
class Tree:
    """Rows that nest. Each belongs to the last row before it that is less deep."""

    rows: Sequence[Row]

    @property
    def text(self) -> str:
        return "\n".join(
            "  " * row.depth + "  ".join(one_line(x, 1000) for x in (row.text, row.place) if x)
            for row in self.rows
        )


Block = Heading | Text | Table | Verbatim | Tree
