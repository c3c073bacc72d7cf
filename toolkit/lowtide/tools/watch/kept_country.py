"""The lender's handle on one keeper: start it, keep it true to the files, and lend it."""

import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from lowtide.core.config.quantities import show_size
from lowtide.core.process.meters import system_meter
from lowtide.core.process.process_tree import Tree, describe_death
from lowtide.core.protocol import lending
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Refused
from lowtide.tools.watch.files import Versions, WatchedFiles
from lowtide.tools.watch.staleness import LoadedFiles

_METER = system_meter()


class KeptCountry:
    """A country that is kept loaded. It is loading, is ready, has an `error`, or has no process."""

    def __init__(
        self,
        job: Job,
        env: Mapping[str, str],
        files: WatchedFiles,
        log: Path,
        say: Callable[[str], None],
    ) -> None:
        self.job, self.files = job, files
        self.inputs = lending.load_inputs(job, env)
        self.env, self._log, self._say = env, log, say
        self._tree: Tree | None = None
        self._given_away: list[Tree] = []
        self.channel: Channel | None = None
        self._loaded: LoadedFiles | None = None
        self._versions: Versions = {}
        """The files as they were when the latest load began."""
        self.can_fork = False
        self.error = ""
        self.size = 0

    @property
    def is_ready(self) -> bool:
        return self._loaded is not None

    @property
    def is_loading(self) -> bool:
        return self._tree is not None and self._loaded is None

    def update(self, *, may_load: bool) -> bool:
        """Make the country equal to the files, or start to. Return False if that must wait.

        It waits while a command has a fork, which would die with the keeper.
        """
        now = self.files.scan()
        if self._loaded:
            reason = self._patch(self._loaded, now, may_load=may_load)
        else:
            # A failed load is tried again only after an edit.
            is_current = now is self._versions and (self._tree or self.error)
            reason = None if is_current else ""
        if reason is not None and may_load:
            self._load(reason)
        return reason is None or may_load

    def poll(self, memory: int) -> None:
        """Take the keeper's news, and stop it if it needs more than `memory` to load."""
        self._given_away = [tree for tree in self._given_away if not tree.has_gone()]
        if not (self._tree and self.channel):
            return
        for message in self.channel.drain():
            if isinstance(message, lending.Kept):
                self._loaded = LoadedFiles(self._versions, self._started, message)
                self.can_fork, self.size = message.can_fork, _size_of([message.pid])
                self._say(f"Loaded the country in {(time.time_ns() - self._started) / 1e9:.1f} s.")
            elif isinstance(message, Refused):
                self._fail(message.text)
                return
        if ending := self._tree.poll():
            self._fail(f"the process that keeps the country {describe_death(ending.code)}")
        elif self.is_loading and (size := _size_of(self._tree.members())) > memory:
            self._fail(f"loading the country reached {show_size(size)}, which is over the budget")

    def lend(self, request: lending.Borrow, end: int, log: int) -> tuple[lending.Lent, int] | None:
        """Start a worker, and return it with a descriptor of its reaper's socket."""
        if not (self._loaded and self._tree and self.channel):
            return None
        self.channel.send(request, end, log)
        if self.can_fork:
            answer = self.channel.receive()
            if not isinstance(answer, lending.Lent):
                return None
            return answer, self.channel.descriptors.popleft()
        tree, self._tree = self._tree, None
        self._given_away.append(tree)
        self.stop()
        return lending.Lent(tree.reaper_pid), tree.to_reaper.socket.detach()

    def stop(self) -> None:
        if self._tree:
            self._tree.kill()
        if self.channel:
            self.channel.close()
        self._tree = self.channel = self._loaded = None

    def _patch(self, loaded: LoadedFiles, now: Versions, *, may_load: bool) -> str | None:
        """Give the keeper any new code. Return why it must load again, or None if it need not."""
        assert self.channel
        needs = loaded.needs(now)
        if needs.load_again:
            return f"{self.job.layout.name(Path(needs.load_again))} changed"
        if needs.sources:
            if not may_load:
                return ""  # Replacing code may fail half-way, and then only a load can mend it.
            self.channel.send(lending.ReplaceCode(needs.sources))
            answer = self.channel.receive()
            if not isinstance(answer, lending.CodeReplaced):
                return "its process died"
            if answer.why_not:
                return answer.why_not
        loaded.versions = now
        return None

    def _load(self, reason: str) -> None:
        # The old process goes first, so that two never share the budget.
        self.stop()
        self._say(f"Loading the country again: {reason}." if reason else "Loading the country.")
        self.files.ask_git_again()
        self.error, self._started, self._versions = "", time.time_ns(), self.files.scan()
        ours, theirs = socket.socketpair()
        with self._log.open("wb") as log:
            keeper = "lowtide.tools.watch.keeper"
            self._tree = Tree.start_module(keeper, self.env, log.fileno(), theirs)
        self.channel = Channel(ours)
        self.channel.send(self.job)

    def _fail(self, text: str) -> None:
        self.stop()
        self.error = text


def _size_of(pids: list[int]) -> int:
    return sum(usage.resident for pid in pids if (usage := _METER.usage(pid)))
