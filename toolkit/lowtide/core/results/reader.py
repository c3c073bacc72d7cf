"""Read a journal's events into a run."""

from collections.abc import Iterable
from pathlib import Path

from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted
from lowtide.core.results import events
from lowtide.core.results.events import CollectedCase, Event, Header, Problem
from lowtide.core.results.journal import read_events
from lowtide.core.results.model import OUTCOMES, Case, Run, StandaloneJournal


class DamagedError(Exception):
    pass


def read_run(path: Path) -> Run:
    run = read_journal(path)
    if not isinstance(run, Run):
        raise DamagedError(f"{path} is the journal of a command that ran no case")
    return run


def read_journal(path: Path) -> Run | StandaloneJournal:
    stream = read_events(path)
    header = next(stream, None)
    if isinstance(header, events.Standalone):
        journal = StandaloneJournal(header)
        for event in stream:
            journal.others.setdefault(type(event), []).append(event)
        if Problem in journal.others or not journal.others.keys() & {
            events.Concluded,
            events.Finish,
        }:
            raise DamagedError(f"{path} is cut off or damaged")
        return journal
    if not isinstance(header, Header):
        raise DamagedError(f"{path} is cut off or damaged, and has no first line")
    try:
        return _Reader(header, stream).run
    except (KeyError, ValueError) as error:
        raise DamagedError(
            f"{path} is cut off or damaged, and cannot be read ({error!r})"
        ) from None


