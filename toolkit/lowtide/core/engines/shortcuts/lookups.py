"""Look up a small array of enum codes or of keys without going through every possible one."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.plan.keys import POLICYENGINE

_DECODERS = ("decode", "decode_to_str")
_MOST_ENUMS, _MOST_KEYS = 64, 64
_LARGEST_TABLE, _MOST_BYTES, _BYTES_OF_AN_ENTRY = 2**16, 2**23, 2**10
_PLAIN_KEYS = frozenset({int, str, bool})


class _OfPolicyEngine(Shortcut):
    engines = (POLICYENGINE,)

    def _codes(self, *codes: int) -> Any:
        enums = self.engine.find("enums")
        return enums.EnumArray(np.array(codes, np.int16), self._zone)

    @functools.cached_property
    def _zone(self) -> Any:
        return self.engine.find("enums").Enum("Zone", {"town": "Town", "fen": "Fen"})


class EnumDecoding(_OfPolicyEngine):
    """The engine compares an array with each member in turn, and the US has 3,000 counties."""

    subject = "decoding enums"

    def relies_on(self) -> list[Any]:
        kind = self.engine.find("enums", "EnumArray")
        return [getattr(kind, name) for name in (*_DECODERS, "__eq__")]

    def apply(self, patches: Patches) -> None:
        kind = self.engine.find("enums", "EnumArray")
        for name in _DECODERS:
            patches.set(kind, name, _by_a_table(kind, getattr(kind, name)))

    def trials(self) -> Iterator[Callable[[], object]]:
        for codes in ((1, 0, 1), (2,), (-1,), ()):
            for name in _DECODERS:
                yield lambda codes=codes, name=name: getattr(self._codes(*codes), name)()  # type: ignore[misc]


def _by_a_table(kind: Any, decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.lru_cache(_MOST_ENUMS)
    def table_of(members: Any) -> Any:
        return decode(kind(np.arange(len(members)), members))

    @functools.wraps(decode)
    def decoded(array: Any) -> Any:
        codes, members = np.asarray(array), array.possible_values
        is_plain = members and codes.ndim == 1 and codes.size and codes.dtype.kind in "iu"
        if is_plain and codes.min() >= 0 and codes.max() < len(members):
            return table_of(members)[codes]
        return decode(array)

    return decoded


class TableIndexing(_OfPolicyEngine):
    """Remembers `p.grant[zone]` by the table's numbers and the keys, which cases repeat."""

    subject = "indexing parameters by an array"

    def __init__(self, engine: Engine, store: Store) -> None:
        super().__init__(engine, store)
        self._kind = engine.find("parameters", "VectorialParameterNodeAtInstant")
        self._results: dict[tuple[Any, ...], Any] = {}
        self._size = 0

    def relies_on(self) -> list[Any]:
        return [self._kind.__getitem__, self._kind.__getattr__]

    def apply(self, patches: Patches) -> None:
        kind, index = self._kind, self._kind.__getitem__

        @functools.wraps(index)
        def indexed(node: Any, key: Any) -> Any:
            if (question := _question(node.vector, key)) is None:
                return index(node, key)
            if (found := self._results.get(question)) is None:
                found = index(node, key)
                found = found.vector if type(found) is kind else found
                self._keep(question, found, node.vector.nbytes + found.nbytes)
            # A formula may edit its result in place.
            if type(found) is np.recarray:
                return kind(node._name, found.copy(), node._instant_str)
            return found.copy()

        patches.set(kind, "__getitem__", indexed)

    def _keep(self, question: tuple[Any, ...], result: Any, size: int) -> None:
        if self._size > _MOST_BYTES:
            self._results, self._size = {}, 0
        self._results[question] = result
        self._size += size + _BYTES_OF_AN_ENTRY

    def trials(self) -> Iterator[Callable[[], object]]:
        def picked(*keys: Any) -> object:
            sizes = {"1": {"2000-01-01": 1.5}, "2": {"2000-01-01": 2}}
            found = self.engine.node_type("", data={"town": sizes, "fen": sizes})("2020-01-01")
            for key in keys:
                found = found[key]
            return type(found), getattr(found, "vector", found), getattr(found, "_name", None)

        for zones in (self._codes(1, 0), np.array(["fen", "fen"]), np.array(["sea"])):
            yield functools.partial(picked, zones)
            yield functools.partial(picked, zones, np.array([2, 1]))


def _question(table: Any, key: Any) -> tuple[Any, ...] | None:
    """Return all that the result depends on, or None if that is large or of an unusual type."""
    if not (isinstance(key, np.ndarray) and key.ndim == 1 and key.size <= _MOST_KEYS):
        return None
    keys = tuple(np.asarray(key).tolist())
    types = tuple(map(type, keys))
    if table.nbytes > _LARGEST_TABLE or not _PLAIN_KEYS.issuperset(types):
        return None
    members = getattr(key, "possible_values", None)
    return type(key), members, keys, types, table.dtype, table.shape, table.tobytes()
