"""What a command has to say beyond the outcomes and the cost of its cases."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lowtide.core.config.errors import Exit, gravest
from lowtide.core.config.text import one_line
from lowtide.core.plan.findings import Finding
from lowtide.core.report.document import Block, Text
from lowtide.core.results.events import Problem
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
    found = [each.findings for each in answers if each.findings is not None]
    return Answer(
        [block for each in answers for block in each.blocks],
        [block for each in answers for block in each.page or each.blocks],
        [block for each in answers for block in each.measurements],
        [finding for findings in found for finding in findings] if found else None,
        [finding for each in answers for finding in each.failing],
        [problem for each in answers for problem in each.problems],
        {name: text for each in answers for name, text in each.files.items()},
        {name: value for each in answers for name, value in each.data.items()},
        lambda run: dict(ChainMap(*(dict(each.data_of_run(run)) for each in answers))),
        [script for each in answers for script in each.scripts],
        all(each.forgives_failures for each in answers),
        frozenset.intersection(*(each.omits for each in answers)),
        [block for each in answers for block in each.screen or each.blocks],
        [finding for each in answers for finding in each.warned],
        excused=[run for each in answers for run in each.excused],
        status=gravest(each.status for each in answers),
    )


def finding_line(finding: Finding) -> Text:
    return Text(one_line(f"{finding.path}:{finding.line}: {finding.rule}: {finding.message}", 1000))


def nothing_checked(why: str) -> Problem:
    """Make the problem that keeps a check from passing when it could look at nothing."""
    return Problem(Exit.NO_CASES, why)
