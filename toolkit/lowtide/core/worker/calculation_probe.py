"""Follow one case: each variable that it calculates, and all that each of those read."""

import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from lowtide.core.engines.inputs import CaseInputs
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.outputs import OutputCheck
from lowtide.core.engines.showing import shown
from lowtide.core.plan.files import is_the_projects
from lowtide.core.results.calculations import Calculated, Output
from lowtide.core.worker.calculation_builder import TreeBuilder
from lowtide.core.worker.each_output import EachOutput
from lowtide.core.worker.probe import ProbeContext
from lowtide.core.worker.tracing import Tracer, start_tracing


class CalculationProbe(EachOutput, Subscriber):
    _tree: TreeBuilder | None = None
    _tracer: Tracer | None = None

    def loaded(self, context: ProbeContext) -> None:
        super().loaded(context)
        context.observer.subscribe(self)

    def look_at(self, case: str, item: Any, checks: Iterator[OutputCheck]) -> list[OutputCheck]:
        inputs = CaseInputs(self.context.engine, item)
        self._tree = tree = TreeBuilder(self.context.engine, item, inputs, self.job.layout)
        self._is_ours = functools.cache(lambda file: is_the_projects(file, self.job.packages))
        self._tracer = tracer = self._tracer or start_tracing(self._started)
        tracer.renew()
        made: list[OutputCheck] = []
        self._outputs: dict[int, Output] = {}
        self._unknown: list[str] = []
        self._has_raised = False
        try:
            with inputs.watch(tree.input_read):
                for check in checks:
                    made.append(check)
                    output = self._note_output()
                    if output and check.error:
                        output.wrong.append(_expected(check))
        except Exception as error:
            self._has_raised = True
            self._note_output()
            tree.note_missing_parameter(error)
            raise
        finally:
            self._tree = None
            tracer.pause()
            tree.find_parameters()
            # After an error, an input may be unread only because its turn never came.
            unread = [] if self._has_raised else inputs.unread()
            self.context.log(
                Calculated(
                    tree.calculations,
                    [*self._outputs.values()],
                    self._has_raised,
                    [*tree.remarks, *inputs.altered(), *unread],
                    self._unknown,
                ),
            )
        return made

    def output_raised(self, keys: tuple[object, ...]) -> None:
        if self._note_output():
            self._has_raised = True
        else:
            self._unknown += map(str, keys)

    def _note_output(self) -> Output | None:
        """Note the output that was just calculated. There is none if its variable is unknown."""
        position = self._tree.take_output() if self._tree else None
        return (
            None if position is None else self._outputs.setdefault(position, Output(position, []))
        )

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
    return f"{shown(check.expected)} for {check.member}" if check.member else shown(check.expected)


create = CalculationProbe
