"""The lender's handle on one keeper: start it, keep it true to the files, and lend it."""

import datetime
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lowtide.core.config.quantities import show_size
from lowtide.core.plan.files import Use, changed, content_of, is_the_projects
from lowtide.core.process.meters import system_meter
from lowtide.core.process.process_tree import Tree, describe_death
from lowtide.core.protocol import lending
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Refused
from lowtide.core.worker.live_code import edited_functions
from lowtide.tools.watch.messages import (
    ANY_FILE,
    AtCheckpoint,
    CodeReplaced,
    Input,
    Kept,
    ReplaceCode,
    Resume,
    Used,
)
from lowtide.tools.watch.watched_files import CODE_AND_YAML, WatchedFiles

_METER = system_meter()
# The interpreter and libraries in C read these, where lowtide cannot see it.
_READ_UNSEEN = (
    *("PYTHON", "LC_", "LANG", "TZ", "LD_", "DYLD_", "GLIBC_", "MALLOC_", "NPY_", "NUMPY_"),
    *("OMP_", "OPENBLAS_", "MKL_", "VECLIB_", "NUMEXPR_", "HDF5_", "ARROW_", "SQLITE_"),
)


# A country may grow to three times this, and must then leave room for its workers.
_LARGEST_CHECKPOINT = 1 / 8


@dataclass
class _Checkpoint:
    channel: Channel
    size: int
    inputs: set[Input]
    sources: dict[str, bytes]
    """The project's Python files, as it has them."""
    changes: set[Input] = field(default_factory=set)
    """All that has changed since."""


