"""Remember what indexing a node of parameters by an array gave.

The engine goes through every child of the node each time, and a node may have a child for each of
thousands of counties. The cases of a suite ask for the same few households.
"""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lowtide.core.config.quantities import MIB
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.plan.keys import POLICYENGINE

_MOST_BYTES = 8 * MIB
_BYTES_OF_AN_ENTRY = 600
# A result has a row for each key, so a population would fill the cache with one result.
_MOST_KEYS = 64


class ArrayIndexing(Shortcut):
    """A result is found by the content of the node and of the keys, and is copied for each caller.

    So it holds no system, and no edit to a parameter can leave it stale. The read of the node has
    been observed before this is reached.
    """

    subject = "indexing parameters by an array"

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._node_type = engine.find("parameters", "VectorialParameterNodeAtInstant")
        self._enum_array = engine.find("enums", "EnumArray")
        self._index = self._node_type.__getitem__
        self._results: dict[tuple[Any, ...], Any] = {}
        self._bytes = 0

    @classmethod
    def suits(cls, engine: Engine) -> bool:
        return engine.package == POLICYENGINE

    def relies_on(self) -> list[Any]:
        return [self._index]

    def apply(self, patches: Patches) -> None:
        node_type, index, results = self._node_type, self._index, self._results

        @functools.wraps(index)
        def remembered(node: Any, keys: Any) -> Any:
            content = self._content(node, keys)
            if content is None:
                return index(node, keys)
            if (found := results.get(content)) is None:
                result = index(node, keys)
                self._keep(content, result.vector if type(result) is node_type else result)
                return result
            if type(found) is np.recarray:
                return node_type(node._name, found.copy(), node._instant_str)
            return found.copy()

        patches.set(node_type, "__getitem__", remembered)

    def trials(self) -> Iterator[Callable[[], object]]:
        def leaf(value: float) -> dict[str, Any]:
            return {"values": {"2000-01-01": {"value": value}}}

        data = {
            "north": {"low": leaf(1), "high": leaf(2)},
            "south": {"low": leaf(3), "high": leaf(4)},
        }
        tree = self.engine.node_type("rates", data=data).get_at_instant("2020-01-01")
        zone = self.engine.find("enums", "Enum")("Zone", {"south": "s", "north": "n"})
        zones = np.array(["north", "south"])

        def read(first: Any, second: Any) -> object:
            return tree[first][second]

        for first in (zones, zones[::-1], zone.encode(zones), np.array(["west", "north"])):
            for second in ("low", np.array(["high", "low"])):
                yield functools.partial(read, first, second)
        yield functools.partial(operator.getitem, tree.north, np.array(["high"]))

    def _content(self, node: Any, keys: Any) -> tuple[Any, ...] | None:
        """Return all that the result depends on, or None if it is not worth keeping."""
        kind = type(keys)
        if kind is not np.ndarray and kind is not self._enum_array:
            return None
        vector = np.asarray(node.vector)
        if keys.ndim != 1 or len(keys) > _MOST_KEYS or keys.dtype.kind not in "Uiub":
            return None
        if vector.dtype.hasobject:
            return None
        # Weakly, because the enum may belong to a reform's system.
        enum = getattr(keys, "possible_values", None)
        members = None if enum is None else weakref.ref(enum)
        return vector.dtype, vector.shape, vector.tobytes(), members, keys.dtype, keys.tobytes()

    def _keep(self, content: tuple[Any, ...], result: Any) -> None:
        if type(result) not in (np.ndarray, np.recarray):
            return
        if self._bytes > _MOST_BYTES:
            self._results.clear()
            self._bytes = 0
        self._results[content] = result.copy()
        self._bytes += _BYTES_OF_AN_ENTRY + len(content[2]) + result.nbytes
