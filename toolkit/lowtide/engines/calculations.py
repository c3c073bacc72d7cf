"""Find where a variable is defined."""

import inspect
import linecache
import re
import sys

from lowtide.engines.adapter import System


def place_of(system: System, name: str, period: str | None = None) -> tuple[str, int]:
    """The file and line of a variable's formula in that period, its newest, or else its class."""
    variable = system.variables.get(name)
    if variable is None:
        return "", 1
    formulas = list(variable.formulas.values())
    if period and period[-1].isdigit():
        formulas += filter(None, [variable.get_formula(period)])
    for formula in reversed(formulas):
        if code := getattr(inspect.unwrap(formula), "__code__", None):
            return code.co_filename, code.co_firstlineno
    file = getattr(sys.modules.get(type(variable).__module__), "__file__", None) or ""
    heading = re.compile(rf"\s*class {re.escape(name)}\b")
    lines = enumerate(linecache.getlines(file), 1)
    return file, next((number for number, line in lines if heading.match(line)), 1)
