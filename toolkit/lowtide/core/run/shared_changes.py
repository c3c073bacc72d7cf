"""Work out which case changed a value in the country's modules. This does no I/O.

A worker compares those values only now and then. So a difference at first belongs to a *stretch*:
the cases that the worker ran since its last comparison. A rerun of the stretch finds the case.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lowtide.core.protocol.messages import SharedCompared
from lowtide.core.results import events
from lowtide.core.run.queues import QueuedCase

# Without forks, each rerun loads the country.
_MOST_RERUNS = 10

Rerun = Callable[[Sequence[QueuedCase]], Sequence[SharedCompared]]
"""Runs the cases in a fresh worker, and gives the comparison after each one that ended."""


@dataclass
class _Stretch:
    cases: list[QueuedCase]
    changed: list[str] = field(default_factory=list)
    grown: list[str] = field(default_factory=list)


class SharedChanges:
    def __init__(self) -> None:
        self._unchecked: dict[int, list[QueuedCase]] = {}
        self._suspect: list[_Stretch] = []

    def case_ended(self, worker: int, case: QueuedCase) -> None:
        self._unchecked.setdefault(worker, []).append(case)

    def compared(self, worker: int, comparison: SharedCompared) -> None:
        cases = self._unchecked.pop(worker, [])
        if cases and (comparison.changed or comparison.grown):
            self._suspect.append(_Stretch(cases, comparison.changed, comparison.grown))

    def find_cases(self, rerun: Rerun) -> Iterator[events.SharedChange]:
        """Name the case behind each difference, or else the stretch that it lies in."""
        # A worker that was killed never compared after its last cases.
        lost = [_Stretch(cases) for cases in self._unchecked.values() if not cases[0].is_python]
        reruns, tried_lists = 0, set[str]()
        for stretch in (*self._suspect, *lost):
            first, last = stretch.cases[0], stretch.cases[-1]
            changed = stretch.changed
            if changed and (first is last or last.is_python):
                # The tests of one Python file are judged together, after the last of them.
                yield events.SharedChange([last.id], changed)
                changed = []
            # One rerun is enough to show whether a list is a cache.
            lists = [name for name in stretch.grown if not (name in tried_lists or last.is_python)]
            tried_lists.update(lists)
            if not (changed or lists or stretch in lost):
                continue
            reruns += 1
            # Each case runs twice. A cache is full after the first time, and other lists grow on.
            twice = [case for case in stretch.cases for _ in range(2)]
            comparisons = rerun(twice) if reruns <= _MOST_RERUNS else []
            found = _changes_by_case(twice, comparisons)
            yield from (events.SharedChange([case], names) for case, names in found.items())
            doubtful = lists if len(comparisons) < len(twice) else []
            explained = {name for names in found.values() for name in names}
            if rest := [name for name in (*changed, *doubtful) if name not in explained]:
                yield events.SharedChange([case.id for case in stretch.cases], rest)


def _changes_by_case(
    cases: Sequence[QueuedCase], comparisons: Sequence[SharedCompared]
) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for position, (case, comparison) in enumerate(zip(cases, comparisons, strict=False)):
        is_second_run = position % 2 == 1
        if names := [*comparison.changed, *(comparison.grown if is_second_run else ())]:
            found[case.id] = list(dict.fromkeys([*found.get(case.id, ()), *names]))
    return found
