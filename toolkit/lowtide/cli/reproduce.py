"""`lowtide reproduce`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide import folder
from lowtide.cli.execution import execute, execute_orders
from lowtide.cli.options import Arguments, Parser, base_setup
from lowtide.cli.run import budgeted_setup
from lowtide.cli.selection import select_plans
from lowtide.errors import Exit, InputError
from lowtide.job import Setup
from lowtide.report import merge, terminal
from lowtide.report.document import Block
from lowtide.run import replay
from lowtide.run.command import meter_command
from lowtide.run.series import Order, Series
from lowtide.runners import RUNNERS


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.epilog = "In place of cases, give any command after `--` to meter its whole tree."
    parser.add_cases()
    parser.add_out(default=None)
    parser.add_limits("the cap (default: the memory of --runner)")
    parser.switch("--verify", "then run the command that fits, under the same cap")
    parser.value("--from", "DIR", Path, "replay the runs in this result folder", dest="source")
    cut = words.index("--") if "--" in words else len(words)
    arguments, command = parser.read(words[:cut]), words[cut + 1 :]
    arguments.out = arguments.out or Path(folder.DEFAULT, *["replay"] * bool(arguments.source))

    setup = unaided_setup(arguments)
    setup = replace(setup, memory=setup.memory or RUNNERS[setup.runner].memory)
    if cut < len(words):
        if (
            not command
            or arguments.paths
            or arguments.batch
            or arguments.verify
            or arguments.source
        ):
            raise InputError("`--` needs a command, and no paths, --batch, --verify or --from")
        return execute(arguments, 1, lambda series: meter_command(series, command, setup))
    if arguments.source:
        return _replay(arguments, setup)
    orders = [Order(plan, shard, setup) for plan, shard in select_plans(arguments)]
    return execute_orders(arguments, _with_verification(arguments, orders))


def unaided_setup(arguments: Arguments) -> Setup:
    return replace(base_setup(arguments, "unaided"), release=False, reform_cache_size=None)


def _with_verification(arguments: Arguments, orders: list[Order]) -> list[Order]:
    verifying = []
    for order in orders if arguments.verify else ():
        setup = budgeted_setup(arguments, order.setup.memory or RUNNERS[order.setup.runner].memory)
        setup = replace(setup, hash_seed=order.setup.hash_seed, runner=order.setup.runner)
        verifying.append(Order(order.plan, order.shard, setup, verifies=True))
    return orders + verifying


def _replay(arguments: Arguments, asked: Setup) -> Exit:
    if arguments.paths:
        raise InputError("--from takes its cases from the recorded run: give no paths")
    if arguments.out.resolve() == arguments.source.resolve():
        raise InputError("--out would replace the results that --from replays: choose another")
    runs = [
        run
        for run in merge.load([arguments.source]).runs
        if not arguments.batch or run.batch in arguments.batch
    ]
    if not runs:
        raise InputError(f"{arguments.source} holds no run to replay")
    orders = [replay.order_for(run, arguments.settings) for run in runs]
    changes = {"reserve": asked.reserve}
    if arguments.memory or arguments.runner:
        changes["memory"] = asked.memory
    orders = [replace(order, setup=replace(order.setup, **changes)) for order in orders]  # type: ignore[arg-type]
    differences = list(replay.differences(list(zip(runs, orders, strict=True))))
    terminal.show(differences)
    orders = _with_verification(arguments, orders)

    def work(series: Series) -> list[Block]:
        series.run_all(orders)
        return differences

    return execute(arguments, len(orders), work)
