"""`lowtide affected`: list the cases that a change can affect, without running them."""

from pathlib import Path

from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.scratch import scratch_folder
from lowtide.selection.specs import selecting


def _add_arguments(parser: Parser) -> None:
    parser.group = Group.CASES
    parser.add("affected_since", "a result folder with a record", type=Path, metavar="DIR")
    options.add_cases(parser)
    options.add_limits(
        parser, "the budget for loading the country (default: from what is available)"
    )


def _main(request: Request) -> Exit:
    folder, keeps_results = request.given["affected_since"], "out" in request.given
    if keeps_results and request.out_folder.resolve() == folder.resolve():
        raise InputError("--out would replace the record with a run of no case: choose another")
    if not keeps_results:
        request.given["out"] = request.resources.enter_context(scratch_folder()) / "results"
    out = request.open_out_folder()
    setup = request.budgeted().changed(only_selects=True, workers=1)
    specs = [selecting(spec, request, folder) for spec in make_specs(request, setup)]
    return execute(
        request, out, len(specs), lambda runs: runs.run_all(specs), names_folder=keeps_results
    )


COMMAND = Command("lowtide-results", _add_arguments, _main)
