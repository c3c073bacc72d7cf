"""`lowtide run`."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import Exit, InputError
from lowtide.config.setup import Setup
from lowtide.report.progress import Display
from lowtide.run.order import Order
from lowtide.run.series import Series
from lowtide.workflows import coverage, earlier
from lowtide.workflows.execution import execute, read_gate
from lowtide.workflows.request import Request
from lowtide.workflows.selection import select_orders


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    orders = select_orders(request, _setup(request))
    orders = earlier.with_known_costs(orders, request)
    orders = earlier.with_records(orders, request)
    if request.resume:
        orders = earlier.resumed(orders, request)
    elif request.last_failed:
        orders = earlier.only_failures(orders, request)
    orders = [replace(order, words=request.words) for order in orders]
    limits = read_gate(request, orders)
    work = _run if request.coverage is None else _run_with_coverage
    return execute(
        request,
        out,
        len(orders),
        lambda series: work(series, orders),
        limits,
        Display(orders[0].costs),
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
        setup = replace(setup, coverage=request.coverage, probes=[*setup.probes, "coverage"])
    if request.pdb:
        setup = replace(setup, fork=False, workers=1)
    if request.performance_graph or request.performance_tables:
        # The engine writes each case's files over the last one's, so the order decides what stays.
        setup = replace(setup, workers=1, order="file")
    return setup


def _run(series: Series, orders: Sequence[Order]) -> None:
    series.run_all(orders)


def _run_with_coverage(series: Series, orders: Sequence[Order]) -> None:
    series.out.require(coverage.FILES)
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        series.run_all(orders, scratch)
        if not series.interrupts.received:
            is_whole = not any(
                order.part
                or order.shard.count > 1
                or (order.earlier and not order.earlier.is_audit)
                for order in orders
            )
            pieces = coverage.pieces_in(Path(scratch))
            series.append(coverage.combine(pieces, series.out, is_whole=is_whole))
