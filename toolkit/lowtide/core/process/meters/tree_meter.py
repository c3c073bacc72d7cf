"""The memory of a whole process tree, with shared pages counted once."""

import time
from collections.abc import Collection
from typing import NamedTuple

from lowtide.core.process.meters import Meter, Split

# Splitting shared pages is slow, so it gets this part of the time: more when it may decide a kill
# or a new peak.
_DUTY = 1 / 100
_URGENT_DUTY = 1 / 10
_MIN_INTERVAL = 0.05
_TOLERANCE = 0.02


class _Exact(NamedTuple):
    resident: int
    faulted: int
    split: Split


class TreeMeter:
    """Reads resident sizes on every call, and corrects them for sharing as often as is cheap.

    A fork that writes to a shared page gets a copy of its own, and its resident size stays as it
    was. Each such copy takes a page fault, so faults bound what the resident sizes can hide.
    """

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._exact: dict[int, _Exact] = {}
        self._split_at = self._split_cost = 0.0
        self._highest = self._total = 0
        self.sizes: dict[int, Split] = {}
        self.largest_peak = 0
        """The kernel's own record for the largest process, which no brief spike escapes."""

    def read(self, pids: Collection[int], *, urgent: bool = False, exact: bool = False) -> int:
        usages = {pid: usage for pid in pids if (usage := self._meter.usage(pid))}
        resident = {pid: usage.resident for pid, usage in usages.items()}
        self.largest_peak = max([self.largest_peak, *(usage.peak for usage in usages.values())])
        if exact or resident.keys() != self._exact.keys() or self._is_due(urgent):
            self._split_pages(resident)
        self.sizes = {}
        for pid, (then, _, (share, private)) in self._exact.items():
            change = resident[pid] - then
            self.sizes[pid] = Split(max(share + change, 0), max(private + change, 0))
        # Shares leave out pages that are shared with processes outside the tree.
        self._total = max([sum(size.share for size in self.sizes.values()), *resident.values()])
        self._highest = max(self._highest, self._total)
        return self._total

    def _is_due(self, urgent: bool) -> bool:
        waited = time.monotonic() - self._split_at
        if waited < max(_MIN_INTERVAL, self._split_cost / _URGENT_DUTY):
            return False
        if urgent or waited > self._split_cost / _DUTY:
            return True
        unseen = sum(self._meter.faulted(pid) - then.faulted for pid, then in self._exact.items())
        return self._total + unseen > self._highest * (1 + _TOLERANCE)

    def _split_pages(self, resident: dict[int, int]) -> None:
        # CPU time, because on a busy machine the clock would also count the wait for a core.
        started = time.thread_time()
        self._exact = {}
        for pid, size in resident.items():
            faulted = self._meter.faulted(pid)
            split = self._meter.split(pid) if len(resident) > 1 else None
            # Read again: what the process gained meanwhile is in its split already.
            if after := self._meter.usage(pid):
                resident[pid] = after.resident
                self._exact[pid] = _Exact(after.resident, faulted, split or Split(size, size))
        if len(self._exact) > 1:
            # A process that died meanwhile left its shared pages to others, who count them now.
            self._exact = {pid: kept for pid, kept in self._exact.items() if self._meter.usage(pid)}
        self._split_at = time.monotonic()
        self._split_cost = time.thread_time() - started
