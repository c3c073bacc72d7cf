"""A cell is a shallow copy of what one mutable object held, to compare with and to put back."""

import contextlib
import enum
import functools
import gc
import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lowtide.core.config.quantities import MIB
from lowtide.core.engines.lazy.at_instant import stand_in_for_type
from lowtide.core.engines.patching import ABSENT, unpatched_attributes

Members = tuple[str, Iterable[tuple[Any, Any]]]
"""What an object holds, by key, and a pattern that turns a key into the rest of an expression."""

BY_ATTRIBUTE = ".{}"
LARGEST_ARRAY_TO_COPY = MIB
NOT_KEPT = object()
"""Stands for what a table held before a change."""

_MOST_ITEMS_TO_COMPARE_OFTEN = 1000
_HELD_IN_C: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
}
_NOTHING_GAINED = frozenset[int]()


class Way(enum.Enum):
    FILLED = enum.auto()
    """A name that was None has a value, or an `lru_cache` has a new result."""
    ADDED = enum.auto()
    """A new name, a new key, or the first items of an empty list."""
    EDITED = enum.auto()


@dataclass
class Change:
    name: str
    way: Way
    cell: "Cell"
    attribute: str | None
    """The name that was set. It is None if the cell's object was changed in place."""
    before: Any
    holds_new_mutables: bool = False
    """Whether it brought in a value that the same case could have gone on to edit, unseen."""

    @property
    def now(self) -> Any:
        return self.cell.value_now(self)

    @property
    def is_undone(self) -> bool:
        """Check whether the latest comparison found the old value again, as after a teardown."""
        if self.attribute is None:
            return _are_equal_items(self.before, self.cell.saved)
        return _are_equal(self.before, self.now)

    def undo(self) -> None:
        self.cell.put_back(self)


class Cell:
    __slots__ = ("gained", "label", "owner", "saved")

    def __init__(self, label: str, owner: Any) -> None:
        self.label, self.owner = label, owner
        self.gained: frozenset[int] = _NOTHING_GAINED
        """The groups of the values that came after it was first saved."""
        self.saved: Any = None
        self.save()

    def save(self) -> None:
        raise NotImplementedError

    def is_as_saved(self) -> bool:
        raise NotImplementedError

    def is_quick_to_compare(self) -> bool:
        return len(self.saved) <= _MOST_ITEMS_TO_COMPARE_OFTEN

    def members(self) -> Members:
        return "", ()

    def changes(self) -> Iterator[Change]:
        if not self.is_as_saved():
            yield Change(self.label, self._way(), self, None, self.saved)

    def value_now(self, change: Change) -> Any:
        return self.owner

    def put_back(self, change: Change) -> None:
        raise NotImplementedError

    def _way(self) -> Way:
        return Way.EDITED


class NamesCell(Cell):
    """The attributes of a module, a class or an instance."""

    # Tuples are far smaller than a dict, and a large country has a million globals.
    __slots__ = ("names",)

    def _attributes(self) -> Mapping[str, Any]:
        return unpatched_attributes(self.owner)

    def save(self) -> None:
        attributes = self._attributes()
        self.names, self.saved = tuple(attributes), tuple(attributes.values())

    def is_as_saved(self) -> bool:
        return _are_equal_items(tuple(self._attributes().values()), self.saved)

    def members(self) -> Members:
        return BY_ATTRIBUTE, zip(self.names, self.saved, strict=True)

    def changes(self) -> Iterator[Change]:
        now = self._attributes()
        # Most often a name was added or removed at the end, and the rest need no closer look.
        start = min(len(now), len(self.saved))
        if not _are_equal_items(tuple(now.values())[:start], self.saved[:start]):
            start = 0
        saved = dict(zip(self.names[start:], self.saved[start:], strict=True))
        for name in dict.fromkeys([*saved, *list(now)[start:]]):
            old, new = saved.get(name, ABSENT), now.get(name, ABSENT)
            # A package gains an attribute when one of its modules is first imported.
            is_routine = is_pythons_own(name) or (old is ABSENT and type(new) is ModuleType)
            is_ours = old is stand_in_for_type or new is stand_in_for_type
            if not (is_routine or is_ours or _are_equal(old, new)):
                way = Way.FILLED if old is None else Way.EDITED
                yield Change(
                    f"{self.label}.{name}", Way.ADDED if old is ABSENT else way, self, name, old
                )

    def value_now(self, change: Change) -> Any:
        return self._attributes().get(change.attribute or "", ABSENT)

    def put_back(self, change: Change) -> None:
        self._set(change.attribute or "", change.before)

    def _set(self, name: str, value: Any) -> None:
        # Past any `__setattr__` of the country's own, which a frozen dataclass has.
        base: Any = type if isinstance(self.owner, type) else object
        if value is not ABSENT:
            base.__setattr__(self.owner, name, value)
        elif name in vars(self.owner):
            base.__delattr__(self.owner, name)


class FunctionCell(NamesCell):
    """What a function keeps between its calls."""

    __slots__ = ()

    def _attributes(self) -> Mapping[str, Any]:
        return kept_by(self.owner)

    def _set(self, name: str, value: Any) -> None:
        outer_variables = self.owner.__code__.co_freevars
        if name in outer_variables:
            self.owner.__closure__[outer_variables.index(name)].cell_contents = value
        else:
            super()._set(name, value)


