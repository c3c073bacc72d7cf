"""`lowtide leaks`."""

from dataclasses import replace

from lowtide.config.errors import Exit, InputError
from lowtide.config.setup import DEFAULT_LEAK_CASES, DEFAULT_LEAK_THRESHOLD, LeakOptions, Setup
from lowtide.report.terminal import say
from lowtide.results.events import Audit
from lowtide.run.command_runs import CommandRuns
from lowtide.run.plugin_audit import audit_plugins
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute
from lowtide.steps.request import Request
from lowtide.worker.isolation import resolve_plugins

_FEWEST_CASES = 9


def main(request: Request) -> Exit:
    out = request.open_out_folder_for_check("leaks")
    setup = _setup(request)
    control = [replace(setup, release=False, reform_cache_size=None, exact=True)] * request.control
    specs = make_specs(request, setup, *control)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if not request.no_audit and not command_runs.interrupts.received:
            say("lowtide: probing the installed pytest plugins")
            command_runs.append(Audit(audit_plugins()))

    return execute(request, out, len(specs), work)


def _setup(request: Request) -> Setup:
    if (cases := request.leak_cases or DEFAULT_LEAK_CASES) < _FEWEST_CASES:
        raise InputError(f"--leak-cases must be at least {_FEWEST_CASES}")
    allowed = resolve_plugins(request.chosen("allow-plugins", ()))
    threshold = request.chosen("leak-threshold", DEFAULT_LEAK_THRESHOLD)
    return replace(
        request.measuring("leaks"),
        exact=request.exact,
        probes=["leaks"],
        reform_cache_size=request.cache_size(),
        leaks=LeakOptions(True, [entry.name for entry in allowed], threshold, cases),
    )
