"""Name the case that changes a parameter or a variable of a system which later cases share."""

from collections.abc import Iterable

from lowtide.engines.adapter import System
from lowtide.engines.edits import EditWatch
from lowtide.protocol.messages import MOST_CHANGED_SHARED, ChangedShared, Job, Message
from lowtide.worker.probes import Probe, Scene


class SharedEdits(Probe):
    """On for YAML cases only. What a reform does as its system is built is no edit."""

    def __init__(self, job: Job) -> None:
        self._found: list[str] = []
        self._only_aliases = True

    def loaded(self, scene: Scene) -> Iterable[Message]:
        self._watch = EditWatch(scene.engine, scene.country.tree)
        scene.observer.subscribe(self._watch)
        if scene.release:
            scene.release.borrowers.append(self)
        return ()

    def lent(self, system: System, key: str) -> None:
        self._watch.begin(system)

    def returned(self, system: System) -> None:
        self._found += (found := self._watch.end(system))
        self._only_aliases &= self._watch.aliases.issuperset(found)

    def seen(self) -> Iterable[Message]:
        found, self._found = self._found, []
        only_aliases, self._only_aliases = self._only_aliases, True
        return [ChangedShared(found[:MOST_CHANGED_SHARED], only_aliases)] if found else ()


create = SharedEdits
