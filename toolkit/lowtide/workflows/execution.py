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
from lowtide.results.folder import OutFolder
from lowtide.results.merge import missing_runs
from lowtide.results.reader import read_run
from lowtide.run.order import Order
from lowtide.run.series import Series
from lowtide.workflows.request import Request


def execute(
    request: Request,
    out: OutFolder,
    planned_runs: int,
    work: Callable[[Series], None],
    limits: events.Gate | None = None,
    display: Display | None = None,
) -> Exit:
    """Make the runs, read the verdict back from their journals, and publish it."""
    with Interrupts() as interrupts:
        if request.resume:
            out.take_over()
        with contextlib.closing(display or Display()) as shown:
            series = Series(out, planned_runs, interrupts, shown, request.maxfail, limits)
            work(series)
        findings = _conclude(series, limits or events.Gate())
        if findings.has_substance:
            out.commit()
        elif not findings.interrupted:
            out.withdraw()
        if findings.runs and all("reads" in run.setup.probes for run in findings.runs):
            out.keep_only_records(run.batch for run in findings.runs)
        publish(
            findings,
            None if out.holds_earlier_results else out,
            in_a_hurry=interrupts.received,
            names_folder=not request.is_out_temporary,
        )
    return findings.status


def execute_orders(
    request: Request, out: OutFolder, orders: Sequence[Order], limits: events.Gate | None = None
) -> Exit:
    return execute(request, out, len(orders), lambda series: series.run_all(orders), limits)


def read_gate(request: Request, orders: Sequence[Order]) -> events.Gate:
    resumed = [order.resumed.last(events.Gate) for order in reversed(orders) if order.resumed]
    limits = gate.overlaid(
        request.gate_of_options(), *filter(None, resumed), request.gate_of_settings()
    )
    metric = system_meter().metric()
    runs = [gate.Comparable(order.plan.batch.name, metric, order.part) for order in orders]
    return request.with_baseline(limits, runs)


def _conclude(series: Series, limits: events.Gate) -> Findings:
    if not series.journals:
        raise KeyboardInterrupt
    if series.interrupts.received:
        series.append(events.Interrupted())
    runs = [read_run(journal) for journal in series.journals]
    if limits != events.Gate():
        limits = gate.for_the_journal(limits, runs)
        series.append(limits)
    series.append(concluded := events.Concluded())
    runs[-1].others[events.Concluded] = [concluded]
    coverage = runs[-1].last(events.CoverageTotal)
    return Findings(runs, missing_runs(runs), limits, coverage)
