"""`lowtide update`: its options, its steps and its answer."""

from collections.abc import Iterator

from lowtide.checks.update.events import Updated
from lowtide.checks.update.proposal import PROBE, Proposal
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted
from lowtide.core.config.settings import parse_texts
from lowtide.core.config.text import one_line
from lowtide.core.plan.batch import Layout
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Text, Verbatim
from lowtide.core.results import events
from lowtide.core.results.model import Results
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.side import CannotRunError


def _add_arguments(parser: Parser) -> None:
    options.add_run(parser)
    parser.group = Group.OWN
    parser.switch("--write", "change the files, and do not only show the diff")


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = request.budgeted().with_probe(PROBE)
    specs = make_specs(request, setup, only_yaml=True)
    protected = Layout([str(request.settings.folder)], request.chosen("update-protect", ()))

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs[:-1])
        try:
            # Only the last batch's country is still loaded when the new values are known.
            with command_runs.side(specs[-1]) as last:
                if not command_runs.interrupts.received:
                    command_runs.run(last, keeps_country=True)
                if command_runs.interrupts.received:
                    return
                runs = list(zip(specs, map(read_run, command_runs.journals), strict=True))
                proposal = Proposal(runs, protected)
                proposal.confirm(last)
            for spec in specs[:-1]:
                with command_runs.side(spec) as side:
                    proposal.confirm(side)
        except CannotRunError as error:
            if not command_runs.interrupts.received:
                text = f"no file was changed, because the new values could not be tried: {error}"
                command_runs.append(events.Problem(Exit.INCOMPLETE, text))
            return
        if "write" in request.given:
            proposal.write()
        for position, (spec, run) in enumerate(runs):
            if fixed := proposal.fixed(spec, run):
                command_runs.append(events.Fixed(fixed), position)
        command_runs.append(proposal.event())

    return execute(request, out, len(specs), work)


def answer(results: Results) -> Answer:
    if (updated := results.last(Updated)) is None:
        return Answer()
    data = {
        "diff": updated.diff,
        "written": updated.is_written,
        "comments": [each._asdict() for each in updated.comments],
        "left": [each._asdict() for each in updated.left],
    }
    return Answer(
        list(_blocks(updated)),
        files={"update.diff": updated.diff} if updated.diff else {},
        data={"update": data},
        omits=frozenset({"failures"}),
    )


def _blocks(updated: Updated) -> Iterator[Block]:
    if updated.diff:
        yield Verbatim(updated.diff, is_exact=True)
    for path, line, text in updated.comments:
        yield Text(one_line(f"Check {path}:{line}: {text}", 1000))
    for path, line, text in updated.left:
        yield Text(one_line(f"Left {path}:{line}: {text}", 1000), "bad")
    changes = f"{counted(updated.values, 'expected value')} in {counted(updated.files, 'file')}"
    if not updated.values:
        yield Text("No expected value to update.")
    elif updated.is_written:
        yield Text(f"Updated {changes}, after a rerun had confirmed them.")
    else:
        yield Text(f"Nothing was written. --write updates {changes}.")


COMMAND = Command(
    "tests --write",
    _add_arguments,
    _main,
    answer,
    {"update-protect": parse_texts},
    may_borrow=True,
)
