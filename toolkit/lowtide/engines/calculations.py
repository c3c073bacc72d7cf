"""Watch what simulations calculate, and find where a variable is defined."""

import contextlib
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from lowtide.engines.adapter import Engine, System
from lowtide.engines.lazy.tree import LazyTrees
from lowtide.engines.patching import Patches

COPIES_THE_SYSTEM = "copies the system"
COPIES_THE_TREE = "copies the parameter tree"
WALKS_THE_TREE = "walks the whole parameter tree"


@contextlib.contextmanager
def deeper_recursion() -> Iterator[None]:
    """For a wrapper of a calculation, which adds a frame to every five or six of the engine's."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + limit // 4)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def around_calculations(
    engine: Engine, enter: Callable[[str, Any], None], leave: Callable[[], None]
) -> Patches:
    """Outside the engine's bookkeeping, and outside whatever a country has put around that."""
    calculate = engine.simulation_type.calculate

    @functools.wraps(calculate)
    def watched(simulation: Any, variable_name: str, *arguments: Any, **named: Any) -> Any:
        enter(variable_name, simulation)
        try:
            return calculate(simulation, variable_name, *arguments, **named)
        finally:
            leave()

    return Patches().set(engine.simulation_type, "calculate", watched)


def on_whole_copies(
    engine: Engine, trees: LazyTrees | None, note: Callable[[str], None]
) -> Patches:
    patches = Patches()

    def watch(kind: Any, name: str, what: str) -> None:
        method = getattr(kind, name)

        def noting(owner: Any, *arguments: Any, **named: Any) -> Any:
            is_whole = kind is engine.system_type or not vars(owner).get("name", True)
            if is_whole and not (trees and trees.is_filling):
                note(what)
            return method(owner, *arguments, **named)

        patches.set(kind, name, noting)

    watch(engine.system_type, "clone", COPIES_THE_SYSTEM)
    watch(engine.node_type, "clone", COPIES_THE_TREE)
    watch(engine.node_type, "__reduce_ex__", COPIES_THE_TREE)
    watch(engine.node_type, "get_descendants", WALKS_THE_TREE)
    return patches


def place_of(system: System, name: str) -> tuple[str, int]:
    """The file and line of a variable's newest formula or, if it has none, of its class."""
    variable = system.variables.get(name)
    if variable is None:
        return "", 1
    for formula in reversed(list(variable.formulas.values())):
        if code := getattr(inspect.unwrap(formula), "__code__", None):
            return code.co_filename, code.co_firstlineno
    file = getattr(sys.modules.get(type(variable).__module__), "__file__", None) or ""
    heading = re.compile(rf"\s*class {re.escape(name)}\b")
    lines = enumerate(linecache.getlines(file), 1)
    return file, next((number for number, line in lines if heading.match(line)), 1)
