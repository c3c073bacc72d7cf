"""The commands whose answer is something other than the cases' outcomes and their cost."""

from collections.abc import Iterator

from lowtide.report import explain, untested
from lowtide.report.document import Block
from lowtide.report.lint import lint_blocks
from lowtide.report.update import DIFF, update_blocks
from lowtide.report.vectors import example_name, vectors_blocks
from lowtide.results import events
from lowtide.results.summary import Summary


def answer_blocks(summary: Summary) -> list[Block]:
    """Nothing for any other command."""
    if lint := summary.last(events.Lint):
        return list(lint_blocks(summary, lint))
    if found := summary.last(events.Untested):
        return list(untested.untested_blocks(summary, found))
    if asked := summary.last(events.Explained):
        return list(explain.explain_blocks(summary, asked))
    if updated := summary.last(events.Updated):
        return list(update_blocks(updated))
    return list(vectors_blocks(summary)) if summary.is_of_vectors else []


def page_blocks(summary: Summary) -> Iterator[Block]:
    """For the page, which has room for the whole of a tree."""
    blocks = answer_blocks(summary)
    if asked := summary.last(events.Explained):
        yield from blocks[:1]
        yield from explain.tree_blocks(summary, asked)
        return
    yield from blocks
    if found := summary.last(events.Untested):
        yield from untested.tree_blocks(found)


def files(summary: Summary) -> Iterator[tuple[str, str]]:
    """Those that go beside the reports, each with its content."""
    yield from ((example_name(each), each.example) for each in summary.findings if each.example)
    if (updated := summary.last(events.Updated)) and updated.diff:
        yield DIFF, updated.diff
