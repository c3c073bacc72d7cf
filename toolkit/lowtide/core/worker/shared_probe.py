"""Notice when a case changes a value that later cases share.

Edits to parameters and variables are seen as they happen. The values in the country's modules are
compared from time to time instead, and the supervisor then looks for the case that changed one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from lowtide.core.engines.adapter import System
from lowtide.core.engines.edits import EditWatch
from lowtide.core.engines.loaded import watchable_parts
from lowtide.core.protocol.messages import (
    MOST_CHANGED_SHARED,
    ChangedShared,
    Job,
    RunCase,
    SharedCompared,
)
from lowtide.core.worker.probe import Probe, ProbeContext

# Comparing may take this share of a worker's time. The first few milliseconds are free, so that
# a small country has a comparison after each case.
_SHARE_OF_TIME = 0.01
_FREE_SECONDS = 0.02


class SharedEdits(Probe):
    """What a reform does to its own system as that is built is no edit."""

    def __init__(self, job: Job) -> None:
        self._found: list[str] = []
        self._only_aliases = True
        self._is_ready = self._has_unchecked_cases = self._must_compare = False
        self._is_inside_a_python_file = False
        self._seconds_allowed, self._seconds_to_compare = _FREE_SECONDS, 0.0

    def loaded(self, context: ProbeContext) -> None:
        assert context.country.modules
        self._context, self._modules = context, context.country.modules
        self._watch = EditWatch(context.engine, context.country.lists)
        self._seconds_to_compare = self._modules.seconds_to_look
        context.observer.subscribe(self._watch)
        context.session.config.pluginmanager.register(self)
        if context.release:
            context.release.listeners.append(self)

    def prepared(self) -> None:
        self._is_ready = True
        if self._context.release:
            for system in self._context.release.cache.systems():
                if copies := self._context.country.copies:
                    copies.trees.plain_tree = system.parameters
                for label, attributes in watchable_parts(system):
                    self._modules.values.watch("", label, attributes)

    @contextmanager
    def collecting(self, name: str) -> Iterator[None]:
        if self._is_ready:
            self._before_python()
        yield

    @contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        if self._context.engine.is_case(item):
            self._modules.is_in_a_python_test = False
        else:
            self._before_python()
        started = time.perf_counter()
        yield
        self._seconds_allowed += (time.perf_counter() - started) * _SHARE_OF_TIME
        self._has_unchecked_cases = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        # A fixture may patch a value for the tests of one file, and put it back after the last.
        if not self._context.engine.is_case(item):
            self._is_inside_a_python_file = nextitem is not None and nextitem.path == item.path
            self._must_compare = not self._is_inside_a_python_file

    def system_acquired(self, system: System, key: str) -> None:
        self._watch.begin(system)

    def system_released(self, system: System) -> None:
        self._found += (found := self._watch.end(system))
        self._only_aliases &= self._watch.aliases.issuperset(found)

    def case_ended(self, request: RunCase) -> None:
        found, self._found = self._found, []
        only_aliases, self._only_aliases = self._only_aliases, True
        if found:
            message = ChangedShared(found[:MOST_CHANGED_SHARED], only_aliases)
            self._context.runner.channel.send(message)
        is_affordable = self._seconds_allowed >= self._seconds_to_compare
        is_due = request.compares_shared or self._must_compare or is_affordable
        if is_due and not self._is_inside_a_python_file:
            self._compare(covers_running_case=True)

    def finish(self) -> None:
        if self._has_unchecked_cases:
            self._compare()

    def _before_python(self) -> None:
        """Settle the YAML cases first, so that no change of theirs is blamed on a Python test."""
        if self._has_unchecked_cases and not self._modules.is_in_a_python_test:
            self._compare()
        self._modules.is_in_a_python_test = True

    def _compare(self, *, covers_running_case: bool = False) -> None:
        started = time.perf_counter()
        found = self._modules.compare()
        if copies := self._context.country.copies:
            found.changed += [f"the metadata of {name}" for name in copies.trees.metadata.edited()]
        self._seconds_to_compare = time.perf_counter() - started
        self._seconds_allowed -= self._seconds_to_compare
        self._has_unchecked_cases = self._must_compare = False
        changed, grown = (names[:MOST_CHANGED_SHARED] for names in (found.changed, found.grown))
        self._context.runner.channel.send(SharedCompared(changed, grown, covers_running_case))


create = SharedEdits
