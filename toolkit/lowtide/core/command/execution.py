"""The steps that every command which runs something has in common."""

import contextlib
import importlib.util
import io
from collections.abc import Callable, Sequence
from pathlib import Path

from lowtide.core.command.request import Request
from lowtide.core.config.errors import Exit, InputError, writing_to
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.process.process_tree import Interrupts
from lowtide.core.protocol.messages import COVERAGE_PIECE
from lowtide.core.report.junit import to_junit
from lowtide.core.report.progress import Display
from lowtide.core.report.publish import publish
from lowtide.core.report.summary import Summary
from lowtide.core.results import events, gate
from lowtide.core.results.events import CoverageTotal, Event
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.journal import name_of_spool
from lowtide.core.results.merge import missing_runs
from lowtide.core.results.model import StandaloneJournal
from lowtide.core.results.reader import read_journal, read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec

FILES = DATA, XML = ("coverage.data", "coverage.xml")


def execute(
    request: Request,
    out: OutFolder,
    planned_runs: int,
    work: Callable[[CommandRuns], None],
    limits: events.Gate | None = None,
    display: Display | None = None,
    *,
    names_folder: bool = True,
) -> Exit:
    """Make the runs, read the verdict back from their journals, and publish it."""
    with Interrupts() as interrupts:
        if "resume" in request.given:
            out.take_over()
        with contextlib.closing(display or Display()) as shown:
            command_runs = CommandRuns(
                out, planned_runs, interrupts, shown, request.given.get("maxfail"), limits
            )
            work(command_runs)
        summary = _conclude(request, command_runs, limits or events.Gate())
        if summary.has_substance:
            out.commit()
            finished = zip(command_runs.journals, summary.runs, strict=True)
            out.remove(name_of_spool(journal) for journal, run in finished if run.is_complete)
        elif not summary.interrupted:
            out.withdraw()
        if request.definition.gives_a_verdict:
            _write_junit_for_pytest(summary)
        publish(
            summary,
            None if out.holds_earlier_results else out,
            request.output,
            in_a_hurry=interrupts.received,
            names_folder=names_folder,
        )
    return summary.status


def execute_specs(
    request: Request, out: OutFolder, specs: Sequence[RunSpec], limits: events.Gate | None = None
) -> Exit:
    return execute(
        request, out, len(specs), lambda command_runs: command_runs.run_all(specs), limits
    )


def publish_findings(request: Request, out: OutFolder, *found: Event | None) -> Exit:
    """Publish the answer of a command that only read files, and keep it for `lowtide report`."""
    header = events.Standalone(events.FORMAT, request.command, str(request.settings.folder))
    name = f"journals/{out.stem(1, request.command)}.jsonl"
    out.write(name, "".join(map(events.encode, [header, *filter(None, found), events.Concluded()])))
    out.commit()
    journal = read_journal(out.place(name))
    assert isinstance(journal, StandaloneJournal)
    summary = Summary([], [journal], answer_for=request.answer_for)
    publish(summary, out, request.output)
    return summary.status


def _conclude(request: Request, command_runs: CommandRuns, limits: events.Gate) -> Summary:
    if not command_runs.journals:
        raise KeyboardInterrupt
    if command_runs.interrupts.received:
        command_runs.append(events.Interrupted())
    runs = [read_run(journal) for journal in command_runs.journals]
    if limits != events.Gate():
        limits = gate.for_the_journal(limits, runs)
        command_runs.append(limits)
    command_runs.append(concluded := events.Concluded())
    runs[-1].others[events.Concluded] = [concluded]
    coverage = runs[-1].last(events.CoverageTotal)
    return Summary(runs, (), limits, missing_runs(runs), coverage, answer_for=request.answer_for)


def _write_junit_for_pytest(summary: Summary) -> None:
    """Write the file that pytest's `--junitxml` names, since no one process saw every test."""
    manifests = (run.manifest for run in summary.runs if run.manifest)
    for path in {Path(each.junit_path) for each in manifests if each.junit_path}:
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing_to(path):
            path.write_text(to_junit(summary), "utf-8")


def require_coverage() -> None:
    if not importlib.util.find_spec("coverage"):
        raise InputError("coverage needs coverage.py in this environment: pip install coverage")


def pieces_in(scratch: Path) -> list[Path]:
    return sorted(scratch.glob(f"{COVERAGE_PIECE}.*"))


def combine(pieces: Sequence[Path], out: OutFolder, *, is_whole: bool) -> CoverageTotal:
    """Combine the pieces into one total. `fail_under` applies only to a whole suite."""
    import coverage
    from coverage.results import should_fail_under

    with scratch_folder() as scratch:
        combined, xml = Path(scratch, DATA), Path(scratch, XML)
        measurement = coverage.Coverage(str(combined))
        least, precision = measurement.config.fail_under, measurement.config.precision
        try:
            measurement.combine(list(map(str, pieces)), strict=True, keep=True)
            measurement.save()
            # The name of a data file changes when the project's settings ask for parallel ones.
            out.write(DATA, Path(measurement.get_data().data_filename()).read_bytes())
            total = measurement.report(file=io.StringIO(), ignore_errors=True)
            measurement.xml_report(outfile=str(xml), ignore_errors=True)
        except coverage.CoverageException as error:
            return CoverageTotal(None, least if is_whole and least else None, str(error))
        out.write(XML, xml.read_bytes())
    return CoverageTotal(
        total, least if is_whole and should_fail_under(total, least, precision) else None
    )
