"""The work that is waiting, in lanes: cases that one worker runs in order."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from lowtide.results.events import Purpose

# Below this, building a reform system a second time costs more than sharing its cases saves.
_MIN_REFORM_CASES_TO_SHARE = 16
# A lane with this part of all the known time would hold up the end of a run if it came last.
_LONG = 1 / 200


@dataclass(frozen=True, slots=True)
class Task:
    """A case to run or, where `id` is `path`, a file whose tests are not known yet."""

    id: str
    path: str
    key: str = ""
    is_python: bool = False
    seconds: float = 0.0
    bytes: int = 0
    """With `seconds`, what it took in an earlier run."""


@dataclass(eq=False)
class Lane:
    tasks: deque[Task]
    purpose: Purpose = "verdict"
    own_worker: bool = False
    """Whether it needs a fresh worker, which then runs nothing else."""

    @property
    def is_solo(self) -> bool:
        """Whether no other worker may be alive, so that it has the whole budget."""
        return self.purpose == "retry"


def lanes_in_order(tasks: Sequence[Task], order: str, workers: int) -> list[Lane]:
    if order == "given":
        return [Lane(deque(tasks), own_worker=True)]
    if order == "file":
        return [Lane(deque(run)) for _, run in groupby(tasks, lambda task: task.path)]
    groups: dict[tuple[bool, str], deque[Task]] = {}
    for task in tasks:
        groups.setdefault((not task.key, task.key or task.path), deque()).append(task)
    seconds = {name: sum(task.seconds for task in group) for name, group in groups.items()}
    long = sum(seconds.values()) * _LONG

    def rank(name: tuple[bool, str]) -> tuple[float, bool]:
        # Otherwise reforms go first, while the heap is small and evicting a system is cheap.
        return -seconds[name] if workers > 1 and seconds[name] > long else 0, name[0]

    return [Lane(groups[name]) for name in sorted(groups, key=rank)]


class Waiting:
    """Holds no empty lane. With `python_apart`, lanes of Python tests have their own queue."""

    def __init__(self, lanes: Iterable[Lane] = (), *, python_apart: bool = False) -> None:
        self.python_apart = python_apart
        self._main: deque[Lane] = deque()
        self._python: deque[Lane] = deque()
        self._solo: deque[Lane] = deque()
        for lane in lanes:
            self.add(lane)

    def __len__(self) -> int:
        return self.shared_lanes + len(self._solo)

    @property
    def shared_lanes(self) -> int:
        return len(self._main) + len(self._python)

    @property
    def has_cases(self) -> bool:
        return bool(self._main)

    def add(self, lane: Lane, *, first: bool = False) -> None:
        if lane.tasks:
            is_python = self.python_apart and lane.tasks[0].is_python and not lane.own_worker
            queue = self._solo if lane.is_solo else self._python if is_python else self._main
            queue.appendleft(lane) if first else queue.append(lane)

    def take(
        self, *, fresh: bool, alone: bool, python_only: bool, python_first: bool
    ) -> Lane | None:
        if self._python and (python_only or python_first or not self._main):
            return self._python.popleft()
        if self._main and not python_only:
            return self._main.popleft() if fresh or not self._main[0].own_worker else None
        return self._solo.popleft() if self._solo and fresh and alone else None

    def swap(self, lane: Lane, suits: Callable[[Task], bool]) -> Lane:
        """A waiting lane that starts with a task that suits, in return for `lane`. Or `lane`."""
        other = next((x for x in self._main if not x.own_worker and suits(x.tasks[0])), None)
        if other is None:
            return lane
        self._main.remove(other)
        self.add(lane, first=True)
        return other

    def share(self, busy: Iterable[Lane]) -> None:
        """With nothing waiting, move the back half of the longest lane to the queue."""
        if self.shared_lanes:
            return
        lane = max(filter(_may_be_shared, busy), key=lambda lane: len(lane.tasks), default=None)
        if lane:
            taken = [lane.tasks.pop() for _ in range(len(lane.tasks) // 2)]
            self.add(Lane(deque(reversed(taken))))

    def clear(self) -> None:
        for queue in (self._main, self._python, self._solo):
            queue.clear()


def _may_be_shared(lane: Lane) -> bool:
    # The tests of one Python file may depend on each other, and on its fixtures.
    if lane.own_worker or len(lane.tasks) < 2 or lane.tasks[0].is_python:
        return False
    return not lane.tasks[-1].key or len(lane.tasks) >= _MIN_REFORM_CASES_TO_SHARE
