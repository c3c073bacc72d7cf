"""The options of `lowtide profile`, and its run."""

from lowtide.checks.profile import report
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute_specs
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_gate(parser)


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    specs = make_specs(request, request.budgeted().with_probe("lowtide.checks.profile.probe"))
    return execute_specs(request, out, specs, read_gate(request, specs))


COMMAND = Command(
    "tests/income_tax.yaml", _add_arguments, _main, report.answer, gives_a_verdict=True
)
