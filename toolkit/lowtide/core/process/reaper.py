"""Run a command, and make sure that nothing it started outlives it or the supervisor.

    python reaper.py DESCRIPTOR HANDED_ON COMMAND...

The descriptor is a socket to the supervisor. When that closes, even because the supervisor was
killed, the whole tree is killed. The reaper adopts orphans, so a process cannot leave the tree by
changing its session, and every process's CPU time reaches the reaper's account.
Each line on the socket names a process to spare, because another supervisor has taken it over.
HANDED_ON is a descriptor for the command alone, or -1.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 127


def main(descriptor: int, handed_on: int, command: list[str]) -> None:
    os.set_inheritable(descriptor, False)
    adopt_orphans()
    woken = listen_for_signals()
    try:
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=defaults)
    except OSError as error:
        _report(descriptor, _CANNOT_START, f"cannot run {command[0]!r}: {error.strerror}")
        return
    if handed_on >= 0:
        os.close(handed_on)
    supervise(descriptor, child, woken)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def listen_for_signals() -> int:
    """Return a descriptor from which the number of each signal can be read."""
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return woken


def supervise(descriptor: int, child: int, woken: int) -> None:
    """Wait until the child ends or the supervisor hangs up, and then end the whole tree."""
    import psutil  # Only now, so that the command does not wait for it.

    codes: dict[int, int] = {}
    # The child may have ended before anyone listened for that.
    _reap(codes)
    spared = b""
    while child not in codes:
        ready, _, _ = select.select([descriptor, woken], [], [])
        if descriptor in ready:
            spared += (news := _read(descriptor))
            if not news:
                break
        elif set(os.read(woken, 4096)) != {signal.SIGCHLD}:
            break
        _reap(codes)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    while family := psutil.Process().children(recursive=True):
        killed = 0
        for process in family:
            with contextlib.suppress(psutil.Error):
                if not any(b"%d" % x.pid in spared.split() for x in (process, *process.parents())):
                    process.kill()
                    killed += 1
        if not killed:
            break
        time.sleep(0.005)
        _reap(codes)
    _report(descriptor, codes.get(child, -signal.SIGKILL))


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 4096)
    except OSError:
        return b""


def _reap(codes: dict[int, int]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])


def _report(descriptor: int, code: int, error: str = "") -> None:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    # `protocol.messages.Ending`, spelt out so that this process imports next to nothing.
    report = {
        "kind": "Ending",
        "code": code,
        "error": error,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        # macOS reports RSS here, which is not the metric that we use there.
        "largest_peak": usage.ru_maxrss * 1024 if sys.platform == "linux" else 0,
    }
    with contextlib.suppress(OSError):
        os.write(descriptor, json.dumps(report).encode() + b"\n")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
