"""`lowtide reproduce`."""

from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import Exit, InputError
from lowtide.config.runners import runner_named
from lowtide.config.setup import Setup
from lowtide.process.machine import available_memory
from lowtide.report import summary, terminal
from lowtide.results import folder, merge
from lowtide.run.command import meter_command
from lowtide.run.order import Order
from lowtide.run.series import Series
from lowtide.workflows import replay
from lowtide.workflows.execution import execute, execute_orders
from lowtide.workflows.request import Request
from lowtide.workflows.selection import select_orders

_CHOOSING_CASES = (
    *("paths", "country_package", "rootdir", "extensions", "reforms"),
    *("only_variables", "ignore_variables", "name_filter", "verbose"),
)


def main(request: Request) -> Exit:
    setup = request.unaided()
    setup = replace(setup, memory=setup.memory or _memory_of(setup.runner))
    if request.command is not None:
        return _meter(request, request.command, setup)
    if request.replay:
        return _replay(request, request.replay, setup)
    out = request.open_out_folder()
    return execute_orders(request, out, _with_verification(request, select_orders(request, setup)))


def _meter(request: Request, command: list[str], setup: Setup) -> Exit:
    if not command:
        raise InputError("`--` needs a command")
    unused = (*_CHOOSING_CASES, "batch", "verify", "replay", "case_timeout")
    request.refuse("on a command after `--`", *unused)
    out = request.open_out_folder()
    return execute(
        request, out, 1, lambda series: meter_command(series, command, setup, terminal.say)
    )


def _replay(request: Request, source: Path, asked: Setup) -> Exit:
    request.refuse("with --from, which takes its cases from the recorded run", *_CHOOSING_CASES)
    request.out = request.out or Path(folder.DEFAULT, "replay")
    if request.out.resolve() == source.resolve():
        raise InputError("--out would replace the results that --from replays: choose another")
    out = request.open_out_folder()
    runs = [r for r in merge.load([source]).runs if not request.batch or r.batch in request.batch]
    if not runs:
        raise InputError(f"{source} holds no run to replay")
    orders = [replay.order_for(run, request.settings) for run in runs]
    orders = [replace(order, setup=_as_asked(order.setup, request, asked)) for order in orders]
    differences = replay.differences(list(zip(runs, orders, strict=True)))
    terminal.show(summary.difference_blocks(differences))
    orders = _with_verification(request, orders)

    def work(series: Series) -> None:
        series.run_all(orders)
        if series.journals:
            series.append(differences)

    return execute(request, out, len(orders), work)


def _as_asked(recorded: Setup, request: Request, asked: Setup) -> Setup:
    return replace(
        recorded,
        reserve=asked.reserve,
        memory=asked.memory if request.memory or request.runner else recorded.memory,
        runner=request.runner or recorded.runner,
        case_timeout=request.case_timeout or recorded.case_timeout,
    )


def _with_verification(request: Request, orders: list[Order]) -> list[Order]:
    verifying = []
    for order in orders if request.verify else ():
        setup = request.budgeted(order.setup.memory or _memory_of(order.setup.runner))
        setup = replace(setup, hash_seed=order.setup.hash_seed, runner=order.setup.runner)
        replayed = None if order.replayed is None else ()
        verifying.append(replace(order, setup=setup, verifies=True, replayed=replayed))
    return orders + verifying


def _memory_of(runner: str) -> int:
    return runner_named(runner, available_memory()).memory
