"""Record what each case depends on, and take the snapshot of all that it could depend on."""

import base64
import os
import sys
import traceback
import warnings
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pytest

from lowtide.engines.adapter import System
from lowtide.engines.loaded import LoadedCountry
from lowtide.engines.observer import Observer
from lowtide.plan.batch import YAML_SUFFIXES
from lowtide.protocol import messages
from lowtide.protocol.messages import Inventory, Job, Snapshot
from lowtide.results.events import Dependencies
from lowtide.selection import dependencies
from lowtide.selection.files import ProjectFiles
from lowtide.selection.record import pack
from lowtide.selection.recorder import Recorder
from lowtide.selection.snapshot import SnapshotMaker
from lowtide.worker.probes import Probe, ProbeContext


class Recording(Probe):
    """A Python test's dependencies are sent under the name of its file."""

    def __init__(self, job: Job) -> None:
        self._layout = job.layout
        self._snapshot_file = Path(job.scratch, messages.SNAPSHOT)
        inventory = messages.decode(Path(job.scratch, messages.INVENTORY).read_bytes())
        assert isinstance(inventory, Inventory)
        self._known = inventory.files
        self._files = ProjectFiles(inventory.folder, inventory.packages, job.scratch)
        self._systems: weakref.WeakSet[System] = weakref.WeakSet()
        self._fork = self._sender = 0
        self._numbers: dict[str, int] = {}
        self._found: list[tuple[str, list[str], set[str]]] = []

    def starting(self, observer: Observer) -> None:
        self._observer = observer
        self._recorder = Recorder(self._files, self._known, observer)

    @contextmanager
    def collecting(self, name: str) -> Iterator[None]:
        self._observer.start(is_case=False)
        with self._watching(name):
            yield
        if self._recorder.is_loading:
            self._observer.stop()

    def loaded(self, context: ProbeContext) -> None:
        self._log = context.log
        # Before the fork, which would otherwise get its own copy of each page that this touches.
        self._recorder.find_functions()
        if not self._snapshot_file.exists():
            self._take_snapshot(context)
        self._recorder.finish_loading()
        context.session.config.pluginmanager.register(self)
        if context.release:
            context.release.listeners.append(self)

    def prepared(self) -> None:
        if self._fork:
            os.waitpid(self._fork, 0)
        # Since `loaded` the baseline has only been cloned, and a copy reads nothing.
        self._recorder.forget_reads()
        self.seen()

    def watching(self, case: str, item: pytest.Item) -> AbstractContextManager[None]:
        if item.path.suffix in YAML_SUFFIXES:
            return self._watching(case)
        return self._watching_a_python_test(self._layout.name(item.path))

    @contextmanager
    def _watching_a_python_test(self, file: str) -> Iterator[None]:
        first = len(links := self._recorder.links)
        with self._watching(file):
            yield
        links[first:] = [
            (list(map(dependencies.left_by_a_python_test, keys)), names)
            for keys, names in links[first:]
        ]

    @contextmanager
    def _watching(self, reader: str) -> Iterator[None]:
        self._found.append((reader, [], found := set[str]()))
        with self._recorder.watching(reader, found):
            yield

    def system_acquired(self, system: System, key: str) -> None:
        self._recorder.system_acquired(system, key, is_new=system not in self._systems)
        self._systems.add(system)

    def system_released(self, system: System) -> None:
        self._recorder.system_released(system)

    def seen(self) -> None:
        found, self._found = self._found, []
        found += [("", keys, names) for keys, names in self._recorder.links]
        self._recorder.links.clear()
        if between := self._recorder.take_between_cases():
            found.append(("", [dependencies.EVERY_CASE], between))
        for each in found:
            self._log(self._event(*each))

    def _event(self, case: str, links: list[str], names: set[str]) -> Dependencies:
        if self._sender != os.getpid():
            self._sender, self._numbers = os.getpid(), {}
        numbers, known = self._numbers, len(self._numbers)
        new = sorted(names.difference(numbers))
        numbers |= {name: number for number, name in enumerate(new, known)}
        packed = base64.b64encode(pack([numbers[name] for name in names])).decode()
        return Dependencies(0, case, links, known, new, packed)

    def _take_snapshot(self, context: ProbeContext) -> None:
        """In a fork where that is safe, so that it overlaps with building the first system."""
        if sys.platform != "linux":
            self._write_snapshot(context)
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._fork = os.fork()
            if self._fork:
                return
            try:
                self._write_snapshot(context)
            finally:
                os._exit(0)

    def _write_snapshot(self, context: ProbeContext) -> None:
        country, plugins = context.country, context.session.config.pluginmanager.get_plugins()
        try:
            table_type = self._observer.reads.table_type
            loaded = LoadedCountry(
                context.engine, country.baseline, country.tree, country.exposed, table_type
            )
            snapshot = SnapshotMaker(loaded, self._recorder, self._files, self._known).take(plugins)
        except Exception as error:
            traceback.print_exc()
            snapshot = Snapshot(error=repr(error))
        partial = self._snapshot_file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(messages.encode(snapshot))
        partial.replace(self._snapshot_file)


create = Recording
