"""The account of `lowtide explain`: its event, and the rows that show a calculation."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line, some_of
from lowtide.core.report import calculation_text as wording
from lowtide.core.report.answer import Answer
from lowtide.core.report.changed_calculations import Changes
from lowtide.core.report.document import Block, Heading, Row, Text, Tree
from lowtide.core.results.calculations import Calculated, Calculation, ParameterRead
from lowtide.core.results.events import Event
from lowtide.core.results.model import Results

_SCREEN = 30
_MOST_OUTPUTS = 12
_MOST_BELOW_ONE = 10


class Explained(Event):
    """What `lowtide explain` was asked to show."""

    open: str | None = None
    depth: int | None = None
    revision: str | None = None
    before: Calculated | None = None
    """The same case on that revision."""
    note: str = ""
    borrowed: list[str] = []
    """The files that git ignores and that the revision needed, so both sides had today's."""


def answer(results: Results) -> Answer:
    asked, now = results.last(Explained), results.last(Calculated)
    has_succeeded = bool(now and not now.raised)
    if not (asked and now):
        return Answer(forgives_failures=has_succeeded)
    blocks = list(_blocks(results, asked, now))
    return Answer(
        blocks,
        [blocks[0], *_tree_blocks(asked, now)],
        forgives_failures=has_succeeded,
        omits=frozenset({"totals", "failures", "costs", "partial run"}),
    )


def _blocks(results: Results, asked: Explained, now: Calculated) -> Iterator[Block]:
    for case in results.cases:
        yield Text(f"{case.outcome.upper()} {one_line(case.label, 400)}")
        if now.raised and case.cause:
            yield Text(
                one_line(" at ".join(filter(None, [case.cause.text, case.cause.place])), 600)
            )
    yield from (Text(f"Note: {one_line(text, 600)}.") for text in now.remarks)
    if asked.before is None:
        rows, is_whole = rows_on_a_screen(now, asked.open, asked.depth)
        if rows:
            yield Tree(rows)
        if not is_whole:
            yield Text("Add --open VARIABLE to see into a branch, or --depth N to go deeper.")
        return
    if asked.note:
        yield Text(asked.note)
    if rows := Changes(asked.before, now).rows_on_a_screen():
        yield Text(f"Each value is given as on {one_line(asked.revision or '')} -> now.")
        yield Tree(rows)
    elif not asked.borrowed:
        yield Text(f"Every output has the same value on {one_line(asked.revision or '')}.")
    if asked.borrowed:
        lead = "There may be other causes" if rows else "lowtide cannot tell whether a value moved"
        names = one_line(some_of(asked.borrowed))
        yield Text(f"{lead}: both sides ran with today's {names}, which git ignores.")


def _tree_blocks(asked: Explained, now: Calculated) -> Iterator[Block]:
    if asked.before and (rows := Changes(asked.before, now).all_rows()):
        yield Heading(f"All that changed since {asked.revision}")
        yield Tree(rows)
    yield Heading("The whole calculation")
    yield Tree(whole_tree(now))


@dataclass
class _Branch:
    text: str
    position: int | None = None
    """The position of the calculation that this branch shows, if it shows one."""
    below: list["_Branch"] = field(default_factory=list)
    place: str = ""


def rows_on_a_screen(
    now: Calculated, name: str | None, depth: int | None
) -> tuple[list[Row], bool]:
    """Return the rows that fit a screen, and whether those are all.

    The outputs' nearest come first.
    """
    calculations, is_idle = now.calculations, _idle(now.calculations)
    roots = _opened(calculations, name) if name else _outputs(now)
    roots = roots if depth else _at_most(roots, _MOST_OUTPUTS)
    room, opened = _SCREEN - len(roots), set[int]()
    pending = deque((root, 0) for root in roots)
    while pending:
        branch, level = pending.popleft()
        if branch.position is None or branch.position in opened or level == depth:
            continue
        is_asked_for = bool(name) and not level
        below = list(_reads(calculations, branch.position, None if is_asked_for else is_idle))
        below = below if depth or is_asked_for else _at_most(below, _MOST_BELOW_ONE)
        if depth or len(below) <= room or not opened:
            opened.add(branch.position)
            branch.below, room = below, room - len(below)
            pending += ((each, level + 1) for each in below)
    rows = [row for root in roots for row in _rows(calculations, root, opened, 0)]
    return rows, all(n in opened for n, each in enumerate(calculations) if _has_reads(each))


