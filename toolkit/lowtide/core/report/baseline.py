"""Show today's runs beside a baseline."""

from collections.abc import Iterable, Iterator, Sequence

from lowtide.core.config.quantities import show_change, show_seconds, show_size
from lowtide.core.config.text import one_line
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.results import events, gate
from lowtide.core.results.model import Case, Run


def baseline_blocks(limits: events.Gate, runs: Sequence[Run]) -> Iterator[Block]:
    if limits.baseline is None:
        return
    pairs = gate.pairs(limits, runs)
    yield Heading("Change from the baseline")
    if pairs:
        columns = ["Run", "Peak before>", "Peak>", "Change>", "CPU before>", "CPU>", "Change>"]
        yield Table(columns, [_change_row(old, new) for old, new in pairs])
    compared = {id(new) for _, new in pairs}
    for run in runs:
        if id(run) not in compared:
            yield Text(f"{run.title} was not compared: it {gate.why_not_compared(limits, run)}.")
    for old, new in pairs:
        yield from moved_blocks(old.cases, new)


def _change_row(old: events.PreviousRun, new: Run) -> list[str]:
    return [
        new.title,
        *map(show_size, (old.peak_bytes, new.peak_bytes)),
        show_change(old.peak_bytes, new.peak_bytes),
        *map(show_seconds, (old.cpu_seconds, new.cpu_seconds)),
        show_change(old.cpu_seconds, new.cpu_seconds),
    ]


def moved_blocks(before: Iterable[events.PreviousCase | Case], new: Run) -> Iterator[Block]:
    rows = [
        [
            pair[1].place,
            one_line(pair[1].name, 60),
            *(show_size(case.added_bytes) for case in pair),
            *(show_seconds(case.seconds) for case in pair),
        ]
        for pair in gate.moved(before, new)
    ]
    if rows:
        yield Text(f"Cases that moved most in {new.title}:")
        yield Table(["Case", "Name", "Added before>", "Added>", "Time before>", "Time>"], rows)
