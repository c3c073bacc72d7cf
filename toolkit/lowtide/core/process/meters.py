"""Read a process's memory, with one small back end for each system."""

import ctypes
import functools
import mmap
import os
import struct
import sys
from typing import NamedTuple, Protocol

# gVisor and old kernels have no such file. The sum is then of resident sizes, which count a
# shared page once for each process.
ROLLUP = "smaps_rollup"
_MINOR_FAULTS = 7
# The flavour and layout of `struct rusage_info_v4` in <sys/resource.h>.
_FLAVOUR = 4
_SIZE = 296
_FOOTPRINT_AT = 72
_LIFETIME_PEAK_AT = 240


class Usage(NamedTuple):
    resident: int
    peak: int
    """The highest `resident` so far, or since `reset_peak`."""


class Split(NamedTuple):
    share: int
    """Private pages, plus an equal part of each shared page. Shares add up over a tree."""
    private: int


class Meter(Protocol):
    def metric(self) -> str:
        """Return the name of what a tree's total is, on this machine."""

    def usage(self, pid: int) -> Usage | None:
        """Cheap. None if the process has gone."""

    def split(self, pid: int) -> Split | None:
        """Split a process's memory into shared and private.

        This takes longer for a larger process.
        """

    def faulted(self, pid: int) -> int:
        """Return how many bytes of pages the process has ever been given. This is cheap to read."""

    def reset_peak(self) -> bool:
        """Restart this process's peak, and say whether that was possible."""


class _LinuxMeter:
    """Memory figures from /proc. Swapped pages count, or a swapping job would seem to shrink."""

    def metric(self) -> str:
        return "pss" if self.split(os.getpid()) else "rss"

    def usage(self, pid: int) -> Usage | None:
        text = _read(f"/proc/{pid}/status")
        if b"\nVmRSS:" not in text:
            return None
        resident = _field(text, b"VmRSS") + _field(text, b"VmSwap")
        return Usage(resident, max(resident, _field(text, b"VmHWM")))

    def split(self, pid: int) -> Split | None:
        text = _read(f"/proc/{pid}/{ROLLUP}")
        if b"\nPss:" not in text:
            return None
        swapped = _field(text, b"SwapPss")
        private = _field(text, b"Private_Clean") + _field(text, b"Private_Dirty")
        return Split(_field(text, b"Pss") + swapped, private + swapped)

    def faulted(self, pid: int) -> int:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        return int(fields[_MINOR_FAULTS]) * mmap.PAGESIZE if fields else 0

    def reset_peak(self) -> bool:
        try:
            with open("/proc/self/clear_refs", "wb", buffering=0) as file:
                file.write(b"5")
        except OSError:
            return False
        return True


class _MacMeter:
    """Physical footprint, which unlike RSS still counts memory once macOS has compressed it."""

    def metric(self) -> str:
        return "physical_footprint"

    def usage(self, pid: int) -> Usage | None:
        info = ctypes.create_string_buffer(_SIZE)
        if _libproc().proc_pid_rusage(pid, _FLAVOUR, info) != 0:
            return None
        (footprint,) = struct.unpack_from("Q", info, _FOOTPRINT_AT)
        (peak,) = struct.unpack_from("Q", info, _LIFETIME_PEAK_AT)
        return Usage(footprint, max(footprint, peak)) if footprint else None

    def split(self, pid: int) -> Split | None:
        # Workers are not forked here, so a footprint is already a process's own.
        found = self.usage(pid)
        return Split(found.resident, found.resident) if found else None

    def faulted(self, pid: int) -> int:
        return 0

    def reset_peak(self) -> bool:
        return False


def system_meter() -> Meter:
    return _MacMeter() if sys.platform == "darwin" else _LinuxMeter()


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 16384)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _field(text: bytes, name: bytes) -> int:
    _, found, rest = text.partition(b"\n" + name + b":")
    return int(rest.split(None, 1)[0]) * 1024 if found else 0


@functools.cache
def _libproc() -> ctypes.CDLL:
    return ctypes.CDLL("/usr/lib/libproc.dylib")
