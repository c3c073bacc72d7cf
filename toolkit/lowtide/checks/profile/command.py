"""`lowtide profile`: its run, and the answer that adds up what the workers sent."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from lowtide.checks.profile.events import Profile, Variable
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute_specs
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import MIB, show_seconds, show_size
from lowtide.core.config.text import one_line, printable
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.results import gate
from lowtide.core.results.events import PreviousRun
from lowtide.core.results.model import Results, Run

SPEEDSCOPE = "profile.speedscope.json"
_SLOWEST, _HEAVIEST, _MOVERS = 15, 5, 10
_NOTICEABLE = {"self_seconds": 0.05, "added_bytes": MIB}


# A thinner bar would be invisible even after zooming in a hundredfold.
_THINNEST_FLAME = 1 / 50_000


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_gate(parser)


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    specs = make_specs(request, request.budgeted().with_probe("lowtide.checks.profile.probe"))
    return execute_specs(request, out, specs, read_gate(request, specs))


@dataclass
class Flame:
    """One path through the variables, and the microseconds that were spent at its end."""

    name: str
    own: int = 0
    total: int = 0
    children: dict[str, "Flame"] = field(default_factory=dict)

    def paths(self, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
        for child in self.children.values():
            yield (*above, child.name), child.own
            yield from child.paths((*above, child.name))


def costs_of(run: Run) -> list[Variable]:
    """Add up each variable's cost, largest first. One with no path is time outside any variable."""
    found: dict[str, Variable] = {}
    for each in (each for piece in run.all(Profile) for each in piece.variables):
        old = found.get(each.name)
        if old is None:
            found[each.name] = each
            continue
        heavier = max(old, each, key=lambda cost: cost.added_bytes)
        slower = max(old, each, key=lambda cost: cost.slowest_seconds)
        found[each.name] = replace(
            heavier,
            calls=old.calls + each.calls,
            self_seconds=old.self_seconds + each.self_seconds,
            total_seconds=old.total_seconds + each.total_seconds,
            slowest_seconds=slower.slowest_seconds,
            slowest_case=slower.slowest_case,
            habits=sorted({*old.habits, *each.habits}),
        )
    return sorted(found.values(), key=lambda cost: -cost.self_seconds)


def variables_of(run: Run) -> list[Variable]:
    return [cost for cost in costs_of(run) if cost.path]


def flame_of(run: Run) -> Flame:
    root = Flame(run.batch)
    for piece in run.all(Profile):
        flames: list[Flame] = []
        totals = [own for _, _, own in piece.stacks]
        for position in reversed(range(len(totals))):
            if (parent := piece.stacks[position][0]) >= 0:
                totals[parent] += totals[position]
        for (parent, name, own), total in zip(piece.stacks, totals, strict=True):
            flame = (flames[parent] if parent >= 0 else root).children.setdefault(name, Flame(name))
            flame.own, flame.total = flame.own + own, flame.total + total
            flames.append(flame)
    root.total = sum(child.total for child in root.children.values())
    return root


def answer(results: Results) -> Answer:
    blocks = [block for run in results.runs for block in _cost_blocks(run)]
    for old, new in gate.pairs(results.gate, results.runs):
        blocks += _mover_blocks(old, new)
    script = Path(__file__).with_name("page.js").read_text(encoding="utf-8")
    return Answer(
        measurements=blocks,
        files={SPEEDSCOPE: json.dumps(to_speedscope(results.runs))},
        data_of_run=_data_of_run,
        scripts=[(script, [_page_data(run) for run in results.runs if run.all(Profile)])],
    )


def _data_of_run(run: Run) -> dict[str, Any]:
    costs = msgspec.to_builtins(costs_of(run))
    outside = {cost["name"]: cost["self_seconds"] for cost in costs if not cost["path"]}
    return {"variables": [cost for cost in costs if cost["path"]], "outside_variables": outside}


def _page_data(run: Run) -> dict[str, Any]:
    root = flame_of(run)

    def bar(flame: Flame) -> list[Any]:
        wide = [
            each for each in flame.children.values() if each.total > root.total * _THINNEST_FLAME
        ]
        return [
            one_line(flame.name),
            flame.total,
            [*map(bar, sorted(wide, key=lambda f: -f.total))],
        ]

    variables = [
        [
            *(one_line(cost.name), cost.calls, round(cost.self_seconds, 3)),
            *(round(cost.total_seconds, 3), round(cost.added_bytes / MIB, 1)),
            printable(f"{cost.path}:{cost.line}"),
            one_line(f"Slowest case: {run.label_of(cost.slowest_case)}"),
        ]
        for cost in variables_of(run)
    ]
    return {"title": one_line(run.title), "variables": variables, "flames": bar(root)}


def _cost_blocks(run: Run) -> Iterator[Block]:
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


def _movers(old: PreviousRun, run: Run) -> list[tuple[Variable, Variable]]:
    """Rank the variables by how much they moved. One that a side lacks costs nothing there."""
    sides = msgspec.convert(old.variables, list[Variable]), variables_of(run)
    before, after = ({cost.name: cost for cost in side} for side in sides)
    pairs = [(before.get(x, Variable(x)), after.get(x, Variable(x))) for x in after | before]
    return gate.largest_moves(pairs, _NOTICEABLE, _MOVERS) if before else []


def _mover_blocks(old: PreviousRun, run: Run) -> Iterator[Block]:
    rows = [
        [
            pair[1].name,
            *(show_seconds(cost.self_seconds) for cost in pair),
            *(show_size(cost.added_bytes) for cost in pair),
        ]
        for pair in _movers(old, run)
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


COMMAND = Command("tests/income_tax.yaml", _add_arguments, _main, answer, gives_a_verdict=True)
