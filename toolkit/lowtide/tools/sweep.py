"""The options of `lowtide sweep`, its runs and its answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute_specs
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import show_seconds, show_size
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.results.events import Finding
from lowtide.core.results.model import UNFINISHED, Case, Results, Run

# CPU time varies by about this much between identical runs, so a smaller saving is no evidence.
_CPU_NOISE = 0.10
_LEAST_CPU_SAVING = 2.0
_PEAK_NOISE = 0.03
_SPARE = 0.20


def _add_arguments(parser: Parser) -> None:
    options.add_cases(parser)
    options.add_limits(
        parser, "stop a run that grows past this (default: only to save this machine)"
    )
    options.add_cache_sizes(parser)
    parser.group = Group.DEBUGGING
    parser.switch("--pdb", "open the debugger on a failure")
    options.add_shards(parser)
    options.add_gate(parser)


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = request.measuring().changed(pdb="pdb" in request.given)
    setups = [setup.changed(reform_cache_size=size) for size in request.cache_sizes()]
    specs = make_specs(request, *setups)
    return execute_specs(request, out, specs, read_gate(request, specs))


def _answer(results: Results) -> Answer:
    differing, advice = disagreements(results.runs), recommendations(results.runs)
    blocks: list[Block] = []
    rows = [
        [x.batch, x.case.label, ", ".join(f"{how} at {size}" for size, how in x.outcomes.items())]
        for x in differing
    ]
    if differing:
        blocks.append(Heading("OUTCOMES DIFFER BETWEEN CACHE SIZES"))
        blocks.append(Text("A case or a reform changes a system that later cases use.", "bad"))
        blocks.append(Table(["Batch", "Case", "Outcomes"], rows))
    sizes = []
    for each in advice:
        size = "none" if each.size is None else each.size
        sizes.append(Text(f"Recommended cache size for {each.batch}: {size}. Why: {each.reason}."))
    failing = [
        Finding("depends on the cache size", x.case.path, x.case.line, f"{x.case.name}: {row[2]}")
        for x, row in zip(differing, rows, strict=True)
    ]
    data = {
        "recommendations": [
            {"batch": x.batch, "reform_cache_size": x.size, "reason": x.reason} for x in advice
        ],
        "disagreements": [
            {"batch": x.batch, "case": x.case.id, "outcomes": x.outcomes} for x in differing
        ],
    }
    return Answer(blocks, measurements=sizes, failing=failing, data=data)


@dataclass(frozen=True)
class Disagreement:
    batch: str
    case: Case
    outcomes: dict[str, str]
    """The case's outcome under each cache size."""


@dataclass(frozen=True)
class Recommendation:
    batch: str
    size: int | str | None
    reason: str


def _sweeps(runs: Sequence[Run]) -> Iterator[list[Run]]:
    batches: dict[str, list[Run]] = {}
    for run in runs:
        batches.setdefault(run.batch, []).append(run)
    return (cells for cells in batches.values() if len(cells) > 1)


def disagreements(runs: Sequence[Run]) -> list[Disagreement]:
    found = []
    for cells in _sweeps(runs):
        for case in {case.id: case for run in cells for case in run.cases.values()}.values():
            outcomes = {
                str(run.size): run.cases[case.id].outcome
                for run in cells
                if case.id in run.cases and run.cases[case.id].outcome not in UNFINISHED
            }
            if len(set(outcomes.values())) > 1:
                found.append(Disagreement(cells[0].batch, case, outcomes))
    return found


def recommendations(runs: Sequence[Run]) -> list[Recommendation]:
    disputed = {each.batch for each in disagreements(runs)}
    return [
        Recommendation(cells[0].batch, None, "its outcomes depend on the cache size")
        if cells[0].batch in disputed
        else _recommend(cells)
        for cells in _sweeps(runs)
    ]


def _recommend(cells: Sequence[Run]) -> Recommendation:
    batch, runner = cells[0].batch, cells[0].runner
    complete = [run for run in cells if run.is_complete]
    if not complete:
        return Recommendation(batch, None, "no size finished")
    fitting = [run for run in complete if run.headroom >= runner.memory * _SPARE]
    if not fitting:
        reason = f"no size leaves {_SPARE:.0%} of {runner.name} free: use `lowtide run --memory`"
        return Recommendation(batch, None, reason)
    fastest = min(fitting, key=lambda run: run.cpu_seconds)
    peaks, slowest = [run.peak_bytes for run in cells], max(run.cpu_seconds for run in cells)
    is_same_peak = max(peaks) - min(peaks) <= min(peaks) * _PEAK_NOISE
    is_same_time = slowest <= fastest.cpu_seconds * (1 + _CPU_NOISE) + _LEAST_CPU_SAVING
    builds_nothing = not any(run.reform_builds for run in cells)
    if len(fitting) == len(cells) and (builds_nothing or (is_same_peak and is_same_time)):
        return Recommendation(batch, None, "the size makes no difference to its peak or its time")
    fewest_builds = min(run.reform_builds for run in fitting)
    quick = [
        run
        for run in fitting
        if run.cpu_seconds <= fastest.cpu_seconds * (1 + _CPU_NOISE)
        or run.reform_builds == fewest_builds
    ]
    best = min(quick, key=lambda run: run.peak_bytes)
    reason = (
        f"the lowest peak ({show_size(best.peak_bytes)}) among the sizes that fit {runner.name} "
        f"and either build least or are within {_CPU_NOISE:.0%} of the least CPU "
        f"({show_seconds(best.cpu_seconds)} against {show_seconds(fastest.cpu_seconds)})"
    )
    return Recommendation(batch, best.size, reason)


COMMAND = Command(
    "tests --reform-cache-size 0,2,unbounded", _add_arguments, _main, _answer, gives_a_verdict=True
)
