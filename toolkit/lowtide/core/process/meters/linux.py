"""Memory figures from /proc. Swapped pages count, or a swapping job would seem to shrink."""

import mmap
import os

from lowtide.core.process.meters import Split, Usage

# gVisor and old kernels have no such file. The sum is then of resident sizes, which count a
# shared page once for each process.
ROLLUP = "smaps_rollup"
_MINOR_FAULTS = 7


def metric() -> str:
    return "pss" if split(os.getpid()) else "rss"


def usage(pid: int) -> Usage | None:
    text = _read(f"/proc/{pid}/status")
    if b"\nVmRSS:" not in text:
        return None
    resident = _field(text, b"VmRSS") + _field(text, b"VmSwap")
    return Usage(resident, max(resident, _field(text, b"VmHWM")))


def split(pid: int) -> Split | None:
    text = _read(f"/proc/{pid}/{ROLLUP}")
    if b"\nPss:" not in text:
        return None
    swapped = _field(text, b"SwapPss")
    private = _field(text, b"Private_Clean") + _field(text, b"Private_Dirty")
    return Split(_field(text, b"Pss") + swapped, private + swapped)


def faulted(pid: int) -> int:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[_MINOR_FAULTS]) * mmap.PAGESIZE if fields else 0


def reset_peak() -> bool:
    try:
        with open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")
    except OSError:
        return False
    return True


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
