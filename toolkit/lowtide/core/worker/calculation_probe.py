"""Follow one case: each variable that it calculates, and all that each of those read."""

import functools
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
from msgspec.structs import replace

from lowtide.core.config.text import digest
from lowtide.core.engines import calculations, trees
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.inputs import CaseInputs
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.outputs import OutputCheck
from lowtide.core.engines.showing import shown
from lowtide.core.engines.situations import InputKey
from lowtide.core.plan.batch import Layout
from lowtide.core.plan.files import is_the_projects
from lowtide.core.plan.parameter_files import dated_values, written_value_behind
from lowtide.core.results.calculations import Calculated, Calculation, Helper, Output, ParameterRead
from lowtide.core.worker.outline import Outline
from lowtide.core.worker.probe import EachOutput, ProbeContext
from lowtide.core.worker.tracing import Tracer, start_tracing


class CalculationProbe(EachOutput, Subscriber):
    _tree: "TreeBuilder | None" = None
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


@dataclass
class _Open:
    """A call of `calculate` that has not returned."""

    name: str
    simulation: Any
    period: Any
    is_converted: bool
    """Whether the caller asked for it in another form, as with PolicyEngine's `map_to`."""
    formula_period: Any = None
    has_asked_formula: bool = False
    inputs: dict[InputKey, None] = field(default_factory=dict)
    """The inputs that the engine looked up for it."""
    variables: dict[int, None] = field(default_factory=dict)
    parameters: dict[ParameterRead, None] = field(default_factory=dict)
    functions: dict[CodeType, None] = field(default_factory=dict)


