"""The account of `lowtide explain`."""

from collections.abc import Iterator

from lowtide.checks.explain.calculation_rows import rows_on_a_screen, whole_tree
from lowtide.checks.explain.events import Explained
from lowtide.core.config.text import one_line, some_of
from lowtide.core.report.answer import Answer
from lowtide.core.report.changed_calculations import Changes
from lowtide.core.report.document import Block, Heading, Text, Tree
from lowtide.core.results.calculations import Calculated
from lowtide.core.results.model import Results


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
