"""The summary that the terminal, summary.md and report.html all show."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.errors import Exit
from lowtide.quantities import counted, show_seconds, show_size
from lowtide.report import sweeps
from lowtide.report.comparison import comparison_blocks
from lowtide.report.diagnosis import Diagnosis
from lowtide.report.document import Block, Heading, Table, Text, Verbatim, one_line, shortened
from lowtide.report.findings import Findings
from lowtide.report.model import Case, Run
from lowtide.report.rerun import rerun_command
from lowtide.report.retention import audit_blocks, leak_blocks
from lowtide.runners import RUNNERS

_HEAVIEST = 5
_FAILURES_WITH_TEXT = 50
_TEXT_LIMIT = 6000
_PREDECESSORS = 10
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


def verdict(findings: Findings) -> Text:
    status = findings.status
    return Text(f"{_VERDICTS[status]} (exit {int(status)}).", "bad" if status else "good")


def measurement_blocks(findings: Findings) -> Iterator[Block]:
    runs = findings.runs
    if not runs:
        return
    yield Heading("Peak memory")
    if findings.is_comparison:
        yield from comparison_blocks(runs)
    else:
        yield _runs_table(runs)
    yield from _method(runs)
    for each in sweeps.recommendations(runs):
        size = "none" if each.size is None else each.size
        yield Text(f"Recommended cache size for {each.batch}: {size}. Why: {each.reason}.")
    for run in runs:
        yield from (Text(f"{run.title}: {note}") for note in _notes(run))
    if not findings.is_comparison:
        yield from _heaviest(runs)
        for run in runs:
            if run.setup.mode == "unaided":
                yield from Diagnosis(run).blocks()
            yield from leak_blocks(run)
    yield from audit_blocks(findings.audit)
    yield from findings.gate.blocks(runs)
    if conclusion := findings.conclusion:
        yield Text(conclusion["text"], "bad" if conclusion["status"] else "good")


def problem_blocks(findings: Findings) -> Iterator[Block]:
    if findings.disagreements:
        yield Heading("OUTCOMES DIFFER BETWEEN CACHE SIZES")
        yield Text("A case or a reform changes a system that later cases use.", "bad")
        rows = [
            [d.batch, d.case.place, ", ".join(f"{o} at {size}" for size, o in d.outcomes.items())]
            for d in findings.disagreements
        ]
        yield Table(["Batch", "Case", "Outcomes"], rows)
    if findings.problems:
        yield Heading("Problems")
    for problem in findings.problems:
        yield Text(problem.text, "bad")
        if problem.detail.strip():
            yield Verbatim(shortened(problem.detail, _TEXT_LIMIT))


def failure_blocks(findings: Findings) -> Iterator[Block]:
    failures = findings.failures
    if failures:
        yield Heading(f"Failures: {len(failures):,}")
    for position, (case, runs) in enumerate(failures):
        if position == _FAILURES_WITH_TEXT:
            yield Text("The rest are listed without their text, which is in results.json.")
        where = f" in {runs[0].batch} ({'; '.join(dict.fromkeys(run.variant for run in runs))})"
        label = case.outcome.upper() + (", ORDER-DEPENDENT" if case.ran_after else "")
        title = f"{label} {case.place} {case.name}".rstrip()
        yield Text(one_line(title + (where if len(findings.runs) > 1 else ""), 1000), "bad")
        lines = list(_details(case)) if position < _FAILURES_WITH_TEXT else []
        yield Verbatim("\n".join([*lines, f"Rerun: {rerun_command(runs[0], case)}"]))


def _details(case: Case) -> Iterator[str]:
    yield shortened(case.message, _TEXT_LIMIT).rstrip()
    if case.output.strip():
        yield "Output:\n" + shortened(case.output, _TEXT_LIMIT).rstrip()
    if case.ran_after:
        shown = case.ran_after[-_PREDECESSORS:]
        cut = f", the last {len(shown)} of them" if len(shown) < len(case.ran_after) else ""
        yield f"It passes alone. Its worker had run {counted(len(case.ran_after), 'case')}{cut}:"
        yield from (f"  {earlier}" for earlier in shown)


def _runs_table(runs: Sequence[Run]) -> Table:
    columns = ["Batch", "Setting", "Peak>", "Headroom>", "CPU>", "Wall>", "Builds>", "Hits>"]
    rows = []
    for run in (each for whole in runs for each in (whole, *whole.shards)):
        is_command = bool(run.header.get("command"))
        rows.append(
            [
                run.batch,
                run.variant,
                show_size(run.peak_bytes),
                show_size(sweeps.headroom(run)),
                show_seconds(run.cpu_seconds) if run.cpu_seconds or run.finish else "unknown",
                show_seconds(run.wall_seconds),
                "" if is_command else f"{run.reform_builds:,}",
                "" if is_command else f"{run.counters['hits']:,}",
                "" if is_command else run.tally,
            ]
        )
    return Table([*columns, "Cases"], rows)


def _method(runs: Sequence[Run]) -> Iterator[Block]:
    metrics = " and ".join(dict.fromkeys(run.header["metric"] for run in runs))
    runners = [RUNNERS[name] for name in dict.fromkeys(run.setup.runner for run in runs)]
    against = " and ".join(f"{runner.name} ({show_size(runner.memory)})" for runner in runners)
    yield Text(f"Peaks cover the whole process tree ({metrics}). Headroom is against {against}.")
    users: dict[str, list[str]] = {}
    for run in runs:
        if run.manifest:
            users.setdefault(run.copies, []).append(run.title)
    for copies, titles in users.items():
        where = f" in {', '.join(dict.fromkeys(titles))}" if len(users) > 1 else ""
        yield Text(f"Reform copies{where}: {_COPIES.get(copies, copies)}.")


def _notes(run: Run) -> Iterator[str]:
    yield from run.notes
    if "compared" in run.header:
        return
    if reason := run.manifest.get("why_exact"):
        yield f"fell back to exact copies: {reason}."
    if reason := run.manifest.get("why_fresh"):
        yield f"started fresh workers rather than forks: {reason}."
    if run.setup.mode == "run" and run.manifest and run.setup.memory:
        changes = Counter(change["change"] for change in run.worker_changes)
        workers = counted(run.manifest["workers"], "worker")
        yield (
            f"budget {show_size(run.setup.memory)}, up to {workers} at once; "
            f"{changes['retired']} retired, {changes['killed']} killed or died."
        )
    elif len(run.sequences) > 1:
        yield "it took more than one process, so its peak may be lower than a single one's."
    if waiting := run.outcomes["not_run"]:
        yield f"{counted(waiting, 'case')} did not run."


def _heaviest(runs: Sequence[Run]) -> Iterator[Block]:
    heaviest: dict[str, Case] = {}
    cases = (case for run in runs for case in run.cases.values() if case.added_bytes)
    for case in sorted(cases, key=lambda case: -case.added_bytes):
        heaviest.setdefault(case.id, case)
        if len(heaviest) == _HEAVIEST:
            break
    if heaviest:
        yield Heading("Heaviest cases")
        rows = [
            [
                case.place,
                one_line(case.name, 60),
                show_size(case.added_bytes),
                show_seconds(case.seconds),
            ]
            for case in heaviest.values()
        ]
        yield Table(["Case", "Name", "Added>", "Time>"], rows)
