"""The process that keeps a country loaded: `python -m lowtide.tools.watch.keeper DESCRIPTOR`.

It never runs a case. A borrower gets a fork of it or, where there is no fork, the process itself.
Where there is, the keeper is itself a fork of a *checkpoint*: a process that stopped just before
the first parameter file, so that an edit to a parameter repeats only the rest of the load.
"""

import functools
import importlib
import os
import select
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from lowtide.core.config.errors import InputError
from lowtide.core.engines import load_engine
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches, YieldingPatches
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.plan.files import INSTALL_FOLDERS, Use, changed
from lowtide.core.process import reaper
from lowtide.core.protocol import lending
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Refused
from lowtide.core.worker.country import Country
from lowtide.core.worker.forking import OpenFiles, fork, live_and_exit, split
from lowtide.core.worker.job_process import do_the_job, prepare_to_load
from lowtide.core.worker.live_code import LiveCode, MustLoadAgainError
from lowtide.core.worker.plugins import why_a_thread_forbids_forks
from lowtide.core.worker.serving import flush_output
from lowtide.tools.watch.messages import AtCheckpoint, CodeReplaced, Kept, ReplaceCode, Resume, Used
from lowtide.tools.watch.probe import Usage

_REAP_SECONDS = 1.0


class _Keeper:
    def __init__(self, channel: Channel, job: Job) -> None:
        self._channel, self._name_of = channel, job.layout.name
        prepare_to_load(job)
        given = dict(os.environ)
        self._usage = usage = Usage(job, self._tell_of_a_write)
        usage.tracer.once_is_enough_for = usage.is_own
        try:
            engine, self._store = load_engine(job.engine), Store(job.load_cache)
            with self._stopping_at_the_parameters(engine, OpenFiles(), job):
                self._country = country = Country(engine, job, self._store)
            country.settle_early()
        finally:
            saw_all = usage.tracer.renew()
            usage.stop()
            # Even after an error, since any of these files may be its cause.
            self._tell_of_the_inputs()
        self._code = (
            LiveCode(country.engine.accepts_formula, usage.take_functions()) if saw_all else None
        )
        self._set_by_loading = {name: os.getenv(name) for name in changed(given, os.environ)}
        country.open_files.look([channel.socket.fileno()])
        self._can_fork = job.setup.fork and not (
            country.open_files.why_fresh or why_a_thread_forbids_forks()
        )
        flush_output()
        variables, used_the_folder = list(usage.variables), usage.has_used_the_working_folder
        self._channel.send(Kept(os.getpid(), self._can_fork, variables, used_the_folder))

    def _stopping_at_the_parameters(self, engine: Engine, files: OpenFiles, job: Job) -> Patches:
        patches, load = YieldingPatches(), engine.system_type.load_parameters
        self._may_stop = job.setup.fork

        @functools.wraps(load)
        def load_parameters(*arguments: Any, **named: Any) -> Any:
            if self._may_stop and self._channel.is_ours:
                self._may_stop = False
                self._store.save()
                files.look(())
                if not (files.why_fresh or why_a_thread_forbids_forks()):
                    self._be_the_checkpoint(files)
            return load(*arguments, **named)

        return patches.set(engine.system_type, "load_parameters", load_parameters)

    def _be_the_checkpoint(self, files: OpenFiles) -> None:
        """Return in each fork that is asked for, or in this process if it is not to be kept."""
        channel, keeper = self._channel, 0
        self._tell_of_the_inputs()
        flush_output()
        channel.send(AtCheckpoint(os.getpid()))
        while isinstance(channel.receive(), Resume):
            if not channel.descriptors:
                return
            if keeper:
                os.kill(keeper, signal.SIGKILL)
                os.waitpid(keeper, 0)
            end = channel.descriptors.popleft()
            if not (keeper := split()):
                channel.become(end)
                files.reopen()
                importlib.invalidate_caches()
                return
            os.close(end)
        os._exit(0)

    def _tell_of_the_inputs(self) -> None:
        self._usage.note_modules()
        for folder in (each for each in sys.path if each.endswith(INSTALL_FOLDERS)):
            self._usage.opened(folder, Use.LISTED)
        self._channel.send(Used(self._usage.take_inputs()))

    def _tell_of_a_write(self, path: str) -> None:
        if self._channel.is_ours:
            self._channel.send(Used(written=[path]))

    def serve(self) -> None:
        channel, reapers = self._channel, set[int]()
        while not channel.closed:
            select.select([channel.socket], [], [], _REAP_SECONDS if reapers else None)
            reapers = {pid for pid in reapers if not os.waitpid(pid, os.WNOHANG)[0]}
            for message in channel.drain():
                if isinstance(message, ReplaceCode):
                    channel.send(CodeReplaced(self._replace(message.sources)))
                elif isinstance(message, lending.Borrow):
                    end, log = channel.descriptors.popleft(), channel.descriptors.popleft()
                    if not self._can_fork:
                        channel.send(lending.Lent(os.getppid()))
                        live_and_exit(functools.partial(self._work, message, end, log))
                    reapers.add(self._lend_a_fork(message, end, log))

    def _replace(self, sources: dict[str, tuple[bytes, bytes]]) -> str | None:
        if self._code is None:
            return "a profiler kept lowtide from seeing what ran while the country loaded"
        for name in (self._name_of(Path(file)) for file in sources):
            # Such a warning has a line number, which may no longer be true.
            if any(text.startswith(f"{name}:") for text in self._country.warnings):
                return f"{name} gave a warning while the country loaded"
        try:
            self._code.replace(sources)
        except MustLoadAgainError as error:
            return str(error)
        return None

    def _lend_a_fork(self, request: lending.Borrow, end: int, log: int) -> int:
        """Fork a reaper, which forks the worker, and hand the reaper's socket to the lender."""
        for_the_command, for_the_reaper = socket.socketpair()

        def work() -> None:
            for_the_reaper.close()
            self._country.open_files.reopen()
            self._work(request, end, log)

        def reap() -> None:
            self._channel.socket.close()
            for_the_command.close()
            reaper.adopt_orphans()
            worker = fork(work, handed_on=[end])
            reaper.supervise(for_the_reaper.fileno(), worker, reaper.listen_for_signals())

        with for_the_command, for_the_reaper:
            pid = fork(reap, handed_on=(end, log))
            self._channel.send(lending.Lent(pid, os.getpid()), for_the_command.fileno())
        return pid

    def _work(self, request: lending.Borrow, end: int, log: int) -> None:
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        os.close(log)
        os.environ.clear()
        wanted = {**request.env, **self._set_by_loading}
        os.environ.update({name: value for name, value in wanted.items() if value is not None})
        if request.folder:
            os.chdir(request.folder)
        self._country.open_files.overlook(end, 1)
        importlib.invalidate_caches()
        do_the_job(Channel(socket.socket(fileno=end)), self._country)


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
