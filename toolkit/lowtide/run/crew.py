"""The worker processes of one run, forked or fresh, behind one interface."""

import contextlib
import os
import selectors
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from lowtide.channel import Channel, Message
from lowtide.job import Job
from lowtide.run.tree import Tree
from lowtide.worker import STACK_SIGNAL

_MAX_OUTPUT = 1_000_000
_STACK_WAIT = 1.0


@dataclass(eq=False)
class Process:
    number: int
    channel: Channel
    log: Path
    tree: Tree | None
    """None for a forked worker, which lives in its parent's tree."""
    pid: int = 0
    log_start: int = 0

    def mark_log(self) -> None:
        self.log_start = self.log.stat().st_size

    def read_log(self) -> str:
        """What was written since the mark, or the end of it."""
        with self.log.open("rb") as file:
            file.seek(max(self.log_start, self.log.stat().st_size - _MAX_OUTPUT))
            return file.read().decode(errors="replace")

    def read_stack(self) -> str:
        """Make the process write its stack, which it can do even while stuck in C code."""
        self.mark_log()
        with contextlib.suppress(OSError):
            if self.pid:
                os.kill(self.pid, STACK_SIGNAL)
        text, deadline = "", time.monotonic() + _STACK_WAIT
        while time.monotonic() < deadline:
            time.sleep(0.02)
            text, before = self.read_log(), text
            if text and text == before:
                break
        return text


class Crew:
    def __init__(self, env: Mapping[str, str], new_log: Callable[[int], Path]) -> None:
        self._env = env
        self._new_log = new_log
        self._selector = selectors.DefaultSelector()
        self._deaths: deque[tuple[Process, int]] = deque()
        self._count = 0
        self.alive: dict[int, Process] = {}
        self.parent: Process | None = None
        self.trees: list[Tree] = []
        self.cpu_seconds = 0.0

    def start(self, job: Callable[[], Job]) -> Process:
        """Fork from the warm parent if there is one, and otherwise start a fresh process."""
        number, self._count = self._count, self._count + 1
        log = self._new_log(number)
        ours, theirs = socket.socketpair()
        process = self.alive[number] = Process(number, Channel(ours), log, None)
        self._selector.register(ours, selectors.EVENT_READ, process)
        with theirs:
            if self.parent:
                self.parent.channel.send("fork", theirs.fileno(), worker=number, log=str(log))
                return process
            details = job()
            # -P keeps the working folder off sys.path, as the engine's own command does.
            command = [sys.executable, "-P", "-m", "lowtide.worker", str(theirs.fileno()), str(log)]
            output = None if details.setup.pdb else log
            process.tree = Tree(command, self._env, output, theirs.fileno())
        self.trees.append(process.tree)
        process.channel.send("job", job=details.to_json())
        return process

    def messages(self, timeout: float) -> Iterator[tuple[Process, Message]]:
        """What the processes have said. Each one's last message is `died`."""
        for key, _ in self._selector.select(timeout):
            yield from self._drain(key.data)
        for process in list(self.alive.values()):
            # Its end of the socket may have been inherited, so silence proves nothing.
            if process.tree and (ending := process.tree.poll()):
                self._deaths.append((process, ending.code))
                if process is self.parent:
                    forks = [other for other in self.alive.values() if not other.tree]
                    self._deaths += [(fork, -signal.SIGKILL) for fork in forks]
        while self._deaths:
            process, code = self._deaths.popleft()
            if process.number in self.alive:
                yield from self._drain(process)
                self._forget(process)
                yield process, {"kind": "died", "code": code}

    def kill(self, process: Process) -> None:
        if process.tree:
            process.tree.kill()
        elif process.pid:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(process.pid)
                for member in (*root.children(recursive=True), root):
                    with contextlib.suppress(psutil.Error):
                        member.kill()
        else:
            # It has not said who it is yet, and will exit when it finds nobody listening.
            process.channel.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for process in list(self.alive.values()):
            self._forget(process)
        self._selector.close()

    def _drain(self, process: Process) -> Iterator[tuple[Process, Message]]:
        for message in process.channel.drain():
            process.pid = message.get("pid", process.pid)
            if message["kind"] != "reaped":
                yield process, message
            elif message["worker"] in self.alive:
                self._deaths.append((self.alive[message["worker"]], message["code"]))
        if process.channel.closed:
            self._stop_listening(process)

    def _stop_listening(self, process: Process) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(process.channel.socket)

    def _forget(self, process: Process) -> None:
        del self.alive[process.number]
        if process is self.parent:
            self.parent = None
        if process.tree:
            self.cpu_seconds += process.tree.kill().cpu_seconds
            self.trees.remove(process.tree)
        self._stop_listening(process)
        process.channel.close()
