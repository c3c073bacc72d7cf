"""The process that keeps a country loaded: `python -m lowtide.tools.watch.keeper DESCRIPTOR`.

It never runs a case. A borrower gets a fork of it or, where there is no fork, the process itself.
"""

import contextlib
import functools
import importlib
import os
import random
import select
import socket
import sys
import traceback
import warnings
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from lowtide.core.config.errors import InputError
from lowtide.core.engines import load_engine
from lowtide.core.process import reaper
from lowtide.core.protocol import lending
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Refused
from lowtide.core.worker.causes import is_the_projects
from lowtide.core.worker.job_process import do_the_job, prepare_to_load
from lowtide.core.worker.plugins import why_a_thread_forbids_forks
from lowtide.core.worker.preloaded import Preloaded
from lowtide.core.worker.serving import flush_output
from lowtide.core.worker.tracing import start_tracing
from lowtide.tools.watch.live_code import LiveCode, MustLoadAgainError

_REAP_SECONDS = 1.0


class _LoadingWatch:
    """Notes the files that loading uses, and the project's functions that it runs."""

    def __init__(self, job: Job) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.listed: set[str] = set()
        self.ran: set[tuple[str, str]] = set()
        self._is_ours = functools.cache(lambda file: is_the_projects(Path(file), job))
        self._is_on = True
        sys.addaudithook(self._audited)
        self._tracer = start_tracing(self._started)

    def stop(self) -> bool:
        """Stop watching, and return whether every function that ran was seen."""
        self._is_on, saw_all = False, self._tracer.renew()
        self._tracer.pause()
        files = (
            getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())
        )
        self.read.update(file for file in files if isinstance(file, str))
        # Installing a package changes the folder that it goes into.
        self.listed.update(map(os.path.abspath, sys.path))
        return saw_all

    def _audited(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on or event not in ("open", "os.listdir", "os.scandir"):
            return
        if not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))
            if event != "open":
                self.listed.add(path)
            else:
                (self.written if arguments[2] & os.O_ACCMODE else self.read).add(path)

    def _started(self, code: CodeType) -> bool:
        self.ran.add((code.co_filename, code.co_qualname))
        return self._is_ours(code.co_filename)


class _Keeper:
    def __init__(self, channel: Channel, job: Job) -> None:
        self._channel = channel
        prepare_to_load(job)
        engine, watch = load_engine(job.engine), _LoadingWatch(job)
        self._preloaded = preloaded = Preloaded(engine, job)
        saw_all = watch.stop()
        self._code = LiveCode(engine, watch.ran) if saw_all else None
        self._name_of = job.layout.name
        self._random_state = random.getstate()
        preloaded.open_files.look(())
        self._can_fork = job.setup.fork and not (
            preloaded.open_files.why_fresh or why_a_thread_forbids_forks()
        )
        read, written, listed = map(sorted, (watch.read, watch.written, watch.listed))
        flush_output()
        channel.send(lending.Kept(os.getpid(), read, written, listed, self._can_fork))

    def serve(self) -> None:
        channel, reapers = self._channel, set[int]()
        while not channel.closed:
            select.select([channel.socket], [], [], _REAP_SECONDS if reapers else None)
            reapers = {pid for pid in reapers if not os.waitpid(pid, os.WNOHANG)[0]}
            for message in channel.drain():
                if isinstance(message, lending.ReplaceCode):
                    channel.send(lending.CodeReplaced(self._replace(message.sources)))
                elif isinstance(message, lending.Borrow):
                    end, log = channel.descriptors.popleft(), channel.descriptors.popleft()
                    if not self._can_fork:
                        self._work(message, end, log)
                    reapers.add(self._lend_a_fork(message, end, log))

    def _replace(self, sources: dict[str, tuple[bytes, bytes]]) -> str:
        if self._code is None:
            return "a profiler kept lowtide from seeing what ran while the country loaded"
        for name in (self._name_of(Path(file)) for file in sources):
            # Such a warning has a line number, which may no longer be true.
            if any(text.startswith(f"{name}:") for text in self._preloaded.country.warnings):
                return f"{name} gave a warning while the country loaded"
        try:
            self._code.replace(sources)
        except MustLoadAgainError as error:
            return str(error)
        return ""

    def _lend_a_fork(self, request: lending.Borrow, end: int, log: int) -> int:
        """Fork a reaper, which forks the worker, and hand the reaper's socket to the lender."""
        for_the_command, for_the_reaper = socket.socketpair()
        with for_the_command, for_the_reaper, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if pid := os.fork():
                self._channel.send(lending.Lent(pid, os.getpid()), for_the_command.fileno())
                os.close(end)
                os.close(log)
                return pid
            self._channel.socket.close()
            for_the_command.close()
            os.setsid()
            reaper.adopt_orphans()
            if worker := os.fork():
                os.close(end)
                with contextlib.suppress(BaseException):
                    reaper.supervise(for_the_reaper.fileno(), worker, reaper.listen_for_signals())
                os._exit(0)
        os.setpgid(0, 0)
        self._preloaded.open_files.reopen()
        # Python seeds `random` afresh in a fork, which would undo a seed that was set on import.
        random.setstate(self._random_state)
        return self._work(request, end, log)

    def _work(self, request: lending.Borrow, end: int, log: int) -> NoReturn:
        status = 1
        try:
            for descriptor in (1, 2):
                os.dup2(log, descriptor)
            os.close(log)
            for name in filter(lending.is_of_the_terminal, list(os.environ)):
                del os.environ[name]
            os.environ.update(request.terminal)
            self._preloaded.open_files.overlook(end, 1)
            importlib.invalidate_caches()
            do_the_job(Channel(socket.socket(fileno=end)), self._preloaded)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)


def main(descriptor: str) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    if isinstance(job := channel.receive(), Job):
        try:
            keeper = _Keeper(channel, job)
        except InputError as error:
            channel.send(Refused(str(error)))
        else:
            keeper.serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
