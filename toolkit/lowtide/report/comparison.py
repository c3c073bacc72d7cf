"""Engine by batch: the table that `lowtide compare` gives."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from lowtide.quantities import show_change, show_seconds, show_size
from lowtide.report.document import Block, Heading, Table, Text
from lowtide.report.gate import moved_cases
from lowtide.report.model import Run
from lowtide.report.sweeps import headroom

_MAX_CHANGES = 50


def comparison_blocks(runs: Sequence[Run]) -> Iterator[Block]:
    cells: dict[tuple[str, str], dict[str, list[Run]]] = {}
    for run in runs:
        way = "lowtide" if run.setup.release else "unaided"
        engines = cells.setdefault((run.batch, way), {})
        engines.setdefault(run.header["compared"]["engine"], []).append(run)
    rows = []
    for (batch, way), engines in cells.items():
        first = next(iter(engines.values()))
        rows += [[batch, way, engine, *_figures(made, first)] for engine, made in engines.items()]
    runner = runs[0].setup.runner
    columns = ["Batch", "Run", "Engine", "Peak>", "Change>", "CPU>", "Change>", f"Fits {runner}"]
    yield Table([*columns, "Outcome"], rows)
    if any(run.header["compared"]["repeat"] > 1 for run in runs):
        yield Text("Each figure is the median of the repeats, with their range in brackets.")
    for (batch, way), engines in cells.items():
        made = [repeats[0] for repeats in engines.values() if repeats[0].manifest]
        for later in made[1:]:
            if blocks := [*_changed_outcomes(made[0], later), *moved_cases(made[0], later)]:
                names = [run.header["compared"]["engine"] for run in (made[0], later)]
                yield Heading(f"{batch}, {way}: from {names[0]} to {names[1]}")
                yield from blocks


def _figures(repeats: Sequence[Run], first: Sequence[Run]) -> list[str]:
    run = max(repeats, key=lambda run: run.status)
    if not run.peak_bytes or (run.problems and not run.manifest and not run.breaches):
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
    is_over = min(map(headroom, repeats)) < 0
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