class TreeBuilder:
    def __init__(self, engine: Engine, item: Any, inputs: CaseInputs, layout: Layout) -> None:
        self._engine, self._simulation, self._layout = engine, item.simulation, layout
        self._inputs = inputs.given
        self._open: list[_Open] = []
        self._by_name: dict[str, list[int]] = {}
        self.calculations: list[Calculation] = []
        self.remarks: dict[str, None] = {}
        self._last_output: int | None = None

    def take_output(self) -> int | None:
        """Return the position of the outermost calculation since the last call, if any."""
        position, self._last_output = self._last_output, None
        return position

    def input_read(self, key: InputKey) -> None:
        for call in self._open[-1:]:
            call.inputs[key] = None

    def note_missing_parameter(self, error: Exception) -> None:
        if isinstance(error, self._engine.find("errors", "ParameterNotFoundError")):
            # Python overwrites the `name` of an AttributeError, so only the text has the full name.
            self._note_first_date(str(error).split("'")[1], error.instant_str)

    def _note_first_date(self, name: str, date: str) -> None:
        tree = self._simulation.tax_benefit_system.parameters
        found = trees.find(tree, re.sub(r"\[(\D[^]]*)\]", r".\1", name))
        leaves = trees.leaves_of(found) if hasattr(found, "get_at_instant") else ()
        starts = [x.instant_str for leaf in leaves for x in leaf.values_list if x.value is not None]
        if starts and str(date) < min(starts):
            text = f"the parameter {name} is not in force at {date}: it starts on {min(starts)}"
            self.remarks[text] = None

    def start(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        period = calculations.period_asked(self._engine, simulation, arguments, named)
        others = [*arguments[1:], *(value for word, value in named.items() if word != "period")]
        self._open.append(_Open(name, simulation, period, any(others)))

    def formula_ran(self, period: Any) -> None:
        for call in self._open[-1:]:
            call.has_asked_formula, call.formula_period = True, period

    def parameter_read(self, name: str, date: str, value: Any) -> None:
        if value is None or (hasattr(value, "thresholds") and not value.thresholds):
            self._note_first_date(name, date)
        for call in self._open[-1:]:
            call.parameters[ParameterRead(_plain(name), _plain(date), shown(value))] = None

    def find_parameters(self) -> None:
        """Give each parameter that was read its place, and remark on a date that was moved."""
        place_of = functools.cache(self._place_of_parameter)
        for each in self.calculations:
            each.parameters = [x._replace(place=place_of(x.name, x.date)) for x in each.parameters]

    def _place_of_parameter(self, name: str, date: str) -> str:
        found = trees.find(self._simulation.tax_benefit_system.parameters, name)
        if not (file := getattr(found, "__dict__", {}).get("file_path")):
            return ""
        written = [x for x in dated_values(Path(file)) if x.belongs_to(name.partition("[")[0])]
        lines = []
        for leaf in trees.leaves_of(found):
            own = [x for x in written if leaf.name.endswith(x.part)]
            source = written_value_behind(own, date, leaf.get_at_instant(date))
            lines += [source.line] if source else []
            if source and source.date > date:
                text = (
                    f"the value of {name} at {date} is written for {source.date}: the country "
                    "moves that date as it loads"
                )
                self.remarks[text] = None
        return self._place(file, min(lines, default=1))

    def function_started(self, code: CodeType) -> None:
        for call in self._open[-1:]:
            call.functions[code] = None

    def end(self, value: Any) -> None:
        call = self._open.pop()
        if call.is_converted and value is not None:
            value = call.simulation.calculate(call.name, call.period)
        is_own = call.simulation is self._simulation
        is_an_input = self._follow_inputs(call, value)
        found = Calculation(
            call.name,
            _plain(call.period or "eternity"),
            "" if value is None else shown(value),
            "error" if value is None else "input" if is_an_input else "engine",
            "" if is_own else getattr(call.simulation, "branch_name", "copy"),
            variables=list(call.variables),
            parameters=list(call.parameters),
        )
        is_fresh = call.has_asked_formula or call.variables or call.parameters or value is None
        if is_fresh or (position := self._stored(found)) is None:
            position = len(self.calculations)
            self.calculations.append(self._described(found, call, value))
            self._by_name.setdefault(call.name, []).append(position)
        if self._open:
            self._open[-1].variables[position] = None
        else:
            self._last_output = position

    def _follow_inputs(self, call: _Open, value: Any) -> bool:
        """Check whether the value is an input as the case gave it, and for that very period.

        Any other input that the engine used, as it does to uprate one, becomes something it read.
        """
        for name, period in call.inputs:
            given = self._inputs[name, period]
            text = shown(given[0] if len(given) == 1 else given)
            if name == call.name and period.lower() in (_plain(call.period), "eternity"):
                # A formula may have set another value in a branch.
                return value is not None and text == shown(value)
            read = Calculation(name, period, text, "input")
            if read not in self.calculations:
                self.calculations.append(read)
            call.variables[self.calculations.index(read)] = None
        return False

    def _stored(self, found: Calculation) -> int | None:
        """Return the earlier calculation that gave this value.

        A branch starts with its parent's.
        """
        earlier = [(n, self.calculations[n]) for n in reversed(self._by_name.get(found.name, ()))]
        equal = [(n, each) for n, each in earlier if each.value == found.value]
        for branch in (found.branch, ""):
            for position, each in equal:
                if (each.period, each.branch) == (found.period, branch):
                    return position
        # policyengine-core gives a year's value for each of its months, if it is no flow.
        found.variables = [n for n, each in equal if each.source == "formula"][:1]
        return None

    def _described(self, found: Calculation, call: _Open, value: Any) -> Calculation:
        variable = call.simulation.tax_benefit_system.variables.get(call.name)
        if variable is None:
            return found
        has_raised = value is None
        formula = (
            calculations.formula_in_force(variable, call.formula_period or call.period)
            if call.has_asked_formula or (has_raised and call.functions)
            else None
        )
        is_default = not has_raised and calculations.is_default(variable, value)
        is_zero = not has_raised and np.asarray(value).dtype.kind in "fb" and not np.any(value)
        found = replace(found, is_default=is_default or is_zero)
        code = formula.code if formula and formula.code in call.functions else None
        if formula or found.variables:
            file, line = (
                (code.co_filename, code.co_firstlineno)
                if code
                else calculations.place_of_class(variable)
            )
            found.place = self._place(file, line)
        if formula and not has_raised:
            found.source = "formula"
        elif found.source == "engine" and call.inputs and call.parameters:
            found.source = "uprated"
        elif found.source == "engine" and is_default and not found.variables:
            found.source = "default"
        own = [_digest(code) if code else "", formula and (formula.start, formula.terms)]
        found.definition = digest(repr([own, calculations.settings_of(variable)]))
        found.helpers = [
            Helper(x.co_qualname, self._place(x.co_filename, x.co_firstlineno), _digest(x))
            for x in call.functions
            if x is not code and not x.co_name.startswith("<")
        ]
        return found

    def _place(self, file: str, line: int) -> str:
        return f"{self._layout.name(Path(file))}:{line}" if file else ""


def _plain(value: object) -> str:
    """Convert a subclass of `str`, such as the text of a period, which the journal would refuse."""
    return "".join(str(value))


def _digest(code: CodeType) -> str:
    """Digest a function's source, without comments and layout."""
    return _digests_in(code.co_filename).get(code.co_qualname, "")


@functools.cache
def _digests_in(file: str) -> dict[str, str]:
    return {name: piece.digest for name, piece in Outline(file).pieces.items()}


create = CalculationProbe
