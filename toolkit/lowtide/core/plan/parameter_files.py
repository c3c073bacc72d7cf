"""Read the dated values of a file of parameters as they are written, each with its line."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.nodes import MappingNode, Node, SequenceNode

from lowtide.core.plan.casefile import Loader, fields_of, line_in

NO_BRACKET_YET, EVERY_BRACKET = "[]", "[*]"
"""These stand in a record where the threshold of one bracket would."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PROSE = ("metadata", "reference", "documentation", "description")


class DatedValue(NamedTuple):
    keys: tuple[str, ...]
    """The end of its parameter's name. That is nothing if the file holds one parameter."""
    part: str
    """Its place in a scale, such as `[2].rate`."""
    date: str
    value: Any
    line: int

    def belongs_to(self, parameter: str) -> bool:
        return f".{parameter}".endswith("".join(f".{key}" for key in self.keys))


def line_of_value(file: Path, parameter: str, date: str) -> int:
    """Return the line of the parameter's value from that date, or 1 if it cannot be found."""
    values = (each for each in dated_values(file) if each.date == date)
    return next((each.line for each in values if each.belongs_to(parameter)), 1)


def written_value_behind(history: list[DatedValue], date: str, value: Any) -> DatedValue | None:
    """Return the written value that gave `value` at a date. A country may have moved it earlier."""
    history = sorted(history, key=lambda each: each.date)
    begun = [each for each in history if each.date <= date]
    in_force = begun[-1] if begun else None
    if in_force and in_force.value == value:
        return in_force
    later_that_year = (x for x in history if date < x.date <= f"{date[:4]}-12-31")
    moved: list[DatedValue] = [each for each in later_that_year if each.value == value]
    return moved[0] if moved else in_force


@functools.lru_cache(maxsize=1)
def _parsed(content: bytes) -> list[DatedValue]:
    loader, text = Loader(content), content.decode(errors="replace")
    found = _values_in(loader, loader.get_single_node(), (), "")
    return [DatedValue._make([*each, line_in(text, mark)]) for *each, mark in found]


def dated_values(file: Path) -> list[DatedValue]:
    """Return a file's values. A file that is missing or cannot be parsed has none."""
    try:
        return _parsed(file.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return []


def _values_in(loader: Any, node: Node, keys: tuple[str, ...], part: str) -> Iterator[Any]:
    """Yield the fields of each dated value, with a mark in place of its line."""
    for name, (key, child) in fields_of(loader, node).items():
        if _DATE.fullmatch(name):
            fields = fields_of(loader, child)
            if "value" in fields or not isinstance(child, MappingNode):
                value = loader.construct_object(fields["value"][1] if fields else child, deep=True)
                yield keys, part, name, value, key.start_mark
        elif name == "brackets" and isinstance(child, SequenceNode):
            for index, bracket in enumerate(child.value):
                yield from _values_in(loader, bracket, keys, f"[{index}]")
        elif name == "values":
            yield from _values_in(loader, child, keys, part)
        elif name not in _PROSE:
            below = (keys, f"{part}.{name}") if part else ((*keys, name), "")
            yield from _values_in(loader, child, *below)
