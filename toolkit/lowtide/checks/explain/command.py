"""The options of `lowtide explain`, and its runs of the one case."""

from dataclasses import dataclass, replace

from lowtide.checks.explain import report
from lowtide.checks.explain.earlier_case import plan_on
from lowtide.checks.explain.events import Explained
from lowtide.checks.explain.find_case import find_case
from lowtide.core.command import options
from lowtide.core.command.aside import run_aside
from lowtide.core.command.definition import Command
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Request
from lowtide.core.command.revision import Revision
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit
from lowtide.core.config.setup import CALCULATION_PROBE
from lowtide.core.config.text import some_of
from lowtide.core.plan import casefile
from lowtide.core.plan.planner import Plan
from lowtide.core.report.progress import Display
from lowtide.core.results import events
from lowtide.core.results.calculations import Calculated
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec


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
        plan, note = plan_on(revision, spec.plan)
        earlier = replace(RunSpec.of_whole(plan, setup), checkout=revision.checkout)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run(spec)
        now = read_run(command_runs.journals[-1]).last(Calculated)
        if now is None or command_runs.interrupts.received:
            return
        if revision:
            command_runs.append(_compared(command_runs, spec.plan, earlier, revision, note))
        elif asked.open and all(each.name != asked.open for each in now.calculations):
            text = f"--open {asked.open}: this case calculates no variable of that name"
            command_runs.append(events.Problem(Exit.USAGE, text))
        else:
            command_runs.append(Explained(asked.open, asked.depth))

    return execute(request, out, 1, work, display=Display(is_quiet=True))


def _compared(
    command_runs: CommandRuns, plan: Plan, earlier: RunSpec, revision: Revision, note: str
) -> events.Event:
    """Run the revision on today's outputs of the case, and return the event to report."""
    (entry,), (twin,) = plan.entries, earlier.plan.entries
    with casefile.composed(plan.files[entry.path]) as (text, *_):
        outputs = {twin.id: (text, entry.index or 0)}
    # A file that git ignores may have been generated from today's code, and would then hide the
    # change. So the revision gets such files only if it cannot do without them.
    run, borrowed = run_aside(command_runs, earlier, outputs), []
    before = run.last(Calculated)
    if (before is None or before.raised) and (borrowed := revision.copy_ignored_files()):
        run = run_aside(command_runs, earlier, outputs)
        before = run.last(Calculated)
    if before is None or not (before.outputs or before.unknown):
        causes = [case.cause.text for case in run.cases.values() if case.cause]
        why = next(iter([*causes, *(problem.text for problem in run.problems)]), run.tally)
        return events.Problem(Exit.INCOMPLETE, f"the case cannot be run on {revision.name}: {why}")
    if revision.is_todays(before.country_file):
        text = f"the country was loaded from {before.country_file}, and not from {revision.name}"
        return events.Problem(Exit.INCOMPLETE, text)
    if revision.ignored_files and not borrowed:
        ignored = some_of(revision.ignored_files)
        note = f"{note} {revision.name} ran without the files that git ignores: {ignored}.".strip()
    return Explained(revision=revision.name, before=before, note=note, borrowed=borrowed)


COMMAND = Command(
    "tests/income_tax.yaml:12 --against HEAD",
    _add_arguments,
    _main,
    report.answer,
    suggests_next_step=False,
    may_borrow=True,
)
