"""A variable's formulas: which one is in force, where it is defined, and what it gave."""

import enum
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from lowtide.core.engines.adapter import Engine, System

_FROM_THE_START = "0001-01-01"


class Formula(NamedTuple):
    """A function, or the lists of variables that policyengine-core adds and subtracts instead."""

    start: str
    """The date from which it applies. Empty if it has none."""
    code: CodeType | None
    terms: str = ""


def formulas_of(variable: Any) -> Iterator[Formula]:
    """Yield a variable's formulas, oldest first. One function under two dates counts once."""
    if _FROM_THE_START not in variable.formulas and (terms := _terms(variable)):
        yield terms
    for function in dict.fromkeys(variable.formulas.values()):
        yield _formula(variable, function)


def formula_in_force(variable: Any, period: Any) -> Formula | None:
    function = variable.get_formula(period)
    return _terms(variable) if function is None else _formula(variable, function)


def _formula(variable: Any, function: Any) -> Formula:
    start = next((date for date, each in variable.formulas.items() if each is function), "")
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Formula("" if start == _FROM_THE_START else start, code)


def _terms(variable: Any) -> Formula | None:
    terms = [getattr(variable, name, None) for name in ("adds", "subtracts")]
    return Formula("", None, repr(terms)) if any(terms) else None


def is_default(variable: Any, result: Any) -> bool:
    """Check whether all of a formula's result is the default. The engine need not have cast it."""
    if result is None:
        return True
    default = variable.default_value
    try:
        values = np.asarray(result)
        if isinstance(default, enum.Enum) and values.dtype != object:
            default = default.name if values.dtype.kind == "U" else vars(default)["index"]
        if values.dtype.kind == "S" and isinstance(default, str):
            default = default.encode()
        return bool((values == default).all())
    except (TypeError, ValueError):
        return False


def place_of(system: System, name: str, period: str | None = None) -> tuple[str, int]:
    """Return the file and line of a variable's formula for the period, or of its newest one.

    A variable without a formula gives the place of its class.
    """
    variable = system.variables.get(name)
    if variable is None:
        return "", 1
    formulas = list(variable.formulas.values())
    if period and period[-1].isdigit():
        formulas += filter(None, [variable.get_formula(period)])
    for formula in reversed(formulas):
        if code := getattr(inspect.unwrap(formula), "__code__", None):
            return code.co_filename, code.co_firstlineno
    return place_of_class(variable)


def file_of_class(variable: Any) -> str:
    return getattr(sys.modules.get(type(variable).__module__), "__file__", None) or ""


def place_of_class(variable: Any) -> tuple[str, int]:
    file = file_of_class(variable)
    heading = re.compile(rf"\s*class {re.escape(variable.name)}\b")
    lines = enumerate(linecache.getlines(file), 1)
    return file, next((number for number, line in lines if heading.match(line)), 1)


def settings_of(variable: Any) -> str:
    """Return the attributes that bear on its value, apart from its formulas."""
    names = ("default_value", "defined_for", "definition_period", "end", "is_neutralized")
    others = ("value_type", "uprating", "quantity_type")
    return repr([getattr(variable, name, None) for name in (*names, *others)])


def period_asked(engine: Engine, simulation: Any, arguments: Any, named: Any) -> Any:
    """Return the period that `simulation.calculate` was asked for, or None if there is none."""
    period = arguments[0] if arguments else named.get("period")
    period = period or getattr(simulation, "default_calculation_period", None)
    try:
        return period and engine.find("periods", "period")(period)
    except (ValueError, TypeError):
        return period  # The engine is about to refuse it, in its own words.


def brackets_of(scale: Any) -> list[tuple[Any, Any]]:
    """Return each threshold of a scale at one date, with its rate or its amount."""
    values = getattr(scale, "rates", None) or getattr(scale, "amounts", ())
    return list(zip(getattr(scale, "thresholds", ()), values, strict=False))


def run_formula(simulation: Any, name: str, period: Any) -> Any:
    """Run a variable's formula again, on the inputs that the simulation has by now."""
    variable = simulation.tax_benefit_system.get_variable(name)
    return simulation._run_formula(variable, simulation.get_variable_population(name), period)
