"""The worker processes, forked or fresh, behind one interface."""

import contextlib
import itertools
import os
import selectors
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import psutil

from lowtide.core.process.logs import Log
from lowtide.core.process.process_tree import Tree
from lowtide.core.protocol import messages
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Ending, Job, Message
from lowtide.core.run.loan import Loan

_WORKER = "lowtide.core.worker"
_STACK_WAIT = 1.0
_TREE_POLL = 0.01


@dataclass(eq=False)
class Process:
    number: int
    channel: Channel
    log: Log
    tree: Tree | None = None
    """None for a forked worker, which lives in its parent's tree."""
    pid: int = 0

    def read_stack(self) -> str:
        """Make the process write its stack, which it can do even while stuck in C code."""
        self.log.mark()
        with contextlib.suppress(OSError):
            if self.pid:
                os.kill(self.pid, messages.STACK_SIGNAL)
        text, deadline = "", time.monotonic() + _STACK_WAIT
        while time.monotonic() < deadline:
            time.sleep(0.02)
            text, before = self.log.since_the_mark(), text
            if text and text == before:
                break
        return text


class Pool:
    """Owns the processes of one job, and knows nothing of what they are asked to run.

    Each process's last message is one `Ending`. The parent process outlives any number of workers
    and of runs, and no process outlives `close`.
    """

    def __init__(
        self,
        job: Job,
        env: Mapping[str, str],
        new_log: Callable[[int], Log],
        first: int = 0,
        loan: Loan | None = None,
    ) -> None:
        self._loan = loan
        self.job = job
        self.numbers = itertools.count(first)
        self.alive: dict[int, Process] = {}
        self.parent: Process | None = None
        self._cpu_seconds = 0.0
        self._env = env
        self.new_log = new_log
        self._selector = selectors.DefaultSelector()
        self._deaths: deque[tuple[Process, int]] = deque()
        self._poll_due = 0.0

    @property
    def trees(self) -> list[Tree]:
        return [process.tree for process in self.alive.values() if process.tree]

    @property
    def cpu_seconds(self) -> float:
        return self._cpu_seconds + sum(tree.cpu_seconds_so_far() for tree in self.trees)

    def start(self, number: int) -> None:
        """Fork from the parent process if there is one, or else borrow or start a fresh one."""
        if number in self.alive:
            return  # It was started early.
        ours, theirs = socket.socketpair()
        process = self.alive[number] = Process(number, Channel(ours), self.new_log(number))
        log = process.log.descriptor
        self._selector.register(ours, selectors.EVENT_READ, process)
        with theirs:
            if self.parent:
                self.parent.channel.send(messages.Fork(number), theirs.fileno(), log)
                return
            output = None if self.job.setup.pdb else log
            borrowed = self._loan.borrow(self._env, theirs.fileno(), log) if self._loan else None
            process.tree = borrowed or Tree.start_module(_WORKER, self._env, output, theirs)
        process.channel.send(self.job, log)

    def messages(self, timeout: float) -> Iterator[tuple[Process, Message]]:
        for key, _ in self._selector.select(timeout):
            yield from self._drain(key.data)
        if time.monotonic() >= self._poll_due:
            self._poll_due = time.monotonic() + _TREE_POLL
            self._poll_trees()
            for process in self.alive.values():
                process.log.copy()
        while self._deaths:
            process, code = self._deaths.popleft()
            if process.number in self.alive:
                yield from self._drain(process)
                self.retire(process)
                try:
                    yield process, Ending(code)
                finally:
                    process.log.close()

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
            with contextlib.suppress(OSError):
                process.channel.socket.shutdown(socket.SHUT_RDWR)

    def retire(self, process: Process) -> None:
        del self.alive[process.number]
        if process is self.parent:
            self.parent = None
        if process.tree:
            self._cpu_seconds += process.tree.kill().cpu_seconds
        self._stop_listening(process)
        process.channel.close()

    def empty(self) -> None:
        """End every process. The next one to start loads the country again."""
        for process in list(self.alive.values()):
            self.retire(process)
            process.log.close()

    def close(self) -> None:
        self.empty()
        self._selector.close()

    def _poll_trees(self) -> None:
        for process in list(self.alive.values()):
            # Its end of the socket may have been inherited, so silence proves nothing.
            if process.tree and (ending := process.tree.poll()):
                self._deaths.append((process, ending.code))
                if process is self.parent:
                    forks = [other for other in self.alive.values() if not other.tree]
                    self._deaths += [(fork, -signal.SIGKILL) for fork in forks]

    def _drain(self, process: Process) -> Iterator[tuple[Process, Message]]:
        for message in process.channel.drain():
            if isinstance(message, messages.Started | messages.Idle):
                process.pid = message.pid
            if not isinstance(message, messages.Reaped):
                yield process, message
            elif message.worker in self.alive:
                self._deaths.append((self.alive[message.worker], message.code))
        if process.channel.closed:
            self._stop_listening(process)

    def _stop_listening(self, process: Process) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(process.channel.socket)
