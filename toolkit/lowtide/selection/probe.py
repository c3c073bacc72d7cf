"""Record what each case depends on, and take the snapshot of all that it could depend on."""

import ast
import base64
import os
import sys
import traceback
import warnings
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import pytest

from lowtide.core.engines.adapter import System
from lowtide.core.engines.loaded import LoadedCountry
from lowtide.core.engines.observer import Observer
from lowtide.core.engines.trees import replaced_histories
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.files import installed_package, written_at
from lowtide.core.protocol import messages
from lowtide.core.protocol.messages import Job
from lowtide.core.worker import internals
from lowtide.core.worker.probe import Probe, ProbeContext
from lowtide.core.worker.release import Release
from lowtide.selection import dependencies
from lowtide.selection.files import ProjectFiles
from lowtide.selection.messages import (
    DEPENDENCIES,
    DESCRIBES_THE_MODEL,
    INVENTORY,
    ONLY_THE_SNAPSHOT,
    SNAPSHOT,
    Dependencies,
    Inventory,
    Snapshot,
)
from lowtide.selection.record import pack
from lowtide.selection.recorder import Recorder
from lowtide.selection.snapshot import SnapshotMaker


class Recording(Probe):
    """A Python test's dependencies are sent under the name of its file."""

    def __init__(self, job: Job) -> None:
        self._layout = job.layout
        self._snapshot_file = Path(job.scratch, SNAPSHOT)
        inventory = messages.decode(Path(job.scratch, INVENTORY).read_bytes())
        assert isinstance(inventory, Inventory)
        self._known = inventory.files
        self._files = ProjectFiles(inventory.folder, inventory.packages, job.scratch)
        self._systems: weakref.WeakSet[System] = weakref.WeakSet()
        self._replaced: WeakKeyDictionary[System, list[Any]] = WeakKeyDictionary()
        self._sender = self._module_count = 0
        self._module_files: set[str] = set()
        self._has_run_python = False
        self._release: Release | None = None
        self._numbers: dict[str, int] = {}
        self._found: list[tuple[str, list[str], set[str]]] = []

    def starting(self, observer: Observer) -> None:
        self._observer = observer
        self._recorder = Recorder(self._files, self._known, observer, is_stale)

    @contextmanager
    def collecting(self, name: str) -> Iterator[None]:
        self._observer.start(is_case=False)
        # Before the fork, what an import leaves behind reaches the YAML cases of every worker.
        is_early = self._recorder.is_loading
        with self._watching_python(name, watches_state=is_early):
            yield
        self._has_run_python = not is_early
        if is_early:
            self._observer.stop()

    def loaded(self, context: ProbeContext) -> None:
        self._store, self._country = context.store, context.country
        context.session.config.pluginmanager.register(self)
        self.take_snapshot(context)
        # The system for the plain cases is about to be cloned, which may read parameters.
        context.country.use_shortcuts(on=True)
        self._observer.start(is_case=True)
        if context.release:
            self._release = context.release
            context.release.listeners.append(self)

    def take_snapshot(self, context: ProbeContext) -> None:
        self._recorder.store = context.country.store
        # Before the fork, which would otherwise get its own copy of each page that this touches.
        self._recorder.find_functions()
        if not self._snapshot_file.exists():
            self._write_snapshot(context)
        self._recorder.finish_loading()

    def stand_down(self) -> None:
        self._recorder.stop()
        if self._release:
            self._release.listeners.remove(self)

    def prepared(self) -> None:
        self._observer.stop()
        self.seen()

    def watching(self, case: str, item: pytest.Item) -> AbstractContextManager[None]:
        if self._observer.engine.is_case(item):
            # What a Python test left in this process was not watched, and this case may use it.
            found = {dependencies.ANY_CHANGE} if self._has_run_python else set()
            return self._watching(case, found, watches_state=True)
        self._has_run_python = True
        is_in_a_case_file = item.path.suffix in YAML_SUFFIXES
        name = case if is_in_a_case_file else self._layout.name(item.path)
        return self._watching_python(name, watches_state=False)

    def _watching_python(self, name: str, *, watches_state: bool) -> AbstractContextManager[None]:
        """Watch a test that runs after any change. Its reads only show what is tested."""
        found = set() if watches_state else {dependencies.ANY_CHANGE}
        return self._watching(name, found, watches_state=watches_state)

    def _watching(
        self, reader: str, found: set[str], *, watches_state: bool
    ) -> AbstractContextManager[None]:
        self._found.append((reader, [], found))
        return self._recorder.watching(reader, found, watches_state=watches_state)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any) -> None:
        engine, copies = self._observer.engine, self._country.copies
        system = item.tax_benefit_system if engine.is_case(item) else None
        if system is None or engine.names_no_reform(item):
            return
        if system not in self._replaced:
            is_untouched = copies.trees.is_lazy if copies else lambda node: False
            found = replaced_histories(system.parameters, self._country.tree, is_untouched)
            self._replaced[system] = self._observer.reads.ignoring(list)(found)
        self._recorder.note_replaced(self._replaced[system])

    def system_acquired(self, system: System, key: str) -> None:
        self._recorder.system_acquired(system, key, is_new=system not in self._systems)
        self._systems.add(system)

    def system_released(self, system: System) -> None:
        self._recorder.system_released(system)

    def seen(self) -> None:
        found, self._found = self._found, []
        found += [("", keys, names) for keys, names in self._recorder.links]
        self._recorder.links.clear()
        if between := self._recorder.take_between_cases().union(self._new_modules()):
            found.append(("", [dependencies.EVERY_CASE], between))
        for each in found:
            self._store(DEPENDENCIES, self._numbered(*each))

    def _new_modules(self) -> Iterator[str]:
        """Yield a dependency for each newly imported module that no other digest covers."""
        if len(sys.modules) == self._module_count:
            return
        self._module_count = len(sys.modules)
        modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
        paths = {vars(module).get("__file__") or "" for module in modules} - self._module_files
        self._module_files |= paths
        for path in paths:
            if (name := self._files.name(path)) is not None:
                if name not in self._known:
                    yield from (
                        dependencies.OTHER_MODULE + each for each in self._files.names(path)
                    )
            elif path.endswith(".py"):
                package = installed_package(Path(path))
                # Installers write private modules that hold this machine's paths.
                if package and not package.name.startswith("_"):
                    yield dependencies.OTHER_MODULE + os.path.relpath(path, package.parent)

    def _numbered(self, case: str, links: list[str], names: set[str]) -> Dependencies:
        if self._sender != os.getpid():
            self._sender, self._numbers = os.getpid(), {}
        numbers, known = self._numbers, len(self._numbers)
        new = sorted(names.difference(numbers))
        numbers |= {name: number for number, name in enumerate(new, known)}
        packed = base64.b64encode(pack([numbers[name] for name in names])).decode()
        return Dependencies(case, links, known, new, packed)

    def _write_snapshot(self, context: ProbeContext) -> None:
        country, plugins = context.country, context.session.config.pluginmanager.get_plugins()
        try:
            table_type = self._observer.reads.table_type
            loaded = LoadedCountry(
                context.engine, country.baseline, country.tree, country.exposed, table_type
            )
            describes = DESCRIBES_THE_MODEL in context.job.setup.probe_options
            maker = SnapshotMaker(
                loaded, self._recorder, self._files, self._known, describes=describes
            )
            content = messages.encode(maker.take(plugins))
        except Exception as error:
            traceback.print_exc()
            content = messages.encode(Snapshot(error=repr(error)))
        partial = self._snapshot_file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(content)
        partial.replace(self._snapshot_file)


