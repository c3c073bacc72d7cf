"""Fork workers that behave as fresh processes would, and report each one's end."""

import contextlib
import fcntl
import os
import random
import select
import signal
import socket
import stat
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NoReturn

import pytest

from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Fork, Reaped
from lowtide.core.worker import internals

_REAP_INTERVAL = 0.01

Work = Callable[[Channel, int], None]
"""A worker's whole life, given its channel and the descriptor of its log."""


def serve_forks(config: pytest.Config, channel: Channel, first: Fork, work: Work) -> None:
    internals.before_forking(config)
    children = {_fork_a_worker(config, channel, work): first.worker}
    while not channel.closed:
        for message in channel.drain():
            if not isinstance(message, Fork):
                return
            children[_fork_a_worker(config, channel, work)] = message.worker
        for pid in list(children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                channel.send(Reaped(children.pop(pid), os.waitstatus_to_exitcode(status)))
        select.select([channel.socket], [], [], _REAP_INTERVAL if children else None)


def _fork_a_worker(config: pytest.Config, channel: Channel, work: Work) -> int:
    end, log = channel.descriptors.popleft(), channel.descriptors.popleft()

    def life() -> None:
        for other in (channel.socket.detach(), *channel.descriptors):
            os.close(other)
        internals.after_forking(config, log)
        work(Channel(socket.socket(fileno=end)), log)

    return fork(life, handed_on=(end, log))


def fork(life: Callable[[], object], handed_on: Iterable[int] = ()) -> int:
    """Call `life` in a fork, and close our copies of `handed_on`."""
    if not (pid := split()):
        live_and_exit(life)
    for descriptor in handed_on:
        os.close(descriptor)
    return pid


def split() -> int:
    """Return in this process and, with 0, in a fork that has its own process group."""
    # Python seeds `random` afresh in a fork, which would undo a seed that was set on import.
    seeded = random.getstate()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if not pid:
        os.setpgid(0, 0)
        random.setstate(seeded)
    return pid


def live_and_exit(life: Callable[[], object]) -> NoReturn:
    status = 1
    try:
        life()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # pytest's cleanups belong to the parent, which alone may run them.
        os._exit(status)


_DESCRIPTORS = "/proc/self/fd"


class OpenFiles:
    """Tracks the files that the country keeps open. Make it before the country is imported.

    A fork shares each open file's position with its parent and its siblings, so one worker's read
    would move it for all the others.
    """

    def __init__(self) -> None:
        self._earlier = {_identity(status) for _, status in _open_descriptors()}
        self._positions: dict[int, int] = {}
        self.why_fresh: str | None = None
        """Why workers must be fresh processes, if a file cannot simply be opened again."""

    def overlook(self, *descriptors: int) -> None:
        """Count these as lowtide's own, although they were opened after the country's import."""
        self._earlier.update(_identity(os.fstat(each)) for each in descriptors)

    def look(self, pytests_own: Collection[int]) -> None:
        """Find the files that have been opened since, just before the first fork."""
        found, self._positions = dict(_open_descriptors()), {}
        ours = self._earlier | {_identity(found[each]) for each in pytests_own if each in found}
        for number, status in found.items():
            if _identity(status) in ours or stat.S_ISCHR(status.st_mode):
                continue
            mode = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
            is_on_disk = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
            if is_on_disk and mode == os.O_RDONLY:
                self._positions[number] = os.lseek(number, 0, os.SEEK_CUR)
            # Workers that only write to a file, such as a log, add to it as one process would.
            elif mode != os.O_WRONLY or not is_on_disk:
                name = os.readlink(f"{_DESCRIPTORS}/{number}")
                self.why_fresh = f"{name} is open, and forks would share it"

    def reopen(self) -> None:
        """Give this fork its own copy of each file, at the position that the parent had."""
        for number, position in self._positions.items():
            own = os.open(f"{_DESCRIPTORS}/{number}", os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, number, inheritable=os.get_inheritable(number))
            os.close(own)


def _open_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    # Only Linux has this folder, and only there does lowtide fork.
    if os.path.isdir(_DESCRIPTORS):
        for name in os.listdir(_DESCRIPTORS):
            with contextlib.suppress(OSError):  # The listing had a descriptor of its own.
                yield int(name), os.fstat(int(name))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
