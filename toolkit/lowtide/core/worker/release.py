"""The pytest plugin that gives each case a system and takes everything back afterwards."""

import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import pytest

from lowtide.core.config.quantities import CacheSize
from lowtide.core.engines.adapter import Engine, System, SystemRequest, Watcher
from lowtide.core.plan.lru import Lru
from lowtide.core.plan.planner import collector_off
from lowtide.core.protocol.messages import CacheCounts
from lowtide.core.worker import internals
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


class SystemListener(Protocol):
    """Is told of each case's system once it has been built, and before it can be evicted."""

    def system_acquired(self, system: System, key: str) -> None: ...

    def system_released(self, system: System) -> None: ...


class Release:
    """Frees each case's simulation from pytest and the engine, however the case ended."""

    def __init__(
        self,
        engine: Engine,
        size: CacheSize,
        watch: Watcher | None = None,
        use_shortcuts: Callable[..., None] = lambda on: None,
    ) -> None:
        self._engine = engine
        self.heap = Heap()
        self.cache = SystemCache(engine, size, self.heap, watch)
        self._use_shortcuts = use_shortcuts
        self.listeners: list[SystemListener] = []
        self.uncached_builds = 0
        self._has_uncached_system = False
        self._exposed: tuple[System, object] | None = None
        self._links: list[tuple[System, object]] = []
        self._failures: list[pytest.ExceptionInfo[BaseException]] = []

    def prepare(self, baseline: System | None, exposed: System | None = None) -> None:
        """Build what lives for the whole run, and freeze it while no reform system exists.

        `baseline` is given if some case needs no reform. `exposed` is the country's
        module-level system, on which Python tests hang simulations.
        """
        if exposed is not None:
            self._exposed = (exposed, self._engine.back_link(exposed))
        with collector_off():
            if baseline is not None:
                self._build_plain(baseline)
            self.heap.freeze()

    def counts(self) -> CacheCounts:
        return CacheCounts(
            self.cache.reforms.hits, self.cache.reforms.evictions, self.cache.survivors
        )

    def _build_plain(self, baseline: System) -> None:
        self._use_shortcuts(on=True)
        try:
            self.cache.get(self._engine.plain_request(baseline))
        except Exception:
            # Each case will ask again, and fail as it does under the engine's runner.
            return

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        self._use_shortcuts(on=self._engine.is_case(item))
        try:
            if not self._engine.is_case(item):
                return (yield)
            watching = self._engine.watching_uncached_reforms(self._watch_uncached)
            with self._engine.serving(self._acquire), watching:
                return (yield)
        finally:
            python_tests_go_on = nextitem is not None and nextitem.path.suffix == ".py"
            if self._exposed and not python_tests_go_on:
                self._engine.set_back_link(*self._exposed)
            self._release_all(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        # A Python test's fixture may have cached its error, to raise it again in the next test.
        if call.excinfo is not None and (call.when == "call" or self._engine.is_case(item)):
            self._failures.append(call.excinfo)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._links:
            # A plugin is running the case again, and the last attempt is still in use.
            self._release_systems(item)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        _reduce_to_text(warning_message)

    @contextmanager
    def _watch_uncached(self, kind: str) -> Iterator[None]:
        self.uncached_builds += 1
        self._has_uncached_system = True
        with self.cache.watch(kind), young_collections_only():
            yield

    def _acquire(self, request: SystemRequest) -> System:
        system = self.cache.get(request)
        self._links.append((system, self._engine.back_link(system)))
        for listener in self.listeners:
            listener.system_acquired(system, request.key)
        return system

    def _release_all(self, item: pytest.Item) -> None:
        while self._failures:
            _let_go(self._failures.pop())
        forget_last_exception()
        if self._engine.is_case(item):
            self._release_systems(item)
        self.cache.reforms.settle()
        self.heap.collect_if_grown()

    def _release_systems(self, item: pytest.Item) -> None:
        self._engine.release(item)
        while self._links:
            for listener in self.listeners:
                listener.system_released(self._links[-1][0])
            self._engine.set_back_link(*self._links.pop())
        if self._has_uncached_system:
            self._has_uncached_system = False
            self._engine.unpin(self._engine.baseline_of(item))


class ReportedError(Exception):
    """Stands in for an exception whose report has been rendered."""


def _let_go(failure: pytest.ExceptionInfo[BaseException]) -> None:
    """Empty the failure itself, so that it does not matter which plugins have kept it."""
    for error in _related(failure.value):
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            # Before Python 3.13 a frame keeps a snapshot of its locals, which reading refreshes.
            frame.f_locals  # noqa: B018
    # The exception can hold the simulation too: AttributeError.obj does.
    internals.replace_exception(failure, ReportedError(failure.exconly()))


def forget_last_exception() -> None:
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)


def _reduce_to_text(record: warnings.WarningMessage) -> None:
    """Drop a warning's arguments, because pytest keeps every warning for the whole session."""
    message: Any = record.message
    record.source = None
    held = [*getattr(message, "args", ()), *getattr(message, "__dict__", {}).values()]
    if not all(isinstance(part, str | int | float) for part in held):
        record.message = str(message)


def _related(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        current = pending.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            yield current
            pending += [current.__cause__, current.__context__]
            if isinstance(current, BaseExceptionGroup):
                pending += current.exceptions
