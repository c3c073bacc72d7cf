"""What the terminal shows without `--details`: how the runs went, and what calls for action."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.core.config.quantities import counted, show_change, show_seconds, show_size
from lowtide.core.config.text import one_line
from lowtide.core.report import failures, overview, selection
from lowtide.core.report.baseline import baseline_blocks
from lowtide.core.report.document import Block, Text
from lowtide.core.report.summary import Summary
from lowtide.core.results import gate
from lowtide.core.results.model import Run, tally

# A peak within this part of the runner's memory may kill the runner on the next change.
_LITTLE_HEADROOM = 0.1
_KINDS_OF_LOAD_WARNING = 3


def run_blocks(summary: Summary) -> Iterator[Block]:
    runs = summary.runs
    if not runs or summary.only_selects:
        yield from overview.measurement_blocks(summary)
        return
    if "costs" in summary.answer.omits:
        yield from overview.note_blocks(runs, _notes_to_act_on)
        return
    yield from selection.brief_blocks(runs)
    yield from _warning_blocks(runs)
    if summary.compares_costs:
        yield from overview.table_blocks(summary)
        yield from overview.note_blocks(runs)
        yield from summary.answer.measurements
        yield from baseline_blocks(summary.gate, runs)
    else:
        yield from overview.note_blocks(runs, _notes_to_act_on)
        yield from summary.answer.measurements
        yield from _baseline_blocks(summary)
    yield from overview.closing_blocks(summary)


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
    yield from overview.notes_to_act_on(run)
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
