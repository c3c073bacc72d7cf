"""The work that is waiting, in queues: cases that one worker runs in order."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from lowtide.core.results.events import Purpose

# Below this, building a reform system a second time costs more than sharing its cases saves.
_MIN_REFORM_CASES_TO_SHARE = 16
# A queue with this part of all the known time would hold up the end of a run if it came last.
_LONG = 1 / 200


@dataclass(frozen=True, slots=True)
class QueuedCase:
    """A case to run or, where `id` is `path`, a file whose tests are not known yet."""

    id: str
    path: str
    key: str = ""
    is_python: bool = False
    seconds: float = 0.0
    bytes: int = 0
    """The memory that the case added in an earlier run. `seconds` is the time that it took."""
    in_place_of: str = ""
    """If `path` is outside the suite, the test file whose conftests apply to it."""
    trial: int | None = None
    """The position of its trial, if it runs for one and not for a verdict."""


@dataclass(eq=False)
class CaseQueue:
    tasks: deque[QueuedCase]
    purpose: Purpose = "verdict"
    own_worker: bool = False
    """Whether it needs a fresh worker, which then runs nothing else."""
    stops_at_a_failure: bool = False
    time_limit: float | None = None
    """The seconds that one of its cases may take, if that is not the run's own limit."""

    @property
    def is_solo(self) -> bool:
        """Check whether no other worker may be alive, so that it has the whole budget."""
        return self.purpose == "retry"


def queues_in_order(tasks: Sequence[QueuedCase], order: str, workers: int) -> list[CaseQueue]:
    if order == "given":
        return [CaseQueue(deque(tasks), own_worker=True)]
    if order == "file":
        return [CaseQueue(deque(run)) for _, run in groupby(tasks, lambda task: task.path)]
    groups: dict[tuple[bool, str], deque[QueuedCase]] = {}
    for task in tasks:
        groups.setdefault((not task.key, task.key or task.path), deque()).append(task)
    seconds = {name: sum(task.seconds for task in group) for name, group in groups.items()}
    long = sum(seconds.values()) * _LONG

    def rank(name: tuple[bool, str]) -> tuple[float, bool]:
        # Otherwise reforms go first, while the heap is small and evicting a system is cheap.
        return -seconds[name] if workers > 1 and seconds[name] > long else 0, name[0]

    return [CaseQueue(groups[name]) for name in sorted(groups, key=rank)]


class PendingWork:
    """The queues of cases that wait for a worker.

    Holds no empty queue. With `python_apart`, queues of Python tests wait separately.
    """

    def __init__(self, queues: Iterable[CaseQueue] = (), *, python_apart: bool = False) -> None:
        self.python_apart = python_apart
        self._main: deque[CaseQueue] = deque()
        self._python: deque[CaseQueue] = deque()
        self._solo: deque[CaseQueue] = deque()
        for queue in queues:
            self.add(queue)

    def __len__(self) -> int:
        return self.shared_queues + len(self._solo)

    @property
    def shared_queues(self) -> int:
        return len(self._main) + len(self._python)

    def add(self, queue: CaseQueue, *, first: bool = False) -> None:
        if queue.tasks:
            is_python = self.python_apart and queue.tasks[0].is_python and not queue.own_worker
            waiting = self._solo if queue.is_solo else self._python if is_python else self._main
            waiting.appendleft(queue) if first else waiting.append(queue)

    def take(
        self, *, fresh: bool, alone: bool, python_only: bool, python_first: bool
    ) -> CaseQueue | None:
        if self._python and (python_only or python_first or not self._main):
            return self._python.popleft()
        if self._main and not python_only:
            return self._main.popleft() if fresh or not self._main[0].own_worker else None
        return self._solo.popleft() if self._solo and fresh and alone else None

    def swap(self, queue: CaseQueue, suits: Callable[[QueuedCase], bool]) -> CaseQueue:
        """Swap `queue` for a waiting one whose first case suits.

        Return `queue` if there is none.
        """
        other = next((x for x in self._main if not x.own_worker and suits(x.tasks[0])), None)
        if other is None:
            return queue
        self._main.remove(other)
        self.add(queue, first=True)
        return other

    def share(self, busy: Iterable[CaseQueue]) -> None:
        """Split off the back half of the longest busy queue, if no work is waiting."""
        if self.shared_queues:
            return
        queue = max(filter(_may_be_shared, busy), key=lambda queue: len(queue.tasks), default=None)
        if queue:
            taken = [queue.tasks.pop() for _ in range(len(queue.tasks) // 2)]
            self.add(replace(queue, tasks=deque(reversed(taken))))

    def drop_the_empty(self) -> None:
        self._main = deque(queue for queue in self._main if queue.tasks)

    def clear(self) -> None:
        for waiting in (self._main, self._python, self._solo):
            waiting.clear()


def _may_be_shared(queue: CaseQueue) -> bool:
    # The tests of one Python file may depend on each other, and on its fixtures.
    is_one_piece = queue.own_worker or queue.stops_at_a_failure
    if is_one_piece or len(queue.tasks) < 2 or queue.tasks[0].is_python:
        return False
    return not queue.tasks[-1].key or len(queue.tasks) >= _MIN_REFORM_CASES_TO_SHARE
