"""The account of `lowtide update`."""

from collections.abc import Iterator

from lowtide.config.quantities import counted
from lowtide.config.text import one_line
from lowtide.report.document import Block, Text, Verbatim
from lowtide.results import events

DIFF = "update.diff"


def update_blocks(updated: events.Updated) -> Iterator[Block]:
    if updated.diff:
        yield Verbatim(updated.diff, is_exact=True)
    for path, line, text in updated.comments:
        yield Text(one_line(f"Check {path}:{line}: {text}", 1000))
    for path, line, text in updated.left:
        yield Text(one_line(f"Left {path}:{line}: {text}", 1000), "bad")
    changes = f"{counted(updated.values, 'expected value')} in {counted(updated.files, 'file')}"
    if not updated.values:
        yield Text("No expected value to update.")
    elif updated.is_written:
        yield Text(f"Updated {changes}, after a rerun had confirmed them.")
    else:
        yield Text(f"Nothing was written. --write updates {changes}.")
