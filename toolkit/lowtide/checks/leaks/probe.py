"""The memory tests of `lowtide leaks`. They run in the nested session, after its last case."""

import gc
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, cast

import pytest

from lowtide.checks.leaks.events import Check, Leak, Leaks
from lowtide.checks.leaks.holders import find_chains
from lowtide.core.config.quantities import MIB, counted, show_size
from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.patching import ABSENT
from lowtide.core.protocol.messages import Job, StillWorking
from lowtide.core.worker.heap import Allocations, own_usage
from lowtide.core.worker.probe import Probe, ProbeContext

Groups = Sequence[Sequence[pytest.Item]]
"""Cases by reform key. None stands for a sequence with no reforms in it."""

# Enough different reforms to force evictions from the default cache, and few enough that a
# country whose systems take a minute to build can still be checked.
_REFORM_KEYS = 3
_ENOUGH_GROWTH = 100 * MIB
_UNKNOWN = "(unknown case)"


class LeakChecks(Probe):
    """Keeps every item alive to the end, as pytest's own list would, and nothing else of a case."""

    def __init__(self, job: Job) -> None:
        self._cases: int = job.setup.probe_options["leak_cases"]
        self._threshold: int = job.setup.probe_options["leak_threshold"]
        self._ids: dict[pytest.Item, str] = {}
        self._keys: dict[pytest.Item, str] = {}
        """The reform key of each case that was given a system."""
        self._acquired: list[tuple[weakref.ref[System], object]] = []
        self._last_system: Callable[[], System | None] = lambda: None
        self._links_checked = 0
        self._links_changed: list[str] = []
        self._system_counts: list[tuple[int, int, int, int]] = []

    def loaded(self, context: ProbeContext) -> None:
        self._engine, self._session = context.engine, context.session
        self._runner, self._release = context.runner, context.release
        self._log = context.log
        self._tracker = _Tracker(context.engine)
        context.observer.subscribe(self._tracker)
        context.session.config.pluginmanager.register(self)

    @contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        self._tracker.case = self._ids[item] = case
        yield
        for reference, before in self._acquired:
            if (system := reference()) is not None:
                self._links_checked += 1
                if self._engine.back_link(system) is not before:
                    self._links_changed.append(self._ids[item])
        self._acquired.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        def see(key: str, proceed: Callable[[], System]) -> System:
            system = proceed()
            self._keys[item] = key
            self._last_system = weakref.ref(system)
            self._acquired.append((weakref.ref(system), self._engine.back_link(system)))
            return system

        if not self._engine.is_case(item):
            return (yield)
        with self._engine.observing(see):
            return (yield)

    def finish(self) -> None:
        plain = [item for item in self._keys if self._engine.names_no_reform(item)]
        reforms: dict[str, list[pytest.Item]] = {}
        for item, key in self._keys.items():
            if not self._engine.names_no_reform(item):
                reforms.setdefault(key, []).append(item)
        with self._runner.unrecorded():
            growth = [
                self._growth("Growth with plain cases", plain, None),
                self._growth("Growth with every third case a reform", plain, [*reforms.values()]),
            ]
            back_link = self._back_link(plain or list(self._keys))
        simulations = self._tracker.alive(self._engine.simulation_type)
        systems = self._systems_check()
        survivors = simulations + (self._stray_systems() if systems.passed is False else [])
        alive = Check(
            "No simulation outlives the run",
            not simulations,
            f"{counted(len(simulations), 'simulation')} alive",
        )
        checks = [alive, systems, back_link, *growth]
        self._log(Leaks(checks, list(self._explain(survivors))))

    def _repeat(self, item: pytest.Item) -> pytest.Item:
        """Copy a case. Running the old item again would overwrite, and so hide, what it holds."""
        twin = self._engine.copy_case(item)
        # The first run has rendered its failure.
        twin.repr_failure = lambda failure: failure.typename
        self._ids[twin] = self._ids[item]
        return cast(pytest.Item, twin)

    def _run(self, item: pytest.Item) -> None:
        self._runner.channel.send(StillWorking(own_usage().peak))
        with self.watching(self._ids[item], item):
            self._runner.run(item, None)

    def _repeats(self, plain: Sequence[pytest.Item], reforms: Groups | None) -> list[pytest.Item]:
        third = self._cases // 3
        groups = [cycle(group) for group in (reforms or ())[:_REFORM_KEYS]]
        plains, repeats = cycle(plain), []
        for position in range(self._cases):
            wants_reform = reforms is not None and (position % 3 == 2 or not plain)
            if wants_reform and groups:
                repeats.append(self._repeat(next(groups[position % third * len(groups) // third])))
                continue
            repeats.append(self._repeat(next(plains)))
            if wants_reform:
                self._engine.give_idle_reform(repeats[-1])
        return repeats

    def _growth(self, name: str, plain: Sequence[pytest.Item], reforms: Groups | None) -> Check:
        if not plain and not reforms:
            return Check(name, None, "the batch has no such case that runs")
        repeats = self._repeats(plain, reforms)
        # Reserved now, so that our own notes do not count as growth.
        self._keys |= dict.fromkeys(repeats, "")
        third = len(repeats) // 3
        with Allocations() as allocations:
            first, before, strays_before = self._stretch(repeats[:third], allocations)
            more, after, strays_after = self._stretch(repeats[third:], allocations)
        self._system_counts.append((strays_before, strays_after, first, first + more))
        growth, threshold = after - before, self._threshold
        slope = growth / more
        detail = (
            f"{show_size(growth, signed=True)} from case {first} to case {first + more}, "
            f"{show_size(slope, signed=True)} per case (limit {show_size(threshold)})"
        )
        return Check(name, growth <= threshold, detail, growth, round(slope))

    def _stretch(self, items: list[pytest.Item], allocations: Allocations) -> tuple[int, int, int]:
        """Run the items, and return how many ran and the bytes and stray systems left alive."""
        start, resident = self._settled(allocations), own_usage().resident
        enough, ran = max(_ENOUGH_GROWTH, 2 * self._threshold), 0
        for ran, item in enumerate(items, 1):  # noqa: B007
            self._run(item)
            if own_usage().resident - resident > enough:
                # A large leak has shown itself, and more of it would only fill the machine.
                if self._settled(allocations) - start > enough:
                    break
                resident = own_usage().resident
        size = self._settled(allocations)
        return ran, size, len(self._stray_systems())

    def _settled(self, allocations: Allocations) -> int:
        if self._release:
            # Which reform systems happen to be cached at this moment says nothing of a leak.
            self._release.cache.reforms.shrink_to(0)
        gc.collect()
        return allocations.now()

    def _stray_systems(self) -> list[System]:
        cached = set(map(id, self._release.cache.systems())) if self._release else set()
        alive = self._tracker.alive(self._engine.system_type)
        return [system for system in alive if id(system) not in cached]

    def _systems_check(self) -> Check:
        name = "Live systems do not grow"
        if not self._system_counts:
            return Check(name, None, "the batch has no YAML case that runs")
        before, after, first, cases = max(
            self._system_counts, key=lambda pair: (pair[1] - pair[0], pair[1])
        )
        detail = f"{before} outside lowtide's cache after {first} cases, {after} after {cases}"
        return Check(name, after <= before, detail)

    def _back_link(self, cases: Sequence[pytest.Item]) -> Check:
        name = "The system's back-link is restored"
        if not self._engine.has_back_link:
            return Check(name, None, "this engine has no back-link")
        for item in cases[:1]:
            self._run(self._repeat(item))
            if (system := self._last_system()) is not None:
                original = self._engine.back_link(system)
                for link in (ABSENT, object()):
                    self._engine.set_back_link(system, link)
                    self._run(self._repeat(item))
                self._engine.set_back_link(system, original)
        if not self._links_checked:
            return Check(name, None, "no system outlived its case")
        changed = self._links_changed
        detail = f"changed after {len(changed):,} of {counted(self._links_checked, 'case')}"
        return Check(name, not changed, detail + (f", first {changed[0]}" if changed else ""))

    def _explain(self, survivors: list[Any]) -> Iterator[Leak]:
        chains = find_chains(survivors, self._session, list(self._ids), (self._engine.node_type,))
        for survivor, chain in zip(survivors, chains, strict=True):
            if chain:
                is_system = isinstance(survivor, self._engine.system_type)
                kind = "system" if is_system else "simulation"
                maker = self._tracker.maker(survivor)
                yield Leak(maker, kind, chain.text, chain.pattern, chain.holder)


class _Tracker(Subscriber):
    """Knows which simulations and systems are alive, and which case made each."""

    in_python_tests = True

    def __init__(self, engine: Engine) -> None:
        self.case = _UNKNOWN
        self._kinds = (engine.simulation_type, engine.system_type)
        self._makers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._older = weakref.WeakSet(self._scan())

    def created(self, made: Any) -> None:
        self._makers[made] = self.case

    def alive(self, kind: type) -> list[Any]:
        """Return the live objects that the run made, even those made without a constructor."""
        gc.collect()
        found = {id(each): each for each in (*self._makers, *self._scan())}
        return [x for x in found.values() if isinstance(x, kind) and x not in self._older]

    def maker(self, made: object) -> str:
        return self._makers.get(made, _UNKNOWN)

    def _scan(self) -> list[Any]:
        return [each for each in gc.get_objects() if issubclass(type(each), self._kinds)]


create = LeakChecks
