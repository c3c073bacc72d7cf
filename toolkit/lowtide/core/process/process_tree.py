"""The supervisor's handle on a command and all that it starts, and on the signals to stop."""

import contextlib
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import psutil

from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Ending, Message


def describe_death(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


class Tree:
    """A command and all that it starts. Once `ending` is set, none of those processes is alive."""

    def __init__(
        self, to_reaper: socket.socket, reaper: psutil.Process, kin: int | None = None
    ) -> None:
        """Take charge of a reaper. `kin` is an outside process that the tree shares memory with."""
        self.to_reaper = Channel(to_reaper)
        self.ending: Ending | None = None
        self._known: list[psutil.Process] = []
        self._reaper = reaper
        self.own_processes = [reaper.pid, *filter(None, [kin])]
        """lowtide's own processes that count as the tree's memory, although they are no members."""

    @classmethod
    def start(
        cls, command: Sequence[str], env: Mapping[str, str], log: int | None, handed_on: int = -1
    ) -> "Tree":
        """Start the command. Without the descriptor of a `log`, it shares our terminal."""
        ours, theirs = socket.socketpair()
        reaper = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py"))]
        with theirs:
            process = psutil.Popen(
                [*reaper, str(theirs.fileno()), str(handed_on), *command],
                env=env,
                stdin=None if log is None else subprocess.DEVNULL,
                stdout=_own_output() if log is None else log,
                stderr=log,
                pass_fds=[number for number in (theirs.fileno(), handed_on) if number >= 0],
                # Its own session, so that Ctrl-C reaches us alone and we choose what happens.
                start_new_session=True,
            )
        return cls(ours, process)

    @classmethod
    def start_module(
        cls, name: str, env: Mapping[str, str], log: int | None, end: socket.socket
    ) -> "Tree":
        """Run one of lowtide's modules, and give it this end of a socket as its argument."""
        # -P keeps the working folder off sys.path, as the engine's own command does.
        command = [sys.executable, "-P", "-m", name, str(end.fileno())]
        with end:
            return cls.start(command, env, log, end.fileno())

    def members(self) -> list[int]:
        with contextlib.suppress(psutil.Error):
            self._known = self._reaper.children(recursive=True) or self._known
        return [process.pid for process in self._known]

    def cpu_seconds_so_far(self) -> float:
        """Add up the time of the living members, and of the children that they have waited for."""
        self.members()
        seconds = 0.0
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        return seconds

    def poll(self) -> Ending | None:
        if self.ending is None:
            reports = self.to_reaper.drain()
            if reports or self.to_reaper.closed:
                self._end(reports[0] if reports else None)
        return self.ending

    def spare(self, reaper: int) -> None:
        """Let one of its processes, and all below that, outlive the tree."""
        with contextlib.suppress(OSError):
            self.to_reaper.socket.sendall(b"%d\n" % reaper)

    def has_gone(self) -> bool:
        """Check on a reaper whose socket was handed to another process, and wait for it if so."""
        return not isinstance(self._reaper, psutil.Popen) or self._reaper.poll() is not None

    def kill(self) -> Ending:
        if self.ending is None:
            with contextlib.suppress(OSError):
                self.to_reaper.socket.shutdown(socket.SHUT_WR)
            return self._end(self.to_reaper.receive())
        return self.ending

    def _end(self, report: Message | None) -> Ending:
        # A borrowed reaper is another process's child, and that process waits for it.
        code = self._reaper.wait() if isinstance(self._reaper, psutil.Popen) else None
        self.to_reaper.close()
        # These remain only if the reaper was itself killed, or could not adopt them (macOS).
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._known = []
        self.ending = report if isinstance(report, Ending) else Ending(code or 1)
        return self.ending


def _own_output() -> int | None:
    """Return where this process prints to, which `--json` and `--quiet` may have changed."""
    try:
        return sys.stdout.fileno()
    except OSError:
        return None


class Interrupts:
    """Catches the signals that ask us to stop. While it is open, they only set `received`."""

    def __init__(self) -> None:
        self.received = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup a hang-up is ignored on purpose.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, *_: object) -> None:
        self.received = True
