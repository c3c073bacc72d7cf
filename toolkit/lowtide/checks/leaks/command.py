"""The options of `lowtide leaks`, and its runs."""

from lowtide.checks.leaks import report
from lowtide.checks.leaks.events import Audit
from lowtide.checks.leaks.plugin_audit import audit_plugins
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.setup import Setup
from lowtide.core.report.terminal import say
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.worker.isolation import resolve_plugins

_FEWEST_CASES, _DEFAULT_CASES = 9, 300
_DEFAULT_THRESHOLD = 2 * 10**6


def _add_arguments(parser: Parser) -> None:
    options.add_cases(parser)
    options.add_limits(
        parser, "stop a session that grows past this (default: only to save this machine)"
    )
    options.add_cache_size(parser)
    parser.group = Group.OWN
    text = "an installed pytest plugin to load in the nested session; may repeat"
    parser.add("--allow-plugin", text, action="append", dest="allow_plugins", metavar="NAME")
    text = "the growth that is a leak (default: 2MB)"
    parser.value("--leak-threshold", "SIZE", quantities.parse_size, text)
    text = f"how many cases each growth check runs (default: {_DEFAULT_CASES})"
    parser.value("--leak-cases", "N", quantities.parse_count, text)
    parser.switch("--exact", "load and copy the engine's own way")
    parser.switch("--control", "also measure the engine's own runner, for comparison")
    parser.switch("--no-audit", "do not probe the installed pytest plugins")


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = _setup(request)
    control = setup.changed(release=False, reform_cache_size=None, exact=True)
    setups = [setup, control] if "control" in request.given else [setup]
    specs = make_specs(request, *setups)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if "no_audit" not in request.given and not command_runs.interrupts.received:
            say("lowtide: probing the installed pytest plugins")
            command_runs.append(Audit(audit_plugins()))

    return execute(request, out, len(specs), work)


def _setup(request: Request) -> Setup:
    if (cases := request.given.get("leak_cases", _DEFAULT_CASES)) < _FEWEST_CASES:
        raise InputError(f"--leak-cases must be at least {_FEWEST_CASES}")
    allowed = resolve_plugins(request.chosen("allow-plugins", ()))
    threshold = request.chosen("leak-threshold", _DEFAULT_THRESHOLD)
    setup = request.measuring().changed(
        exact="exact" in request.given,
        reform_cache_size=request.cache_size(),
        isolated=True,
        allow_plugins=[entry.name for entry in allowed],
    )
    return setup.with_probe(
        "lowtide.checks.leaks.probe", leak_threshold=threshold, leak_cases=cases
    )


COMMAND = Command(
    "tests/income_tax.yaml",
    _add_arguments,
    _main,
    report.answer,
    {"leak-threshold": quantities.parse_size},
)
