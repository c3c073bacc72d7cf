"""Follow one case: each variable that it calculates, and all that each of those read."""

import functools
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from lowtide.engines.observer import Subscriber
from lowtide.engines.outputs import OutputCheck
from lowtide.results.events import Calculated
from lowtide.results.values import Output
from lowtide.selection.tracing import start_tracing
from lowtide.worker.causes import is_the_projects
from lowtide.worker.probes import ProbeContext
from lowtide.worker.probes.each_output import EachOutput
from lowtide.worker.probes.explain.tree import TreeBuilder, shown


class Explain(EachOutput, Subscriber):
    _tree: TreeBuilder | None = None

    def loaded(self, context: ProbeContext) -> None:
        super().loaded(context)
        context.observer.subscribe(self)

    def look_at(self, case: str, item: Any, checks: Iterator[OutputCheck]) -> list[OutputCheck]:
        self._tree = tree = TreeBuilder(self.context.engine, item.simulation, self.job.layout)
        self._is_ours = functools.cache(lambda file: is_the_projects(Path(file), self.job))
        start_tracing(self._started)
        made: list[OutputCheck] = []
        outputs: dict[int, Output] = {}
        raised = True
        try:
            for check in checks:
                made.append(check)
                output = outputs.setdefault(tree.last_output, Output(tree.last_output, []))
                output.wrong += [_expected(check)] * bool(check.error)
            raised = False
        finally:
            self._tree = None
            if raised and tree.calculations:
                outputs.setdefault(tree.last_output, Output(tree.last_output, []))
            country = sys.modules[self.job.batch.country].__file__ or ""
            self.context.log(Calculated(tree.calculations, [*outputs.values()], raised, country))
        return made

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        if self._tree:
            self._tree.start(name, simulation, arguments, named)

    def calculation_ended(self, value: Any) -> None:
        if tree := self._tree:
            # To finish, it may have to ask the simulation for something.
            self._tree = None
            tree.end(value)
            self._tree = tree

    def formula_ran(self, variable: Any, period: Any, result: Any) -> None:
        if self._tree:
            self._tree.formula_ran(period)

    def parameter_read(self, name: str, date: str, value: Any) -> None:
        if self._tree:
            self._tree.parameter_read(name, date, value)

    def _started(self, code: CodeType) -> bool:
        if not self._is_ours(code.co_filename):
            return False
        if self._tree and code.co_flags & inspect.CO_OPTIMIZED:
            self._tree.function_started(code)
        return True


def _expected(check: OutputCheck) -> str:
    """With the member's id, if the case checks one member and not the whole entity."""
    is_of_a_member = not getattr(check.actual, "ndim", 0)
    member = f" for {check.keys[1]}" if is_of_a_member and len(check.keys) > 2 else ""
    return shown(check.expected) + member


create = Explain
