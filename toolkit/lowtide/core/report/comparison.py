"""Runs beside other runs: one engine's beside another's, and today's beside a baseline."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from lowtide.core.config.quantities import show_change, show_seconds, show_size
from lowtide.core.config.text import one_line
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.results import events, gate
from lowtide.core.results.model import Case, Run

_MAX_CHANGES = 50


def comparison_blocks(runs: Sequence[Run]) -> Iterator[Block]:
    cells: dict[tuple[str, str], dict[str, list[Run]]] = {}
    for run in runs:
        way = "lowtide" if run.setup.release else "unaided"
        engines = cells.setdefault((run.batch, way), {})
        engines.setdefault(_compared(run).engine, []).append(run)
    rows = []
    for (batch, way), engines in cells.items():
        first = next(iter(engines.values()))
        rows += [[batch, way, engine, *_figures(made, first)] for engine, made in engines.items()]
    runner = runs[0].runner.name
    columns = ["Batch", "Run", "Engine", "Peak>", "Change>", "CPU>", "Change>", f"Fits {runner}"]
    yield Table([*columns, "Outcome"], rows)
    if any(_compared(run).repeat > 1 for run in runs):
        yield Text("Each figure is the median of the repeats, with their range in brackets.")
    for (batch, way), engines in cells.items():
        made = [repeats[0] for repeats in engines.values() if repeats[0].manifest]
        for later in made[1:]:
            if blocks := [
                *_changed_outcomes(made[0], later),
                *_moved(made[0].cases.values(), later),
            ]:
                names = [_compared(run).engine for run in (made[0], later)]
                yield Heading(f"{batch}, {way}: from {names[0]} to {names[1]}")
                yield from blocks


def _figures(repeats: Sequence[Run], first: Sequence[Run]) -> list[str]:
    run = max(repeats, key=lambda run: run.status)
    if not run.peak_bytes or (run.problems and not run.manifest and not run.all(events.Breach)):
        return ["", "", "", "", "", run.problems[0].text if run.problems else "not run"]
    # A run that was stopped gives only a lower bound, and no fair change.
    is_whole = all(each.is_complete for each in repeats)
    is_comparable = is_whole and repeats is not first and all(each.is_complete for each in first)
    cells = []
    measures: list[tuple[str, Callable[[float], str]]] = [
        ("peak_bytes", show_size),
        ("cpu_seconds", show_seconds),
    ]
    for name, show in measures:
        values = [getattr(each, name) for each in repeats]
        middle = statistics.median(values)
        spread = f" ({show(min(values))} to {show(max(values))})" if len(values) > 1 else ""
        before = statistics.median(getattr(each, name) for each in first)
        cells.append(("" if is_whole else "over ") + show(middle) + spread)
        cells.append(show_change(before, middle) if is_comparable else "")
    is_over = min(each.headroom for each in repeats) < 0
    return [*cells, "no" if is_over else "yes" if is_whole else "unknown", run.tally]


def _changed_outcomes(old: Run, new: Run) -> Iterator[Block]:
    rows = [
        [case.place, case.name, old.cases[case.id].outcome, case.outcome]
        for case in new.cases.values()
        if case.id in old.cases
        and old.cases[case.id].outcome != case.outcome
        and "not_run" not in (case.outcome, old.cases[case.id].outcome)
    ]
    if rows:
        yield Text(f"Outcomes that changed: {len(rows):,}", "bad")
        yield Table(["Case", "Name", "Before", "After"], rows[:_MAX_CHANGES])
        if len(rows) > _MAX_CHANGES:
            yield Text(f"Only the first {_MAX_CHANGES} are listed. results.json has every case.")


def _compared(run: Run) -> events.Compared:
    assert run.header.compared
    return run.header.compared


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
        yield from _moved(old.cases, new)


def _change_row(old: events.PreviousRun, new: Run) -> list[str]:
    return [
        new.title,
        *map(show_size, (old.peak_bytes, new.peak_bytes)),
        show_change(old.peak_bytes, new.peak_bytes),
        *map(show_seconds, (old.cpu_seconds, new.cpu_seconds)),
        show_change(old.cpu_seconds, new.cpu_seconds),
    ]


def _moved(before: Iterable[events.PreviousCase | Case], new: Run) -> Iterator[Block]:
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
