"""Change one input of a case until the model and a mutant give other outputs, and write that case.

The models are piecewise linear. So the search notes both sides of each comparison, floor, cap and
bracket near the mutant, and solves for the input that makes them equal.
"""

import ast
import builtins
import contextlib
import copy
import itertools
import re
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytest

from lowtide.checks.review.events import Witness
from lowtide.checks.review.mistakes import LIMITS
from lowtide.checks.review.variations import MOST_MEMBERS, Asked, Changes, Slot, Variations
from lowtide.core.engines.calculations import period_asked
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.outputs import output_values
from lowtide.core.engines.patching import Patches
from lowtide.core.plan.batch import CaseId
from lowtide.core.plan.files import content_of, is_the_projects
from lowtide.core.protocol.messages import Job, RunCase
from lowtide.core.worker.probe import Probe, ProbeContext

_NOTE = "_lowtide_note"
_MOST_READERS, _MOST_CHOICES, _MOST_GAPS, _MOST_STEPS = 3, 6, 6, 3
# Switching to the mutant can be slow, so this many variations are tried on each side in turn.
_BATCH = 8


class _Comparison(NamedTuple):
    line: int
    column: int
    member: int
    bound: float
    """The position of a scale's bracket, or else the value of a constant side."""


Gaps = dict[_Comparison, float]
"""How far each comparison is from equality."""


