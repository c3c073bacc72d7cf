"""The account of `lowtide explain`."""

from collections.abc import Iterator

from lowtide.config.text import one_line, some_of
from lowtide.report.document import Block, Heading, Text, Tree
from lowtide.report.explain.changes import Changes
from lowtide.report.explain.tree import rows_on_a_screen, whole_tree
from lowtide.results import events
from lowtide.results.summary import Summary


def explain_blocks(summary: Summary, asked: events.Explained) -> Iterator[Block]:
    now = summary.last(events.Calculated)
    assert now
    for case in summary.runs[0].cases.values():
        yield Text(f"{case.outcome.upper()} {one_line(case.label, 400)}")
        if now.raised and case.cause:
            yield Text(
                one_line(" at ".join(filter(None, [case.cause.text, case.cause.place])), 600)
            )
    yield from (Text(f"Note: {one_line(text, 600)}.") for text in now.remarks)
    if asked.before is None:
        rows, is_whole = rows_on_a_screen(now, asked.open, asked.depth)
        yield from [Tree(rows)] * bool(rows)
        if not is_whole:
            yield Text("Add --open VARIABLE to see into a branch, or --depth N to go deeper.")
        return
    yield from [Text(asked.note)] * bool(asked.note)
    if rows := Changes(asked.before, now).rows_on_a_screen():
        yield Text(f"Each value is given as on {one_line(asked.revision or '')} -> now.")
        yield Tree(rows)
    elif not asked.borrowed:
        yield Text(f"Every output has the same value on {one_line(asked.revision or '')}.")
    if asked.borrowed:
        lead = "There may be other causes" if rows else "lowtide cannot tell whether a value moved"
        names = one_line(some_of(asked.borrowed))
        yield Text(f"{lead}: both sides ran with today's {names}, which git ignores.")


def tree_blocks(summary: Summary, asked: events.Explained) -> Iterator[Block]:
    now = summary.last(events.Calculated)
    assert now
    if asked.before and (rows := Changes(asked.before, now).all_rows()):
        yield Heading(f"All that changed since {asked.revision}")
        yield Tree(rows)
    yield Heading("The whole calculation")
    yield Tree(whole_tree(now))
