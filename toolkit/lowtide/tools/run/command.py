"""The options of `lowtide run`, and the runs that they ask for."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lowtide.core.command import execution, options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.config.setup import COVERAGE_PROBE, Setup
from lowtide.core.report.progress import Display
from lowtide.core.results.earlier_results import costs_in, read_previous
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec
from lowtide.selection.specs import find_record, recording, selecting
from lowtide.tools.run.last_failed import only_failures
from lowtide.tools.run.resume import resumed, with_earlier_arguments, written_out


@dataclass(frozen=True)
class _Options:
    resume: bool = False
    last_failed: bool = False
    record: bool = False
    affected_since: Path | None = None
    baseline: Path | None = None
    coverage: list[str] | None = None
    pdb: bool = False


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_gate(parser)
    parser.group = Group.REPEATING
    parser.switch("--last-failed --lf", "only the cases that did not pass last time")
    parser.switch("--record", "store what each case depends on, for --affected-since")
    parser.value(
        "--affected-since", "DIR", Path, "only cases that a change since this record affects"
    )
    parser.switch("--resume", "go on with the unfinished run in --out")
    text = "start no case after the first failure"
    parser.add("-x --exitfirst", text, dest="maxfail", action="store_const", const=1)
    parser.value("--maxfail", "N", quantities.parse_whole, "start no case after N failures")
    parser.group = Group.OUTPUT
    text = "measure coverage of these packages or folders (default: from coverage's settings)"
    parser.add("--coverage", text, nargs="*", metavar="SOURCE")
    parser.group = Group.DEBUGGING
    parser.switch("-p --pdb", "open the debugger on a failure, in one worker")
    parser.switch("-a --aggregate", "with -v, print each array's average, least and most")
    parser.value("-d --max-depth", "N", quantities.parse_whole, "with -v, how deep the log goes")
    parser.switch("--ignore-default", "with -v, leave out default values (OpenFisca)")
    parser.switch("--performance-graph --performance", "write the engine's performance graph")
    parser.switch("--performance-tables", "write the engine's performance tables")
    parser.switch("--visualize", "draw the graph of each case's variables (PolicyEngine)")
    parser.switch("--in-parallel", "as in OpenFisca's command; this is always so")
    parser.value("--num-workers", "N", quantities.parse_whole, "the same as --workers")
    parser.complete = functools.partial(with_earlier_arguments, parser)


def _main(request: Request) -> Exit:
    asked, out = request.options(_Options), request.open_out_folder()
    setup = _setup(request, asked)

    argv = list(written_out(request.given))

    def plan(request: Request) -> list[RunSpec]:
        specs = _with_known_costs(make_specs(request, setup), request)
        return [replace(_with_records(spec, request, asked), argv=argv) for spec in specs]

    specs = only_failures(request, plan) if asked.last_failed else plan(request)
    if asked.resume:
        specs = resumed(specs, request, out)
    limits = read_gate(request, specs)
    work = _run if asked.coverage is None else _run_with_coverage
    return execute(
        request,
        out,
        len(specs),
        lambda command_runs: work(command_runs, specs),
        limits,
        Display(specs[0].costs),
    )


def _setup(request: Request, asked: _Options) -> Setup:
    if asked.resume:
        request.refuse("with --resume", "last_failed", "coverage")
    if asked.last_failed:
        request.refuse(
            "with --last-failed, which takes its cases from --out", "shard", "affected_since"
        )
    if asked.pdb and request.given.get("workers", 1) > 1:
        raise InputError("--pdb needs the terminal for one worker: leave out --workers")
    setup = request.budgeted().changed(pdb=asked.pdb)
    if asked.coverage is not None:
        execution.require_coverage()
        setup = setup.with_probe(COVERAGE_PROBE).changed(coverage=asked.coverage)
    if asked.pdb:
        setup = setup.changed(fork=False, workers=1)
    if request.given.keys() & {"performance_graph", "performance_tables"}:
        # The engine writes each case's files over the last one's, so the order decides what stays.
        setup = setup.changed(workers=1, order="file")
    return setup


def _with_known_costs(specs: list[RunSpec], request: Request) -> list[RunSpec]:
    """Use the last run's costs to order this one. Only --durations may decide how shards split."""
    if request.cases.durations or not (request.out_folder / "results.json").is_file():
        return specs
    try:
        costs = costs_in(read_previous(request.out_folder))
    except InputError:
        return specs  # The folder itself will object, if the file is not ours.
    return [replace(spec, costs=costs) for spec in specs]


def _with_records(spec: RunSpec, request: Request, asked: _Options) -> RunSpec:
    """Record, and select against an earlier record or audit that selection, as was asked."""
    if asked.affected_since:
        return selecting(spec, request, asked.affected_since)
    folders = [] if asked.resume else [asked.baseline]
    if asked.record and not asked.resume:
        folders += [request.cases.durations, request.out_folder]
    records = (find_record(x, spec.plan.batch.name, is_audit=True) for x in folders if x)
    previous = next((each for each in records if each.content), None)
    return recording(spec, request, previous) if asked.record or previous else spec


def _run(command_runs: CommandRuns, specs: Sequence[RunSpec]) -> None:
    command_runs.run_all(specs)


def _run_with_coverage(command_runs: CommandRuns, specs: Sequence[RunSpec]) -> None:
    command_runs.out.require(execution.FILES)
    with scratch_folder() as scratch:
        command_runs.run_all(specs, scratch)
        if not command_runs.interrupts.received:
            is_whole = not any(spec.part or spec.shard.count > 1 or spec.selects for spec in specs)
            pieces = execution.pieces_in(scratch)
            command_runs.append(execution.combine(pieces, command_runs.out, is_whole=is_whole))


COMMAND = Command(
    "tests/income_tax.yaml", _add_arguments, _main, gives_a_verdict=True, may_borrow=True
)
