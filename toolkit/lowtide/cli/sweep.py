"""`lowtide sweep`."""

from collections.abc import Sequence
from dataclasses import replace

from lowtide.cli.execution import execute_orders
from lowtide.cli.options import Parser, base_setup, cache_sizes
from lowtide.cli.selection import select_plans
from lowtide.errors import Exit
from lowtide.run.series import Order


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.add_cases()
    parser.add_out()
    parser.add_limits("stop a run that grows past this (default: only to save this machine)")
    parser.add_cache_sizes()
    parser.switch("--pdb", "open the debugger on a failure")
    parser.add_shard()
    parser.add_gate()
    arguments = parser.read(words)

    setup = replace(base_setup(arguments, "sweep"), pdb=arguments.pdb)
    orders = [
        Order(plan, shard, replace(setup, reform_cache_size=size))
        for plan, shard in select_plans(arguments)
        for size in cache_sizes(arguments)
    ]
    return execute_orders(arguments, orders)
