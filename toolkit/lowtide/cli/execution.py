"""The steps that every command which runs something has in common."""

import contextlib
from collections.abc import Callable, Sequence

from lowtide.cli.options import Arguments, read_gate
from lowtide.errors import Exit
from lowtide.folder import OutFolder
from lowtide.meters import system_meter
from lowtide.report.document import Block
from lowtide.report.findings import Findings
from lowtide.report.merge import missing_runs
from lowtide.report.model import read_run
from lowtide.report.publish import publish
from lowtide.run.interrupts import Interrupts
from lowtide.run.progress import Display
from lowtide.run.series import Order, Series

Work = Callable[[Series], Sequence[Block] | None]
"""Makes the runs, and may return more for the summary."""


def execute(arguments: Arguments, planned_runs: int, work: Work) -> Exit:
    # Read first: the baseline may be the very folder that is about to be replaced.
    gate = read_gate(arguments)
    gate.require_metric(system_meter().METRIC)
    with contextlib.closing(OutFolder(arguments.out)) as out, Interrupts() as interrupts:
        out.clear()
        with contextlib.closing(Display()) as display:
            series = Series(out, planned_runs, interrupts, display)
            extra = work(series)
        runs = [read_run(journal) for journal in series.journals]
        findings = Findings(runs, missing_runs(runs), gate, interrupts.received)
        publish(findings, out, extra or ())
    return findings.status


def execute_orders(arguments: Arguments, orders: Sequence[Order]) -> Exit:
    return execute(arguments, len(orders), lambda series: series.run_all(orders))