def whole_tree(now: Calculated) -> list[Row]:
    """Return every row.

    A calculation's reads are listed once, under its use nearest to an output.
    """
    calculations, is_idle = now.calculations, _idle(now.calculations)
    roots = _outputs(now)
    pending, opened = deque(roots), set[int]()
    while pending:
        branch = pending.popleft()
        if branch.position is not None and branch.position not in opened:
            opened.add(branch.position)
            own = calculations[branch.position]
            branch.below = [
                _Branch(f"{wording.parameter_title(x)} = {x.value}", place=x.place)
                for x in own.parameters
            ]
            branch.below += [
                _Branch(wording.statement(calculations[n], in_full=True), n)
                for n in sorted(own.variables, key=is_idle.__getitem__)
            ]
            pending += branch.below
    return [row for root in roots for row in _rows(calculations, root, opened, 0)]


def _outputs(now: Calculated) -> list[_Branch]:
    """Return a branch for each output, with the wrong ones first."""
    found = [(now.calculations[output.calculation], output) for output in now.outputs]
    return [
        _Branch(wording.statement(calculation) + wording.expectation(output), output.calculation)
        for calculation, output in sorted(
            found, key=lambda x: not x[1].wrong and x[0].source != "error"
        )
    ]


def _opened(calculations: list[Calculation], name: str) -> list[_Branch]:
    return list(_by_value(calculations, [n for n, x in enumerate(calculations) if x.name == name]))


def _idle(calculations: list[Calculation]) -> list[bool]:
    """Flag each calculation that is zero or at its default, as is everything below it."""
    found: list[bool] = []
    for each in calculations:
        found.append(each.is_default and all(found[position] for position in each.variables))
    return found


def _reads(
    calculations: list[Calculation], position: int, is_idle: list[bool] | None
) -> Iterator[_Branch]:
    own = calculations[position]
    folded = [n for n in own.variables if is_idle and is_idle[n]]
    shown = [n for n in own.variables if not (is_idle and is_idle[n])]
    yield from _by_value(
        calculations, sorted(shown, key=lambda n: calculations[n].source != "error")
    )
    groups: dict[tuple[str, str], list[ParameterRead]] = {}
    for read in own.parameters:
        groups.setdefault((read.name, read.value), []).append(read)
    for first, *others in groups.values():
        also = f", and at {counted(len(others), 'other date')}" if others else ""
        text = f"{wording.parameter_title(first)} = {wording.cut(first.value)}{also}"
        yield _Branch(text, place=first.place)
    if names := list(dict.fromkeys(calculations[n].name for n in folded)):
        yield _Branch(f"all zero or default: {some_of(names)}")


def _by_value(calculations: list[Calculation], positions: list[int]) -> Iterator[_Branch]:
    """Group equal values, so that twelve equal months make one row."""
    groups: dict[tuple[str, str, str], list[int]] = {}
    for position in positions:
        each = calculations[position]
        groups.setdefault((each.name, each.branch, each.value), []).append(position)
    for first, *others in groups.values():
        periods = {calculations[n].period for n in others} - {calculations[first].period}
        also = f", and in {counted(len(periods), 'other period')}" if periods else ""
        yield _Branch(wording.statement(calculations[first]) + also, first)


def _at_most(branches: list[_Branch], most: int) -> list[_Branch]:
    if len(branches) <= most:
        return branches
    return [*branches[: most - 1], _Branch(f"and {len(branches) - most + 1:,} more")]


def _has_reads(calculation: Calculation) -> bool:
    return bool(calculation.variables or calculation.parameters)


def _rows(
    calculations: list[Calculation], branch: _Branch, opened: set[int], depth: int
) -> Iterator[Row]:
    if branch.position is None:
        yield Row(depth, branch.text, branch.place)
        return
    own, mark = calculations[branch.position], ""
    if _has_reads(own) and not branch.below:
        mark = " (opened elsewhere)" if branch.position in opened else " [+]"
    yield Row(depth, branch.text + mark, own.place, is_open=depth < 2 and not own.is_default)
    for each in branch.below:
        yield from _rows(calculations, each, opened, depth + 1)
