"""`lowtide run`."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.cli.execution import execute, execute_orders
from lowtide.cli.options import Arguments, Parser, base_setup, cache_size, chosen
from lowtide.cli.selection import select_plans
from lowtide.errors import Exit
from lowtide.job import Setup
from lowtide.quantities import parse_count
from lowtide.report.document import Block
from lowtide.run import coverage_total
from lowtide.run.budget import default_budget
from lowtide.run.series import Order, Series


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.add_cases()
    parser.add_out()
    parser.add_limits("the budget for the whole process tree (default: from what is available)")
    parser.add_cache_size()
    parser.value("--workers", "N", parse_count, "the most workers at once")
    parser.add_argument("--order", choices=("reform", "file"), help="default: reform")
    parser.switch("--exact", "copy parameters the engine's own way")
    parser.switch("--no-fork", "start each worker as a fresh process")
    parser.switch("--pdb", "open the debugger on a failure, in one worker")
    text = "measure coverage of these packages or folders (default: from coverage's settings)"
    parser.add_argument("--coverage", nargs="*", metavar="SOURCE", help=text)
    parser.add_shard()
    parser.add_gate()
    arguments = parser.read(words)

    plans = select_plans(arguments)
    setup = budgeted_setup(arguments, chosen(arguments, "memory") or default_budget())
    setup = replace(setup, exact=arguments.exact, coverage=arguments.coverage, pdb=arguments.pdb)
    if arguments.no_fork or arguments.pdb:
        setup = replace(setup, fork=False, workers=1 if arguments.pdb else setup.workers)
    orders = [Order(plan, shard, setup) for plan, shard in plans]
    if arguments.coverage is None:
        return execute_orders(arguments, orders)
    coverage_total.require_coverage()
    return execute(arguments, len(orders), lambda series: _with_coverage(series, orders))


def budgeted_setup(arguments: Arguments, memory: int) -> Setup:
    return replace(
        base_setup(arguments, "run"),
        memory=memory,
        reform_cache_size=cache_size(arguments),
        order=chosen(arguments, "order", "reform"),
        workers=chosen(arguments, "workers"),
        exact=False,
        fork=sys.platform == "linux",
    )


def _with_coverage(series: Series, orders: Sequence[Order]) -> list[Block]:
    series.out.require([coverage_total.FILE])
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        series.run_all(orders, scratch)
        if series.interrupts.received:
            return []
        return [coverage_total.combine(Path(scratch), series.out)]
