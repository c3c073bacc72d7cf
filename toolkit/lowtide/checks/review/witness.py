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
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytest

from lowtide.checks.review.events import Witness
from lowtide.checks.review.mistakes import LIMITS, functions_in, texts_behind
from lowtide.checks.review.readers import Readers
from lowtide.checks.review.variations import MOST_MEMBERS, Changes, Slot, Variations
from lowtide.core.engines.calculations import run_formula
from lowtide.core.engines.patching import Patches
from lowtide.core.plan.batch import CaseId
from lowtide.core.plan.files import content_of, is_the_projects
from lowtide.core.protocol.messages import Job, NewCode, RunCase
from lowtide.core.worker.probe import Probe

_NOTE = "_lowtide_note"
_MOST_READERS, _MOST_CHOICES, _MOST_GAPS, _MOST_STEPS = 3, 6, 6, 3


class _Comparison(NamedTuple):
    line: int
    column: int
    member: int
    bound: float
    """The position of a scale's bracket, or else the value of a constant side."""


Gaps = dict[_Comparison, float]
"""How far each comparison is from equality."""


class WitnessSearch(Readers):
    def case_starting(self, request: RunCase, item: pytest.Item) -> None:
        super().case_starting(request, item)
        (self._edit,), self._hints = request.edits, request.options
        self._sides: dict[tuple[int, int], dict[int, Any]] = {}
        self._gaps_after: dict[Changes, Gaps] = {}
        self._place = (
            (self._edit.file, self._hints["line"]) if isinstance(self._edit, NewCode) else None
        )
        """The line that the mutant is on, or that reads the mutated parameter."""

    def parameter_read(self, name: str, date: str, value: Any) -> None:
        super().parameter_read(name, date, value)
        if not self._place and name == self._hints.get("parameter"):
            places = ((x.f_code.co_filename, line) for x, line in traceback.walk_stack(None))
            packages = self._context.job.packages
            self._place = next((x for x in places if is_the_projects(x[0], packages)), None)

    def case_passed(self) -> None:
        self._deadline = time.monotonic() + self._hints["seconds"]
        self._context.observer.stop()
        index = int(CaseId.parse(self._request.case).within or 0)
        self._variations = Variations(self._context.engine, self._item, index)
        self._targets = [*filter(None, self.readers_of(self._edit))][:_MOST_READERS]
        self._is_plain = bool(self.plain_readers_of(self._edit))
        with Patches() as patches, contextlib.suppress(TimeoutError):
            slots = self._slots(self._note_comparisons(patches))
            is_double = self._hints["is_double"]
            if found := self._search(self._doubles(slots) if is_double else self._singles(slots)):
                self._context.send(found)

    def _note_comparisons(self, patches: Patches) -> list[str]:
        """Make the function near the mutant report its comparisons. Return what feeds its line."""
        if not self._place:
            return []

        def note(line: int, column: int, side: int, value: Any) -> Any:
            # A later statement may change an array in place.
            self._sides.setdefault((line, column), {}).setdefault(side, copy.copy(value))
            return value

        file, line = self._place
        tree = ast.parse(content_of(file))
        tree.body = [x for x in tree.body if x.lineno <= line <= (x.end_lineno or 0)]
        names = [
            name for _, function in functions_in(tree) for name in texts_behind(function, line)
        ]
        noting = ast.fix_missing_locations(_Noting(line).visit(tree))
        self._context.editor.swap(patches.set(builtins, _NOTE, note), file, noting)
        return names

    def _search(self, pending: Iterator[Changes]) -> Witness | None:
        for changes in pending:
            simulation, plain, _ = self._calculate(changes)
            if plain and (not self._is_plain or self._could_differ(simulation, changes)):
                with self._as_the_mutant():
                    _, mutated, _ = self._calculate(changes)
                if _are_apart(plain, mutated) and (witness := self._write(changes)):
                    return witness
        return None

    def _could_differ(self, simulation: Any, changes: Changes) -> bool:
        """Run only the readers' formulas on the mutant, which spares most variations a new run."""
        asked = [self._variations.moved(each, changes) for each in self._targets]
        try:
            plain = [copy.copy(run_formula(simulation, *each)) for each in asked]
            with self._as_the_mutant():
                return not all(
                    map(np.array_equal, plain, (run_formula(simulation, *x) for x in asked))
                )
        except Exception:
            return True

    def _as_the_mutant(self) -> Patches:
        return self._context.editor.applied([self._edit], self._item.tax_benefit_system)

    def _calculate(self, changes: Changes) -> tuple[Any, list[Any] | None, Gaps]:
        """Return the simulation, the readers' values or None after an error, and the gaps."""
        if time.monotonic() > self._deadline:
            raise TimeoutError
        self._sides = {}
        try:
            simulation = self._variations.build(changes)
            asked = (self._variations.moved(each, changes) for each in self._targets)
            values = [copy.copy(simulation.calculate(*each)) for each in asked]
        except Exception:
            return None, None, {}
        return simulation, values, dict(_gaps(self._sides))

    def _slots(self, feeding: list[str]) -> list[Slot]:
        """Return the given inputs, and those that the readers asked for, the likeliest first."""
        slots, entry = self._variations.given(), self._hints.get("entry", "")
        used = (each for reader in self._targets for each in self._used[reader])
        near: dict[str, Any] = dict(each for each in used if type(each) is tuple)
        if self._targets and entry in self._item.tax_benefit_system.variables:
            near.setdefault(entry, self._targets[0][1])
        known = {*(slot.name for slot in slots), *dict(self._targets)}
        for name in (each for each in near if each not in known):
            with contextlib.suppress(Exception):
                slots += self._variations.not_given(name, near[name], self._simulation)
        likeliest = [entry, *feeding]

        def rank(slot: Slot) -> tuple[int, bool, bool]:
            position = [*likeliest, slot.name].index(slot.name)
            return position, not slot.is_given, slot.name not in near

        return sorted(slots, key=rank)

    def _singles(self, slots: list[Slot]) -> Iterator[Changes]:
        """Give each input its likeliest values before any gets its next."""
        yield ()
        yield from self._variations.from_the_date(self._hints.get("date", ""))
        # Working out an input's values takes calculations, so each waits until it is needed.
        waiting = deque((slot, self._values_for(slot)) for slot in slots)
        while waiting:
            slot, turns = waiting.popleft()
            if (values := next(turns, None)) is not None:
                yield from (((slot, value),) for value in values)
                waiting.append((slot, turns))

    def _doubles(self, slots: list[Slot]) -> Iterator[Changes]:
        """Solve again after another choice, as when a bound can be met exactly only by a couple."""
        for first in ((slot, value) for slot in slots for value in self._choices_for(slot)):
            for slot in filter(self._is_a_number, slots):
                for values in itertools.islice(self._solutions(slot, (first,)), 2):
                    yield from ((first, (slot, value)) for value in values)

    def _values_for(self, slot: Slot) -> Iterator[list[Any]]:
        if not self._is_a_number(slot):
            yield self._choices_for(slot)
            return
        solutions = self._solutions(slot, ())
        yield next(solutions, [])
        yield from solutions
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
            return self._calculate((*others, (slot, round(value) if is_whole else value)))[2]

        if others not in self._gaps_after:
            self._gaps_after[others] = self._calculate(others)[2]

        is_whole = self._item.tax_benefit_system.variables[slot.name].value_type is int
        further = slot.value + (1 if is_whole else max(100, round(abs(slot.value) / 10)))
        first, second = self._gaps_after[others], gaps_at(further)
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

    def __init__(self, line: int) -> None:
        self._line = line

    def _noted(self, site: ast.expr, side: int, value: ast.expr) -> ast.Call:
        place = map(ast.Constant, (site.lineno, site.end_col_offset, side))
        return ast.Call(ast.Name(_NOTE, ast.Load()), [*place, value], [])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_near = node.lineno <= self._line <= (node.end_lineno or 0)
        return self.generic_visit(node) if is_near else node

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
