"""Find the inputs that the engine drops, because they are dated after their variable's `end`."""

import ast
import importlib.util
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_START_OF_A_PERIOD = re.compile(r"(?:[a-z]+:)?(\d{4})(-\d\d)?(-\d\d)?(?::\d+)?")
_SETS_AN_END = re.compile(rb"(?m)^\s+end\s*=")


def dated_inputs(
    given: Any, default_period: object, is_a_variable: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    """Yield the variable and the period of each input, in any of the forms of a case's `input`."""
    for name, value in given.items() if isinstance(given, dict) else ():
        if not is_a_variable(name):
            yield from dated_inputs(value, default_period, is_a_variable)
        elif isinstance(value, dict):
            yield from ((name, str(period)) for period in value)
        else:
            yield name, str(default_period)


def why_dropped(name: str, period: str, end: str) -> str | None:
    start = _START_OF_A_PERIOD.fullmatch(period)
    if start and end and start[1] + (start[2] or "-01") + (start[3] or "-01") > end:
        return (
            f"the engine drops the input {name} for {period}, because that variable ends on {end}"
        )
    return None


def ends_of_variables(country: str) -> dict[str, str]:
    """Read each variable's `end` from the country's source, without importing it."""
    top, *rest = country.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    ends: dict[str, str] = {}
    for home in (Path(x, *rest) for x in (spec and spec.submodule_search_locations) or ()):
        # A reform's class has the name of the variable that it replaces.
        for file in (x for x in home.rglob("*.py") if "reform" not in str(x.relative_to(home))):
            if _SETS_AN_END.search(source := file.read_bytes()):
                ends |= _ends_in(source)
    return ends


def _ends_in(source: bytes) -> dict[str, str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            classes = [each for each in ast.parse(source).body if isinstance(each, ast.ClassDef)]
    except (SyntaxError, ValueError):
        return {}
    ends = {}
    for kind in classes:
        for statement in kind.body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="end")], value=ast.Constant(value=str(end))):
                    ends[kind.name] = end
    return ends
