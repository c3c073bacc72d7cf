"""How one calculation or parameter is written in a row."""

from lowtide.core.results.calculations import Calculation, Output, ParameterRead

_LONGEST = 70
_SOURCES = {"input": " (input)", "uprated": " (uprated)", "default": " (default)"}


def title(calculation: Calculation) -> str:
    """Name a calculation as the engines do in a failure."""
    branch = f" in branch {calculation.branch}" if calculation.branch else ""
    return f"{calculation.name}@{calculation.period}{branch}"


def value_of(calculation: Calculation) -> str:
    return "an error" if calculation.source == "error" else calculation.value


def statement(calculation: Calculation, *, in_full: bool = False) -> str:
    if calculation.source == "error":
        return f"{title(calculation)} raises an error"
    value = calculation.value if in_full else cut(calculation.value)
    return f"{title(calculation)} = {value}{_SOURCES.get(calculation.source, '')}"


def parameter_title(read: ParameterRead) -> str:
    return f"parameter {read.name} at {read.date}"


def expectation(output: Output | None) -> str:
    return f", expected {cut(', '.join(output.wrong))}" if output and output.wrong else ""


def cut(value: str) -> str:
    return value if len(value) <= _LONGEST else value[: _LONGEST - 3] + "..."


def change(old: str, new: str) -> str:
    """Show a change of value. Two long lists are shown from the first item that differs."""
    sides = old.split(", "), new.split(", ")
    same = next((n for n, (a, b) in enumerate(zip(*sides, strict=False)) if a != b), 0)
    if same and max(len(old), len(new)) > _LONGEST:
        old, new = (", ".join(["...", *items[same:]]) for items in sides)
    return f"{cut(old)} -> {cut(new)}"
