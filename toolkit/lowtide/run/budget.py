"""How many workers a memory budget allows, and when one has grown too large to keep."""

from collections import deque

from lowtide.meters.machine import available_memory, default_reserve
from lowtide.quantities import MIB

# With several workers, one is stopped a little early: it gets a second chance anyway, and the
# tree then stays inside the budget despite the time between two polls.
_SHARED_CAP = 0.95
_RETIREMENT = 0.92
_SMALLEST_WORKER = 64 * MIB
_SHORT_LIFE = 2
_SHORT_LIVES_TOLERATED = 2


def default_budget() -> int:
    return int((available_memory() - default_reserve()) * 0.9)


class Budget:
    def __init__(self, size: int, most_workers: int) -> None:
        self.size = size
        self.workers = 1
        self._most_workers = most_workers
        self._jumps: deque[int] = deque([0], maxlen=100)
        self._short_lives = 0
        self._calm_cases = 0
        self._patience = 100

    def open(self, loaded: int, *, forks: bool) -> None:
        """Choose the number of workers, now that the size of the loaded country is known."""
        room = self.size * _RETIREMENT
        if forks:
            # A fork soon has its own copy of about half of what it shares.
            fitting = (room - loaded) // max(_SMALLEST_WORKER, loaded // 2)
        else:
            fitting = room // (loaded + max(_SMALLEST_WORKER, loaded // 4))
        self.workers = self._most_workers = max(1, min(self._most_workers, int(fitting)))

    def cap(self, workers_alive: int) -> int:
        return int(self.size * _SHARED_CAP) if workers_alive > 1 else self.size

    def should_retire(self, total: int, grown: list[int], own: int, jump: int, cases: int) -> bool:
        """Called between cases. `grown` is how much each live worker has grown since it started.

        A worker goes when the tree has no room for another of the recent jumps in each worker,
        and it holds at least its share of what could be freed.
        """
        self._jumps.append(jump)
        self._calm_cases += 1
        room = self.size * _RETIREMENT - (total - sum(grown))
        # Bounded, so that one outsized case does not retire every worker after it.
        needed = min(max(self._jumps) * len(grown), room / 4)
        if sum(grown) + needed <= room:
            self._recover(room, sum(grown))
            return False
        if own * len(grown) < sum(grown) * 0.8:
            return False
        self._short_lives = self._short_lives + 1 if cases <= _SHORT_LIFE else 0
        if self._short_lives >= _SHORT_LIVES_TOLERATED:
            self.tighten()
        return True

    def tighten(self) -> None:
        self.workers = max(1, self.workers - 1)
        self._short_lives = self._calm_cases = 0

    def _recover(self, room: float, grown: int) -> None:
        spare = (room - grown) >= max(self._jumps) * (self.workers + 1)
        if self.workers < self._most_workers and self._calm_cases >= self._patience and spare:
            self.workers += 1
            self._calm_cases = 0
            self._patience *= 2
