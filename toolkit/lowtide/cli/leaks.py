"""`lowtide leaks`."""

from collections.abc import Sequence
from dataclasses import replace

from lowtide.cli.execution import execute
from lowtide.cli.options import Parser, base_setup, cache_size, chosen
from lowtide.cli.selection import select_plans
from lowtide.errors import Exit, InputError
from lowtide.job import DEFAULT_LEAK_CASES, DEFAULT_LEAK_THRESHOLD
from lowtide.leaks.audit import audit_plugins
from lowtide.leaks.isolation import resolve_plugins
from lowtide.quantities import parse_count, parse_size
from lowtide.report.terminal import say
from lowtide.run.series import Order, Series

_FEWEST_CASES = 9


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.add_cases()
    parser.add_out()
    parser.add_limits("stop a session that grows past this (default: only to save this machine)")
    parser.add_cache_size()
    text = "an installed pytest plugin to load in the nested session; may repeat"
    parser.add_argument(
        "--allow-plugin", action="append", dest="allow_plugins", metavar="NAME", help=text
    )
    parser.value("--leak-threshold", "SIZE", parse_size, "the growth that is a leak (default: 2MB)")
    text = f"how many cases each growth check runs (default: {DEFAULT_LEAK_CASES})"
    parser.value("--leak-cases", "N", parse_count, text, default=DEFAULT_LEAK_CASES)
    parser.switch("--control", "also measure the engine's unaided runner, for comparison")
    parser.switch("--no-audit", "do not probe the installed pytest plugins")
    arguments = parser.read(words)
    if arguments.leak_cases < _FEWEST_CASES:
        raise InputError(f"--leak-cases must be at least {_FEWEST_CASES}")

    setup = replace(
        base_setup(arguments, "leaks"),
        reform_cache_size=cache_size(arguments),
        allow_plugins=[
            entry.name for entry in resolve_plugins(chosen(arguments, "allow-plugins", ()))
        ],
        leak_threshold=chosen(arguments, "leak-threshold", DEFAULT_LEAK_THRESHOLD),
        leak_cases=arguments.leak_cases,
    )
    setups = [setup, *[replace(setup, release=False, reform_cache_size=None)] * arguments.control]
    orders = [
        Order(plan, shard, each) for plan, shard in select_plans(arguments) for each in setups
    ]

    def work(series: Series) -> None:
        series.run_all(orders)
        if not arguments.no_audit and not series.interrupts.received:
            say("lowtide: probing the installed pytest plugins")
            series.append("audit", plugins=audit_plugins())

    return execute(arguments, len(orders), work)
