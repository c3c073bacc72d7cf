"""The account of `lowtide update`."""

from collections.abc import Iterator

from lowtide.checks.update.events import Updated
from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Text, Verbatim
from lowtide.core.results.model import Results


def answer(results: Results) -> Answer:
    if (updated := results.last(Updated)) is None:
        return Answer()
    data = {
        "diff": updated.diff,
        "written": updated.is_written,
        "comments": [each._asdict() for each in updated.comments],
        "left": [each._asdict() for each in updated.left],
    }
    return Answer(
        list(_blocks(updated)),
        files={"update.diff": updated.diff} if updated.diff else {},
        data={"update": data},
        omits=frozenset({"failures"}),
    )


def _blocks(updated: Updated) -> Iterator[Block]:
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
