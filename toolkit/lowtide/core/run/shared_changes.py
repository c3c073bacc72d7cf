"""Work out which case, and which line of the country's, changed a shared value. This does no I/O.

A worker compares most values only now and then. So a difference at first belongs to a *stretch*:
the cases that the worker ran since its last comparison. A rerun of the stretch finds the case, and
a rerun of that case finds the line.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lowtide.core.protocol.messages import ChangeTraced, SharedCompared
from lowtide.core.results import events
from lowtide.core.run.queues import QueuedCase

# Without forks, each rerun loads the country.
_MOST_RERUNS = 10

Rerun = Callable[[Sequence[QueuedCase]], Sequence[Sequence[str]]]
"""Runs the cases in a fresh worker, and gives what each one that ended has changed."""

Trace = Callable[[Sequence[QueuedCase], Sequence[str]], Sequence[ChangeTraced]]
"""Runs the cases in a fresh worker, and finds the lines that change the named values."""


@dataclass
class _Stretch:
    cases: list[QueuedCase]
    comparison: SharedCompared = field(default_factory=SharedCompared)


class SharedChanges:
    def __init__(self) -> None:
        self._unchecked: dict[int, list[QueuedCase]] = {}
        self._suspect: list[_Stretch] = []
        self._changers: dict[str, list[QueuedCase]] = {}
        """For each changed value, the first cases that were found to change it."""

    def case_ended(self, worker: int, case: QueuedCase, changed: Sequence[str]) -> None:
        self._unchecked.setdefault(worker, []).append(case)
        self._note([case], changed)

    def compared(self, worker: int, comparison: SharedCompared) -> None:
        cases = [*self._unchecked.get(worker, ())]
        if comparison.is_whole:
            self._unchecked.pop(worker, None)
        if cases and (comparison.changed or comparison.untried):
            self._suspect.append(_Stretch(cases, comparison))

    def find_cases(self, rerun: Rerun) -> Iterator[events.SharedChange]:
        """Name the case behind each difference, or else the stretch that it lies in."""
        # A worker that was killed never compared after its last cases.
        lost = [_Stretch(cases) for cases in self._unchecked.values() if not cases[0].is_python]
        reruns, tried = 0, set[str]()
        for stretch in (*self._suspect, *lost):
            first, last = stretch.cases[0], stretch.cases[-1]
            changed = stretch.comparison.changed
            if changed and (first is last or last.is_python):
                # The tests of one Python file are judged together, after the last of them.
                self._note([case for case in stretch.cases if case.path == last.path], changed)
                yield events.SharedChange([last.id], changed)
                changed = []
            untried = [] if last.is_python else stretch.comparison.untried
            if not stretch.comparison.gained_mutables:
                untried = [name for name in untried if name not in tried]
            tried.update(untried)
            if not (changed or untried or stretch in lost):
                continue
            # Private state is rerun without limit, since nothing else can show it to be harmless.
            reruns += not untried
            found = rerun(stretch.cases) if untried or reruns <= _MOST_RERUNS else []
            for case, names in zip(stretch.cases, found, strict=False):
                self._note([case], names)
                yield from [events.SharedChange([case.id], list(names))] if names else ()
            doubtful = untried if len(found) < len(stretch.cases) else []
            explained = {name for names in found for name in names}
            if rest := [name for name in (*changed, *doubtful) if name not in explained]:
                self._note(stretch.cases, rest)
                yield events.SharedChange([case.id for case in stretch.cases], rest)

    def find_lines(self, trace: Trace) -> Iterator[events.SharedCause]:
        """Rerun one case for each changed value, and group the values by the line behind them."""
        left, by_place = dict(self._changers), dict[str, events.SharedCause]()
        for _ in range(_MOST_RERUNS):
            if not left:
                break
            cases = next(iter(left.values()))
            for found in trace(cases, list(left)):
                cause = events.SharedCause(
                    found.place, found.source, [], found.before, found.after, found.is_private
                )
                by_place.setdefault(found.place, cause).names.append(found.name)
                left.pop(found.name, None)
            left = {name: others for name, others in left.items() if others != cases}
        yield from by_place.values()

    def _note(self, cases: list[QueuedCase], names: Sequence[str]) -> None:
        for name in names:
            self._changers.setdefault(name, cases)
