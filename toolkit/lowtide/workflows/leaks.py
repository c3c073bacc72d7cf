"""`lowtide leaks`."""

from dataclasses import replace

from lowtide.config.errors import Exit, InputError
from lowtide.config.setup import DEFAULT_LEAK_CASES, DEFAULT_LEAK_THRESHOLD, Setup
from lowtide.report.terminal import say
from lowtide.results.events import Audit
from lowtide.run.audit import audit_plugins
from lowtide.run.series import Series
from lowtide.worker.isolation import resolve_plugins
from lowtide.workflows.execution import execute
from lowtide.workflows.request import Request
from lowtide.workflows.selection import select_orders

_FEWEST_CASES = 9


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = _setup(request)
    control = [replace(setup, release=False, reform_cache_size=None, exact=True)] * request.control
    orders = select_orders(request, setup, *control)

    def work(series: Series) -> None:
        series.run_all(orders)
        if not request.no_audit and not series.interrupts.received:
            say("lowtide: probing the installed pytest plugins")
            series.append(Audit(audit_plugins()))

    return execute(request, out, len(orders), work)


def _setup(request: Request) -> Setup:
    if (cases := request.leak_cases or DEFAULT_LEAK_CASES) < _FEWEST_CASES:
        raise InputError(f"--leak-cases must be at least {_FEWEST_CASES}")
    allowed = resolve_plugins(request.chosen("allow-plugins", ()))
    return replace(
        request.measuring("leaks"),
        isolated=True,
        exact=request.exact,
        probes=["leaks"],
        reform_cache_size=request.cache_size(),
        allow_plugins=[entry.name for entry in allowed],
        leak_threshold=request.chosen("leak-threshold", DEFAULT_LEAK_THRESHOLD),
        leak_cases=cases,
    )
