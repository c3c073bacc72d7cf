"""Notice when a value that outlives a case is changed in place, or replaced.

Each mutable object that can be reached from a watched value gets a *cell*: a shallow copy of what
the object held. Comparing the cells is then quick, and needs no further search.
"""

import contextlib
import enum
import functools
import operator
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import unpatched_attributes

_IMMUTABLE = frozenset({int, float, complex, bool, str, bytes, type(None), range, ModuleType})
_CONTAINERS = (list, deque, set, dict)
_ABSENT = object()

Members = tuple[str, Iterable[tuple[Any, Any]]]
"""What an object holds, by key, and a pattern that turns a key into the rest of an expression."""


@dataclass
class Differences:
    changed: list[str] = field(default_factory=list)
    """The existing values that were edited, replaced or removed."""
    filled: list[str] = field(default_factory=list)
    """The new names, and the caches that gained entries. A name that was None is not listed."""
    grown: list[str] = field(default_factory=list)
    """The lists that started empty. Only a second run of a case shows whether one is a cache."""


class SharedValues:
    """Watches values, and all that they hold, in groups that can be dropped again."""

    def __init__(
        self,
        engine: Engine,
        is_own_file: Callable[[str], bool],
        is_own_class: Callable[[type], bool],
    ) -> None:
        # The engine keeps these up itself, and edits to parameters and variables are seen apart.
        self._engine_objects: tuple[type, ...] = (
            engine.system_type,
            engine.simulation_type,
            engine.variable_type,
        )
        self._engine_objects += (engine.node_type, engine.leaf_type, engine.scale_type)
        self._is_own_file = is_own_file
        self._is_own_class = is_own_class
        self._cells: dict[str, list[_Cell]] = {}
        self._visited: dict[str, list[Any]] = {}
        self._visited_ids: set[int] = set()
        self.foreign: list[Any] = []
        """Other packages' objects that are held by something other than a module's global."""

    def watch_module(self, group: str, label: str, module: ModuleType) -> None:
        if id(module) not in self._visited_ids:
            self._visit(group, module)
            self._cells.setdefault(group, []).append(cell := _Names(label, module))
            self._search(group, label, cell.members(), are_globals=True)

    def watch(self, group: str, label: str, attributes: Mapping[str, Any]) -> None:
        """Watch what these attributes hold, but not whether they are replaced."""
        self._search(group, label, (".{}", attributes.items()))

    def drop(self, group: str) -> None:
        del self._cells[group]
        self._visited_ids.difference_update(map(id, self._visited.pop(group)))

    def compare(self) -> Differences:
        """Return what differs since the last call."""
        found = Differences()
        for cells in self._cells.values():
            for cell in cells:
                cell.compare(found)
        return found

    def start_afresh(self) -> None:
        """Take all that the watched objects now hold as existing values, and watch those too."""
        for group, cells in self._cells.items():
            for cell in [cell for cell in cells if not cell.is_as_saved()]:
                cell.save()
                is_a_module = type(cell.owner) is ModuleType
                self._search(group, cell.label, cell.members(), are_globals=is_a_module)

    def _visit(self, group: str, value: Any) -> None:
        # The object is kept, so that its id cannot pass to another.
        self._visited.setdefault(group, []).append(value)
        self._visited_ids.add(id(value))

    def _search(
        self, group: str, label: str, members: Members, *, are_globals: bool = False
    ) -> None:
        pending = deque([(label, members, are_globals)])
        while pending:
            start, (pattern, pairs), are_globals = pending.popleft()
            for key, value in pairs:
                if type(value) in _IMMUTABLE or id(value) in self._visited_ids:
                    continue
                if pattern == ".{}" and _is_pythons_own(key):
                    continue
                name = start + pattern.format(key)
                if cell := self._cell_for(name, value):
                    self._cells.setdefault(group, []).append(cell)
                if inside := cell.members() if cell else _fixed_parts(value):
                    pending.append((name, inside, False))
                    self._visit(group, value)
                elif not are_globals:
                    self.foreign.append(value)
                    self._visit(group, value)

    def _cell_for(self, label: str, value: Any) -> "_Cell | None":
        kind = type(value)
        if kind is FunctionType:
            keeps = value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value)
            is_own = keeps and self._is_own_file(value.__code__.co_filename)
            return _Function(label, value) if is_own else None
        if issubclass(kind, dict):
            return _Mapping(label, value)
        if issubclass(kind, _CONTAINERS):
            return _Collection(label, value)
        if issubclass(kind, np.ndarray | bytearray) or is_a_table(value):
            return _Data(label, value)
        if issubclass(kind, (enum.Enum, enum.EnumType, *self._engine_objects)):
            return None
        is_own = self._is_own_class(value if issubclass(kind, type) else kind)
        has_names = (is_own or kind is SimpleNamespace) and hasattr(value, "__dict__")
        return _Names(label, value) if has_names else None


class _Cell:
    __slots__ = ("label", "owner", "saved")

    def __init__(self, label: str, owner: Any) -> None:
        self.label, self.owner = label, owner
        self.saved: Any = None
        self.save()

    def save(self) -> None:
        raise NotImplementedError

    def is_as_saved(self) -> bool:
        raise NotImplementedError

    def members(self) -> Members:
        return "", ()

    def compare(self, found: Differences) -> None:
        if not self.is_as_saved():
            found.changed.append(self.label)
            self.save()


