"""Which worker runs which case next."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from lowtide.run.manifest import Task

Purpose = Literal["verdict", "retry", "recheck", "coverage"]

# Below this, building a reform system a second time costs more than sharing its cases saves.
_MIN_REFORM_CASES_TO_SHARE = 16


@dataclass(eq=False)
class Lane:
    """Cases that one worker runs in order."""

    tasks: deque[Task]
    purpose: Purpose = "verdict"
    own_worker: bool = False
    """Whether it needs a fresh worker, which then runs nothing else."""

    @property
    def is_solo(self) -> bool:
        """Whether no other worker may be alive, so that it has the whole budget."""
        return self.purpose == "retry"


def lanes_in_order(tasks: Sequence[Task], order: str) -> list[Lane]:
    if order == "file":
        return [Lane(deque(run)) for _, run in groupby(tasks, lambda task: task.path)]
    groups: dict[tuple[int, str], deque[Task]] = {}
    for task in tasks:
        # Reforms go first, while the heap is small and evicting a system is cheap. Python tests
        # go last, so that no YAML case sees what they do to the country's modules.
        rank = 2 if task.is_python else 0 if task.key else 1
        groups.setdefault((rank, task.key or task.path), deque()).append(task)
    return [Lane(groups[name]) for name in sorted(groups, key=lambda name: name[0])]


class Schedule:
    def __init__(self, lanes: Iterable[Lane] = ()) -> None:
        self._waiting = deque(lanes)
        self._solo: deque[Lane] = deque()

    def add(self, lane: Lane, *, first: bool = False) -> None:
        if lane.tasks:
            queue = self._solo if lane.is_solo else self._waiting
            queue.appendleft(lane) if first else queue.append(lane)

    def __len__(self) -> int:
        return len(self._waiting) + len(self._solo)

    @property
    def shared_lanes(self) -> int:
        return len(self._waiting)

    def tasks(self) -> list[Task]:
        return [task for lane in (*self._waiting, *self._solo) for task in lane.tasks]

    def take(self, *, fresh: bool, alone: bool = False, python_only: bool = False) -> Lane | None:
        if self._waiting:
            lane = self._waiting[0]
            if (lane.own_worker and not fresh) or (python_only and not lane.tasks[0].is_python):
                return None
            return self._waiting.popleft()
        return self._solo.popleft() if self._solo and fresh and alone else None

    def share(self, busy: Iterable[Lane]) -> None:
        """With nothing waiting, move the back half of the longest lane to the queue."""
        lane = max(filter(_may_be_shared, busy), key=lambda lane: len(lane.tasks), default=None)
        if lane and not self._waiting:
            taken = [lane.tasks.pop() for _ in range(len(lane.tasks) // 2)]
            self.add(Lane(deque(reversed(taken))))


def _may_be_shared(lane: Lane) -> bool:
    # The tests of one Python file may depend on each other, and on its fixtures.
    if lane.own_worker or len(lane.tasks) < 2 or lane.tasks[0].is_python:
        return False
    return not lane.tasks[-1].key or len(lane.tasks) >= _MIN_REFORM_CASES_TO_SHARE
