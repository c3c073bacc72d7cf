"""Watch the engine's own runner without changing what it keeps."""

import time
import weakref
from collections.abc import Callable, Generator

import pytest

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.protocol.messages import CacheCounts
from lowtide.core.worker.case_runner import CaseRunner
from lowtide.core.worker.heap import own_usage


class Unaided:
    """Watches the engine's own runner. It holds systems and simulations only weakly."""

    def __init__(self, engine: Engine, runner: CaseRunner) -> None:
        self._engine = engine
        self._runner = runner
        self._seen: weakref.WeakSet[System] = weakref.WeakSet()
        self._hits = 0
        self._instants = engine.watching_instant_copies(runner.watch)

    def counts(self) -> CacheCounts:
        return CacheCounts(self._hits)

    def pytest_unconfigure(self) -> None:
        self._instants.undo()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._engine.is_case(item):
            return (yield)
        uncached = self._engine.watching_uncached_reforms(self._runner.watch)
        with self._engine.observing(self._see), uncached:
            return (yield)

    def _see(self, key: str, proceed: Callable[[], System]) -> System:
        before, started = own_usage().resident, time.perf_counter()
        system = proceed()
        # A conftest may evict from the engine's cache, so a known key can still be a build.
        if system in self._seen:
            self._hits += bool(key)
        else:
            self._seen.add(system)
            size, seconds = own_usage().resident - before, time.perf_counter() - started
            self._runner.report_step("reform" if key else "plain", size, seconds)
        return system
