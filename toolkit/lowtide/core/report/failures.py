"""Failures as a person reads them: one line each, and each distinct cause once in full."""

from collections.abc import Iterator, Sequence

from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line, shortened, some_of
from lowtide.core.report.document import Block, Heading, Text, Verbatim
from lowtide.core.report.rerun import next_step, pollution_command, rerun_command
from lowtide.core.report.summary import Summary
from lowtide.core.results.events import Cause, LoadWarnings, WrongOutput
from lowtide.core.results.model import Case, Run

_CAUSES_IN_FULL = 50
_TEXT_LIMIT = 6000
_PREDECESSORS = 10
_LINES_OF_ONE_CAUSE = 3
_FEW_FAILURES = 5
# The country is loaded before pytest starts, so nothing can be done about a plugin that it imports.
_EARLY_IMPORT = "PytestAssertRewriteWarning: Module already imported"


def headline(case: Case) -> str:
    """Return the failure in one line."""
    if case.cause and case.cause.outputs:
        first, *others = case.cause.outputs
        more = f", and {counted(len(others), 'more wrong output')}" if others else ""
        return one_line(_describe_output(first), 400) + more
    return one_line(case.cause.text if case.cause else case.message or case.outcome, 200)


def cause_lines(cause: Cause) -> list[str]:
    """Return a line for each wrong output, or else the error and its place."""
    if cause.outputs:
        return [one_line(_describe_output(each), 2200) for each in cause.outputs]
    return [cause.text, f"at {cause.place}: {cause.source}"] if cause.place else [cause.text]


def _describe_output(output: WrongOutput) -> str:
    whose = f" of {output.member}" if output.member else ""
    when = "" if output.period == "None" else f" for {output.period}"
    margin = f" (margin {output.margin})" if output.margin else ""
    return f"{output.variable}{whose}{when}: expected {output.expected}, got {output.got}{margin}"


def line_blocks(summary: Summary, *, is_brief: bool = False) -> Iterator[Block]:
    """Yield a line for each failure or, to be brief, one for many that share a cause."""
    is_few = len(summary.failures) <= _FEW_FAILURES and len(summary.runs) == 1
    # A few are each shown in full, unless one stands for others that have the same cause.
    if not summary.failures or (is_few and len(_by_cause(summary)) == len(summary.failures)):
        return
    yield Heading(f"Failures: {len(summary.failures):,}")
    listed: list[tuple[Case, list[Run], int]] = []
    for members in _by_cause(summary) if is_brief else [summary.failures]:
        if is_brief and len(members) > _LINES_OF_ONE_CAUSE:
            listed.append((*members[0], len(members) - 1))
        else:
            listed += [(case, runs, 0) for case, runs in members]
    shown = listed[: _CAUSES_IN_FULL if is_brief else None]
    for case, runs, others in shown:
        title = f"{_label(case)} {one_line(case.label, 400)}"
        if len(summary.runs) > 1:
            title += f" in {'; '.join(dict.fromkeys(run.label for run in runs))}"
        more = f", and {others:,} more" if others else ""
        yield Text(f"{one_line(title, 1000)}{more}: {headline(case)}", "bad")
    if rest := sum(1 + others for *_, others in listed[len(shown) :]):
        yield Text(f"--details lists the other {rest:,}.")


def _by_cause(summary: Summary) -> list[list[tuple[Case, list[Run]]]]:
    groups: dict[object, list[tuple[Case, list[Run]]]] = {}
    for case, runs in summary.failures:
        # Do not group order-dependent failures, because each has its own cause.
        own = case.id if case.ran_after or case.blame else None
        groups.setdefault((case.outcome, case.cause or case.message, own), []).append((case, runs))
    return list(groups.values())


def cause_blocks(summary: Summary, *, with_yaml: bool = False) -> Iterator[Block]:
    groups = _by_cause(summary)
    if groups:
        yield Heading("What failed")
    for members in sorted(groups, key=len, reverse=True)[:_CAUSES_IN_FULL]:
        (case, (run, *_)), others = members[0], len(members) - 1
        more = f", and {counted(others, 'other case')} for the same reason" if others else ""
        yield Text(f"{_label(case)} {one_line(case.label, 400)}{more}", "bad")
        lines = [*_details(case, run), f"Rerun: {rerun_command(run, case)}"]
        text = "\n".join(lines) + next_step_line(run, case)
        yield Verbatim(text, beside=case.yaml if with_yaml else "")
    if len(groups) > _CAUSES_IN_FULL:
        yield Text(f"results.json has the other {len(groups) - _CAUSES_IN_FULL:,} in full.")


def next_step_line(run: Run, case: Case) -> str:
    """Return the last line of a failure's message, with the line end before it."""
    command = next_step(run, case)
    return f"\nExplain: {command}" if command else ""


