"""Find where a dated value is written in a file of parameters."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yaml.nodes import MappingNode, Node, SequenceNode

from lowtide.core.plan.casefile import UnreadableError, composed


def line_of_value(file: Path, parameter: str, date: str) -> int:
    """Return the line of the parameter's value from that date, or 1 if it cannot be found."""
    for keys, line in _dates_in(file).get(date, ()):
        # The keys above a date are the end of the parameter's name, apart from the format's own.
        names = keys[: keys.index("brackets")] if "brackets" in keys else keys
        if f".{parameter}".endswith("".join(f".{name}" for name in names if name != "values")):
            return line
    return 1


@functools.lru_cache(maxsize=1)
def _dates_in(file: Path) -> dict[str, list[tuple[tuple[str, ...], int]]]:
    found: dict[str, list[tuple[tuple[str, ...], int]]] = {}
    try:
        with composed(file) as (_, _, nodes):
            for *above, key, line in (each for node in nodes for each in _keys(node, ())):
                if "metadata" not in above:
                    found.setdefault(key, []).append((tuple(above), line))
    except UnreadableError:
        return {}
    return found


def _keys(node: Node, above: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    if isinstance(node, SequenceNode):
        for item in node.value:
            yield from _keys(item, above)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield (*above, str(key.value), key.start_mark.line + 1)
            yield from _keys(value, (*above, str(key.value)))
