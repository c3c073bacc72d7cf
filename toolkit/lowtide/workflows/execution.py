"""The steps that every command which runs something has in common."""

import contextlib
from collections.abc import Callable, Sequence

from lowtide.config.errors import Exit
from lowtide.process.interrupts import Interrupts
from lowtide.process.meters import system_meter
from lowtide.report.progress import Display
from lowtide.report.publish import publish
from lowtide.results import events, gate
from lowtide.results.findings import Findings
from lowtide.results.folder import REPORTS, OutFolder
from lowtide.results.merge import missing_runs
from lowtide.results.reader import read_run
from lowtide.run.order import Order
from lowtide.run.series import Series
from lowtide.workflows.request import Request


def execute(
    request: Request,
    planned_runs: int,
    work: Callable[[Series], None],
    limits: events.Gate | None = None,
    display: Display | None = None,
) -> Exit:
    """Make the runs, read the verdict back from their journals, and publish it."""
    with contextlib.closing(OutFolder(request.out_folder)) as out, Interrupts() as interrupts:
        if request.resume:
            out.require(REPORTS)
            out.discard(REPORTS)
        else:
            out.begin()
        with contextlib.closing(display or Display()) as shown:
            series = Series(out, planned_runs, interrupts, shown, request.maxfail)
            work(series)
        findings = _conclude(series, limits or events.Gate())
        if findings.has_substance:
            out.commit()
        publish(
            findings,
            None if out.holds_earlier_results else out,
            in_a_hurry=interrupts.received,
            names_folder=not request.is_out_temporary,
        )
    return findings.status


def execute_orders(
    request: Request, orders: Sequence[Order], limits: events.Gate | None = None
) -> Exit:
    return execute(request, len(orders), lambda series: series.run_all(orders), limits)


def read_gate(request: Request, orders: Sequence[Order]) -> events.Gate:
    """Before the run: the baseline may be the very folder that is about to be replaced."""
    limits = gate.overlaid(request.gate_of_options(), request.gate_of_settings())
    request.require_baseline(limits)
    gate.require_comparable(limits, system_meter().metric(), [order.part for order in orders])
    return limits


def _conclude(series: Series, limits: events.Gate) -> Findings:
    if not series.journals:
        raise KeyboardInterrupt
    if series.interrupts.received:
        series.append(events.Interrupted())
    runs = [read_run(journal) for journal in series.journals]
    if limits != events.Gate():
        limits = gate.for_the_journal(limits, runs)
        series.append(limits)
    coverage = runs[-1].last(events.CoverageTotal)
    return Findings(runs, missing_runs(runs), limits, coverage)
