"""Show each engine's runs beside the first engine's, and give a bisection's verdict."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lowtide.core.config.errors import Exit, gravest
from lowtide.core.config.quantities import show_change, show_seconds, show_size
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.report.overview import moved_blocks
from lowtide.core.results import events
from lowtide.core.results.merge import by_command
from lowtide.core.results.model import Results, Run
from lowtide.tools.reproduce import diagnosis

_MAX_CHANGES = 50


def answer(results: Results) -> Answer:
    # A bisection's runs are meant to hit the cap or to be stepped over. Its conclusion decides.
    searched = [run for run in results.runs if _compared(run).bisecting]
    endings = [Results(runs).last(events.Conclusion) for runs in by_command(searched)]
    conclusions = [each for each in endings if each]
    return Answer(
        table=list(_comparison_blocks(results.runs)),
        measurements=[Text(each.text, "bad" if each.status else "good") for each in conclusions],
        data={"first_release": conclusions[-1].first_release} if conclusions else {},
        data_of_run=_data_of_run,
        excused=searched,
        status=gravest(each.status if each else Exit.INCOMPLETE for each in endings),
    )


def _data_of_run(run: Run) -> dict[str, Any]:
    if not (compared := run.header.compared):
        return {}
    return {"engine": compared.engine, "repeat": compared.repeat, **diagnosis.data_of_run(run)}


def _comparison_blocks(runs: Sequence[Run]) -> Iterator[Block]:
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
                *moved_blocks(made[0].cases.values(), later),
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