class SnapshotOnly(Probe):
    """Watches the country load and takes its snapshot, and then lets the cases run unwatched."""

    def __init__(self, job: Job) -> None:
        self._recording = Recording(job)

    def starting(self, observer: Observer) -> None:
        self._recording.starting(observer)

    def loaded(self, context: ProbeContext) -> None:
        self._recording.take_snapshot(context)
        self._recording.stand_down()


def create(job: Job) -> Probe:
    return SnapshotOnly(job) if ONLY_THE_SNAPSHOT in job.setup.probe_options else Recording(job)


def is_stale(frame: FrameType) -> bool:
    """Check the top level of a module that is about to run against its file.

    Python takes a `.pyc` for current if the source has the same size and was saved in the same
    second.
    """
    code, cached = frame.f_code, frame.f_globals.get("__cached__")
    is_rewritten = "@pytest_ar" in code.co_names
    # Bytecode that was written after the source last changed is current.
    is_suspect = cached and 0 < written_at(cached) <= written_at(code.co_filename)
    if not (is_suspect or is_rewritten):
        return False
    source = Path(code.co_filename).read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            if is_rewritten:
                internals.rewrite_asserts(tree, source, code.co_filename)
            return compile(tree, code.co_filename, "exec", dont_inherit=True) != code
    except SyntaxError:
        return True
