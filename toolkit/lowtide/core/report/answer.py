"""What a command has to say beyond the outcomes and the cost of its cases."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Literal

from lowtide.core.config.errors import Exit, gravest
from lowtide.core.config.text import one_line
from lowtide.core.report.document import Block, Text
from lowtide.core.results.events import Finding, Problem
from lowtide.core.results.model import Run

Part = Literal["totals", "failures", "costs", "partial run"]


@dataclass(frozen=True)
class Answer:
    blocks: Sequence[Block] = ()
    page: Sequence[Block] | None = None
    """What report.html shows in place of `blocks`, since it has room for more."""
    measurements: Sequence[Block] = ()
    """Blocks that belong after the table of peaks."""
    findings: Sequence[Finding] | None = None
    """The findings for results.json, including those that fail nothing."""
    failing: Sequence[Finding] = ()
    """The findings that fail the command. They are annotated, and are errors in junit.xml."""
    problems: Sequence[Problem] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    """More fields for results.json. `data_of_run` gives more for each of its runs."""
    data_of_run: Callable[[Run], Mapping[str, Any]] = lambda run: {}
    scripts: Sequence[tuple[str, Any]] = ()
    """JavaScript for report.html, each piece with the data that it finds in `given`."""
    forgives_failures: bool = False
    """Whether the command has done its job even if a case has failed."""
    omits: frozenset[Part] = frozenset()
    """The usual parts of the output that would only distract from this answer."""
    screen: Sequence[Block] | None = None
    """What the terminal shows in place of `blocks` without --details, since it has less room."""
    warned: Sequence[Finding] = ()
    """The findings that are annotated as warnings, and fail nothing."""
    table: Sequence[Block] = ()
    """What stands in place of the table of peaks and the lists of the largest cases."""
    excused: Sequence[Run] = ()
    """The runs that may end in any way, because the command only wanted to see how they end."""
    status: Exit = Exit.OK
    """The command's own verdict, which counts beside those of the runs that are not excused."""


def combine(answers: Sequence[Answer]) -> Answer:
    """Make one answer for a report that covers several commands."""
    if len(answers) < 2:
        return answers[0] if answers else Answer()
    whole = [replace(x, page=x.page or x.blocks, screen=x.screen or x.blocks) for x in answers]
    if not all(each.table for each in whole):
        # The other commands' runs still need the table of peaks.
        whole = [replace(x, table=(), measurements=[*x.table, *x.measurements]) for x in whole]
    joined: dict[str, Any] = {
        "data_of_run": lambda run: {k: v for x in whole for k, v in x.data_of_run(run).items()},
        "forgives_failures": all(each.forgives_failures for each in whole),
        "omits": frozenset.intersection(*(each.omits for each in whole)),
        "status": gravest(each.status for each in whole),
    }
    # Every other field is a list or a mapping, so a new one cannot be forgotten here.
    for name in {each.name for each in fields(Answer)} - joined.keys():
        if parts := [x for each in whole if (x := getattr(each, name)) is not None]:
            is_a_mapping = isinstance(parts[0], Mapping)
            joined[name] = dict(ChainMap(*parts[::-1])) if is_a_mapping else [*chain(*parts)]
    return Answer(**joined)


def finding_line(finding: Finding) -> Text:
    return Text(one_line(f"{finding.path}:{finding.line}: {finding.rule}: {finding.message}", 1000))


def nothing_checked(why: str) -> Problem:
    """Make the problem that keeps a check from passing when it could look at nothing."""
    return Problem(Exit.NO_CASES, why)
