"""`lowtide run`."""

from collections.abc import Sequence
from dataclasses import replace

from lowtide.config.errors import Exit, InputError
from lowtide.config.scratch import scratch_folder
from lowtide.config.setup import Setup
from lowtide.report.progress import Display
from lowtide.run.command_runs import CommandRuns
from lowtide.run.spec import RunSpec
from lowtide.steps import coverage, previous
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute, read_gate
from lowtide.steps.last_failed import only_failures
from lowtide.steps.request import Request
from lowtide.steps.resume import resumed


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    specs = make_specs(request, _setup(request))
    specs = previous.with_known_costs(specs, request)
    specs = previous.with_records(specs, request)
    if request.resume:
        specs = resumed(specs, request)
    elif request.last_failed:
        specs = only_failures(specs, request)
    specs = [replace(spec, argv=request.argv) for spec in specs]
    limits = read_gate(request, specs)
    work = _run if request.coverage is None else _run_with_coverage
    return execute(
        request,
        out,
        len(specs),
        lambda command_runs: work(command_runs, specs),
        limits,
        Display(specs[0].costs),
    )


def _setup(request: Request) -> Setup:
    if request.resume:
        request.refuse("with --resume", "last_failed", "coverage")
    if request.last_failed:
        request.refuse(
            "with --last-failed, which takes its cases from --out", "shard", "affected_since"
        )
    if request.pdb and (request.workers or 1) > 1:
        raise InputError("--pdb needs the terminal for one worker: leave out --workers")
    setup = replace(request.budgeted(), pdb=request.pdb)
    if request.coverage is not None:
        coverage.require_coverage()
        setup = replace(setup, probes=[*setup.probes, "coverage"]).with_run(
            coverage=request.coverage
        )
    if request.pdb:
        setup = setup.with_run(fork=False, workers=1)
    if request.performance_graph or request.performance_tables:
        # The engine writes each case's files over the last one's, so the order decides what stays.
        setup = setup.with_run(workers=1, order="file")
    return setup


def _run(command_runs: CommandRuns, specs: Sequence[RunSpec]) -> None:
    command_runs.run_all(specs)


def _run_with_coverage(command_runs: CommandRuns, specs: Sequence[RunSpec]) -> None:
    command_runs.out.require(coverage.FILES)
    with scratch_folder() as scratch:
        command_runs.run_all(specs, str(scratch))
        if not command_runs.interrupts.received:
            is_whole = not any(
                spec.part or spec.shard.count > 1 or (spec.previous and not spec.previous.is_audit)
                for spec in specs
            )
            pieces = coverage.pieces_in(scratch)
            command_runs.append(coverage.combine(pieces, command_runs.out, is_whole=is_whole))
