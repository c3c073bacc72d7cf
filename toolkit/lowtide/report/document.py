"""A summary's content, apart from its format. All of its strings are plain text."""

import re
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

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal, or that XML and UTF-8 cannot hold."""
    text = text.replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 300) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    cut = f"\n[{len(text) - limit:,} characters cut: results.json has the whole text]\n"
    return text[: limit // 2] + cut + text[-(limit // 2) :]
