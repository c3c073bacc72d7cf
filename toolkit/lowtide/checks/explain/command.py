"""`lowtide explain`: find the one case, and run it on one side or on both."""

import contextlib
import os
from dataclasses import dataclass, replace

from lowtide.checks.explain import report
from lowtide.checks.explain.report import Explained
from lowtide.core.command import options
from lowtide.core.command.batches import choose_batches
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.command.revision import Revision
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.setup import CALCULATION_PROBE
from lowtide.core.config.text import one_line, some_of
from lowtide.core.plan import casefile
from lowtide.core.plan.batch import YAML_SUFFIXES, split_selector
from lowtide.core.plan.case_search import files_with_cases
from lowtide.core.plan.pairing import Pairing
from lowtide.core.plan.planner import Plan, PlannedCase, make_plan
from lowtide.core.report.progress import Display
from lowtide.core.results import events
from lowtide.core.results.calculations import Calculated
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.side import CannotRunError
from lowtide.core.run.spec import RunSpec
from lowtide.core.run.trials import Trial, case_from

_MOST_LISTED = 10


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
        revision.copy_ignored_files()
        borrowed = revision.ignored_in_the_packages or revision.ignored_files
        before = calculate()
    elif ignored := some_of(revision.ignored_in_the_packages):
        notes.append(f"{revision.name} ran without the files that git ignores: {ignored}.")
    return Explained(revision=revision.name, before=before, note=" ".join(notes), borrowed=borrowed)


def find_case(request: Request, asked: str) -> Plan:
    """Find the case, and return a plan of it alone."""
    file = split_selector(asked)[0]
    if file.endswith(".py"):
        raise InputError(f"{asked} is a Python test, and only a YAML case can be explained")
    is_an_address = file.endswith(YAML_SUFFIXES)
    if is_an_address and request.cases.paths:
        raise InputError("only one case can be explained at a time")
    paths = [asked] if is_an_address else request.cases.paths
    if not (paths or request.settings.batches):
        here = request.settings.folder
        paths = list(map(os.path.relpath, files_with_cases(here, (), everywhere=False))) or ["."]
    plans = [
        make_plan(replace(batch, only_yaml=True))
        for batch in choose_batches(replace(request, given=request.given | {"paths": paths}))
    ]
    found = [(plan, entry) for plan in plans for entry in plan.entries]
    if not is_an_address:
        exact = [pair for pair in found if pair[1].name.strip() == asked.strip()]
        found = exact or [pair for pair in found if asked.lower() in pair[1].name.lower()]
    plan, entry = _the_only_one(asked, found)
    if entry.error:
        raise InputError(entry.error)
    path = f"{plan.files[entry.path]}::{entry.index}"
    name = plan.batch.name if plan.batch.named else os.path.basename(entry.path)
    return make_plan(replace(plan.batch, name=name, paths=[path], narrowed=plan.batch.named))


def _the_only_one(asked: str, found: list[tuple[Plan, PlannedCase]]) -> tuple[Plan, PlannedCase]:
    if not found:
        raise InputError(f"no case is named {asked!r}: give its name, or its address as FILE:LINE")
    if len(found) == 1:
        return found[0]
    has_batches = len({plan.batch.name for plan, _ in found}) > 1
    lines = []
    for plan, entry in found[:_MOST_LISTED]:
        batch = f" --batch {plan.batch.name}" if has_batches else ""
        lines.append(f"  {entry.path}:{entry.line}{batch}  {one_line(entry.name, 100)}".rstrip())
    more = [f"  and {len(found) - len(lines):,} more"] if len(found) > len(lines) else []
    title = f"{asked!r} could be any of {len(found):,} cases. Give one of these addresses:"
    raise InputError("\n".join([title, *lines, *more]))


COMMAND = Command(
    "tests/income_tax.yaml:12 --against HEAD",
    _add_arguments,
    _main,
    report.answer,
    may_borrow=True,
)
