"""Poll the memory of some process trees, journal it, and say when a limit has been crossed."""

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lowtide.core.process.machine import available_memory, default_reserve
from lowtide.core.process.meters import Meter, Split, system_meter
from lowtide.core.process.process_tree import Tree
from lowtide.core.results.events import Breach, Sample
from lowtide.core.results.journal import Listener

POLL_INTERVAL = 0.02
_SAMPLE_INTERVAL = 0.25
_MACHINE_INTERVAL = 0.1
_SCAN_DUTY = 1 / 200
_NEAR = 0.85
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


class Watchdog:
    """Measures the memory of a run's processes, and checks it against the limits.

    `total` is the last reading, and `peak` is never below any reading or record it has seen.
    """

    def __init__(self, write: Listener, reserve: int | None, *, count_self: bool) -> None:
        self._write = write
        self._reserve = default_reserve() if reserve is None else reserve
        self._count_self = count_self
        self._meter = TreeMeter(system_meter())
        self._groups: dict[int, int] = {}
        self._sighted: set[int] = set()
        self._scan_due = self._sample_due = self._machine_due = 0.0
        self._window = self._peak = 0
        self.total = 0

    @property
    def peak(self) -> int:
        return max(self._peak, self._meter.largest_peak)

    def note_peak(self, size: int) -> None:
        """Take in one process's own record. The tree was at least that large."""
        self._peak = max(self._peak, size)
        self._window = max(self._window, size)

    def expect(self, pid: int) -> None:
        """Count a new worker at once, without waiting for a scan to find it."""
        self._groups[pid] = pid
        self._sighted.add(pid)

    def private(self, leader: int) -> int:
        """Return what killing a worker and its process group would free."""
        sizes = self._meter.sizes.items()
        return sum(size.private for pid, size in sizes if self._groups.get(pid) == leader)

    def own_size(self) -> int:
        """Return what lowtide's own processes add to the total."""
        return sum(size.share for pid, size in self._meter.sizes.items() if pid not in self._groups)

    def check(
        self, trees: Sequence[Tree], cap: int | None, *, exact: bool = False
    ) -> Breach | None:
        """Measure the trees, and return any breach of the "cap" or of the "machine" limit."""
        now = time.monotonic()
        if now >= self._scan_due:
            self._scan(trees)
        pids = list(self._groups)
        if self._count_self:
            pids += [os.getpid(), *{pid for tree in trees for pid in tree.own_processes}]
        is_near = cap is not None and self.total > cap * _NEAR
        self.total = self._meter.read(pids, urgent=is_near, exact=exact)
        if cap is not None and self.total > cap and not exact:
            self.total = self._meter.read(pids, exact=True)
        self.note_peak(self.total)
        if now >= self._sample_due:
            self.sample()
        if cap is not None and self.total > cap:
            return Breach("cap", self.total)
        if now >= self._machine_due and self._groups:
            self._machine_due = now + _MACHINE_INTERVAL
            if available_memory() < self._reserve:
                return Breach("machine", self.total)
        return None

    def sample(self) -> None:
        if self._window:
            self._write(Sample(self._window))
        self._window, self._sample_due = 0, time.monotonic() + _SAMPLE_INTERVAL

    def _scan(self, trees: Sequence[Tree]) -> None:
        started = time.process_time()
        found = {pid for tree in trees for pid in tree.members()}
        # Between vfork and exec a child shows its parent's memory, so one sighting is too few.
        confirmed, self._sighted = found & self._sighted, found
        self._groups = {}
        for pid in confirmed:
            with contextlib.suppress(OSError):
                self._groups[pid] = os.getpgid(pid)
        pause = 0 if found != confirmed else (time.process_time() - started) / _SCAN_DUTY
        self._scan_due = time.monotonic() + pause
