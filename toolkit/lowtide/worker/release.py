"""The pytest plugin that lends each case a system and takes everything back afterwards."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from lowtide.engines.adapter import Engine, Request, System, Watcher
from lowtide.engines.cheap_copies import CheapCopies
from lowtide.quantities import CacheSize
from lowtide.worker import failures
from lowtide.worker.cache import SystemCache
from lowtide.worker.heap import Heap, collector_paused


class Release:
    def __init__(self, engine: Engine, size: CacheSize, watch: Watcher | None = None) -> None:
        self._engine = engine
        self.heap = Heap()
        self.cache = SystemCache(engine, size, self.heap, watch)
        self.cheap_copies: CheapCopies | None = None
        self.uncached_builds = 0
        self._uncached_on_loan = False
        self._exposed: tuple[System, object] | None = None
        self._links: list[tuple[System, object]] = []
        self._failures: list[pytest.ExceptionInfo[BaseException]] = []

    def prepare(self, items: list[pytest.Item], exposed: System | None = None) -> None:
        """Build what lives for the whole run, and freeze it while no reform system exists.

        `exposed` is the country's module-level system, on which Python tests hang simulations.
        """
        if exposed is not None:
            self._exposed = (exposed, self._engine.back_link(exposed))
        cases = [item for item in items if self._engine.is_case(item)]
        if cases:
            self._engine.check_case(cases[0])
        plain = next(filter(self._engine.names_no_reform, cases), None)
        with collector_paused():
            if plain is not None:
                self._build_plain(self._engine.baseline_of(plain))
            self.heap.freeze()

    def _build_plain(self, baseline: System) -> None:
        self._switch_copies(on=True)
        try:
            self.cache.get(self._engine.plain_request(baseline))
        except Exception:
            # Each case will ask again, and fail as it does under the engine's runner.
            return

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        self._switch_copies(on=self._engine.is_case(item))
        try:
            if not self._engine.is_case(item):
                return (yield)
            watching = self._engine.watching_uncached_reforms(self._watch_uncached)
            with self._engine.serving(self._lend), watching:
                return (yield)
        finally:
            python_tests_go_on = nextitem is not None and not self._engine.is_case(nextitem)
            if self._exposed and not python_tests_go_on:
                self._engine.set_back_link(*self._exposed)
            self._take_back(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        # A Python test's fixture may have cached its error, to raise it again in the next test.
        if call.excinfo is not None and (call.when == "call" or self._engine.is_case(item)):
            self._failures.append(call.excinfo)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._links:
            # A plugin is running the case again, and the last attempt is still on loan.
            self._return_systems(item)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        failures.reduce_to_text(warning_message)

    def _switch_copies(self, *, on: bool) -> None:
        if self.cheap_copies:
            self.cheap_copies.switch(on=on)

    @contextmanager
    def _watch_uncached(self, kind: str) -> Iterator[None]:
        self.uncached_builds += 1
        self._uncached_on_loan = True
        with self.cache.watch(kind), collector_paused():
            yield

    def _lend(self, request: Request) -> System:
        system = self.cache.get(request)
        self._links.append((system, self._engine.back_link(system)))
        return system

    def _take_back(self, item: pytest.Item) -> None:
        while self._failures:
            failures.let_go(self._failures.pop())
        failures.forget_last_exception()
        if self._engine.is_case(item):
            self._return_systems(item)
        self.cache.reforms.settle()
        self.heap.collect_if_grown()

    def _return_systems(self, item: pytest.Item) -> None:
        self._engine.release(item)
        while self._links:
            self._engine.set_back_link(*self._links.pop())
        if self._uncached_on_loan:
            self._uncached_on_loan = False
            self._engine.unpin(self._engine.baseline_of(item))
