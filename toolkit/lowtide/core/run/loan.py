"""Borrow a loaded country, if a lender here or above has the very one that a run would load."""

import contextlib
import select
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import psutil

from lowtide.core.config.scratch import holding
from lowtide.core.process.process_tree import Tree
from lowtide.core.protocol import lending
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Message
from lowtide.core.results.events import Note
from lowtide.core.run.spec import RunSpec, environment_for, job_for

# A lender that is silent for this long has been stopped, as by Ctrl-Z.
_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.05


class Loan:
    """Borrows a loaded country for one run. It costs next to nothing if nobody is lending."""

    def __init__(self) -> None:
        self._channel: Channel | None = None
        self.hash_seed: int | None = None
        """The seed that the country was loaded with, once the loan has been granted."""
        self._why_not = ""
        """Why a lender that is there did not help."""

    def ask(self, spec: RunSpec, is_interrupted: Callable[[], bool]) -> None:
        """Ask for the country as the files are now, and wait while the lender loads it."""
        if not _may_borrow(spec) or not (channel := _connect()):
            return
        files = [] if spec.checkout else list(map(str, spec.plan.files.values()))
        request = lending.Ask.of(job_for(spec, ""), environment_for(spec), files)
        match _exchange(channel, request, is_interrupted=is_interrupted):
            case lending.Granted(hash_seed=seed):
                self._channel, self.hash_seed = channel, seed
                return
            case lending.Declined(reason=reason):
                self._why_not = reason
            case _:
                self._why_not = "it does not answer"
        channel.close()

    def note(self) -> Note | None:
        if self.hash_seed is not None:
            return Note("used the country that `lowtide watch` keeps loaded.", is_detail=True)
        text = f"did not use the country of `lowtide watch`: {self._why_not}."
        return Note(text, urgent=True) if self._why_not else None

    def borrow(self, env: Mapping[str, str], end: int, log: int) -> Tree | None:
        """Return a worker that has this socket and log, or None if one must be started."""
        if self._channel is None:
            return None
        answer = _exchange(self._channel, lending.Borrow(dict(env)), end, log)
        if isinstance(answer, lending.Lent):
            to_reaper = socket.socket(fileno=self._channel.descriptors.popleft())
            self._channel.send(lending.Received())
            with contextlib.suppress(psutil.Error):
                return Tree(to_reaper, psutil.Process(answer.reaper), answer.keeper)
            to_reaper.close()
        self.close()
        return None

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None


def kept_folder(commit: str, resources: ExitStack) -> Path | None:
    """Return a folder in which a checkout of the commit can stay loaded, if a lender offers one."""
    if not (channel := _connect()):
        return None
    resources.callback(channel.close)
    answer = _exchange(channel, lending.AskForFolder(commit))
    if not isinstance(answer, lending.Granted):
        return None
    # The lender may quit before this command has finished.
    resources.enter_context(holding(Path(answer.folder).parent))
    return Path(answer.folder)


def _may_borrow(spec: RunSpec) -> bool:
    """Check that the run loads the ordinary way, and does not need to watch the loading."""
    setup = spec.setup
    is_unusual = setup.exact or setup.pdb or spec.plan.batch.options.verbose
    watches_loading = setup.records or setup.coverage is not None
    # A resumed run must keep the hash seed that it began with.
    return setup.may_borrow and not (is_unusual or watches_loading or spec.resumed)


def _connect() -> Channel | None:
    if (sockets := lending.socket_folder()) is None:
        return None
    for name in map(lending.socket_name, (Path.cwd(), *Path.cwd().parents)):
        end = socket.socket(socket.AF_UNIX)
        end.settimeout(_PATIENCE_SECONDS)
        # A lender that was killed leaves its socket behind.
        with contextlib.suppress(OSError), contextlib.chdir(sockets):
            end.connect(name)
            return Channel(end)
        end.close()
    return None


def _exchange(
    channel: Channel,
    request: Message,
    *descriptors: int,
    is_interrupted: Callable[[], bool] = lambda: False,
) -> Message | None:
    """Send a request and return its answer, or None if the lender has gone or stays silent."""
    try:
        channel.send(request, *descriptors)
    except TimeoutError:
        return None
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline and not (channel.closed or is_interrupted()):
        if select.select([channel.socket], [], [], _POLL_SECONDS)[0]:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            channel.socket.settimeout(None)
            answers = [x for x in channel.drain() if not isinstance(x, lending.StillLoading)]
            if answers:
                return answers[0]
    return None
