"""Name the case that changes a parameter or a variable of a system which later cases share."""

from lowtide.engines.adapter import System
from lowtide.engines.edits import EditWatch
from lowtide.protocol.messages import MOST_CHANGED_SHARED, ChangedShared, Job
from lowtide.worker.probes import Probe, ProbeContext


class SharedEdits(Probe):
    """On for YAML cases only. What a reform does as its system is built is no edit."""

    def __init__(self, job: Job) -> None:
        self._found: list[str] = []
        self._only_aliases = True

    def loaded(self, context: ProbeContext) -> None:
        self._runner = context.runner
        self._watch = EditWatch(context.engine, context.country.tree)
        context.observer.subscribe(self._watch)
        if context.release:
            context.release.listeners.append(self)

    def system_acquired(self, system: System, key: str) -> None:
        self._watch.begin(system)

    def system_released(self, system: System) -> None:
        self._found += (found := self._watch.end(system))
        self._only_aliases &= self._watch.aliases.issuperset(found)

    def seen(self) -> None:
        found, self._found = self._found, []
        only_aliases, self._only_aliases = self._only_aliases, True
        if found:
            self._runner.channel.send(ChangedShared(found[:MOST_CHANGED_SHARED], only_aliases))


create = SharedEdits
