"""`lowtide report`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import Exit, InputError
from lowtide.report.publish import publish
from lowtide.results import events, folder, gate, merge
from lowtide.results.findings import Findings
from lowtide.results.folder import OutFolder
from lowtide.results.journal import Journal
from lowtide.results.model import Run
from lowtide.workflows import coverage
from lowtide.workflows.request import Request


def main(request: Request) -> Exit:
    folders = request.folders or [Path(folder.DEFAULT)]
    loaded = merge.load(folders)
    homes = list(dict.fromkeys(journal.resolve().parents[1] for journal in loaded.journals))
    target = _target(request, folders, homes)
    findings = _judge(request, loaded, is_one_folder=len(homes) == 1)
    with contextlib.closing(OutFolder(target)) as out:
        if target.resolve() in homes:
            out.require(folder.REPORTS)
        else:
            out.begin()
            _combine_coverage(findings, homes, out)
            _join_records(homes, out)
            _gather(loaded, findings, request.runner, out)
        if findings.has_substance:
            out.commit()
        publish(
            findings,
            None if out.holds_earlier_results or (out.has_reports and not findings.runs) else out,
        )
    return findings.status


def _target(request: Request, folders: Sequence[Path], homes: Sequence[Path]) -> Path:
    is_single = len(folders) == 1 and homes == [folders[0].resolve()]
    target = request.out or (folders[0] if is_single else Path(folder.DEFAULT))
    if target.resolve() in homes and len(homes) > 1:
        raise InputError(f"{target} is one of the folders to merge: choose another --out")
    return target


def _judge(request: Request, loaded: merge.Loaded, *, is_one_folder: bool) -> Findings:
    """As the commands that made the journals judged them, except where an option says otherwise."""
    asked, commands = request.gate_of_options(), merge.by_command(loaded.runs)
    gathered = next((x for run in reversed(loaded.runs) if (x := run.last(events.Merged))), None)
    gathered = gathered if is_one_folder else None
    for run in loaded.runs:
        runner = request.runner or (gathered and gathered.runner) or run.setup.runner
        run.setup = replace(run.setup, runner=runner)
    problems, stored = list(loaded.problems), events.Gate()
    if gathered:
        stored = gathered.gate
        problems += [
            each for each in gathered.problems if each.text not in {p.text for p in problems}
        ]
    elif len(commands) == 1 and not any(run.is_one_of_several_shards for run in loaded.runs):
        stored = _own_gate(commands[0])
    elif asked == events.Gate():
        # A shard's baseline says nothing of the whole, but what the shard missed is still missed.
        for made in commands:
            problems += gate.problems(_own_gate(made), made)
    limits = gate.overlaid(asked, stored, request.gate_of_settings())
    request.require_baseline(limits)
    runs = merge.merge(loaded.runs)
    for run in runs:
        gate.require_comparable(limits, run.header.metric, [each.part for each in runs])
    total = loaded.runs[-1].last(events.CoverageTotal) if len(commands) == 1 else None
    return Findings(runs, problems, limits, gathered.coverage if gathered else total)


def _own_gate(made: Sequence[Run]) -> events.Gate:
    return next((own for run in made if (own := run.last(events.Gate))), events.Gate())


def _combine_coverage(findings: Findings, homes: Sequence[Path], out: OutFolder) -> None:
    pieces = [home / coverage.DATA for home in homes if (home / coverage.DATA).is_file()]
    if len(homes) == 1:
        for name in (name for name in coverage.FILES if (homes[0] / name).is_file()):
            out.claim(name).write_bytes((homes[0] / name).read_bytes())
    elif pieces:
        coverage.require_coverage()
        is_whole = not any(run.part or run.outcomes["unaffected"] for run in findings.runs)
        findings.coverage = coverage.combine(pieces, out, is_whole=is_whole)


def _join_records(homes: Sequence[Path], out: OutFolder) -> None:
    files = [file for home in homes for file in sorted(home.glob("records/*.npz"))]
    if not files:
        return
    from lowtide.selection.record import Record, UnusableError, joined

    for name in dict.fromkeys(file.name for file in files):
        records = []
        for file in (file for file in files if file.name == name):
            # Without one shard's record, its cases are unknown, and so will all be run.
            with contextlib.suppress(UnusableError):
                records.append(Record.from_bytes(file.read_bytes()))
        if records:
            out.claim(f"records/{name}").write_bytes(joined(records).to_bytes())


def _gather(loaded: merge.Loaded, findings: Findings, runner: str | None, out: OutFolder) -> None:
    """With the journals beside them, the merged reports can be rebuilt and replayed too."""
    limits = gate.for_the_journal(findings.gate, findings.runs)
    # Those that a journal gives rise to will be found again. A folder with none leaves no trace.
    lasting = [p for p in findings.outside_problems if "is cut off or damaged" not in p.text]
    for position, journal in enumerate(loaded.journals, 1):
        copy = out.claim(f"journals/{out.stem(position, journal.stem.partition('-')[2])}.jsonl")
        copy.write_bytes(content := journal.read_bytes())
        if content.endswith(b"\n"):
            with contextlib.closing(Journal(copy, elapsed=_last_time(loaded))) as added:
                added.write(events.Merged(limits, lasting, runner, findings.coverage))


def _last_time(loaded: merge.Loaded) -> float:
    return max((run.wall_seconds for run in loaded.runs), default=0.0)
