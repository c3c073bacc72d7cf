"""Check what pytest collects against the plan, so that no case can go missing in between."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from lowtide.core.config.errors import Exit
from lowtide.core.plan.batch import YAML_SUFFIXES, CaseId, line_of
from lowtide.core.plan.files import content_digest
from lowtide.core.plan.planner import PlannedCase, entries_of
from lowtide.core.plan.shards import split
from lowtide.core.protocol.messages import (
    CollectionDigest,
    CollectionProblem,
    FileCollected,
    Ready,
    RunCase,
)
from lowtide.core.results import events
from lowtide.core.results.earlier_results import Cost
from lowtide.core.results.events import CollectedCase
from lowtide.core.results.journal import Listener
from lowtide.core.run.queues import CaseQueue, QueuedCase, queues_in_order
from lowtide.core.run.scheduler_messages import Work
from lowtide.core.run.spec import RunSpec

Select = Callable[[Ready], events.Selection | None]

_DESELECTED = "deselected by pytest's settings or a conftest"
_ABSENT = "planned, but pytest did not collect it"
_UNKNOWN_COST = Cost(0.0, 0)


class CollectionCheck:
    """Checks what pytest collects against the plan.

    Each entry of the shard becomes tasks, or gets its outcome in the journal, but never both.

    A file is checked once, when it is first collected. What pytest adds is run, what it drops on
    purpose is skipped, and a case that is merely absent has not run.
    """

    def __init__(self, spec: RunSpec, write: Listener, select: Select | None = None) -> None:
        self._spec = spec
        self._select = select
        self._plan = spec.plan
        self._write = write
        self._past = spec.resumed.cases if spec.resumed else {}
        self._done = {case.id for case in self._past.values() if case.ended}
        self._past_files: dict[str, list[str]] = {}
        for case in self._past.values():
            self._past_files.setdefault(case.path, []).append(case.id)
        self._mine: dict[str, list[PlannedCase]] = {}
        self._takes_the_unplanned = spec.shard.number == 1 and not spec.is_narrowed
        self._digests: dict[str, CollectionDigest] = {}
        self._python_tests: dict[str, tuple[str, int]] = {}
        """Each Python test's id in the workers and its position in its file, by its id here."""
        self._selectors: dict[str, list[str]] = {}
        for target in self._plan.targets:
            if target.selector:
                name = self._plan.layout.name(target.path)
                self._selectors.setdefault(name, []).append(target.selector)

    def begin(self, ready: Ready, workers: int) -> Work:
        """Make the work to do, once the country has loaded and pytest has found the files."""
        spec, plan = self._spec, self._plan
        is_one_session = bool(ready.session_wide)
        delegated_to_first_shard = is_one_session and spec.shard.number > 1
        entries = spec.shard.entries
        if is_one_session and spec.shard.count > 1:
            entries = [] if delegated_to_first_shard else plan.entries
        entries, unaffected, given_away = self._affected_among(entries, ready)
        for entry in entries:
            self._mine.setdefault(entry.path, []).append(entry)
        foreseen = {entry.path for entry in plan.entries}
        names = dict.fromkeys([*ready.files, *(each.path for each in ready.collected)])
        files = [
            name
            for name in names
            if (name in self._mine or (self._takes_the_unplanned and name not in foreseen))
            and not self._is_finished(name)
        ]
        absent = [e for e in entries if e.path not in names and e.id not in self._done]
        own = {entry.id for entry in spec.shard.entries}
        rows = [
            _found(e) for e in entries if e.is_case and e.id not in own and e.id not in self._past
        ]
        rows += [each for each in unaffected if each.position is None]
        ends, deselected = self._explain(absent, ready, rows)
        self._write(
            events.Manifest(
                added=rows,
                deselected=deselected,
                forks=ready.can_fork,
                workers=1 if is_one_session else workers,
                copies=ready.copies,
                why_exact=ready.why_exact,
                why_fresh=ready.why_fresh,
                loaded_once=ready.loaded_once,
                loaded_bytes=ready.loaded_bytes,
                rootdir=ready.rootdir,
                plugins=ready.plugins,
                pending=[name for name in files if self._is_placeholder(name)],
                why_whole=ready.why_whole,
                why_built_twice=ready.why_built_twice,
                max_warnings=ready.max_warnings,
                junit_path=ready.junit_path,
                judged=is_one_session,
                delegated_to_first_shard=delegated_to_first_shard,
            )
        )
        for path, cases in given_away.items():
            self._write(events.Collected(path, unmatched=cases))
        self._write_ends([*ends, *(events.End(case.id, "unaffected") for case in unaffected)])
        if spec.setup.only_selects:
            return Work([])
        tasks = [task for name in files for task in self._first_tasks(name)]
        if ready.order is not None:
            tasks = self._open_all(ready, files, tasks)
        queues = self._queues(tasks, "file" if is_one_session else spec.setup.order, workers)
        return Work(queues, () if ready.order is not None else files, is_one_session)

    def open(self, report: FileCollected) -> tuple[list[QueuedCase], list[str]]:
        """Return the cases that this file adds, and the ids of planned cases that it lacks."""
        if report.path in self._digests:
            return [], []
        self._digests[report.path] = CollectionDigest.of(report.content, report.tests)
        if report.warnings:
            self._write(events.Warned(report.path, report.warnings))
        is_yaml = report.path.endswith(YAML_SUFFIXES)
        return self._open_cases(report) if is_yaml else self._open_module(report)

    def message_for(self, task: QueuedCase, following: QueuedCase | None) -> RunCase:
        case, position = self._python_tests.get(task.id, (task.id, 0))
        after = (following.id, following.path) if following else None
        planned = CollectionDigest(self._plan.contents.get(task.path, ""))
        digest = self._digests.get(task.path, planned)
        return RunCase(case, task.path, position, digest, after, task.key, task.in_place_of)

    def _affected_among(
        self, entries: Sequence[PlannedCase], ready: Ready
    ) -> tuple[Sequence[PlannedCase], list[CollectedCase], dict[str, list[str]]]:
        """Split the cases into those to run, the unaffected, and those of other shards."""
        resumed = self._spec.resumed
        selection = resumed.last(events.Selection) if resumed else None
        if selection is None and self._select and (selection := self._select(ready)):
            self._write(selection)
        if not selection or selection.is_audit or selection.everything:
            return entries, [], {}
        reasons, shard = selection.reasons(), self._spec.shard
        selected = [entry for entry in self._plan.entries if entry.id in reasons]
        seconds = {case: cost.seconds for case, cost in self._spec.costs.items()}
        # Only --durations is the same for every shard.
        ours = set(
            split(selected, shard.count, seconds if self._spec.shares_costs else {})[
                shard.number - 1
            ].entries
        )
        given_away: dict[str, list[str]] = {}
        for entry in (e for e in entries if e.is_case and e.id in reasons and e not in ours):
            given_away.setdefault(entry.path, []).append(entry.id)
        unaffected = []
        for entry in (entry for entry in entries if entry.id not in reasons):
            tests = selection.skipped_tests.get(entry.path, ())
            unaffected += (
                [_found(entry)]
                if entry.is_case
                else [
                    CollectedCase(case, entry.path, None, line, name) for case, line, name in tests
                ]
            )
        return [entry for entry in self._plan.entries if entry in ours], unaffected, given_away

    def _is_placeholder(self, name: str) -> bool:
        """Check whether the file stands in for tests that pytest has yet to collect."""
        was_collected = name in self._past_files and name not in self._past
        return not was_collected and not any(e.is_case for e in self._mine.get(name, ()))

    def _is_finished(self, name: str) -> bool:
        known = self._past_files.get(name)
        return bool(known) and self._done.issuperset(known or ())

    def _first_tasks(self, name: str) -> Iterator[QueuedCase]:
        cases = [entry for entry in self._mine.get(name, ()) if entry.is_case]
        for entry in cases:
            # A case that an earlier `-k` left out is no longer among a resumed run's cases.
            is_left_out = self._past and self._spec.setup.keyword and entry.id not in self._past
            if entry.id not in self._done and not is_left_out:
                yield self._task(entry.id, name, entry.key)
        if not cases:
            yield self._task(name, name)

    def _task(self, case: str, path: str, key: str = "") -> QueuedCase:
        cost = self._spec.costs.get(case, _UNKNOWN_COST)
        return QueuedCase(case, path, key, not path.endswith(YAML_SUFFIXES), *cost)

    def _open_all(
        self, ready: Ready, files: list[str], first: list[QueuedCase]
    ) -> list[QueuedCase]:
        tasks, wanted = {task.id: task for task in first if task.id != task.path}, set(files)
        for report in ready.collected:
            if report.path in wanted:
                added, dropped = self.open(report)
                for case in dropped:
                    tasks.pop(case, None)
                tasks |= {task.id: task for task in added}
        there = {self._python_tests.get(case, (case,))[0]: task for case, task in tasks.items()}
        return [there[case] for case in dict.fromkeys(ready.order or ()) if case in there]

    def _queues(self, tasks: list[QueuedCase], order: str, workers: int) -> list[CaseQueue]:
        if order == "given":
            tasks = sorted(tasks, key=self._given_rank)
        left = {task.id: task for task in tasks}
        first = deque(left.pop(case) for case in self._spec.first if case in left)
        queues = [CaseQueue(first)] if first else []
        for cases in self._spec.replayed or ():
            # A Python file that has not been collected takes the place of its first test.
            names = (name for case in cases for name in (case, CaseId.parse(case).path))
            if recorded := deque(left.pop(name) for name in names if name in left):
                queues.append(CaseQueue(recorded, own_worker=self._spec.setup.restarts_workers))
        return queues + queues_in_order(list(left.values()), order, workers)

    def _given_rank(self, task: QueuedCase) -> int:
        entry = next((e for e in self._mine.get(task.path, ()) if e.id == task.id), None)
        for rank, name in enumerate(self._plan.target_names):
            if name in (task.id, task.path, entry and f"{task.path}:{entry.line}", "."):
                return rank
            if task.id.startswith((f"{name}/", f"{name}[", f"{name}::")):
                return rank
        return len(self._plan.targets)

    def _explain(
        self, absent: Iterable[PlannedCase], ready: Ready, rows: list[CollectedCase]
    ) -> tuple[list[events.End], list[str]]:
        """Give an outcome to each entry whose file pytest never reached."""
        problems = {problem.where: problem for problem in ready.problems}
        ignored, ends, deselected = set(ready.ignored), [], []
        for entry in absent:
            places = [entry.path, *map(str, PurePosixPath(entry.path).parents)]
            if entry.error:
                ends.append(events.End(entry.id, "error", message=entry.error))
            elif found := next((problems[at] for at in places if at in problems), None):
                ends.append(_stopped_by(found, entry.id))
            elif not ignored.isdisjoint(places) or not entry.is_case:
                ends.append(events.End(entry.id, "skipped", message=_DESELECTED))
                deselected.append(entry.id)
            else:
                ends.append(events.End(entry.id, "not_run", message=_ABSENT))
            rows += [] if entry.is_case else [_found(entry)]
        if self._takes_the_unplanned:
            for problem in ready.problems:
                if problem.where not in self._done:
                    ends += self._problem_ends([problem], problem.where, rows)
        return ends, deselected

    def _open_cases(self, report: FileCollected) -> tuple[list[QueuedCase], list[str]]:
        path = report.path
        planned = {entry.id: entry for entry in self._mine.get(path, ()) if entry.is_case}
        rows: list[CollectedCase] = []
        known = planned
        if report.content != self._plan.contents.get(path):
            known = self._plan_again(report, planned)
            rows = [_found(entry) for entry in known.values()]
        tests = {test.id: test for test in report.tests}
        # A plugin may add items of its own to a file. They go with the file's first case.
        has_first = not planned or any(entry.index == 0 for entry in planned.values())
        is_open_ended = has_first and path not in self._selectors and not self._spec.is_narrowed
        extra = [test for test in report.tests if test.position is None and is_open_ended]
        rows += extra
        deselected, unmatched = {test.id for test in report.deselected}, set(report.unmatched)
        ends, skipped = [], []
        for case in {**planned, **known}:
            if case in tests or case in unmatched:
                continue
            if report.problems:
                ends.append(_stopped_by(report.problems[0], case))
            elif case in deselected:
                skipped.append(case)
                ends.append(events.End(case, "skipped", message=_DESELECTED))
            else:
                ends.append(events.End(case, "not_run", message=_ABSENT))
        if not known:
            ends += self._problem_ends(report.problems, path, rows)
        left_out = [case for case in (*known, *(test.id for test in extra)) if case in unmatched]
        if rows or skipped or left_out or not planned:
            self._write(events.Collected(path, rows, skipped, left_out))
        self._write_ends(ends)
        new = [row.id for row in rows if row.id in tests and row.id not in planned]
        wanted = [case for case in new if case not in unmatched and case not in self._done]
        added = [
            self._task(case, path, known[case].key if case in known else "") for case in wanted
        ]
        return added, [*(end.case for end in ends), *left_out]

    def _plan_again(
        self, report: FileCollected, planned: dict[str, PlannedCase]
    ) -> dict[str, PlannedCase]:
        """Plan a file that the plan lacks, or that has changed since it was planned."""
        path, location, spec = report.path, Path(report.location), self._spec
        entries = list(entries_of(location, path, [], self._plan.engine, self._plan.batch))
        is_stable = report.content == content_digest(location)
        is_part = spec.shard.count > 1 or spec.resumed or spec.is_narrowed
        if path in self._plan.contents or not is_stable:
            text = f"{path} was changed after it had been planned"
            if not is_stable or is_part or path in self._selectors:
                self._write(events.Problem(Exit.INCOMPLETE, text))
                return {entry.id: entry for entry in entries if entry.id in planned}
            self._write(events.Note(f"{text}, and ran as it then was."))
        return {entry.id: entry for entry in entries if not entry.error}

    def _open_module(self, report: FileCollected) -> tuple[list[QueuedCase], list[str]]:
        path = report.path
        if self._plan.contents.get(path, report.content) != report.content:
            text = f"{path} was changed after it had been planned"
            is_part = self._spec.shard.count > 1 or self._spec.resumed
            self._write(
                events.Problem(Exit.INCOMPLETE, text) if is_part else events.Note(f"{text}.")
            )
        wanted = self._wanted(report)
        tests = [test for test in report.tests if test.id in wanted]
        dropped = [test for test in report.deselected if test.id in wanted]
        rows = [*tests, *dropped]
        ends = [events.End(test.id, "skipped", message=_DESELECTED) for test in dropped]
        deselected = [test.id for test in dropped]
        ends += self._problem_ends(report.problems, path, rows)
        if not (rows or report.tests or report.deselected) and path in self._mine:
            rows, deselected = [CollectedCase(path, path, None, 1, "")], [path]
            ends = [events.End(path, "skipped", message="pytest collected no test from this file")]
        ids = [row.id for row in rows]
        if self._is_placeholder(path):
            self._write(events.Collected(path, rows, deselected))
            self._write_ends(ends)
        else:
            ids = self._as_known_before(path, ids)
        positions = {test.id: position for position, test in enumerate(report.tests)}
        added = []
        for case, test in zip(ids, tests, strict=False):
            self._python_tests[case] = (test.id, positions[test.id])
            added += [] if case in self._done else [self._task(case, path)]
        return added, []

    def _wanted(self, report: FileCollected) -> set[str]:
        tests: list[CollectedCase] = [*report.tests, *report.deselected]
        selectors = self._selectors.get(report.path, [])
        lines = [line for line in map(line_of, selectors) if line is not None]
        if lines and len(lines) == len(selectors):
            starts = {max((t.line for t in tests if t.line <= line), default=0) for line in lines}
            tests = [test for test in tests if test.line in starts]
        ids = {test.id for test in tests} - set(report.unmatched)
        failed = set(self._spec.python_tests.get(report.path, ()))
        # If a failure's id is gone, as a random one will be, the whole file runs.
        return failed if failed and failed <= ids else ids

    def _as_known_before(self, path: str, ids: list[str]) -> list[str]:
        """Give a resumed run's tests the ids in its journal, even if ids are random."""
        before = self._past_files[path]
        if set(before) == set(ids):
            return ids
        if [case.partition("[")[0] for case in before] == [case.partition("[")[0] for case in ids]:
            return before
        text = f"{path} holds other tests than it did before the run was resumed"
        self._write(events.Problem(Exit.INCOMPLETE, text))
        return []

    def _problem_ends(
        self, problems: list[CollectionProblem], path: str, rows: list[CollectedCase]
    ) -> list[events.End]:
        # A module and its doctests can fail for the same reason.
        distinct = {problem.where: problem for problem in problems}.values()
        rows += [CollectedCase(problem.where, path, None, 1, "") for problem in distinct]
        return [_stopped_by(problem, problem.where) for problem in distinct]

    def _write_ends(self, ends: list[events.End]) -> None:
        for end in ends:
            if end.case not in self._done:
                self._write(end)


def _found(entry: PlannedCase) -> CollectedCase:
    return CollectedCase(entry.id, entry.path, entry.index, entry.line, entry.name)


def _stopped_by(problem: CollectionProblem, case: str) -> events.End:
    return events.End(case, problem.outcome, message=problem.text, cause=problem.cause)
