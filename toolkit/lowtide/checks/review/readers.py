"""Find a mutant's readers, and see whether it changes what they give in a case.

A reader is a calculation whose own formula uses what the mutant changes. If each reader gives the
same result on the inputs that it had, so does the whole case, and the case need not run again.
That takes milliseconds, where a run for each mutant would calculate all those inputs again.
"""

import ast
import builtins
import copy
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import pytest

from lowtide.checks.review.events import Unchanged
from lowtide.checks.review.mistakes import first_line, functions_in
from lowtide.checks.review.variations import Asked
from lowtide.core.engines.calculations import period_asked, run_formula
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.patching import Patches
from lowtide.core.plan.files import content_of
from lowtide.core.protocol.messages import (
    Edit,
    Job,
    NewAttribute,
    NewCode,
    NewValues,
    RunCase,
    ShorterList,
)
from lowtide.core.worker.probe import Probe, ProbeContext

_ENTERED = "_lowtide_entered"
_A_BRANCH = object()


class Readers(Probe, Subscriber):
    """Notes what each calculation uses: other calculations, parameters and mutated functions."""

    def loaded(self, context: ProbeContext) -> None:
        self._context = context
        context.observer.subscribe(self)
        context.session.config.pluginmanager.register(self)

    def case_starting(self, request: RunCase, item: pytest.Item) -> None:
        self._request = request
        self._simulation: Any = None
        self._stack: list[Asked] = []
        self._used: dict[Asked | None, dict[Any, None]] = defaultdict(dict)
        self._results: dict[Asked, Any] = {}
        self._is_noting = True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, object, object]:
        self._item = item
        edits = (each for each in self._request.edits if isinstance(each, NewCode))
        with Patches().set(builtins, _ENTERED, self._note_use) as patches:
            for file, line in {(each.file, each.first_line) for each in edits}:
                self._announce_calls(patches, file, line)
            result = yield
        self._is_noting = False
        self.case_passed()
        return result

    def case_passed(self) -> None:
        raise NotImplementedError

    def readers_of(self, edit: Edit) -> list[Asked | None]:
        """Return the readers, with None for a use outside any calculation."""
        match edit:
            case NewCode():
                wanted: set[Any] = {f"{edit.file}:{edit.function}"}
            case NewValues():
                wanted = {name.partition("[")[0] for name in edit.names}
            case NewAttribute():
                asked = {x: None for used in self._used.values() for x in used if type(x) is tuple}
                return [each for each in asked if each[0] == edit.variable]
            case _:
                wanted = {x for used in self._used.values() for x in used if _is_of(x, edit.entry)}
        return [reader for reader, used in self._used.items() if not wanted.isdisjoint(used)]

    def plain_readers_of(self, edit: Edit) -> list[Asked]:
        """Return the readers, or none if running their formulas again could hide a difference."""
        # The engine applies `defined_for` outside the formula, and a list can be used in any way.
        if isinstance(edit, ShorterList) or getattr(edit, "name", "") == "defined_for":
            return []
        readers = self.readers_of(edit)
        plain = [x for x in readers if x and x in self._results and _A_BRANCH not in self._used[x]]
        return plain if len(plain) == len(readers) else []

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        if not self._stack:
            self._simulation = self._simulation or simulation
        if simulation is self._simulation:
            asked = name, period_asked(self._context.engine, simulation, arguments, named)
            self._note_use(asked)
            self._stack.append(asked)
        else:
            # Whatever a branch calculates counts for the variable that made the branch.
            self._note_use(_A_BRANCH)
            self._stack += self._stack[-1:]

    def calculation_ended(self, value: Any) -> None:
        del self._stack[-1:]

    def formula_ran(self, variable: Any, period: Any, result: Any) -> None:
        if self._is_noting and result is not None:
            # A later formula may change the array in place.
            self._results.setdefault((variable.name, period), copy.copy(result))

    def parameter_read(self, name: str, date: str, value: Any) -> None:
        self._note_use(name)

    def _note_use(self, what: object) -> None:
        if self._is_noting:
            self._used[self._stack[-1] if self._stack else None][what] = None

    def _announce_calls(self, patches: Patches, file: str, line: int) -> None:
        """Make the functions of the top-level statement at a line say when they are called."""
        tree = ast.parse(content_of(file))
        tree.body = [each for each in tree.body if first_line(each) == line]
        for name, function in functions_in(tree):
            call = ast.Call(ast.Name(_ENTERED, ast.Load()), [ast.Constant(f"{file}:{name}")], [])
            function.body.insert(0, ast.Expr(call))
        self._context.editor.swap(patches, file, ast.fix_missing_locations(tree))


class Screening(Readers):
    """Says which of a trial's edits change nothing in a case. In any doubt, it leaves one out."""

    def case_passed(self) -> None:
        self._context.observer.stop()
        edits, system = self._request.edits, self._item.tax_benefit_system
        readers = {
            n: found for n, edit in enumerate(edits) if (found := self.plain_readers_of(edit))
        }
        everyone = list({each: None for found in readers.values() for each in found})
        # A formula that changes an array in place gives another result each time that it runs.
        steady = {each for each in everyone if self._give_the_same([each])}
        unchanged = []
        for number in (n for n in readers if steady.issuperset(readers[n])):
            with self._context.editor.applied([edits[number]], system):
                if self._give_the_same(readers[number]):
                    unchanged.append(number)
        if self._give_the_same([*steady]):
            self._context.send(Unchanged(unchanged))

    def _give_the_same(self, readers: Sequence[Asked]) -> bool:
        try:
            results = ((run_formula(self._simulation, *x), self._results[x]) for x in readers)
            return all(np.array_equal(*pair) for pair in results)
        except Exception:
            return False


def _is_of(used: object, variable: str) -> bool:
    return type(used) is tuple and used[0] == variable


def create(job: Job) -> Probe:
    return Screening()
