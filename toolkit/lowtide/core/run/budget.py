"""How many workers a memory budget allows, and when one has grown too large to keep."""

import math
from collections import deque

from lowtide.core.config.quantities import MIB

# With several workers, one is stopped a little early: it gets a second chance anyway, and the
# tree then stays inside the budget despite the time between two polls.
_SHARED_CAP = 0.95
_RETIREMENT = 0.92
_SMALLEST_WORKER = 64 * MIB
_SHORT_LIFE = 2
_SHORT_LIVES_TOLERATED = 2
_CALM_CASES = 100
_CALM_SECONDS = 20.0
_MOST_PATIENCE = 8


class Budget:
    """Decides how many workers fit in the memory that a run may use.

    `workers` is always at least 1, and never more than `open` found room for.
    """

    def __init__(self, size: int, most_workers: int) -> None:
        self.size = size
        self.workers = 1
        self.most_workers = most_workers
        self.loaded = 0
        self.short_lives = 0
        """How many workers in a row had to go after a case or two."""
        self._jumps: deque[int] = deque([0], maxlen=100)
        self._calm_cases = 0
        self._tightened_at = 0.0
        self._patience = 1

    def open(self, loaded: int, *, forks: bool) -> None:
        """Choose the number of workers, now that the size of the loaded country is known."""
        self.loaded = loaded
        if forks:
            # A long-lived fork has its own copy of about half of what it shares. A second worker
            # gains so much that it is worth the more frequent restarts of a tighter fit.
            room = self.usable - loaded
            fitting = max(
                room // max(_SMALLEST_WORKER, loaded // 2), min(2, room // self.smallest_worker)
            )
        else:
            fitting = self.usable // (loaded + max(_SMALLEST_WORKER, loaded // 4))
        self.workers = self.most_workers = max(1, min(self.most_workers, int(fitting)))

    @property
    def usable(self) -> float:
        return self.size * _RETIREMENT

    @property
    def smallest_worker(self) -> int:
        # Reference counts soon give a fork its own copy of about a third of what it shares.
        return max(_SMALLEST_WORKER, self.loaded // 3)

    @property
    def is_too_small(self) -> bool:
        return self.usable - self.loaded < self.smallest_worker // 2

    def recommended_size(self, growth: int = 0) -> int:
        """Recommend a budget that lets one worker live long, if a case adds `growth`."""
        needed = (self.loaded + 2 * max(self.smallest_worker, growth, *self._jumps)) / _RETIREMENT
        return math.ceil(max(needed, self.size * 1.25) / (64 * MIB)) * 64 * MIB

    def cap(self, workers_alive: int) -> int:
        return int(self.size * _SHARED_CAP) if workers_alive > 1 else self.size

    def worth_a_restart(self, *, forked: bool) -> int:
        return max(8 * MIB, self.loaded // (16 if forked else 8))

    def should_retire(
        self,
        total: int,
        grown: list[int],
        own: int,
        jump: int,
        cases: int,
        *,
        forked: bool = True,
        now: float = 0.0,
    ) -> bool:
        """Decide between cases whether a worker goes. `grown` is what retiring each one would free.

        A worker goes when the tree has no room for another of the recent jumps in each worker,
        and it holds both its share of what could be freed and enough to be worth a restart.
        """
        self._jumps.append(jump)
        self._calm_cases += 1
        spare, largest_jump = self.usable - total, max(self._jumps)
        # Bounded, so that one outsized case does not retire every worker after it.
        if spare >= min(largest_jump * len(grown), (spare + sum(grown)) / 4):
            self._recover(spare - largest_jump, now)
            return False
        if own * len(grown) < sum(grown) * 0.8 or own < self.worth_a_restart(forked=forked):
            return False
        self.short_lives = self.short_lives + 1 if cases <= _SHORT_LIFE else 0
        if self.short_lives >= _SHORT_LIVES_TOLERATED and self.workers > 1:
            self.tighten(now)
        return True

    def tighten(self, now: float = 0.0) -> None:
        self.workers = max(1, self.workers - 1)
        self.short_lives = self._calm_cases = 0
        self._tightened_at = now

    def _recover(self, spare: float, now: float) -> None:
        calm = max(self._calm_cases / _CALM_CASES, (now - self._tightened_at) / _CALM_SECONDS)
        if (
            self.workers < self.most_workers
            and calm >= self._patience
            and spare >= self.smallest_worker
        ):
            self.workers += 1
            self._calm_cases, self._tightened_at = 0, now
            self._patience = min(self._patience * 2, _MOST_PATIENCE)
