"""What a check or a tool gives the core."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lowtide.core.command.parser import Parser
from lowtide.core.command.request import Request
from lowtide.core.config.errors import Exit
from lowtide.core.report.answer import Answer
from lowtide.core.results.model import Results


@dataclass(frozen=True)
class Command:
    example: str
    """The arguments of the example in `--help`."""
    add_arguments: Callable[[Parser], None]
    main: Callable[[Request], Exit]
    answer: Callable[[Results], Answer] = lambda results: Answer()
    """Says what the command found. It reads only journals, so `lowtide report` can ask again."""
    settings: Mapping[str, Callable[[object], Any]] = field(default_factory=dict)
    """Its keys in [tool.lowtide], each with the function that checks the value."""
    gives_a_verdict: bool = False
    """Whether its results are the suite's own, which other commands then leave in place."""
    suggests_next_step: bool = True
    """Whether the report of a failed case ends with a command that looks into it."""
    may_borrow: bool = False
    """Whether it may use a country that another process keeps loaded. One that measures may not."""