class MappingCell(Cell):
    __slots__ = ()

    def save(self) -> None:
        self.saved = dict(dict.items(self.owner))

    def is_as_saved(self) -> bool:
        return _are_equal_items(self.saved, self.owner, dict.__eq__)

    def members(self) -> Members:
        return "[{!r:.40}]", self.saved.items()

    def put_back(self, change: Change) -> None:
        self.owner.clear()
        self.owner.update(change.before)

    def _way(self) -> Way:
        now = self.owner
        is_kept = (
            old is None or _are_equal(old, dict.get(now, key, ABSENT))
            for key, old in self.saved.items()
        )
        return Way.ADDED if all(is_kept) else Way.EDITED


class CollectionCell(Cell):
    """A list, a deque or a set."""

    __slots__ = ()

    def save(self) -> None:
        self.saved = self._items()

    def _items(self) -> Any:
        return set(self.owner) if isinstance(self.owner, set) else list(self.owner)

    def is_as_saved(self) -> bool:
        return _are_equal_items(self._items(), self.saved)

    def members(self) -> Members:
        return "[{}]", enumerate(self.saved)

    def put_back(self, change: Change) -> None:
        self.owner.clear()
        (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(change.before)

    def _way(self) -> Way:
        has_grown = isinstance(self.owner, set) and self.saved <= self.owner
        return Way.ADDED if has_grown or not self.saved else Way.EDITED


class NotedResult(NamedTuple):
    """What an `lru_cache` holds during a recording: its result, and what that was made from."""

    value: Any
    scope: Any


class CacheCell(Cell):
    """The results that an `lru_cache` holds."""

    __slots__ = ("results",)

    def save(self) -> None:
        self.saved = self._fills()
        # The cache cannot list its results, but it tells the collector of all that it holds: any
        # entries of a bounded cache, then its table, and then its function.
        held = gc.get_referents(self.owner)
        end = max(n for n, each in enumerate(held) if each is self.owner.__wrapped__)
        *entries, table = held[:end]
        keys = set(map(id, table))
        is_bounded = self.owner.cache_info().maxsize is not None
        self.results = (
            [x for x in entries if id(x) not in keys] if is_bounded else [*table.values()]
        )

    def _fills(self) -> tuple[int, int]:
        info = self.owner.cache_info()
        return info.misses, info.currsize

    def is_as_saved(self) -> bool:
        return bool(self._fills() == self.saved)

    def members(self) -> Members:
        return "()", (("", x.value if type(x) is NotedResult else x) for x in self.results)

    def put_back(self, change: Change) -> None:
        self.owner.cache_clear()

    def _way(self) -> Way:
        return Way.FILLED


class ArrayCell(Cell):
    __slots__ = ()

    def save(self) -> None:
        self.saved = self.owner.copy()

    def is_as_saved(self) -> bool:
        return bool(self.owner.tobytes() == self.saved.tobytes())

    def is_quick_to_compare(self) -> bool:
        return bool(self.saved.size <= _MOST_ITEMS_TO_COMPARE_OFTEN)

    def put_back(self, change: Change) -> None:
        with contextlib.suppress(ValueError):  # It has been resized, or made read-only.
            self.owner[...] = change.before


class TableCell(Cell):
    """A table or a large array. Only its checksum is kept, so it cannot be put back."""

    __slots__ = ()

    def save(self) -> None:
        self.saved = checksum(self.owner)

    def is_as_saved(self) -> bool:
        return bool(checksum(self.owner) == self.saved)

    def is_quick_to_compare(self) -> bool:
        return False

    def changes(self) -> Iterator[Change]:
        return (Change(x.name, x.way, self, None, NOT_KEPT) for x in super().changes())

    def put_back(self, change: Change) -> None:
        pass


def kept_by(function: FunctionType) -> dict[str, Any]:
    """Return what a function keeps between its calls, by the names that its own code uses."""
    code, held = function.__code__, dict(function.__kwdefaults__ or {})
    parameters = reversed(code.co_varnames[: code.co_argcount])
    held |= zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        held[name] = None
        with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
            held[name] = cell.cell_contents
    return held | vars(function)


def is_a_table(value: Any) -> bool:
    """Check for a pandas DataFrame or Series, without importing pandas."""
    return type(value).__module__.startswith("pandas") and hasattr(type(value), "iloc")


def checksum(value: Any) -> int:
    """Sum up the content of a numpy array, a bytearray or a pandas table."""
    if not is_a_table(value):
        return zlib.crc32(value.tobytes() if isinstance(value, np.ndarray) else value)
    from pandas.util import hash_pandas_object  # type: ignore[import-untyped, import-not-found, unused-ignore]

    try:
        rows = hash_pandas_object(value)
    except TypeError:  # A cell holds something unhashable, such as a list.
        rows = hash_pandas_object(value.astype(str))
    return hash((checksum(rows.to_numpy()), *getattr(value, "columns", ())))


def is_pythons_own(name: object) -> bool:
    return not isinstance(name, str) or name.startswith(("__", "_abc_"))


def _are_equal_items(
    now: Any, saved: Any, compare: Callable[[Any, Any], Any] = operator.eq
) -> bool:
    """Compare two containers. Python takes identical items for equal, which makes this quick."""
    try:
        return compare(now, saved) is True
    except Exception:
        return False  # One item is an array, which has no single truth value.


def _are_equal(old: Any, new: Any) -> bool:
    try:
        return old is new or (type(old) is type(new) and bool(np.all(old == new)))
    except Exception:
        return False


def wrapped_by(value: Any) -> list[Any]:
    """Return what a method, a property or a partial holds, since it shows that in no `vars`."""
    return [getattr(value, name) for name in _HELD_IN_C.get(type(value), ())]
