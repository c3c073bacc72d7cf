"""The steps that every command which runs something has in common."""

import contextlib
from collections.abc import Callable, Sequence

from lowtide.config.errors import Exit
from lowtide.process.interrupts import Interrupts
from lowtide.process.meters import system_meter
from lowtide.report.progress import Display
from lowtide.report.publish import publish
from lowtide.results import events, gate
from lowtide.results.folder import OutFolder
from lowtide.results.merge import missing_runs
from lowtide.results.reader import read_run
from lowtide.results.summary import Summary
from lowtide.run.command_runs import CommandRuns
from lowtide.run.spec import RunSpec
from lowtide.steps.request import Request


def execute(
    request: Request,
    out: OutFolder,
    planned_runs: int,
    work: Callable[[CommandRuns], None],
    limits: events.Gate | None = None,
    display: Display | None = None,
) -> Exit:
    """Make the runs, read the verdict back from their journals, and publish it."""
    with Interrupts() as interrupts:
        if request.resume:
            out.take_over()
        with contextlib.closing(display or Display()) as shown:
            command_runs = CommandRuns(
                out, planned_runs, interrupts, shown, request.maxfail, limits
            )
            work(command_runs)
        summary = _conclude(command_runs, limits or events.Gate())
        if summary.has_substance:
            out.commit()
        elif not summary.interrupted:
            out.withdraw()
        publish(
            summary,
            None if out.holds_earlier_results else out,
            in_a_hurry=interrupts.received,
            names_folder=not request.is_out_temporary,
            details=request.details,
        )
    return summary.status


def execute_specs(
    request: Request, out: OutFolder, specs: Sequence[RunSpec], limits: events.Gate | None = None
) -> Exit:
    return execute(
        request, out, len(specs), lambda command_runs: command_runs.run_all(specs), limits
    )


def read_gate(request: Request, specs: Sequence[RunSpec]) -> events.Gate:
    resumed = [spec.resumed.last(events.Gate) for spec in reversed(specs) if spec.resumed]
    limits = gate.overlaid(
        request.gate_of_options(), *filter(None, resumed), request.gate_of_settings()
    )
    metric = system_meter().metric()
    runs = [gate.Comparable(spec.plan.batch.name, metric, spec.part) for spec in specs]
    return request.with_baseline(limits, runs)


def _conclude(command_runs: CommandRuns, limits: events.Gate) -> Summary:
    if not command_runs.journals:
        raise KeyboardInterrupt
    if command_runs.interrupts.received:
        command_runs.append(events.Interrupted())
    runs = [read_run(journal) for journal in command_runs.journals]
    if limits != events.Gate():
        limits = gate.for_the_journal(limits, runs)
        command_runs.append(limits)
    command_runs.append(concluded := events.Concluded())
    runs[-1].others[events.Concluded] = [concluded]
    coverage = runs[-1].last(events.CoverageTotal)
    return Summary(runs, missing_runs(runs), limits, coverage)
