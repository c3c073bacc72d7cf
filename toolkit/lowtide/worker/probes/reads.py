"""Record what each case depends on, and fingerprint all that a case could depend on."""

import base64
import os
import sys
import traceback
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from lowtide.engines.adapter import System
from lowtide.engines.reads.fingerprints import Fingerprinter
from lowtide.engines.reads.helpers import HelperWatch
from lowtide.engines.reads.watch import Read, ReadWatch, thing_of
from lowtide.plan import things
from lowtide.plan.keys import names_in_key
from lowtide.protocol import messages
from lowtide.protocol.messages import Fingerprints, Job, Message, Reads, Survey, Watchlist
from lowtide.worker.probes import Probe, Scene


class Recording(Probe):
    """A case's reads include, through a cache, those of every build of its system."""

    def __init__(self, job: Job) -> None:
        self._survey = Path(job.scratch, messages.SURVEY)
        self._taken = Path(job.scratch, messages.FINGERPRINTS)
        self._watchlist = Path(job.scratch, messages.WATCHLIST)
        self._fork = 0
        self._patched: ExitStack | None = None
        self._numbers: dict[Read, int] = {}
        self._sent: dict[str, int] = {}
        self._found: list[Message] = []

    def loaded(self, scene: Scene) -> Iterable[Message]:
        self._scene = scene
        if not self._taken.exists():
            self._fingerprint()
        if scene.release:
            scene.release.borrowers.append(self)
        return ()

    def prepared(self) -> None:
        if self._fork:
            os.waitpid(self._fork, 0)
        found = messages.decode(self._watchlist.read_bytes()) if self._taken.exists() else None
        listed, scene = found if isinstance(found, Watchlist) else Watchlist(), self._scene
        self._caches, copies = listed.caches, scene.country.copies
        helpers = HelperWatch(scene.country.baseline, listed.routes)
        trees = copies.trees if copies else None
        self._watch = ReadWatch(scene.engine, trees, self._caches, helpers, listed.snapshots)

    @contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        if not self._scene.engine.is_case(item):
            self.close()
            yield
            return
        if not self._patched:
            self._patched = ExitStack()
            self._patched.enter_context(self._watch.on(self._scene.country.baseline))
        watch, self._uses = self._watch, list[str]()
        watch.begin()
        yield
        # A reform's own formulas are not known by name, so all of the case counts as theirs.
        watch.remember(
            [name for thing in self._uses for name in self._caches.get(thing, ())], set(watch.reads)
        )
        for name, reads in watch.cached.items():
            if len(reads) > self._sent.get(name, 0):
                self._sent[name] = len(reads)
                self._found.append(self._packed(things.CACHE + name, reads))
        self._found.append(self._packed(case, watch.take()))

    def lent(self, system: System, key: str) -> None:
        watch = self._watch
        if key:
            watch.remember([f"of the system {key}"], set(watch.reads))
        reforms, extensions = names_in_key(key)
        self._uses = [
            *(things.REFORM + n for n in reforms),
            *(things.EXTENSION + n for n in extensions),
        ]
        watch.reads.update((thing, "") for thing in self._uses)

    def returned(self, system: System) -> None:
        pass

    def seen(self) -> Iterable[Message]:
        found, self._found = self._found, []
        return found

    def close(self) -> None:
        if self._patched:
            self._patched.close()
            self._patched = None

    def _packed(self, reader: str, reads: set[Read]) -> Reads:
        numbers, new = self._numbers, [read for read in reads if read not in self._numbers]
        numbers |= {read: number for number, read in enumerate(new, len(numbers))}
        bits = bytearray(len(numbers) // 8 + 1)
        for number in map(numbers.__getitem__, reads):
            bits[number >> 3] |= 128 >> (number & 7)
        return Reads(
            reader, list(map(thing_of, new)), base64.b64encode(zlib.compress(bits, 1)).decode()
        )

    def _fingerprint(self) -> None:
        """In a fork where that is safe, because the engine imports a reform only for its cases."""
        if sys.platform != "linux":
            self._write_fingerprints()
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._fork = os.fork()
            if self._fork:
                return
            try:
                self._write_fingerprints()
            finally:
                os._exit(0)

    def _write_fingerprints(self) -> None:
        scene, survey = self._scene, messages.decode(self._survey.read_bytes())
        assert isinstance(survey, Survey)
        try:
            fingerprinter = Fingerprinter(
                scene.engine, scene.country.baseline, scene.country.tree, survey
            )
            plugins = (
                plugin
                for _, plugin in scene.session.config.pluginmanager.list_name_plugin()
                if plugin
            )
            taken, listed = fingerprinter.take(plugins)
        except Exception as error:
            traceback.print_exc()
            taken, listed = Fingerprints({}, repr(error)), Watchlist()
        # In this order, because a worker that finds the fingerprints takes the other for granted.
        for file, message in ((self._watchlist, listed), (self._taken, taken)):
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_bytes(messages.encode(message))
            partial.replace(file)


create = Recording
