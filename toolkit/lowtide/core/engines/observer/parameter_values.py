"""Tell of each parameter value that is read, with that value. It is for one case at a time.

`reads` serves whole suites, and so notes only names. It uses this only to follow an array of keys.
"""

import enum
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.trees_by_date import LATE_NODE_HOOK

_STANDS_FOR = "_lowtide_nodes"
_own = object.__getattribute__


class ParameterValues:
    def __init__(self, engine: Engine, tell: Callable[[str, str, Any], None]) -> None:
        self._engine, self._tell = engine, tell
        self._vector_type = engine.find("parameters", "VectorialParameterNodeAtInstant")

    def watch(self, patches: Patches) -> None:
        engine, kind = self._engine, self._engine.at_instant_type
        for leaf in (engine.leaf_type, engine.scale_type):
            patches.set(leaf, "get_at_instant", self._of_a_leaf(leaf.get_at_instant))
        patches.set(kind, "__getattribute__", self._of_a_node(kind.__getattribute__))
        self._watch_steps(patches, kind)
        self.watch_vectors(patches)

    def watch_vectors(self, patches: Patches) -> None:
        self._watch_steps(patches, self._vector_type)

    def _watch_steps(self, patches: Patches, owner: type) -> None:
        for name in ("__getattr__", "__getitem__"):
            patches.set(owner, name, self._of_a_node(getattr(owner, name)))

    def _of_a_leaf(self, get: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        to_instant = self._engine.find("periods", "instant")

        @functools.wraps(get)
        def at_instant(leaf: Any, instant: Any) -> Any:
            self._tell(leaf.name, str(to_instant(instant)), value := get(leaf, instant))
            return value

        return at_instant

    def _of_a_node(self, get: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        prefix = f"{self._engine.package}."

        def getting(node: Any, key: Any) -> Any:
            found = get(node, key)
            if type(key) is str and key[:1] == "_" and key != "_children":
                return found
            frame = sys._getframe(1)
            if frame.f_code.co_qualname == LATE_NODE_HOOK:
                frame = sys._getframe(2)
            caller = frame.f_globals.get("__name__") or ""
            # Before each variable, policyengine-core asks whether it has been abolished.
            is_routine = caller.startswith(f"{prefix}simulations") and found is not True
            if not (is_routine or caller.startswith((f"{prefix}parameters", "lowtide.", "copy"))):
                self.step(node, key, found)
            return found

        return getting

    def step(self, node: Any, key: Any, found: Any) -> None:
        """Tell of the values that a key has picked from a node, or from a vector of nodes."""
        is_a_vector = isinstance(node, self._vector_type)
        nodes = vars(node).get(_STANDS_FOR, []) if is_a_vector else [node]
        is_named = isinstance(key, str | int | np.integer) and key != "_children"
        names = [key] if is_named else [] if isinstance(key, str) else _names(key)
        below = []
        for each in nodes:
            chosen = [(n, child) for n in names if (child := _child(each, n)) is not None]
            if chosen or is_named:
                below += self._tell_of_values(each, chosen)
            else:
                self._tell_of_everything(each)
        if isinstance(found, self._vector_type):
            vars(found)[_STANDS_FOR] = below

    def _tell_of_values(self, node: Any, children: Iterable[tuple[Any, Any]]) -> list[Any]:
        """Report the children that are values, and return those that are nodes."""
        nodes, name = [], _own(node, "_name")
        for key, child in children:
            if isinstance(child, self._engine.at_instant_type):
                nodes.append(child)
            else:
                self._tell(f"{name}.{key}" if name else str(key), _own(node, "_instant_str"), child)
        return nodes

    def _tell_of_everything(self, node: Any) -> None:
        for child in self._tell_of_values(node, node._children.items()):
            self._tell_of_everything(child)


def _names(keys: Any) -> list[str]:
    array = np.ravel(keys.decode_to_str() if hasattr(keys, "decode_to_str") else keys)
    array = array.astype(str) if array.dtype != object else array
    return list(dict.fromkeys(x.name if isinstance(x, enum.Enum) else str(x) for x in array))


def _child(node: Any, name: Any) -> Any:
    try:
        return node[name]
    except KeyError:
        return None
