"""Name a formula in the same way in a snapshot, in every worker and in every checkout."""

from collections.abc import Callable

from lowtide.core.engines.calculations import Formula
from lowtide.selection import dependencies as d


def key_of(variable: str, formula: Formula, name_of: Callable[[str], str | None]) -> str:
    """Name a formula.

    The name ends with a digest, which tells a reform's from the one it replaces.
    """
    definition = function_of(formula, name_of) or formula.terms
    return f"{variable} {formula.start} {d.digest(definition)[:6]}"


def function_of(formula: Formula, name_of: Callable[[str], str | None]) -> str:
    """Return a formula's function as a dependency, or nothing if it is not the project's code."""
    file = formula.code and name_of(formula.code.co_filename)
    return d.function(file, formula.code.co_qualname) if formula.code and file else ""