class KeptCountry:
    """A country that is kept loaded. It is loading, is ready, has an `error`, or has no process."""

    def __init__(
        self,
        asked: lending.Ask,
        files: WatchedFiles,
        log: Path,
        say: Callable[[str], None] = lambda text: None,
        on_changes: Callable[[list[Input]], None] = lambda changes: None,
    ) -> None:
        self._asked, self.job, self.files = asked, asked.job, files
        self._log, self._say, self._on_changes = log, say, on_changes
        self._tree: Tree | None = None
        self._given_away: list[Tree] = []
        self.channel: Channel | None = None
        self._checkpoint: _Checkpoint | None = None
        self.wants_a_checkpoint = True
        self._has_loaded = False
        self._kept = Kept(0, False, [], False)
        """What the latest load that ended has said of itself."""
        self._inputs: set[Input] = set()
        self._sources: dict[str, bytes] = {}
        """The project's Python files, as the keeper has them."""
        self._changes: set[Input] = set()
        """What has changed, and has yet to be acted on."""
        self._started, self._day = 0, datetime.date.today()
        self.running_since: int | None = None
        """When the watch's own run began, if there is one."""
        self.error = ""
        self.size = 0

    @property
    def is_ready(self) -> bool:
        return self._has_loaded and not self.error

    @property
    def is_loading(self) -> bool:
        return self.channel is not None and not self._has_loaded

    @property
    def can_fork(self) -> bool:
        return self._kept.can_fork

    @property
    def size_of_the_checkpoint(self) -> int:
        return self._checkpoint.size if self._checkpoint else 0

    def differences(self, other: lending.Ask) -> list[str]:
        """Name all that could make a command's own load differ from this one, apart from files."""
        return changed(*(dict(self._conditions(each)) for each in (self._asked, other)))

    def look(self) -> None:
        """Compare the files, and note what has changed."""
        changes = self.files.look(self._started if self.is_loading else self.running_since)
        self._changes.update(x for x in changes if not self.files.holds_only_cases(*x))
        if self._checkpoint:
            self._checkpoint.changes |= self._changes
        if changes:
            self._on_changes(changes)

    def edited_functions(self, path: str) -> set[str] | None:
        """Return the functions of a file whose bodies have changed, or None if more may have."""
        if path not in self._sources:
            return None
        return set() if self._syntax_error(path) else edited_functions(*self._versions(path))

    def update(self) -> None:
        """Make the country equal to the files as they were last seen, or start to."""
        if self._has_loaded:
            if why := self._why_load_again():
                self._load(f"Loading the country again: {why}.")
        elif self._changes or not (self.channel or self.error):
            # A failed load is tried again only after an edit.
            self._load("Loading the country.")

    def poll(self, memory: int) -> None:
        """Take the keeper's news, and stop it if it needs more than `memory` to load."""
        self._given_away = [tree for tree in self._given_away if not tree.has_gone()]
        if not (self._tree and self.channel):
            return
        for message in self.channel.drain():
            match message:
                case Used():
                    self.files.follow(message)
                    self._inputs.update(each for each, _ in message.inputs)
                case AtCheckpoint():
                    self._keep_the_checkpoint(_size_of([message.pid]), memory)
                    return
                case Kept():
                    self._finish_loading(message)
                    return
                case Refused():
                    self._fail(message.text, keeps_checkpoint=True)
                    return
        if (ending := self._tree.poll()) or (self._checkpoint and self.channel.closed):
            how = describe_death(ending.code) if ending else "died"
            log = self._log.read_text("utf-8", "replace")
            self._fail(f"the process that keeps the country {how}: {log[-1000:]}")
        elif self.is_loading and (size := _size_of(self._tree.members())) > memory:
            self._fail(f"loading the country reached {show_size(size)}, which is over the budget")

    def lend(
        self, request: lending.Borrow, folder: str, end: int, log: int
    ) -> tuple[lending.Lent, int] | None:
        """Start a worker, and return it with a descriptor of its reaper's socket."""
        if not (self.is_ready and (tree := self._tree) and self.channel):
            return None
        request.folder = None if folder == self._asked.folder else folder
        self.channel.send(request, end, log)
        if not isinstance(answer := self.channel.receive(), lending.Lent):
            return None
        if self.can_fork:
            # The borrower must be able to finish, whatever becomes of the keeper.
            tree.spare(answer.reaper)
            return answer, self.channel.descriptors.popleft()
        self._tree = None
        self._given_away.append(tree)
        self.stop()
        return answer, tree.to_reaper.socket.detach()

    def stop(self) -> None:
        if self._tree:
            self._tree.kill()
        if self._checkpoint:
            self._checkpoint.channel.close()
        self._tree = self._checkpoint = None
        self._hang_up()

    def _hang_up(self) -> None:
        if self.channel:
            self.channel.close()
        self.channel, self._has_loaded = None, False

    def _keep_the_checkpoint(self, size: int, memory: int) -> None:
        assert self.channel
        sources = self._sources_read()
        self.look()
        is_sure = not (self._changes or ANY_FILE in self._inputs)
        if is_sure and self.wants_a_checkpoint and size <= memory * _LARGEST_CHECKPOINT:
            self._checkpoint = _Checkpoint(self.channel, size, {*self._inputs}, sources)
            self._resume(self._checkpoint)
        else:
            self.channel.send(Resume())

    def _resume(self, checkpoint: _Checkpoint) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            checkpoint.channel.send(Resume(), theirs.fileno())
        self.channel, self._inputs = Channel(ours), {*checkpoint.inputs}

    def _code_behind(self) -> set[Input]:
        """Return what the checkpoint has used, and has in an earlier version."""
        return self._checkpoint.changes & self._checkpoint.inputs if self._checkpoint else set()

    def _can_resume(self, checkpoint: _Checkpoint) -> bool:
        """Check that the checkpoint lacks nothing but new bodies of functions."""

        def has_only_new_bodies(use: Use, path: str) -> bool:
            if use is not Use.READ or path not in checkpoint.sources or self._syntax_error(path):
                return False
            return edited_functions(checkpoint.sources[path], content_of(path)) is not None

        return (
            not checkpoint.channel.has_hung_up()
            and datetime.date.today() == self._day
            and not any(_may_be_read_unseen(*each) for each in checkpoint.changes)
            and all(has_only_new_bodies(*each) for each in self._code_behind())
        )

    def _sources_read(self) -> dict[str, bytes]:
        code = (x for use, x in self._inputs if use is Use.READ and x.endswith(".py"))
        known = self._checkpoint.sources if self._checkpoint else {}
        return {
            path: known[path] if path in known else content_of(path)
            for path in code
            if path in known or is_the_projects(path, self.job.packages)
        }

    def _conditions(self, asked: lending.Ask) -> Iterator[tuple[str, str]]:
        job, read = asked.job, self._kept.variables
        yield from (("Python", asked.python), ("the copy of lowtide", asked.lowtide))
        yield "the country", job.batch.country
        yield "--extensions", repr([*job.batch.options.extensions])
        yield "--reforms", repr([*job.batch.options.reforms])
        yield "their use of the load cache", repr(bool(job.load_cache))
        yield "the packages that the cases name", repr([*job.packages])
        search = asked.env.get("PYTHONPATH")
        is_relative = search and not all(map(os.path.isabs, search.split(os.pathsep)))
        if self._kept.used_the_working_folder or is_relative or job.checkout:
            yield "the working folder", asked.folder
        starts = (*_READ_UNSEEN, *(name[:-1] for name in read if name.endswith("*")))
        for name, value in asked.env.items():
            if name in read or name.startswith(starts):
                yield f"the variable {name}", value

    def _finish_loading(self, kept: Kept) -> None:
        seconds = (time.time_ns() - self._started) / 1e9
        self._sources = self._sources_read()
        self._kept, self.size = kept, _size_of([kept.pid])
        # There is no telling which version it has read of a file that changed meanwhile.
        self.look()
        if touched := self._changes & self._inputs:
            self._load(f"Loading the country again: {self._name(min(touched))} changed.")
        elif self._checkpoint and not kept.can_fork:
            # Such a keeper is given away with its whole tree, of which it must be the head.
            self.wants_a_checkpoint = False
            self.stop()
            self._load("Loading the country again: it cannot be forked.")
        else:
            self._changes |= self._code_behind()
            self._has_loaded = True
            self._say(f"Loaded the country in {seconds:.1f} s.")
            self.update()

    def _why_load_again(self) -> str | None:
        """Give the keeper any new code, or else return why it must load again."""
        if datetime.date.today() != self._day:
            return "the date changed"
        if self._changes and ANY_FILE in self._inputs:
            return f"loading starts a subprocess, which may read {self._name(min(self._changes))}"
        edited = []
        for use, path in sorted(self._changes):
            is_code = use is Use.READ and path in self._sources and os.path.isfile(path)
            if not is_code and (_may_be_read_unseen(use, path) or (use, path) in self._inputs):
                return f"{self._name((use, path))} changed"
            edited += [path] if is_code else []
        self.error = next(filter(None, map(self._syntax_error, edited)), "")
        if self.error:
            return None
        self._changes.clear()
        if not (edited and self.channel):
            return None
        versions = {path: self._versions(path) for path in edited}
        self._sources |= {path: new for path, (_, new) in versions.items()}
        self.channel.send(ReplaceCode(versions))
        answer = self.channel.receive()
        if why_not := answer.why_not if isinstance(answer, CodeReplaced) else "its process died":
            self.stop()
        return why_not

    def _versions(self, path: str) -> tuple[bytes, bytes]:
        return self._sources[path], content_of(path)

    def _syntax_error(self, path: str) -> str | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(content_of(path), path, "exec", dont_inherit=True)
        except SyntaxError as error:
            place = f"{self._name((Use.READ, path))}:{error.lineno}"
            return f"{type(error).__name__} at {place}: {error.msg}"
        return None

    def _name(self, changed: Input) -> str:
        return self.job.layout.name(Path(changed[1]))

    def _load(self, news: str) -> None:
        # The old process goes first, so that two never share the budget.
        self._hang_up()
        if not (self._checkpoint and self._can_resume(self._checkpoint)):
            self.stop()
        self._say(news)
        self.error, self._started = "", time.time_ns()
        self._changes, self._inputs = set(), set()
        if self._checkpoint:
            self._resume(self._checkpoint)
            return
        self._day = datetime.date.today()
        env: Mapping[str, str] = self._asked.env | {"PYTHONHASHSEED": str(self.job.setup.hash_seed)}
        ours, theirs = socket.socketpair()
        with self._log.open("wb") as log:
            self._tree = Tree.start_module("lowtide.tools.watch.keeper", env, log.fileno(), theirs)
        self.channel = Channel(ours)
        self.channel.send(self.job)

    def _fail(self, text: str, *, keeps_checkpoint: bool = False) -> None:
        # The cause may have been mended already.
        self.look()
        is_for_old_code = bool(self._code_behind())
        if keeps_checkpoint and self._checkpoint and not is_for_old_code:
            self._hang_up()
        else:
            self.stop()
        # With no error, the next update loads the country from its start.
        self.error = "" if is_for_old_code else text


def _may_be_read_unseen(use: Use, path: str) -> bool:
    # Code in C can open a file unseen, but it is not known to read Python or YAML.
    return use is Use.READ and not path.endswith(CODE_AND_YAML)


def _size_of(pids: list[int]) -> int:
    return sum(usage.resident for pid in pids if (usage := _METER.usage(pid)))
