"""The options of `lowtide explain`, and its runs of the one case."""

import contextlib
from dataclasses import dataclass, replace

from lowtide.checks.explain import report
from lowtide.checks.explain.events import Explained
from lowtide.checks.explain.find_case import find_case
from lowtide.core.command import options
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.command.revision import Revision
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit
from lowtide.core.config.setup import CALCULATION_PROBE
from lowtide.core.config.text import some_of
from lowtide.core.plan import casefile
from lowtide.core.plan.pairing import Pairing
from lowtide.core.plan.planner import make_plan
from lowtide.core.report.progress import Display
from lowtide.core.results import events
from lowtide.core.results.calculations import Calculated
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.side import CannotRunError
from lowtide.core.run.spec import RunSpec
from lowtide.core.run.trials import Trial, case_from


@dataclass(frozen=True)
class _Options:
    case: str
    against: str | None = None
    open: str | None = None
    depth: int | None = None


def _add_arguments(parser: Parser) -> None:
    parser.group = Group.CASES
    text = "FILE:LINE, FILE::INDEX, or a case's name. A name is looked for in any PATH that follows"
    parser.add("case", text, metavar="CASE")
    options.add_run(parser)
    parser.group = Group.OWN
    parser.add("--against", "show only what differs from this git revision", metavar="REV")
    parser.add("--open", "show the branch of this variable, with all that it read", metavar="NAME")
    parser.value("--depth", "N", quantities.parse_count, "show N levels, however many lines")


def _main(request: Request) -> Exit:
    asked = request.options(_Options)
    if asked.against:
        request.refuse("with --against, which shows only what changed", "open", "depth")
    out = request.open_out_folder()
    setup = request.budgeted().changed(
        probes=[CALCULATION_PROBE], workers=1, fail_on_changed_shared=False
    )
    spec, revision = RunSpec.of_whole(find_case(request, asked.case), setup), None
    if asked.against is not None:
        revision = Revision(asked.against, [spec.plan], request.resources)
        revision.check_out()

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all([spec])
        now = read_run(command_runs.journals[-1]).last(Calculated)
        if now is None or command_runs.interrupts.received:
            return
        if revision:
            try:
                command_runs.append(_compared(command_runs, spec, revision))
            except CannotRunError as error:
                text = f"the case cannot be run on {revision.name}: {error}"
                if not command_runs.interrupts.received:
                    command_runs.append(events.Problem(Exit.INCOMPLETE, text))
        elif asked.open and all(each.name != asked.open for each in now.calculations):
            text = f"--open {asked.open}: this case calculates no variable of that name"
            command_runs.append(events.Problem(Exit.USAGE, text))
        else:
            command_runs.append(Explained(asked.open, asked.depth))

    return execute(request, out, 1, work, display=Display(is_quiet=True))


def _compared(command_runs: CommandRuns, spec: RunSpec, revision: Revision) -> Explained:
    """Run the revision's version of the case there, with the outputs that it has today."""
    (entry,), earlier = spec.plan.entries, revision.spec_there(spec)
    file, notes = spec.plan.files[entry.path], []
    whole_file = make_plan(replace(spec.plan.batch, paths=[str(file)]))
    if pair := Pairing(earlier.plan, whole_file).pairs.get(entry.id):
        twin, source = pair.old.entry, earlier.plan.files[pair.old.entry.path]
    else:
        twin, source = entry, file
        notes.append(f"{revision.name} does not have this case, so today's was run on its code.")
    text = casefile.case_with_other_outputs(source, twin.index or 0, file, entry.index or 0)

    def calculate() -> Calculated:
        with command_runs.side(earlier) as side:
            (given := side.scratch / file.name).write_text(text, "utf-8")
            ((tried,),) = side.run([Trial([case_from(given, 0, twin)], CALCULATION_PROBE)])
        if not ((found := tried.last(Calculated)) and (found.outputs or found.unknown)):
            raise CannotRunError(tried.end.cause.text if tried.end.cause else tried.end.message)
        return found

    # A file that git ignores may have been generated from today's code, and would then hide the
    # change. So the revision gets such files only if it cannot do without them.
    before, borrowed = None, []
    with (
        contextlib.suppress(CannotRunError) if revision.ignored_files else contextlib.nullcontext()
    ):
        before = calculate()
    if before is None or (before.raised and revision.ignored_files):
        borrowed = revision.copy_ignored_files()
        before = calculate()
    elif revision.ignored_files:
        ignored = some_of(revision.ignored_files)
        notes.append(f"{revision.name} ran without the files that git ignores: {ignored}.")
    return Explained(revision=revision.name, before=before, note=" ".join(notes), borrowed=borrowed)


COMMAND = Command(
    "tests/income_tax.yaml:12 --against HEAD",
    _add_arguments,
    _main,
    report.answer,
    may_borrow=True,
)
