"""When to run the collector, and how much this process holds."""

import ctypes
import gc
import os
import re
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowtide.core.config.quantities import MIB
from lowtide.core.process.meters import Usage, system_meter

_METER = system_meter()
_MIN_GROWTH = 32 * MIB
_GROWTH_FRACTION = 1 / 8
_DUTY = 1 / 100
_LOOK_EVERY = 0.01
# A case allocates many objects that all live until it ends, so early collections find nothing.
_YOUNG_THRESHOLD = 50_000
_TOO_MANY_TO_COLLECT = 2_000_000
_NEVER = 2**30
_STACK_SLOTS = 2**17
_LIBC = ctypes.CDLL(None) if os.name == "posix" else None
_trim, _mallinfo = getattr(_LIBC, "malloc_trim", None), getattr(_LIBC, "mallinfo2", None)


def own_usage() -> Usage:
    return _METER.usage(os.getpid()) or Usage(0, 0)


class Heap:
    """Simulations are cyclic, so a released one waits for a collection. This schedules them."""

    def __init__(self) -> None:
        self._size = own_usage().resident
        self._due = time.monotonic() + 1
        self._next_look = 0.0

    def freeze(self) -> None:
        """Put all that is alive beyond the collector's reach: it lives for the whole run."""
        # Looking through a large country takes a tenth of its load, and finds almost nothing.
        if gc.get_count()[0] < _TOO_MANY_TO_COLLECT:
            gc.collect()
        gc.freeze()
        self.collect()

    def collect(self) -> None:
        started = time.monotonic()
        gc.collect()
        if _trim:
            _trim(0)
        self._size = own_usage().resident
        now = time.monotonic()
        self._due = now + max(1.0, (now - started) / _DUTY)

    def collect_if_grown(self) -> None:
        # Reading the size is a notable part of a small case's time.
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_EVERY
        # The clock is for garbage that refills freed memory, where it causes no visible growth.
        growth = own_usage().resident - self._size
        if growth > max(_MIN_GROWTH, self._size * _GROWTH_FRACTION) or now > self._due:
            self.collect()


def tune_collector() -> None:
    young, *older = gc.get_threshold()
    gc.set_threshold(max(young, _YOUNG_THRESHOLD), *older)


@contextmanager
def young_collections_only() -> Iterator[None]:
    """Look at each new object only once, because nearly all of a new system stays alive.

    With no look at all, the throw-away class that OpenFisca makes for each copy would pile up.
    """
    was_on, thresholds = gc.isenabled(), gc.get_threshold()
    gc.set_threshold(_YOUNG_THRESHOLD, _NEVER, _NEVER)
    gc.enable()
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if not was_on:
            gc.disable()


def on_roomy_stack(work: Callable[[], None]) -> None:
    """Call `work` with a megabyte of Python's frame stack mapped in one piece.

    CPython maps and unmaps that stack 16 KiB at a time, so formulas, which recurse deeply, pay for
    system calls and page faults at every boundary that they cross. One huge frame makes it map a
    piece twice as large, and all deeper frames fit in the other half.
    """

    def call() -> None:
        work()

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_SLOTS)
    call()


class Allocations:
    """Counts the bytes that are allocated and not yet freed, while it is open.

    Tracing takes time in proportion to the stack's depth for every allocation, and formulas recurse
    deeply. So where the C library keeps a count of its own, that is read instead.
    """

    def __enter__(self) -> "Allocations":
        if not _mallinfo:
            tracemalloc.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not _mallinfo:
            tracemalloc.stop()

    def now(self) -> int:
        if not _mallinfo:
            return tracemalloc.get_traced_memory()[0]
        small = _small_objects()
        _mallinfo.restype = _Mallinfo
        info = _mallinfo()
        return int(small + info.uordblks + info.hblkhd)


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def _small_objects() -> int:
    """Return the bytes in Python's own allocator, which will only print that total."""
    with tempfile.TemporaryFile() as file:
        errors = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            sys._debugmallocstats()
        finally:
            os.dup2(errors, 2)
            os.close(errors)
        file.seek(0)
        found = re.search(rb"# bytes in allocated blocks *= *([\d,]+)", file.read())
    return int(found[1].replace(b",", b"")) if found else 0
