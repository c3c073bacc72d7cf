"""`lowtide report`: merge result folders, check that they are complete, and publish them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.core.command import execution, options
from lowtide.core.command.limits import gate_of_options, gate_of_settings, with_baseline
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import parse_runner
from lowtide.core.report.publish import publish
from lowtide.core.report.summary import Summary
from lowtide.core.results import events, folder, gate, merge
from lowtide.core.results.carried_over import carry_over
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.model import Run


def _add_arguments(parser: Parser) -> None:
    parser.group = Group.CASES
    text = f"a result folder, or a folder of them (default: {folder.DEFAULT})"
    parser.add("folders", text, nargs="*", type=Path, metavar="DIR", default=[])
    options.add_config(parser)
    options.add_output(parser)
    parser.group = Group.CI
    parser.value("--runner", "NAME", parse_runner, "measure headroom against this runner instead")
    options.add_gate(parser)


def _main(request: Request) -> Exit:
    folders = request.given["folders"] or [Path(folder.DEFAULT)]
    request.commands.load_all()
    loaded = merge.load(folders)
    homes = list(dict.fromkeys(journal.resolve().parents[1] for journal in loaded.journals))
    target = _target(request, folders, homes)
    summary = _summarise(request, loaded, is_one_folder=len(homes) == 1)
    with OutFolder(target) as out:
        if target.resolve() in (*homes, *(folder.resolve() for folder in loaded.outdated)):
            out.require(folder.REPORTS)
        else:
            carry_over(out)
            out.begin()
            _combine_coverage(summary, homes, out)
            _join_records(summary, loaded, out)
            _gather(loaded, summary, request.given.get("runner"), out)
        if summary.has_substance:
            out.commit()
        elif not loaded.outdated:
            out.withdraw()
        publish(
            summary,
            None
            if out.holds_earlier_results or (out.has_reports and not summary.has_journals)
            else out,
            request.output,
        )
    return summary.status


def _target(request: Request, folders: Sequence[Path], homes: Sequence[Path]) -> Path:
    is_single = len(folders) == 1 and (
        homes == [folders[0].resolve()] or folder.state_of(folders[0])
    )
    target = request.given.get("out") or (folders[0] if is_single else Path(folder.DEFAULT))
    if target.resolve() in homes and len(homes) > 1:
        raise InputError(f"{target} is one of the folders to merge: choose another --out")
    return target


def _summarise(request: Request, loaded: merge.ReadFolders, *, is_one_folder: bool) -> Summary:
    """Judge the runs as their own commands did, except where an option says otherwise."""
    asked, commands = gate_of_options(request), merge.by_command(loaded.runs)
    gathered = next((x for run in reversed(loaded.runs) if (x := run.last(events.Merged))), None)
    gathered = gathered if is_one_folder else None
    for run in loaded.runs:
        runner = request.given.get("runner") or (gathered and gathered.runner) or run.setup.runner
        run.setup = replace(run.setup, runner=runner)
    problems, stored = [*loaded.problems, *loaded.damaged], events.Gate()
    if gathered:
        stored = gathered.gate
        problems += [
            each for each in gathered.problems if each.text not in {p.text for p in problems}
        ]
    elif len(commands) == 1 and not any(run.is_one_of_several_shards for run in loaded.runs):
        stored = _own_gate(commands[0])
    else:
        # A shard's baseline says nothing of the whole, but what the shard missed is still missed.
        gates = [(_own_gate(made), made) for made in commands]
        if asked == events.Gate() and "baseline" not in request.given:
            for own, made in gates:
                problems += gate.problems(own, made)
        stored = gate.overlaid(
            *(events.Gate(None, g.max_peak_growth, g.max_cpu_growth) for g, _ in gates)
        )
    runs = merge.merge(loaded.runs)
    limits = with_baseline(
        request,
        gate.overlaid(asked, stored, gate_of_settings(request)),
        [
            gate.Comparable(run.batch, run.header.metric, run.part if run.is_repeatable else None)
            for run in runs
        ],
    )
    total = loaded.runs[-1].last(events.CoverageTotal) if len(commands) == 1 else None
    more = (gathered.coverage, gathered.warnings) if gathered else (total, ())
    return Summary(runs, loaded.standalone, limits, problems, *more, answer_for=request.answer_for)


def _own_gate(made: Sequence[Run]) -> events.Gate:
    return next((own for run in reversed(made) if (own := run.last(events.Gate))), events.Gate())


def _combine_coverage(summary: Summary, homes: Sequence[Path], out: OutFolder) -> None:
    pieces = [home / execution.DATA for home in homes if (home / execution.DATA).is_file()]
    if len(homes) == 1:
        for name in (name for name in execution.FILES if (homes[0] / name).is_file()):
            out.write(name, (homes[0] / name).read_bytes())
    elif pieces:
        execution.require_coverage()
        is_whole = not any(run.part or run.outcomes["unaffected"] for run in summary.runs)
        summary.coverage = execution.combine(pieces, out, is_whole=is_whole)


def _join_records(summary: Summary, loaded: merge.ReadFolders, out: OutFolder) -> None:
    recording = [
        (run, _record_of(run, journal.parents[1]))
        for journal, run in loaded.by_journal.items()
        # A shard that was given no case does not even load the country.
        if run.setup.records and run.manifest and not run.setup.only_selects
    ]
    if not recording:
        return
    from lowtide.selection.record import Record, UnusableError, joined

    for batch in dict.fromkeys(run.batch for run, _ in recording):
        records = []
        for run, file in (pair for pair in recording if pair[0].batch == batch):
            try:
                records.append(Record.from_bytes(file.read_bytes()))
            except (FileNotFoundError, UnusableError) as error:
                fault = error if isinstance(error, UnusableError) else "is missing"
                text = f"The record of {run.title} {fault}, so --affected-since will run its cases."
                summary.outside_warnings = [*summary.outside_warnings, text]
        if records:
            is_part = any(
                run.part or not run.is_complete for run in summary.runs if run.batch == batch
            )
            out.write(folder.record_name(batch, is_part=is_part), joined(records).to_bytes())


def _record_of(run: Run, home: Path) -> Path:
    """Return where a run left its record."""
    part = home / folder.record_name(run.batch, is_part=True)
    is_part = run.part or run.is_one_of_several_shards
    return part if is_part and part.exists() else home / folder.record_name(run.batch)


def _gather(
    loaded: merge.ReadFolders, summary: Summary, runner: str | None, out: OutFolder
) -> None:
    """Copy the journals, so that the merged reports can be rebuilt and replayed too."""
    limits = gate.for_the_journal(summary.gate, summary.runs)
    # A damaged journal will be found again, but a folder with no journal leaves no trace.
    lasting = [p for p in summary.outside_problems if p not in loaded.damaged]
    merged = events.Merged(
        limits, lasting, runner, summary.coverage, list(summary.outside_warnings)
    )
    merged.at = max((run.wall_seconds for run in loaded.runs), default=0.0)
    for position, journal in enumerate(loaded.journals, 1):
        name = f"journals/{out.stem(position, journal.stem.partition('-')[2])}.jsonl"
        content = journal.read_bytes()
        if content.endswith(b"\n"):
            content += events.encode(merged).encode()
        out.write(name, content)


COMMAND = Command("shard-1 shard-2 --out merged", _add_arguments, _main)