class _Names(_Cell):
    """The attributes of a module, a class or an instance."""

    # Tuples are far smaller than a dict, and a large country has a million globals.
    __slots__ = ("names",)

    def _attributes(self) -> Mapping[str, Any]:
        return unpatched_attributes(self.owner)

    def save(self) -> None:
        attributes = self._attributes()
        self.names, self.saved = tuple(attributes), tuple(attributes.values())

    def is_as_saved(self) -> bool:
        return _are_identical(self._attributes().values(), self.saved)

    def members(self) -> Members:
        return ".{}", zip(self.names, self.saved, strict=True)

    def compare(self, found: Differences) -> None:
        now = self._attributes()
        if len(now) >= len(self.saved) and all(map(operator.is_, now.values(), self.saved)):
            added = list(now)[len(self.saved) :] if len(now) > len(self.saved) else []
        else:
            added = list(now.keys() - self.names)
            self._compare_values(now, found)
        # A package gains an attribute when one of its modules is first imported.
        found.filled += [
            f"{self.label}.{name}"
            for name in added
            if not _is_pythons_own(name) and type(now[name]) is not ModuleType
        ]

    def _compare_values(self, now: Mapping[str, Any], found: Differences) -> None:
        saved = dict(zip(self.names, self.saved, strict=True))
        for name, old in saved.items():
            if (value := now.get(name, _ABSENT)) is old or _is_pythons_own(name):
                continue
            # What a cache holds is never saved, because that would keep it alive.
            if old is None:
                continue
            if isinstance(old, _CONTAINERS) and not old:
                found.filled.append(f"{self.label}.{name}")
            elif not _are_equal(old, value):
                found.changed.append(f"{self.label}.{name}")
                saved[name] = value
        self.saved = tuple(saved.values())


class _Function(_Names):
    """What a function keeps between its calls."""

    __slots__ = ()

    def _attributes(self) -> Mapping[str, Any]:
        function: FunctionType = self.owner
        held: dict[str, Any] = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            held[name] = None
            with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
                held[name] = cell.cell_contents
        defaults = {"defaults": function.__defaults__, "kwdefaults": function.__kwdefaults__}
        return held | defaults | vars(function)


class _Mapping(_Cell):
    """A dict that starts empty is a cache, and may gain and lose entries."""

    __slots__ = ("is_cache",)

    def __init__(self, label: str, owner: Any) -> None:
        # A defaultdict gains an entry whenever a missing one is read.
        self.is_cache = not owner or isinstance(owner, defaultdict)
        super().__init__(label, owner)

    def save(self) -> None:
        self.saved = dict(dict.items(self.owner))

    def is_as_saved(self) -> bool:
        now, saved = self.owner, self.saved
        return _are_identical(dict.values(now), saved.values()) and _are_identical(
            dict.keys(now), saved
        )

    def members(self) -> Members:
        return "[{!r:.40}]", self.saved.items()

    def compare(self, found: Differences) -> None:
        if self.is_as_saved():
            return
        now, saved = self.owner, self.saved
        missing = None if self.is_cache else _ABSENT
        edited = {
            key: value
            for key, old in saved.items()
            if old is not None
            and (value := dict.get(now, key, missing)) is not missing
            and not _are_equal(old, value)
        }
        if edited or (not self.is_cache and dict.keys(now) != saved.keys()):
            found.changed.append(self.label)
            self.saved = saved | edited if self.is_cache else dict(dict.items(now))
        else:
            found.filled.append(self.label)


class _Collection(_Cell):
    """A list, a deque or a set. One that starts empty may be a cache."""

    __slots__ = ("last_length", "started_empty")

    def __init__(self, label: str, owner: Any) -> None:
        self.started_empty = not owner
        super().__init__(label, owner)

    def save(self) -> None:
        self.saved, self.last_length = tuple(self.owner), len(self.owner)

    def is_as_saved(self) -> bool:
        return _are_identical(self.owner, self.saved)

    def members(self) -> Members:
        return "[{}]", enumerate(self.saved)

    def compare(self, found: Differences) -> None:
        now, is_a_set = self.owner, isinstance(self.owner, set)
        if self.started_empty and (is_a_set or not self.saved):
            if len(now) > self.last_length:
                (found.filled if is_a_set else found.grown).append(self.label)
            self.last_length = len(now)
        elif not self.is_as_saved():
            if not _are_equal(*((set(self.saved), now) if is_a_set else (self.saved, (*now,)))):
                found.changed.append(self.label)
            self.save()


class _Data(_Cell):
    """An array or a table, which is compared by its checksum."""

    __slots__ = ()

    def save(self) -> None:
        self.saved = checksum(self.owner)

    def is_as_saved(self) -> bool:
        return bool(checksum(self.owner) == self.saved)


def _fixed_parts(value: Any) -> Members | None:
    """Return what an immutable object holds, or None if it is of an unknown kind."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        return "[{}]", enumerate(value)
    if kind is MethodType:
        return "", enumerate([value.__self__])
    if kind is functools.partial:
        return "", enumerate([value.func, value.args, value.keywords])
    if kind in (staticmethod, classmethod):
        return "", enumerate([value.__func__])
    return ("", ()) if callable(value) and not hasattr(kind, "get_at_instant") else None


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


def _is_pythons_own(name: object) -> bool:
    return not isinstance(name, str) or name.startswith(("__", "_abc_"))


def _are_identical(now: Any, saved: Any) -> bool:
    return len(now) == len(saved) and all(map(operator.is_, now, saved))


def _are_equal(old: Any, new: Any) -> bool:
    try:
        return old is new or (type(old) is type(new) and bool(np.all(old == new)))
    except Exception:
        return False