class _Reader:
    """Builds a run from events. No case gets two outcomes, and silence is never a pass."""

    def __init__(self, header: Header, stream: Iterable[Event]) -> None:
        self.run = Run(header, header.setup)
        self._counters: dict[int | None, dict[str, int]] = {}
        self._running: dict[int, Case | None] = {}
        self._ranks: dict[str, int] = {}
        self._cpu_accounted = self._resumed_at = 0.0
        for path, index, line, name in header.entries:
            if index is not None:
                self._add(CollectedCase.at(path, index, line, name))
        for event in stream:
            is_over = self.run.finish and not isinstance(event, events.Resumed)
            if event.at is not None and not (is_over or isinstance(event, events.Merged)):
                self.run.wall_seconds = event.at
            self._take(event)
        self._conclude()

    def _take(self, event: Event) -> None:
        run = self.run
        match event:
            case events.Start():
                self._start(event)
            case events.End():
                self._end(event)
            case events.Sample():
                run.samples.append((event.at or 0.0, event.bytes))
                run.peak_bytes = max(run.peak_bytes, event.bytes)
            case events.Manifest():
                self._manifest(event)
            case events.Collected():
                self._collected(event)
            case events.Teardown():
                case = run.cases[event.case]
                case.outcome = case.outcome if case.is_bad else "error"
                case.message = f"{case.message}\n\n{event.message}".strip()
            case events.Recheck():
                case = run.cases[event.case]
                case.attempts += event.counts
                if event.outcome == "passed" and case.worker is not None:
                    sequence = run.sequences[case.worker]
                    case.ran_after = sequence[: sequence.index(case.id)]
            case events.Blame():
                case = run.cases[event.case]
                case.blame, case.ran_after = event, None if event.flaky else case.ran_after
            case events.SharedChange(cases=[name]):
                case = run.cases[name]
                earlier = [] if case.only_aliases else case.changed_shared
                case.changed_shared, case.only_aliases = (
                    [*dict.fromkeys([*earlier, *event.names])],
                    False,
                )
            case events.Fixed():
                for case in (run.cases[name] for name in event.cases):
                    case.outcome, case.message, case.cause = "passed", "", None
            case events.Warned():
                run.warnings[event.where] = event.counts
            case events.SessionWidePlugins():
                run.session_wide = sorted({*run.session_wide, *event.plugins})
            case events.Problem():
                run.problems.append(event)
            case events.Note():
                notes = run.details if event.is_detail else run.notes
                if event.text not in notes:
                    notes.append(event.text)
            case events.Halted():
                run.halted = event.reason
            case events.Resumed():
                self._resume(event)
            case events.Finish():
                self._finish(event)
            case _:
                run.others.setdefault(type(event), []).append(event)
                if isinstance(event, events.Build) and (built := self._running.get(event.worker)):
                    built.built_bytes += event.bytes

    def _add(self, found: CollectedCase) -> None:
        if found.id not in self.run.cases or not self.run.cases[found.id].ended:
            self.run.cases[found.id] = Case.planned(found)

    def _incomplete(self, text: str, *, ends_run: bool = False) -> None:
        self.run.problems.append(Problem(Exit.INCOMPLETE, text, ends_run=ends_run))

    def _manifest(self, event: events.Manifest) -> None:
        run = self.run
        run.manifest = event
        run.loading_seconds += (event.at or 0.0) - self._resumed_at
        if event.delegated_to_first_shard:
            run.cases.clear()
        for path in event.pending or ():
            self._ranks.setdefault(path, len(self._ranks))
            run.pending.add(path)
            self._add(CollectedCase(path, path, None, 1, ""))
        for found in event.added:
            self._add(found)
        run.deselected.update(event.deselected)

    def _collected(self, event: events.Collected) -> None:
        run = self.run
        if event.path in run.pending:
            run.pending.remove(event.path)
            del run.cases[event.path]
        for found in event.added:
            self._add(found)
        for case in event.unmatched:
            run.cases.pop(case, None)
        run.deselected.update(event.deselected)

    def _start(self, event: events.Start) -> None:
        case = self.run.cases[event.case]
        case.attempts += event.purpose != "coverage"
        self._running[event.worker] = None
        self.run.workers_used = max(self.run.workers_used, event.worker + 1)
        if event.purpose in ("verdict", "retry"):
            case.started_at, case.worker, case.built_bytes = event.at, event.worker, 0
            self._running[event.worker] = case
        if event.purpose == "verdict":
            self.run.sequences.setdefault(event.worker, []).append(case.id)

    def _end(self, event: events.End) -> None:
        case = self.run.cases[event.case]
        if case.ended or event.outcome not in OUTCOMES:
            self._incomplete(f"{case.id} has a second or unknown outcome")
            return
        attempts = case.attempts + event.attempts - 1
        for name in event.__struct_fields__:
            setattr(case, name, getattr(event, name))
        case.ended, case.attempts = True, attempts
        self._cpu_accounted += event.cpu_seconds
        if event.counters:
            self._counters[event.worker] = event.counters

    def _resume(self, event: events.Resumed) -> None:
        run = self.run
        if run.finish is None:
            run.cpu_seconds += self._cpu_accounted
            run.notes.append("it was killed and resumed, so its CPU time is a lower bound.")
        run.setup, run.finish, run.halted, self._cpu_accounted = event.setup, None, None, 0.0
        self._resumed_at = event.at or 0.0
        run.problems = [problem for problem in run.problems if not problem.ends_run]
        for kind in (events.Interrupted, events.Gate, events.Concluded):
            run.others.pop(kind, None)

    def _finish(self, event: events.Finish) -> None:
        self.run.finish = event
        self.run.peak_bytes = max(self.run.peak_bytes, event.peak_bytes)
        self.run.cpu_seconds = round(self.run.cpu_seconds + event.cpu_seconds, 2)
        if event.interrupted:
            self._incomplete("the run was interrupted", ends_run=True)

    def _conclude(self) -> None:
        run = self.run
        for counters in self._counters.values():
            run.counters.update(counters)
        if run.finish is None:
            text = "the journal is cut off: the run was killed before it could finish"
            self._incomplete(text, ends_run=True)
        if not run.manifest:
            # pytest never said what these files hold, so each stands for its own tests.
            for path, index, line, _ in run.header.entries:
                if index is None:
                    self._add(CollectedCase(path, path, None, line, ""))
                    run.pending.add(path)
        if self._ranks:
            # Files are collected in whatever order the workers reach them.
            cases = sorted(run.cases.values(), key=lambda case: self._ranks.get(case.path, -1))
            run.cases = {case.id: case for case in cases}
        self._check_session_wide_plugins()
        self._give_reasons()
        for case in run.cases.values():
            if not case.ended and case.attempts:
                case.message = "it had started when the run ended"
        if survivors := run.counters["survivors"]:
            run.notes.append(
                f"{counted(survivors, 'evicted system')} stayed alive after eviction. "
                "`lowtide leaks` names the holder."
            )

    def _give_reasons(self) -> None:
        selection = self.run.last(events.Selection)
        if selection and not selection.is_audit:
            reasons = selection.reasons()
            for case in (case for case in self.run.cases.values() if case.outcome != "unaffected"):
                python = (
                    reasons.get(case.path, selection.unforeseen) if case.index is None else None
                )
                case.selected_because = selection.everything or reasons.get(case.id, python)

    def _check_session_wide_plugins(self) -> None:
        run = self.run
        sessions = len(run.sequences.keys() | {c.worker for c in run.cases.values()} - {None})
        # If they were known before the first case, the first shard ran every case.
        is_split = run.is_one_of_several_shards and not (run.manifest and run.manifest.judged)
        if run.session_wide and (sessions > 1 or (sessions and is_split)):
            self._incomplete(
                f"{', '.join(run.session_wide)} can fail the session for what it saw of all the "
                "tests, and no one process saw them all. Give the run the memory to do without a "
                "restart or, if the plugin treats each test alone, list it in independent-plugins."
            )
