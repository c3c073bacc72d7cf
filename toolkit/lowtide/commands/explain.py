"""`lowtide explain`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.config.scratch import scratch_folder
from lowtide.config.setup import Setup
from lowtide.config.text import some_of
from lowtide.plan import casefile
from lowtide.plan.planner import Plan
from lowtide.plan.shards import split
from lowtide.plan.sources import find_sources
from lowtide.report.progress import Display
from lowtide.results import events
from lowtide.results.reader import read_run
from lowtide.run.command_runs import CommandRuns
from lowtide.run.spec import RunSpec
from lowtide.steps.aside import run_aside
from lowtide.steps.execution import execute
from lowtide.steps.explain.finding import find_case
from lowtide.steps.explain.revision import Revision
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    if request.against:
        request.refuse("with --against, which shows only what changed", "open", "depth")
    out = request.open_out_folder_for_check("explain")
    setup = replace(request.budgeted(), mode="explain", probes=["explain"]).with_run(
        workers=1, fail_on_changed_shared=False
    )
    spec, revision = _spec(find_case(request), setup), None
    if request.against is not None:
        scratch = request.resources.enter_context(scratch_folder())
        revision = Revision(request.against, spec.plan, scratch)
        earlier = replace(_spec(revision.check_out(), setup), checkout=revision.checkout)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run(spec)
        now = read_run(command_runs.journals[-1]).last(events.Calculated)
        if now is None or command_runs.interrupts.received:
            return
        if revision:
            command_runs.append(_compared(command_runs, spec.plan, earlier, revision))
        elif request.open and all(each.name != request.open for each in now.calculations):
            text = f"--open {request.open}: this case calculates no variable of that name"
            command_runs.append(events.Problem(Exit.USAGE, text))
        else:
            command_runs.append(events.Explained(request.open, request.depth))

    return execute(request, out, 1, work, display=Display(is_quiet=True))


def _spec(plan: Plan, setup: Setup) -> RunSpec:
    return RunSpec(plan, split(plan.entries, 1, {})[0], setup, find_sources(plan))


def _compared(
    command_runs: CommandRuns, plan: Plan, earlier: RunSpec, revision: Revision
) -> events.Event:
    """The revision is asked for the outputs that the case has today."""
    (entry,), (twin,) = plan.entries, earlier.plan.entries
    with casefile.composed(plan.files[entry.path]) as (text, *_):
        outputs = {twin.id: (text, entry.index or 0)}
    # A file that git ignores may have been generated from today's code, and would then hide the
    # change. So the revision gets such files only if it cannot do without them.
    run, borrowed = run_aside(command_runs, earlier, outputs), []
    before = run.last(events.Calculated)
    if (before is None or before.raised) and (borrowed := revision.copy_ignored_files()):
        run = run_aside(command_runs, earlier, outputs)
        before = run.last(events.Calculated)
    if before is None or not (before.outputs or before.unknown):
        causes = [case.cause.text for case in run.cases.values() if case.cause]
        why = next(iter([*causes, *(problem.text for problem in run.problems)]), run.tally)
        return events.Problem(Exit.INCOMPLETE, f"the case cannot be run on {revision.name}: {why}")
    if revision.is_todays(before.country_file):
        text = f"the country was loaded from {before.country_file}, and not from {revision.name}"
        return events.Problem(Exit.INCOMPLETE, text)
    note = revision.note
    if revision.ignored_files and not borrowed:
        ignored = some_of(revision.ignored_files)
        note = f"{note} {revision.name} ran without the files that git ignores: {ignored}.".strip()
    return events.Explained(revision=revision.name, before=before, note=note, borrowed=borrowed)
