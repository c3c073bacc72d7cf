"""The memory of a whole process tree, with shared pages counted once."""

import time
from collections.abc import Collection

from lowtide.meters import Meter, Split

# Splitting shared pages is slow, so it gets this part of the time: more when it may decide a kill.
_DUTY = 1 / 100
_URGENT_DUTY = 1 / 10
_MIN_INTERVAL = 0.05


class TreeMeter:
    """Reads resident sizes on every call, and corrects them for sharing as often as is cheap."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._exact: dict[int, tuple[int, Split]] = {}
        self._split_at = self._split_cost = 0.0
        self.sizes: dict[int, Split] = {}
        self.largest_peak = 0
        """The kernel's own record for the largest process, which no brief spike escapes."""

    def read(self, pids: Collection[int], *, urgent: bool = False, exact: bool = False) -> int:
        usages = {pid: usage for pid in pids if (usage := self._meter.usage(pid))}
        resident = {pid: usage.resident for pid, usage in usages.items()}
        self.largest_peak = max([self.largest_peak, *(usage.peak for usage in usages.values())])
        interval = max(_MIN_INTERVAL, self._split_cost / (_URGENT_DUTY if urgent else _DUTY))
        due = time.monotonic() - self._split_at > interval
        if exact or due or resident.keys() != self._exact.keys():
            self._split_pages(resident)
        self.sizes = {}
        for pid, (then, (share, private)) in self._exact.items():
            change = resident[pid] - then
            self.sizes[pid] = Split(max(share + change, 0), max(private + change, 0))
        # Shares leave out pages that are shared with processes outside the tree.
        return max([sum(size.share for size in self.sizes.values()), *resident.values()])

    def _split_pages(self, resident: dict[int, int]) -> None:
        started = time.monotonic()
        self._exact = {}
        for pid, size in resident.items():
            split = self._meter.split(pid) if len(resident) > 1 else None
            # Read again: what the process gained meanwhile is in its split already.
            if after := self._meter.usage(pid):
                resident[pid] = after.resident
                self._exact[pid] = (after.resident, split or Split(size, size))
        if len(self._exact) > 1:
            # A process that died meanwhile left its shared pages to others, who count them now.
            self._exact = {pid: kept for pid, kept in self._exact.items() if self._meter.usage(pid)}
        self._split_at = time.monotonic()
        self._split_cost = self._split_at - started