class WitnessSearch(Probe, Subscriber):
    """Finds the *readers* first: the variables whose formulas use what the mutant changes."""

    def loaded(self, context: ProbeContext) -> None:
        self._context = context
        self._stack: list[Asked] = []
        self._simulation: Any = None
        context.observer.subscribe(self)
        context.session.config.pluginmanager.register(self)

    def case_starting(self, request: RunCase, item: pytest.Item) -> None:
        self._request, self._hints = request, request.options
        self._deadline = time.monotonic() + self._hints["seconds"]
        self._readers: dict[Asked, None] = {}
        self._asked_by: dict[Asked, dict[Asked, None]] = {}
        self._place: tuple[str, int] | None = None
        """The line that the mutant is on, or that reads the mutated parameter."""
        self._sides: dict[tuple[int, int], dict[int, Any]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, object, object]:
        result = yield
        self._item = item
        if "file" in self._hints:
            self._place = self._hints["file"], self._hints["line"]
        with Patches() as patches, contextlib.suppress(TimeoutError):
            if witness := self._search(patches):
                self._context.send(witness)
        return result

    # What the observer tells, while the case is calculated as it is.

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        if self._simulation is simulation:
            asked = name, period_asked(self._context.engine, simulation, arguments, named)
            if self._stack:
                self._asked_by.setdefault(self._stack[-1], {})[asked] = None
                if name == self._hints.get("entry") and "variable" not in self._hints:
                    self._readers[self._stack[-1]] = None
            if name == self._hints.get("variable"):
                self._readers[asked] = None
        # Whatever a branch calculates counts for the variable that made the branch.
        self._stack += [asked] if self._simulation is simulation else self._stack[-1:]

    def calculation_ended(self, value: Any) -> None:
        del self._stack[-1:]

    def parameter_read(self, name: str, date: str, value: Any) -> None:
        if self._stack and name == self._hints.get("parameter"):
            self._readers[self._stack[-1]] = None
            frame: Any = sys._getframe()
            while frame and not is_the_projects(
                frame.f_code.co_filename, self._context.job.packages
            ):
                frame = frame.f_back
            self._place = self._place or (frame and (frame.f_code.co_filename, frame.f_lineno))

    def _note(self, line: int, column: int, side: int, value: Any) -> Any:
        """Hear one side of a comparison. With no column, hear that the mutant's function runs."""
        if column < 0 and self._stack:
            self._readers[self._stack[-1]] = None
        # A later statement may change an array in place.
        self._sides.setdefault((line, column), {}).setdefault(side, copy.copy(value))
        return value

    # The search.

    def _search(self, patches: Patches) -> Witness | None:
        engine, item = self._context.engine, self._item
        self._variations = Variations(
            engine, item, int(CaseId.parse(self._request.case).within or 0)
        )
        self._instrument(patches.set(builtins, _NOTE, self._note))
        has_a_place, self._simulation = bool(self._place), self._variations.build(())
        output_values(engine, item, self._simulation)
        base, self._simulation = self._simulation, None
        if not has_a_place:
            self._instrument(patches)
        self._context.observer.stop()
        self._targets = [*self._readers][:_MOST_READERS]
        slots = self._slots(base)
        pending = self._double_changes(slots) if self._hints["is_double"] else self._changes(slots)
        while batch := [*itertools.islice(pending, _BATCH)]:
            plain = {n: found for n, x in enumerate(batch) if (found := self._calculate(x)[0])}
            with self._as_the_mutant():
                mutated = {n: self._calculate(batch[n])[0] for n in plain}
            for n in (n for n in plain if _are_apart(plain[n], mutated[n])):
                if witness := self._write(batch[n]):
                    return witness
        return None

    def _as_the_mutant(self) -> Patches:
        return self._context.editor.applied(self._request.edits, self._item.tax_benefit_system)

    def _instrument(self, patches: Patches) -> None:
        if self._place:
            file, line = self._place
            tree = ast.parse(content_of(file))
            tree.body = [x for x in tree.body if x.lineno <= line <= (x.end_lineno or 0)]
            noting = _Noting(line, is_mutated="file" in self._hints).visit(tree)
            self._context.editor.swap(patches, file, line, ast.fix_missing_locations(noting))

    def _calculate(self, changes: Changes) -> tuple[list[Any] | None, Gaps]:
        """Return the readers' values, or None after an error, and the gaps that were seen."""
        if time.monotonic() > self._deadline:
            raise TimeoutError
        self._sides = {}
        try:
            simulation = self._variations.build(changes)
            asked = (self._variations.moved(each, changes) for each in self._targets)
            return [simulation.calculate(*each) for each in asked], dict(_gaps(self._sides))
        except Exception:
            return None, {}

    def _slots(self, simulation: Any) -> list[Slot]:
        """Return the given inputs, and those that the readers asked for, the likeliest first."""
        slots, entry = self._variations.given(), self._hints.get("entry", "")
        near = dict(x for reader in self._targets for x in self._asked_by.get(reader, ()))
        if self._targets and entry in self._item.tax_benefit_system.variables:
            near.setdefault(entry, self._targets[0][1])
        known = {*(slot.name for slot in slots), *dict(self._targets)}
        for name in (each for each in near if each not in known):
            with contextlib.suppress(Exception):
                slots += self._variations.not_given(name, near[name], simulation)
        return sorted(slots, key=lambda x: (x.name != entry, not x.is_given, x.name not in near))

    def _changes(self, slots: list[Slot]) -> Iterator[Changes]:
        """Give each input its likeliest values before any gets its next."""
        yield ()
        yield from self._variations.from_the_date(self._hints.get("date", ""))
        for turn in itertools.zip_longest(*map(self._values_for, slots), fillvalue=()):
            for slot, values in zip(slots, turn, strict=True):
                yield from (((slot, value),) for value in values)

    def _double_changes(self, slots: list[Slot]) -> Iterator[Changes]:
        """Solve again after another choice, as when a bound can be met exactly only by a couple."""
        for first in ((slot, value) for slot in slots for value in self._choices_for(slot)):
            for slot in filter(self._is_a_number, slots):
                for values in itertools.islice(self._solutions(slot, (first,)), 2):
                    yield from ((first, (slot, value)) for value in values)

    def _values_for(self, slot: Slot) -> Iterator[list[Any]]:
        if not self._is_a_number(slot):
            yield self._choices_for(slot)
            return
        yield from self._solutions(slot, ())
        now = slot.value
        yield _plain(slot, [0, now * 2 or 1000, now // 2])
        yield _plain(slot, [now * 10 or 100_000, now + 1, -1000 if now < 0 else 10])

    def _choices_for(self, slot: Slot) -> list[Any]:
        variable = self._item.tax_benefit_system.variables[slot.name]
        if variable.value_type is bool:
            return [not slot.value]
        choices = getattr(variable, "possible_values", None) or ()
        return [each.name for each in choices if each.name != slot.value][:_MOST_CHOICES]

    def _is_a_number(self, slot: Slot) -> bool:
        kind = self._item.tax_benefit_system.variables[slot.name].value_type
        return {kind, type(slot.value)} <= {int, float}

    def _solutions(self, slot: Slot, others: Changes) -> Iterator[list[float]]:
        """Yield the values at and around each point where a comparison turns, the nearest first."""

        def gaps_at(value: float) -> Gaps:
            return self._calculate((*others, (slot, round(value) if is_whole else value)))[1]

        is_whole = self._item.tax_benefit_system.variables[slot.name].value_type is int
        further = slot.value + (1 if is_whole else max(100, round(abs(slot.value) / 10)))
        first, second = gaps_at(slot.value), gaps_at(further)
        moving = [key for key in first if second.get(key, first[key]) != first[key]]
        for key in sorted(moving, key=self._distance)[:_MOST_GAPS]:
            # The secant method needs one step on a straight piece, and one more for each kink.
            a, gap_a, b, gap_b = slot.value, first[key], further, second[key]
            for _ in range(_MOST_STEPS):
                if abs(gap_b) < 1e-3 or gap_a == gap_b:
                    break
                a, gap_a, b = b, gap_b, b - gap_b * (b - a) / (gap_b - gap_a)
                gap_b = gaps_at(b).get(key, 0)
            whole, far = round(b), max(round(abs(b) / 4, -2), 2 if is_whole else 100)
            around = [whole, whole + 1, whole - 1, whole + far, max(whole - far, 0)]
            yield _plain(slot, around if is_whole else [*around, round(b, 2)])

    def _distance(self, key: _Comparison) -> tuple[float, ...]:
        bracket = re.match(r"\[(\d+)\]", self._hints.get("part", ""))
        is_the_bound = key.bound == (int(bracket[1]) if bracket else self._hints.get("value"))
        return not is_the_bound, abs(key.line - self._place[1]) if self._place else 0, key.member

    def _write(self, changes: Changes) -> Witness | None:
        """Write the variation. If its own outputs would not notice, it checks a reader too."""
        for checked in (None, *self._targets):
            with contextlib.suppress(Exception):
                text, description = self._variations.write(changes, checked)
                with self._as_the_mutant():
                    if not self._variations.passes(text, changes):
                        return Witness(text, description)
        return None


class _Noting(ast.NodeTransformer):
    """Makes a function report both sides of each comparison, floor, cap and scale."""

    def __init__(self, line: int, *, is_mutated: bool) -> None:
        self._line, self._is_mutated = line, is_mutated

    def _noted(self, site: ast.expr, side: int, value: ast.expr) -> ast.Call:
        return _note_call(site.lineno, site.end_col_offset or 0, side, value)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if node.lineno <= self._line <= (node.end_lineno or 0):
            self.generic_visit(node)
            if self._is_mutated:
                node.body.insert(0, ast.Expr(_note_call(node.lineno, -1, 0, ast.Constant(0))))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left = self._noted(node, 0, node.left)
        node.comparators[0] = self._noted(node, 1, node.comparators[0])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Attribute(attr="calc") as method, args=[amount, *_]):
                node.args[0] = self._noted(node, 0, amount)
                method.value = self._noted(node, 1, method.value)
            case ast.Call(func=ast.Name(id=x) | ast.Attribute(attr=x), args=[_, _]) if x in LIMITS:
                node.args = [self._noted(node, side, each) for side, each in enumerate(node.args)]
        return node


def _note_call(line: int, column: int, side: int, value: ast.expr) -> ast.Call:
    arguments = [*map(ast.Constant, (line, column, side)), value]
    return ast.Call(ast.Name(_NOTE, ast.Load()), arguments, [])


def _plain(slot: Slot, values: Sequence[float]) -> list[float]:
    """Keep the values that are new and that have the sign of the old one, as whole as they are."""
    kept = (x for x in values if x != slot.value and (x >= 0 or slot.value < 0))
    return [*dict.fromkeys(int(x) if x == int(x) else x for x in kept)]


def _gaps(sides: dict[tuple[int, int], dict[int, Any]]) -> Iterator[tuple[_Comparison, float]]:
    for (line, column), pair in sides.items():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            thresholds = getattr(pair[1], "thresholds", None)
            constant = next((x for x in pair.values() if type(x) in (int, float)), 0)
            for bound, right in enumerate(thresholds) if thresholds else [(constant, pair[1])]:
                gaps = np.ravel(np.asarray(pair[0], float) - np.asarray(right, float))
                for member, gap in enumerate(gaps[:MOST_MEMBERS].tolist()):
                    if np.isfinite(gap):
                        yield _Comparison(line, column, member, bound), gap


def _are_apart(ours: Sequence[Any], theirs: Sequence[Any] | None) -> bool:
    """Check for a difference that is more than rounding. An error in the mutant is one."""
    return theirs is None or not all(
        np.allclose(a, b, rtol=1e-5, atol=0.004) if a.dtype.kind == "f" else np.array_equal(a, b)
        for a, b in zip(ours, theirs, strict=True)
    )


def create(job: Job) -> Probe:
    return WitnessSearch()
