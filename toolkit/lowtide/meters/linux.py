"""Memory figures from /proc. Swapped pages count, or a swapping job would seem to shrink."""

from lowtide.meters import Split, Usage

METRIC = "pss"


def usage(pid: int) -> Usage | None:
    text = _read(f"/proc/{pid}/status")
    if b"\nVmRSS:" not in text:
        return None
    resident = _field(text, b"VmRSS") + _field(text, b"VmSwap")
    return Usage(resident, max(resident, _field(text, b"VmHWM")))


def split(pid: int) -> Split | None:
    text = _read(f"/proc/{pid}/smaps_rollup")
    if b"\nPss:" not in text:
        return None
    swapped = _field(text, b"SwapPss")
    private = _field(text, b"Private_Clean") + _field(text, b"Private_Dirty")
    return Split(_field(text, b"Pss") + swapped, private + swapped)


def reset_peak() -> bool:
    try:
        with open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")
    except OSError:
        return False
    return True


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(16384)
    except OSError:
        return b""


def _field(text: bytes, name: bytes) -> int:
    _, found, rest = text.partition(b"\n" + name + b":")
    return int(rest.split(None, 1)[0]) * 1024 if found else 0
