"""Name the case that changes a parameter or a variable of a system which later cases share."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import pytest

from lowtide.engines.adapter import System
from lowtide.engines.edits import EditWatch
from lowtide.protocol.messages import ChangedShared, Job, Message
from lowtide.worker.probes import Probe, Scene

_MOST_NAMES = 20


class SharedEdits(Probe):
    """On for YAML cases only. What a reform does as its system is built is no edit."""

    def __init__(self, job: Job) -> None:
        self._patched: ExitStack | None = None
        self._found: list[str] = []
        self._only_aliases = True

    def loaded(self, scene: Scene) -> Iterable[Message]:
        self._engine = scene.engine
        self._watch = EditWatch(scene.engine, scene.country.tree)
        if scene.release:
            scene.release.borrowers.append(self)
        return ()

    def watching(self, case: str, item: pytest.Item) -> AbstractContextManager[object]:
        if not self._engine.is_case(item):
            self.close()
        elif not self._patched:
            self._patched = ExitStack()
            self._patched.enter_context(self._watch.on())
        return nullcontext()

    def lent(self, system: System, key: str) -> None:
        self._watch.begin(system)

    def returned(self, system: System) -> None:
        self._found += (found := self._watch.end(system))
        self._only_aliases &= self._watch.aliases.issuperset(found)

    def seen(self) -> Iterable[Message]:
        found, self._found = self._found, []
        only_aliases, self._only_aliases = self._only_aliases, True
        return [ChangedShared(found[:_MOST_NAMES], only_aliases)] if found else ()

    def close(self) -> None:
        if self._patched:
            self._patched.close()
            self._patched = None


create = SharedEdits
