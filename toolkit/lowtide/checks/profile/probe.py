"""Charge each stretch of a case's time, and the memory that it added, to one variable."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from lowtide.checks.profile.events import Profile, Variable
from lowtide.core.config.quantities import MIB
from lowtide.core.engines import calculations
from lowtide.core.engines.adapter import System
from lowtide.core.engines.observer import WALKS_THE_TREE, Subscriber
from lowtide.core.engines.trees import nodes_of
from lowtide.core.protocol.messages import Job
from lowtide.core.worker.heap import own_usage
from lowtide.core.worker.probe import Probe, ProbeContext

# Touching a megabyte of new pages takes about this long, so a shorter stretch needs no reading.
_SECONDS_TO_GROW = 0.0004
# What a killed worker had not yet sent is lost.
_SECONDS_BETWEEN_REPORTS = 10.0
_BRIEF_SECONDS = 0.002
_BRIEF = "(brief calls)"
_SYSTEM = "(building the system)"
_SIMULATION = "(building the simulation, and checking it)"


@dataclass(slots=True)
class _Cost:
    place: tuple[str, int]
    calls: int = 0
    own: float = 0.0
    total: float = 0.0
    depth: int = 0
    in_case: float = 0.0
    kept: int = 0
    jump: int = 0
    slowest: tuple[float, str] = (0.0, "")
    heaviest: tuple[int, str] = (0, "")
    habits: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _Frame:
    """One path through the variables. It is on the stack at most once at a time."""

    cost: _Cost
    parent: "_Frame | None"
    children: dict[str, "_Frame"] = field(default_factory=dict)
    own: float = 0.0
    total: float = 0.0
    entered: float = 0.0


class Profiling(Probe, Subscriber):
    """Times each variable. Each moment belongs to one frame, so own times add up to the case."""

    def __init__(self, job: Job) -> None:
        self._layout = job.layout
        self._places: dict[str, tuple[str, int]] = {}
        self._reset()

    def loaded(self, context: ProbeContext) -> None:
        self._context = context
        context.observer.subscribe(self)
        self._trees = context.country.copies.trees if context.country.copies else None
        self._many_nodes = max(sum(1 for _ in nodes_of(context.country.tree)) // 2, 500)
        if context.release:
            context.release.listeners.append(self)

    @contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        if not self._context.engine.is_case(item):
            yield
            return
        self._resident, self._last = own_usage().resident, time.perf_counter()
        self._fills = self._trees.fills if self._trees else 0
        self.calculation_started(_SYSTEM, None)
        try:
            yield
        finally:
            self.calculation_ended(None)
            self._close_case(case)

    def system_acquired(self, system: System, key: str) -> None:
        self.calculation_ended(None)
        self.calculation_started(_SIMULATION, None)

    def system_released(self, system: System) -> None:
        pass

    def seen(self) -> None:
        if time.monotonic() > self._due:
            self.finish()

    def finish(self) -> None:
        costs = [
            Variable(
                name, *c.place, c.calls, c.own, c.total, *c.heaviest, *c.slowest, sorted(c.habits)
            )
            for name, c in self._costs.items()
        ]
        stacks: list[tuple[int, str, int]] = []
        _flatten(self._frame, -1, stacks)
        self._reset()
        if costs:
            self._context.log(Profile(costs, stacks))

    def _reset(self) -> None:
        self._costs: dict[str, _Cost] = {}
        self._in_case: dict[str, _Cost] = {}
        self._frame = _Frame(_Cost(("", 1)), None)
        self._due = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def copying(self, what: str) -> None:
        if self._frame.cost.place[0]:
            self._frame.cost.habits.add(what)

    def calculation_started(self, name: str, simulation: Any, *_: Any) -> None:
        now = self._charge()
        frame = self._frame.children.get(name)
        if frame is None:
            cost = self._costs.get(name) or self._costs.setdefault(
                name, _Cost(self._place(name, simulation))
            )
            frame = self._frame.children[name] = _Frame(cost, self._frame)
        self._in_case[name] = cost = frame.cost
        cost.calls += 1
        cost.depth += 1
        frame.entered, self._frame = now, frame

    def calculation_ended(self, value: Any) -> None:
        now, frame = self._charge(), self._frame
        frame.total += now - frame.entered
        frame.cost.depth -= 1
        if not frame.cost.depth:
            # Only the outermost call, or a variable that needs itself would count twice.
            frame.cost.total += now - frame.entered
        self._frame = frame.parent or frame

    def _charge(self) -> float:
        now, frame = time.perf_counter(), self._frame
        seconds, self._last = now - self._last, now
        frame.own += seconds
        frame.cost.in_case += seconds
        if seconds > _SECONDS_TO_GROW:
            self._weigh(frame.cost)
        return now

    def _weigh(self, cost: _Cost) -> None:
        resident, peak = own_usage()
        has_spiked = peak > resident + MIB and self._context.runner.restart_peak(peak)
        cost.jump = max(cost.jump, (peak if has_spiked else resident) - self._resident)
        cost.kept += resident - self._resident
        self._resident = resident
        if self._trees:
            if self._trees.fills - self._fills > self._many_nodes:
                self.copying(WALKS_THE_TREE)
            self._fills = self._trees.fills

    def _close_case(self, case: str) -> None:
        for cost in self._in_case.values():
            cost.own += cost.in_case
            cost.slowest = max(cost.slowest, (cost.in_case, case))
            cost.heaviest = max(cost.heaviest, (max(cost.jump, cost.kept), case))
            cost.in_case, cost.jump, cost.kept = 0.0, 0, 0
        self._in_case.clear()

    def _place(self, name: str, simulation: Any) -> tuple[str, int]:
        if simulation is not None and name not in self._places:
            file, line = calculations.place_of(simulation.tax_benefit_system, name)
            self._places[name] = (self._layout.name(Path(file)) if file else "?", line)
        return self._places.get(name, ("", 1))


def _flatten(frame: _Frame, position: int, stacks: list[tuple[int, str, int]]) -> None:
    brief: Counter[str] = Counter()
    for name, child in frame.children.items():
        if child.total < _BRIEF_SECONDS and position >= 0 and len(stacks) > 500:
            brief[_BRIEF] += round(child.total * 1e6)
        else:
            stacks.append((position, name, round(child.own * 1e6)))
            _flatten(child, len(stacks) - 1, stacks)
    stacks += [(position, name, microseconds) for name, microseconds in brief.items()]


create = Profiling
