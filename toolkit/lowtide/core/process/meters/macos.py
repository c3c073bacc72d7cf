"""Physical footprint, which unlike RSS still counts memory once macOS has compressed it."""

import ctypes
import functools
import struct

from lowtide.core.process.meters import Split, Usage

# The flavour and layout of `struct rusage_info_v4` in <sys/resource.h>.
_FLAVOUR = 4
_SIZE = 296
_FOOTPRINT_AT = 72
_LIFETIME_PEAK_AT = 240


@functools.cache
def _libproc() -> ctypes.CDLL:
    return ctypes.CDLL("/usr/lib/libproc.dylib")


def metric() -> str:
    return "physical_footprint"


def usage(pid: int) -> Usage | None:
    info = ctypes.create_string_buffer(_SIZE)
    if _libproc().proc_pid_rusage(pid, _FLAVOUR, info) != 0:
        return None
    (footprint,) = struct.unpack_from("Q", info, _FOOTPRINT_AT)
    (peak,) = struct.unpack_from("Q", info, _LIFETIME_PEAK_AT)
    return Usage(footprint, max(footprint, peak)) if footprint else None


def split(pid: int) -> Split | None:
    # Workers are not forked here, so a footprint is already a process's own.
    found = usage(pid)
    return Split(found.resident, found.resident) if found else None


def faulted(pid: int) -> int:
    return 0


def reset_peak() -> bool:
    return False
