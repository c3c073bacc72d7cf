"""The summary of the runs: in brief for the terminal, and in full for the other reports."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted, show_change, show_seconds, show_size
from lowtide.core.config.text import one_line, shortened
from lowtide.core.plan.keys import OPENFISCA
from lowtide.core.report import failures, selection
from lowtide.core.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.core.report.failures import warning_blocks
from lowtide.core.report.selection import selection_blocks
from lowtide.core.report.summary import Summary
from lowtide.core.results import events, gate
from lowtide.core.results.model import Case, Run, tally

_LARGEST = 5
_TEXT_LIMIT = 6000
_VERDICTS = {
    Exit.OK: "Passed",
    Exit.FAILED: "Failed",
    Exit.USAGE: "Could not run",
    Exit.INCOMPLETE: "Incomplete",
    Exit.NO_CASES: "No cases selected",
    Exit.INTERRUPTED: "Interrupted",
}
_COPIES = {
    "lazy": "lazy (parameters are copied on first use; --exact turns this off)",
    "exact": "exact (the engine's own)",
}
# A peak within this part of the runner's memory may kill the runner on the next change.
_LITTLE_HEADROOM = 0.1
_KINDS_OF_LOAD_WARNING = 3


def verdict(summary: Summary) -> Text:
    status = summary.status
    if not status and summary.only_selects:
        return Text("No case was run (exit 0).")
    if not status and summary.answer.forgives_failures:
        return Text("Done (exit 0).")
    parts = ", ".join(dict.fromkeys(run.part for run in summary.runs if run.part))
    is_notable = parts and "partial run" not in summary.answer.omits
    partial = f" This is only part of the suite: {one_line(parts)}." if is_notable else ""
    word = _VERDICTS[status]
    if any(problem.status == status == Exit.NO_CASES for problem in summary.problems):
        word = "Nothing was checked"
    return Text(f"{word} (exit {int(status)}).{partial}", "bad" if status else "good")


def measurement_blocks(summary: Summary) -> Iterator[Block]:
    runs = summary.runs
    if not runs:
        return
    # A command with an answer of its own keeps the table of peaks, and no more.
    is_brief = "costs" in summary.answer.omits
    if not is_brief:
        for run in runs:
            yield from selection_blocks(run)
    if summary.only_selects:
        return
    yield from warning_blocks(runs)
    yield from table_blocks(summary)
    yield from _method(runs)
    yield from note_blocks(runs)
    if not (summary.answer.table or is_brief):
        yield from _largest(runs, "Heaviest cases", lambda case: case.added_bytes)
        yield from _largest(runs, "Slowest cases", lambda case: case.seconds)
    yield from summary.answer.measurements
    yield from baseline_blocks(summary.gate, runs)
    yield from closing_blocks(summary)


def table_blocks(summary: Summary) -> Iterator[Block]:
    yield Heading("Peak memory")
    yield from summary.answer.table or [_runs_table(summary.runs)]


def closing_blocks(summary: Summary) -> Iterator[Block]:
    if total := summary.coverage:
        yield coverage_text(total)
    if differences := summary.last(events.Differences):
        yield from difference_blocks(differences)


def problem_blocks(summary: Summary) -> Iterator[Block]:
    for text in summary.warnings:
        yield Text(f"Warning: {text}")
    if summary.problems:
        yield Heading("Problems")
    for problem in summary.problems:
        yield Text(problem.text, "bad")
        if problem.detail.strip():
            yield Verbatim(shortened(problem.detail, _TEXT_LIMIT))
    failing = (run for run in summary.runs if run.setup.fail_on_changed_shared is not False)
    if any(next(run.shared_changes(), None) for run in failing):
        yield Text("Edit a copy of such a value, or set fail-on-changed-shared = false.")


def coverage_text(total: events.CoverageTotal) -> Text:
    if total.percent is None:
        return Text(f"No coverage was measured: {total.error}", "bad")
    return Text(
        f"Coverage: {total.percent:.1f}%. The details are in coverage.xml and coverage.data."
    )


def difference_blocks(differences: events.Differences) -> Iterator[Block]:
    yield Heading("What differs on this machine")
    if differences.rows:
        yield Table(["What", "Recorded", "Here"], differences.rows)
    else:
        yield Text(
            "Nothing: the versions, the machine, the code and the test files are as recorded."
        )


def _runs_table(runs: Sequence[Run]) -> Table:
    columns: dict[str, Callable[[Run], str]] = {
        "Batch": lambda run: run.batch,
        "Setting": lambda run: run.variant,
        "Peak>": lambda run: show_size(run.peak_bytes),
        "Headroom>": lambda run: show_size(run.headroom),
        "CPU>": lambda run: (
            show_seconds(run.cpu_seconds) if run.cpu_seconds or run.finish else "unknown"
        ),
        "Wall>": lambda run: show_seconds(run.wall_seconds),
    }
    if any(run.manifest for run in runs):
        columns["Loading>"] = lambda run: show_seconds(run.load_seconds) if run.manifest else ""
    if any(run.reform_builds for run in runs):
        columns["Builds>"] = lambda run: f"{run.reform_builds:,}"
        columns["Hits>"] = lambda run: f"{run.counters['hits']:,}"
    if not all(run.header.command for run in runs):
        columns["Cases"] = lambda run: run.tally
    listed = (each for whole in runs for each in (whole, *whole.shards))
    return Table(list(columns), [[cell(run) for cell in columns.values()] for run in listed])


def _method(runs: Sequence[Run]) -> Iterator[Block]:
    metrics = " and ".join(dict.fromkeys(run.header.metric for run in runs))
    runners = dict.fromkeys(run.runner for run in runs)
    against = " and ".join(f"{runner.name} ({show_size(runner.memory)})" for runner in runners)
    yield Text(
        f"A peak is the memory of all the run's processes together, measured as {metrics}. "
        f"Headroom is what it leaves of {against}."
    )
    users: dict[str, list[str]] = {}
    for run in runs:
        if run.manifest and run.reform_builds and run.header.engine != OPENFISCA:
            users.setdefault(run.copies, []).append(run.title)
    for copies, titles in users.items():
        where = f" in {', '.join(dict.fromkeys(titles))}" if len(users) > 1 else ""
        yield Text(f"Reform copies{where}: {_COPIES.get(copies, copies)}.")


def note_blocks(
    runs: Sequence[Run], notes_of: Callable[[Run], Iterator[str]] | None = None
) -> Iterator[Block]:
    titles: dict[str, list[str]] = {}
    for run in runs:
        for note in (notes_of or _all_notes)(run):
            titles.setdefault(note, []).append(run.label)
    for note, where in titles.items():
        yield Text(f"{'; '.join(dict.fromkeys(where))}: {note}")


def notes_to_act_on(run: Run) -> Iterator[str]:
    yield from run.notes
    manifest = run.manifest
    if run.header.compared:
        return
    if manifest and manifest.why_exact and run.header.engine != OPENFISCA:
        yield f"fell back to exact copies: {manifest.why_exact}."
    if manifest and manifest.why_built_twice:
        yield f"built the country's system twice, as the engine does: {manifest.why_built_twice}."
    advice = "A plugin that treats each test alone can be listed in independent-plugins."
    if manifest and manifest.judged and not run.setup.is_a_measurement:
        shards = ", the first shard's" if run.header.shard.count > 1 else ""
        yield f"ran every case in one process{shards}: {manifest.why_whole}. {advice}"
    elif manifest and manifest.why_fresh:
        yield f"started fresh workers rather than forks: {manifest.why_fresh}."
    if waiting := run.outcomes["not_run"]:
        goes_on = (
            " `lowtide run --resume` goes on with them."
            if run.can_be_resumed and not run.shards
            else ""
        )
        yield f"{counted(waiting, 'case')} did not run.{goes_on}"


def _all_notes(run: Run) -> Iterator[str]:
    yield from notes_to_act_on(run)
    yield from run.details
    if run.header.compared:
        return
    if run.setup.restarts_workers and run.manifest and run.setup.memory:
        changes = Counter(change.change for change in run.all(events.WorkerChange))
        workers = counted(run.manifest.workers, "worker")
        yield (
            f"the memory budget was {show_size(run.setup.memory)}, for up to {workers} at once. "
            f"Restarted to free memory: {changes['retired']}. Killed or died: {changes['killed']}."
        )
    elif len(run.sequences) > 1:
        yield "it took more than one process, so its peak may be lower than a single one's."


def _largest(runs: Sequence[Run], title: str, measure: Callable[[Case], float]) -> Iterator[Block]:
    cases = (case for run in runs for case in run.cases.values() if measure(case))
    largest: dict[str, Case] = {}
    for case in heapq.nlargest(_LARGEST * len(runs), cases, key=measure):
        largest.setdefault(case.id, case)
    rows = [
        [
            case.place,
            one_line(case.name, 60),
            show_size(case.added_bytes),
            show_seconds(case.seconds),
        ]
        for case in list(largest.values())[:_LARGEST]
    ]
    if rows:
        yield Heading(title)
        yield Table(["Case", "Name", "Added>", "Time>"], rows)


def run_blocks(summary: Summary) -> Iterator[Block]:
    runs = summary.runs
    if not runs or summary.only_selects:
        yield from measurement_blocks(summary)
        return
    if "costs" in summary.answer.omits:
        yield from note_blocks(runs, _notes_to_act_on)
        return
    yield from selection.brief_blocks(runs)
    yield from _warning_blocks(runs)
    if summary.compares_costs:
        yield from table_blocks(summary)
        yield from note_blocks(runs)
        yield from summary.answer.measurements
        yield from baseline_blocks(summary.gate, runs)
    else:
        yield from note_blocks(runs, _notes_to_act_on)
        yield from summary.answer.measurements
        yield from _baseline_blocks(summary)
    yield from closing_blocks(summary)


def total_blocks(summary: Summary) -> Iterator[Block]:
    """Yield one line of totals, for a command that prints no table of its runs."""
    runs = summary.runs
    if summary.compares_costs or "totals" in summary.answer.omits:
        return
    if runs and not summary.only_selects:
        outcomes = tally(sum((run.outcomes for run in runs), Counter[str]()))
        outcomes = "No cases" if outcomes == "none" else outcomes
        seconds = show_seconds(sum(run.wall_seconds for run in runs))
        peak = show_size(max(run.peak_bytes for run in runs))
        yield Text(f"{outcomes} in {seconds}, peak memory {peak}")


def _warning_blocks(runs: Sequence[Run]) -> Iterator[Block]:
    if changes := failures.tolerated_changes(runs):
        more = f" --details has {len(changes) - 1:,} more." if len(changes) > 1 else ""
        yield Text(f"Warning: {one_line(changes[0], 1000)}{more}")
    yield from failures.load_warning_blocks(runs, _KINDS_OF_LOAD_WARNING)
    if total := sum(count for *_, count in failures.warnings_by_batch(runs)):
        yield Text(f"The tests gave {counted(total, 'warning')} (see --details).")


def _notes_to_act_on(run: Run) -> Iterator[str]:
    yield from notes_to_act_on(run)
    if run.headroom < run.runner.memory * _LITTLE_HEADROOM:
        yield (
            f"the peak of {show_size(run.peak_bytes)} leaves little or nothing of the "
            f"{show_size(run.runner.memory)} of {run.runner.name}. Lower --memory to be safe."
        )


def _baseline_blocks(summary: Summary) -> Iterator[Block]:
    pairs = gate.pairs(summary.gate, summary.runs) if summary.gate.baseline else []
    if len(pairs) < len(summary.runs) or summary.problems or summary.answer.measurements:
        yield from baseline_blocks(summary.gate, summary.runs)
    elif pairs:
        before, now = zip(*pairs, strict=True)
        peak = show_change(*(max(run.peak_bytes for run in side) for side in (before, now)))
        cpu = show_change(*(sum(run.cpu_seconds for run in side) for side in (before, now)))
        yield Text(f"Change from the baseline: peak memory {peak}, CPU time {cpu}.")


def baseline_blocks(limits: events.Gate, runs: Sequence[Run]) -> Iterator[Block]:
    if limits.baseline is None:
        return
    pairs = gate.pairs(limits, runs)
    yield Heading("Change from the baseline")
    if pairs:
        columns = ["Run", "Peak before>", "Peak>", "Change>", "CPU before>", "CPU>", "Change>"]
        yield Table(columns, [_change_row(old, new) for old, new in pairs])
    compared = {id(new) for _, new in pairs}
    for run in runs:
        if id(run) not in compared:
            yield Text(f"{run.title} was not compared: it {gate.why_not_compared(limits, run)}.")
    for old, new in pairs:
        yield from moved_blocks(old.cases, new)


def _change_row(old: events.PreviousRun, new: Run) -> list[str]:
    return [
        new.title,
        *map(show_size, (old.peak_bytes, new.peak_bytes)),
        show_change(old.peak_bytes, new.peak_bytes),
        *map(show_seconds, (old.cpu_seconds, new.cpu_seconds)),
        show_change(old.cpu_seconds, new.cpu_seconds),
    ]


def moved_blocks(before: Iterable[events.PreviousCase | Case], new: Run) -> Iterator[Block]:
    rows = [
        [
            pair[1].place,
            one_line(pair[1].name, 60),
            *(show_size(case.added_bytes) for case in pair),
            *(show_seconds(case.seconds) for case in pair),
        ]
        for pair in gate.moved(before, new)
    ]
    if rows:
        yield Text(f"Cases that moved most in {new.title}:")
        yield Table(["Case", "Name", "Added before>", "Added>", "Time before>", "Time>"], rows)
