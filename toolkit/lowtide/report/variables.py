"""A profile: its part of the summary, and its file for speedscope."""

from collections.abc import Iterator, Sequence
from typing import Any

from lowtide.config.quantities import MIB, show_seconds, show_size
from lowtide.config.text import one_line
from lowtide.report.document import Block, Heading, Table, Text
from lowtide.results.events import PreviousRun, Variable
from lowtide.results.model import Run
from lowtide.results.profile import costs_of, flame_of, variables_of

SPEEDSCOPE = "profile.speedscope.json"
_SLOWEST, _HEAVIEST, _MOVERS = 15, 5, 10
_NOTICEABLE = {"self_seconds": 0.05, "added_bytes": MIB}


def profile_blocks(run: Run) -> Iterator[Block]:
    costs = costs_of(run)
    variables = [cost for cost in costs if cost.path]
    if not costs:
        return
    whole = sum(case.seconds for case in run.cases.values() if case.index is not None) or 1.0
    yield Heading(f"Variables that take the most time in {run.batch}")
    rows = [
        [
            *(cost.name, f"{cost.calls:,}", show_seconds(cost.self_seconds)),
            *(f"{cost.self_seconds / whole:.1%}", show_seconds(cost.total_seconds)),
            *(f"{cost.path}:{cost.line}", _case(run, cost.slowest_case)),
        ]
        for cost in variables[:_SLOWEST]
    ]
    yield Table(
        ["Variable", "Calls>", "Own>", "Share>", "Total>", "Defined at", "Slowest case"], rows
    )
    outside = "".join(f", {c.name[1:-1]} {c.self_seconds / whole:.0%}" for c in costs if not c.path)
    inside = sum(cost.self_seconds for cost in variables) / whole
    yield Text(f"Of the cases' {show_seconds(whole)}, variables took {inside:.0%}{outside}.")
    heaviest = sorted(variables, key=lambda cost: -cost.added_bytes)[:_HEAVIEST]
    rows = [
        [c.name, show_size(c.added_bytes), f"{c.path}:{c.line}", _case(run, c.heaviest_case)]
        for c in heaviest
        if c.added_bytes >= MIB
    ]
    if rows:
        yield Heading("Variables that add the most memory to one case")
        yield Table(["Variable", "Added>", "Defined at", "Heaviest case"], rows)
    if rows := [[c.name, ", ".join(c.habits), f"{c.path}:{c.line}"] for c in variables if c.habits]:
        yield Heading("Formulas that copy or walk a whole system")
        yield Table(["Variable", "What it does", "Defined at"], rows)


def movers(before: Sequence[Variable], run: Run) -> list[tuple[Variable, Variable]]:
    """A variable that only one side has counts as costing nothing on the other."""
    old, new = ({cost.name: cost for cost in side} for side in (before, variables_of(run)))
    pairs = [(old.get(name, Variable(name)), new.get(name, Variable(name))) for name in new | old]
    found: dict[str, tuple[Variable, Variable]] = {}
    for measure, least in _NOTICEABLE.items():
        sizes = {b.name: abs(getattr(b, measure) - getattr(a, measure)) for a, b in pairs}
        ranked = sorted(pairs, key=lambda pair: -sizes[pair[1].name])[:_MOVERS]
        found |= {pair[1].name: pair for pair in ranked if sizes[pair[1].name] >= least}
    return list(found.values())


def mover_blocks(old: PreviousRun, run: Run) -> Iterator[Block]:
    rows = [
        [
            pair[1].name,
            *(show_seconds(cost.self_seconds) for cost in pair),
            *(show_size(cost.added_bytes) for cost in pair),
        ]
        for pair in (movers(old.variables, run) if old.variables else ())
    ]
    if rows:
        yield Text(f"Variables that moved most in {run.title}:")
        yield Table(["Variable", "Own before>", "Own>", "Added before>", "Added>"], rows)


def to_speedscope(runs: Sequence[Run]) -> dict[str, Any]:
    frames: dict[str, int] = {}
    places = {c.name: {"file": c.path, "line": c.line} for run in runs for c in variables_of(run)}
    profiles = []
    for run in runs:
        paths = [(path, own) for path, own in flame_of(run).paths() if own]
        profiles.append(
            {
                "type": "sampled",
                "name": run.title,
                "unit": "microseconds",
                "startValue": 0,
                "endValue": sum(own for _, own in paths),
                "samples": [[frames.setdefault(n, len(frames)) for n in path] for path, _ in paths],
                "weights": [own for _, own in paths],
            }
        )
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "shared": {"frames": [{"name": name, **places.get(name, {})} for name in frames]},
        "profiles": profiles,
    }


def _case(run: Run, case: str) -> str:
    return one_line(run.label_of(case), 200)
