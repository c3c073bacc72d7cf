"""The options of `lowtide vectors`, and its runs."""

from lowtide.checks.vectors import report
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit
from lowtide.core.config.settings import parse_texts
from lowtide.core.results.known_findings import read_known
from lowtide.core.run.command_runs import CommandRuns


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_known_findings(parser)
    parser.group = Group.MEMORY
    parser.value("--budget", "SIZE", quantities.parse_size, "the same as --memory", dest="memory")


def _main(request: Request) -> Exit:
    known = read_known(request.given.get("baseline"), report.key_of)
    out = request.open_out_folder()
    setup = request.budgeted().changed(probes=[], fail_on_changed_shared=False)
    ignored = request.chosen("vectors-ignore", ())
    setup = setup.with_probe("lowtide.checks.vectors.probe", vectors_ignore=ignored)
    specs = make_specs(request, setup, only_yaml=True)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if known and command_runs.journals:
            command_runs.append(known)

    return execute(request, out, len(specs), work)


COMMAND = Command(
    "tests",
    _add_arguments,
    _main,
    report.answer,
    {"vectors-ignore": parse_texts},
)