def _label(case: Case) -> str:
    is_flaky = case.blame and case.blame.flaky
    return case.outcome.upper() + (
        ", FLAKY" if is_flaky else ", ORDER-DEPENDENT" if case.ran_after else ""
    )


def _details(case: Case, run: Run) -> Iterator[str]:
    if cause := case.cause:
        yield from cause_lines(cause)
    else:
        yield shortened(case.message, _TEXT_LIMIT).rstrip()
    if case.output.strip():
        yield "Output:\n" + shortened(case.output, _TEXT_LIMIT).rstrip()
    blame = case.blame
    if blame and blame.flaky:
        replays = counted(blame.replays, "rerun")
        yield f"It passes alone, and {replays} found no order that always breaks it."
    elif blame and blame.polluted_by:
        yield "It passes alone, and fails after:"
        yield from _listed(run, blame.polluted_by)
        yield f"See it fail: {pollution_command(run, case, blame.polluted_by)}"
    elif case.ran_after:
        if blame:
            yield f"The search for its cause stopped at its bound: {blame.bound}."
        shown = case.ran_after[-_PREDECESSORS:]
        cut = f", the last {len(shown)} of them" if len(shown) < len(case.ran_after) else ""
        yield f"It passes alone. Its worker had run {counted(len(case.ran_after), 'case')}{cut}:"
        yield from _listed(run, shown)


def _listed(run: Run, ids: Sequence[str]) -> Iterator[str]:
    return (f"  {one_line(run.label_of(case), 400)}" for case in ids)


def warning_groups(run: Run) -> dict[str, dict[str, int]]:
    """Count each warning by the place that gave it. The commonest warning comes first."""
    groups: dict[str, dict[str, int]] = {}
    for where, counts in run.warnings.items():
        for text, count in counts.items():
            groups.setdefault(text, {})[where] = count
    return dict(sorted(groups.items(), key=lambda group: -sum(group[1].values())))


def warnings_to_show(run: Run) -> dict[str, dict[str, int]]:
    """Return the warnings that someone can act on. results.json has all of them."""
    return {
        text: places for text, places in warning_groups(run).items() if _EARLY_IMPORT not in text
    }


def warnings_by_batch(runs: Sequence[Run]) -> list[tuple[Run, dict[str, dict[str, int]], int]]:
    """Return the last run with warnings of each batch, with their groups and their number."""
    found = {}
    for run in runs:
        if groups := warnings_to_show(run):
            found[run.batch] = run, groups, sum(sum(each.values()) for each in groups.values())
    return list(found.values())


def cases_that_changed_a_system(runs: Sequence[Run]) -> list[Case]:
    """Return the cases that changed a shared value. To give one a second name does not count."""
    cases = (case for run in runs for case in run.cases.values())
    return list({c.id: c for c in cases if c.changed_shared and not c.only_aliases}.values())


def tolerated_changes(runs: Sequence[Run]) -> list[str]:
    """Describe the changes to shared values that fail nothing, because the settings say so."""
    tolerant = (run for run in runs if run.setup.fail_on_changed_shared is False)
    return list(dict.fromkeys(each.text for run in tolerant for each in run.shared_changes()))


def load_warning_blocks(runs: Sequence[Run], most: int) -> Iterator[Block]:
    """Show the warnings from loading the country: one of each kind, and how many are like it."""
    texts = (text for run in runs for each in run.all(LoadWarnings) for text in each.counts)
    kinds: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        # The line that raised a warning tells its kind, since its text may name a parameter.
        place, _, message = text.partition(": ")
        kinds.setdefault(place, []).append(message)
    for first, *others in list(kinds.values())[:most]:
        more = f" ({len(others):,} more like it)" if others else ""
        yield Text(f"While the country loaded: {one_line(first, 400)}{more}")
    if len(kinds) > most:
        yield Text(f"results.json has {counted(len(kinds) - most, 'more kind')} of such warnings.")


def warning_blocks(runs: Sequence[Run]) -> Iterator[Block]:
    if changes := tolerated_changes(runs):
        yield Heading("Cases that changed a value which later cases share")
    yield from (Text(f"Warning: {one_line(text, 1000)}") for text in changes[:_CAUSES_IN_FULL])
    yield from load_warning_blocks(runs, _PREDECESSORS)
    for run, groups, total in warnings_by_batch(runs):
        where = f" in {run.batch}" if len(runs) > 1 else ""
        yield Heading(f"Warnings{where}: {total:,}")
        for text, places in list(groups.items())[:_PREDECESSORS]:
            names = [run.cases[where].place if where in run.cases else where for where in places]
            count = counted(sum(places.values()), "warning")
            yield Verbatim(f"{count} from {some_of(names)}\n  {one_line(text, 600)}")
        if len(groups) > _PREDECESSORS:
            yield Text(f"results.json has {len(groups) - _PREDECESSORS:,} more kinds of warning.")
