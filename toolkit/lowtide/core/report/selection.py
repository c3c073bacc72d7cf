"""What changed since a record, which cases that selects, and whether selecting would have lied."""

from collections.abc import Iterator, Sequence

from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line, some_of
from lowtide.core.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.core.results.events import Selection
from lowtide.core.results.model import Run

_CHANGES, _UNREAD = 30, 100


def selection_blocks(run: Run) -> Iterator[Block]:
    selection = run.last(Selection)
    if selection is None:
        return
    if selection.is_audit:
        yield from _audit_blocks(run, selection)
        return
    cases = run.cases.values()
    selected = sum(case.outcome != "unaffected" for case in cases)
    yield Heading(f"What changed in {run.batch}")
    if selection.everything:
        yield Text(f"Every case is selected, because {one_line(selection.everything, 2000)}.")
    else:
        share = f", which took {selection.share:.1%} of the time when they were recorded"
        yield Text(f"{selected:,} of {counted(len(cases), 'case')} selected{share}.")
    if selection.changes:
        rows = [[name, f"{count:,}"] for name, count in selection.changes[:_CHANGES]]
        yield Table(["Change", "Cases>"], rows)
        if len(selection.changes) > _CHANGES:
            yield Text(f"results.json has {len(selection.changes) - _CHANGES:,} more.")
    if unread := run.unread_changes:
        known = " that was recorded" if run.setup.only_selects else ""
        yield Text(f"Changed, and read by no case{known}: {len(unread):,}", "bad")
        more = (
            [f"and {len(unread) - _UNREAD:,} more in results.json"] if len(unread) > _UNREAD else []
        )
        yield Verbatim("\n".join([*map(one_line, unread[:_UNREAD]), *more]))
    if run.setup.only_selects and not selection.everything:
        chosen = (case for case in run.cases.values() if case.selected_because)
        if lines := [f"{one_line(case.label, 400)}: {case.selected_because}" for case in chosen]:
            yield Heading("Cases that would run")
            yield Verbatim("\n".join(lines))


def brief_blocks(runs: Sequence[Run]) -> Iterator[Block]:
    """Yield a line or two on selection for all the batches."""
    reasons: dict[str, None] = {}
    changes: dict[str, None] = {}
    for run in runs:
        selection = run.last(Selection)
        if selection and selection.is_audit and run.missed_by_selection:
            yield from _audit_blocks(run, selection)
        elif selection and not selection.is_audit and selection.everything:
            reasons[one_line(selection.everything, 2000)] = None
        elif selection and not selection.is_audit:
            changes |= {one_line(name): None for name, _ in selection.changes} or {"": None}
    yield from (Text(f"Every case is selected, because {reason}.") for reason in reasons)
    if changes:
        why = some_of([*filter(None, changes)])
        yield Text(f"Why cases were selected: {why}" if why else "No recorded case is affected.")
    selecting = [run for run in runs if (found := run.last(Selection)) and not found.is_audit]
    lists = [run.unread_changes for run in selecting]
    if unread := [name for name in (lists or [[]])[0] if all(name in each for each in lists)]:
        yield Text(f"Changed, and read by no case: {some_of([*map(one_line, unread)])}", "bad")


def _audit_blocks(run: Run, selection: Selection) -> Iterator[Block]:
    yield Heading(f"Audit of selection in {run.batch}")
    if missed := run.missed_by_selection:
        yield Text(
            f"--affected-since would have skipped {counted(len(missed), 'case')} that failed:",
            "bad",
        )
        yield Verbatim("\n".join(one_line(case.label, 400) for case in missed))
    elif selection.everything:
        reason = one_line(selection.everything, 2000)
        yield Text(f"--affected-since would have run every case, because {reason}.")
    else:
        yield Text("--affected-since would have skipped no case that failed.")
