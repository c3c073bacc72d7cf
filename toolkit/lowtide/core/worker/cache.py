"""The bounded cache of systems."""

import sys
import weakref
from contextlib import nullcontext
from dataclasses import dataclass

from lowtide.core.config.quantities import CacheSize
from lowtide.core.engines.adapter import Engine, System, SystemRequest, Watcher
from lowtide.core.plan.lru import Lru
from lowtide.core.plan.planner import collector_off
from lowtide.core.worker.heap import Heap, young_collections_only


@dataclass(frozen=True)
class _Built:
    system: System
    baseline: System
    added_modules: bool


class SystemCache:
    """Keeps the reform-free system for good, and reform systems in an LRU."""

    def __init__(
        self, engine: Engine, size: CacheSize, heap: Heap, watch: Watcher | None = None
    ) -> None:
        self._engine = engine
        self._heap = heap
        self.watch: Watcher = watch or (lambda kind: nullcontext())
        self._plain: dict[int, _Built] = {}
        self.reforms: Lru[_Built] = Lru(size, self._discard)
        self.survivors = 0
        """Evicted systems that something else kept alive."""

    def get(self, request: SystemRequest) -> System:
        # Each entry holds its baseline, so the id cannot pass to another object.
        owner = id(request.baseline)
        if request.key:
            built = self.reforms.get((owner, request.key), lambda: self._build(request, "reform"))
        elif owner in self._plain:
            built = self._plain[owner]
        else:
            built = self._plain[owner] = self._build(request, "plain")
        self._engine.refresh(built.system, built.baseline)
        return built.system

    def systems(self) -> list[System]:
        """Return every system that the cache keeps alive."""
        return [
            layer
            for built in (*self._plain.values(), *self.reforms.values())
            for layer in self._engine.layers(built.system, built.baseline)
        ]

    def take_over(self, other: "SystemCache") -> None:
        """Take the reform-free system that another cache has built."""
        self._plain, other._plain = other._plain, {}

    def clear(self) -> None:
        for built in (*self._plain.values(), *self.reforms.values()):
            self._engine.unpin(built.baseline)
        self._plain.clear()
        self.reforms.shrink_to(0)

    def _build(self, request: SystemRequest, kind: str) -> _Built:
        modules = len(sys.modules)
        collecting = collector_off if self._engine.pauses_collector else young_collections_only
        with self.watch(kind), collecting():
            system = request.build()
        return _Built(system, request.baseline, len(sys.modules) != modules)

    def _discard(self, holder: list[_Built]) -> None:
        built = holder.pop()
        layers = self._engine.layers(built.system, built.baseline)
        watched = {id(layer): weakref.ref(layer) for layer in layers}
        added_modules = built.added_modules
        self._engine.unpin(built.baseline)
        del built, layers
        self._heap.collect()
        dead = [system_id for system_id, layer in watched.items() if layer() is None]
        self.survivors += len(dead) < len(watched)
        if added_modules:
            self._engine.forget_variable_modules(dead)
