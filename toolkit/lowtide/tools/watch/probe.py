"""Note what a load or a case uses, so that the watch knows which changes concern it."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType

import pytest

from lowtide.core.plan.files import SYSTEM_FOLDERS, Use, is_the_projects, normal
from lowtide.core.protocol.messages import Job
from lowtide.core.worker.inputs import STARTS_A_SUBPROCESS, InputListener, watch_inputs
from lowtide.core.worker.probe import Probe, ProbeContext
from lowtide.core.worker.tracing import start_tracing
from lowtide.tools.watch.messages import ANY_FILE, Input, Seen, Sighting
from lowtide.tools.watch.watched_files import glance


class Usage(InputListener):
    """Gathers the inputs of this process, and the project's functions that it runs."""

    hears_libraries = True

    def __init__(self, job: Job, on_write: Callable[[str], None]) -> None:
        """Start to gather. `on_write` hears of each file just before it changes."""
        self.variables: set[str] = set()
        self.has_used_the_working_folder = False
        self._on_write = on_write
        self._inputs: set[Input] = set()
        self._untaken: list[Sighting] = []
        self._own_making = {job.scratch, *SYSTEM_FOLDERS}
        self._functions: set[tuple[str, str]] = set()
        self.is_own = functools.cache(lambda file: is_the_projects(file, job.packages))
        self._watcher = watch_inputs(self, job.engine, self.is_own)
        self.tracer = start_tracing(self._started)

    def stop(self) -> None:
        self.tracer.pause()
        self._watcher.listener = None

    def take_inputs(self) -> list[Sighting]:
        new, self._untaken = self._untaken, []
        return new

    def take_functions(self) -> set[str]:
        """Return the outermost functions that have run, as FILE:NAME."""
        ran, self._functions = self._functions, set()
        return {f"{normal(file)}:{name.partition('.<locals>')[0]}" for file, name in ran}

    def note_modules(self) -> None:
        """Note the files of all modules, since pytest and C code open some of them unseen."""
        for module in list(sys.modules.values()):
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
                self.opened(normal(file), Use.READ)

    def opened(self, path: str, use: Use, *, by_the_loader: bool = False) -> None:
        if (use, path) not in self._inputs and not self._is_own_making(path):
            self._inputs.add((use, path))
            self._untaken.append(((use, path), glance(use, path)))

    def escaped(self, how: str, *, by_the_project: bool) -> None:
        if by_the_project and how == STARTS_A_SUBPROCESS:
            self.opened(ANY_FILE[1], Use.READ)
            self.read_variable("*")
            self.used_the_working_folder()

    def read_variable(self, name: str) -> None:
        self.variables.add(name)

    def used_the_working_folder(self) -> None:
        self.has_used_the_working_folder = True

    def wrote(self, path: str, *, from_scratch: bool) -> None:
        if not self._is_own_making(path):
            self._own_making.update([path] if from_scratch else ())
            self._on_write(path)

    def made_folder(self, path: str) -> None:
        self._own_making.add(path)

    def _is_own_making(self, path: str) -> bool:
        while path and path not in self._own_making:
            path = path.rpartition("/")[0]
        return bool(path)

    def _started(self, code: CodeType) -> bool:
        if not self.is_own(code.co_filename):
            return self._watcher.code_started(sys._getframe(2))
        self._functions.add((code.co_filename, code.co_qualname))
        return True


class Watched(Probe):
    def __init__(self, job: Job) -> None:
        self._context: ProbeContext | None = None
        self._written: list[str] = []
        self._usage = Usage(job, self._wrote)

    def loaded(self, context: ProbeContext) -> None:
        self._context = context
        self.finish()

    @contextlib.contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        self._usage.take_functions()
        yield
        self._usage.tracer.renew()
        self._tell(case, list(self._usage.take_functions()))

    def finish(self) -> None:
        self._usage.note_modules()
        self._tell("", [])

    def _wrote(self, path: str) -> None:
        self._written.append(path)
        # A thread, or a process that a test has forked, must not use the worker's channel.
        if self._context and self._context.runner.channel.is_ours:
            self._tell("", [])

    def _tell(self, case: str, functions: list[str]) -> None:
        assert self._context
        written, self._written = self._written, []
        self._context.log(Seen(case, functions, self._usage.take_inputs(), written))


create = Watched
