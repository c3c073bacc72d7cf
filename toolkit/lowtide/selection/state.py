"""Notice when a case changes something of the project's that outlives it.

Code can change only what it can reach. So when a function first starts in a case, a signature is
taken of what its names lead to, and those signatures are compared when the case ends.
"""

import contextlib
import copy
import enum
import functools
import gc
import logging
import marshal
from array import array
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakSet

import numpy as np

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.cells import checksum, is_a_table, wrapped_by
from lowtide.core.engines.loaded import SYSTEM_PROSE, WATCHED_ELSEWHERE
from lowtide.core.worker.outline import Piece
from lowtide.selection.value_digests import (
    ATOMS,
    constants_in,
    held_by,
    is_project_class,
    is_project_module,
)

_PLAIN = ATOMS | {str, bytes}
_NEVER_A_CACHE = (enum.Enum, enum.EnumType, PurePath, logging.Logger, np.generic, np.ufunc)
_MANY = 32
_Signatures = dict[str, int]


class State:
    """Watches *owners*: modules' globals, classes, functions and systems, each by attribute."""

    def __init__(self, engine: Engine, name_of: Callable[[str], str | None]) -> None:
        self._engine = engine
        self._name_of = name_of
        self._is_ours: Callable[[Any], bool] = functools.lru_cache(10_000)(
            lambda kind: is_project_class(kind, name_of)
        )
        self._by_identity: tuple[type, ...] = (
            engine.system_type,
            engine.node_type,
            engine.leaf_type,
        )
        self._by_identity += (engine.scale_type, engine.at_instant_type, engine.variable_type)
        self._functions: dict[tuple[str, str], WeakSet[FunctionType]] = {}
        self._owners: dict[int, tuple[Any, _Signatures]] = {}
        self._whole: set[int] = set()
        self._results: dict[int, tuple[str, Any, int]] = {}
        self._immutable: dict[int, object] = {}
        self._stored_into: set[tuple[int, str]] = set()
        self._unnamed_prose = set(SYSTEM_PROSE)
        self._is_comparing = False

    def find_functions(self) -> None:
        """List the functions that keep state, because a frame does not lead to its function."""
        for each in gc.get_objects():
            if type(each) is FunctionType and (
                each.__closure__ or each.__defaults__ or each.__kwdefaults__
            ):
                code = each.__code__
                if self._name_of(code.co_filename):
                    self._functions.setdefault((code.co_filename, code.co_qualname), WeakSet()).add(
                        each
                    )

    def watch_function(self, key: tuple[str, str], piece: Piece, namespace: dict[str, Any]) -> None:
        is_open = piece.reaches_any_global
        self.watch_globals(namespace, list(namespace) if is_open else piece.names, piece)
        if is_open:
            self._whole.add(id(namespace))
        for names in piece.stores:
            owner: Any = namespace
            for name in names:
                value = (owner if type(owner) is dict else vars(owner)).get(name)
                if not isinstance(value, ModuleType | type):
                    self._stored_into.update([(id(owner), name)] if value is not None else ())
                    break
                owner = value if isinstance(value, type) else vars(value)
        for function in self._functions.get(key, ()):
            self._watch(function)
        for name in self._unnamed_prose & piece.attributes:
            self._watch_prose(name)

    def watch_globals(self, namespace: dict[str, Any], names: Iterable[str], by: Piece) -> None:
        _, before = self._owners.setdefault(id(namespace), (namespace, {}))
        for name in names:
            value = namespace.get(name)
            if name not in before:
                before[name] = self._signature(value)
            if type(value) is ModuleType and is_project_module(value, self._name_of):
                # The names that are new to it end the recursion.
                known = self._owners.get(id(vars(value)), (None, {}))[1]
                whole = dict(constants_in(vars(value))) if by.takes_whole(name) else {}
                wanted = {*by.attributes, *whole}
                self.watch_globals(vars(value), wanted.difference(known), by)

    def watch_result(self, dependency: str, value: Any) -> None:
        """Watch a result of an `lru_cache`, which can be filled in after it was handed out."""
        if type(value) not in _PLAIN and id(value) not in self._results:
            self._results[id(value)] = (dependency, value, self._signature(value))

    def watch_system(self, system: System) -> None:
        for owner in (*self._engine.layers(system, None), *system.entities):
            self._watch(owner)
            self._watch(type(owner))
        for kind in self._engine.simulation_classes:
            self._watch(kind)

    def changes(self) -> list[tuple[Any, str]]:
        """Yield each owner and attribute that changed.

        A cached result's owner is its dependency.
        """
        self._is_comparing = True
        try:
            return list(self._compare())
        finally:
            self._forget()

    def for_one_call(self) -> "State":
        """Return a second watcher, for the part of a case that one function call takes."""
        inner = copy.copy(self)
        inner._forget()
        return inner

    def take_changes_of(self, call: "State") -> list[tuple[Any, str]]:
        """Return what only that call has changed, and count those values as unchanged here."""
        taken, owners = [], call._owners
        for owner, name in call.changes():
            _, before = self._owners.get(id(owner), (None, {}))
            if id(owner) in owners and before.get(name) == owners[id(owner)][1].get(name):
                before[name] = self._signature(self._attributes(owner).get(name))
                taken.append((owner, name))
        return taken

    def _forget(self) -> None:
        self._owners, self._whole, self._results = {}, set(), {}
        self._stored_into, self._is_comparing = set(), False
        self._unnamed_prose = set(SYSTEM_PROSE)

    def _compare(self) -> Iterator[tuple[Any, str]]:
        nothing = self._signature(None)
        for key, (owner, before) in self._owners.items():
            held = self._attributes(owner)
            for name in before.keys() | held.keys() if key in self._whole else before:
                # A case may store the very value that is there, and another after an edit.
                is_stored = (key, name) in self._stored_into
                if is_stored or before.get(name, nothing) != self._signature(held.get(name)):
                    yield owner, name
        for dependency, value, signature in self._results.values():
            if self._signature(value) != signature:
                yield dependency, ""

    def _watch(self, owner: Any) -> None:
        if id(owner) not in self._owners and not self._is_comparing:
            self._whole.add(id(owner))
            _, before = self._owners[id(owner)] = (owner, {})
            for name, value in self._attributes(owner).items():
                before[name] = self._signature(value)

    def _watch_prose(self, name: str) -> None:
        """Watch the system's large description of itself, once a function names it."""
        self._unnamed_prose.remove(name)
        for owner, before in list(self._owners.values()):
            if issubclass(type(owner), self._engine.system_type):
                before[name] = self._signature(vars(owner).get(name))

    def _attributes(self, owner: Any) -> dict[str, Any]:
        if type(owner) is dict:
            return owner
        if type(owner) is FunctionType:
            return held_by(owner, self._name_of(owner.__code__.co_filename))
        is_the_engines = isinstance(owner, type) and not self._is_ours(owner)
        unnamed = self._unnamed_prose if issubclass(type(owner), self._engine.system_type) else ()
        return {
            name: value
            for name, value in vars(owner).items()
            # The observer swaps the engine's methods, and Python adds its own notes to a class.
            if name[:2] != "__"
            and name not in WATCHED_ELSEWHERE
            and name not in unnamed
            and not (is_the_engines and type(value) is FunctionType)
        }

    def _signature(self, value: Any) -> int:
        if type(value) is ModuleType:
            # A package gains an attribute when one of its modules is first imported.
            value = None
        # With identities, because the same number from another parameter is a change too.
        marks: list[object] = []
        seen, pending = set(), [value]
        while pending:
            marks.append(key := id(value := pending.pop()))
            if type(value) in _PLAIN:
                marks.append(value)
            elif key not in seen and key not in self._immutable:
                seen.add(key)
                pending += self._inside(value, marks)
        return hash(tuple(marks))

    def _inside(self, value: Any, marks: list[object]) -> Iterable[Any]:
        """Return what a value holds.

        Whatever can be summed up at once goes into `marks` instead.
        """
        kind = type(value)
        if issubclass(kind, (*_NEVER_A_CACHE, *self._by_identity, ModuleType)):
            return ()
        if kind is FunctionType or issubclass(kind, type):
            return self._inside_code(value)
        if issubclass(kind, self._engine.simulation_type):
            # It keeps whatever it is asked to calculate.
            marks.append(self._is_comparing)
            return ()
        if issubclass(kind, np.ndarray | bytearray | array) or is_a_table(value):
            marks.append(checksum(value))
            return ()
        if kind.__module__.startswith("pandas"):
            return ()  # It builds indexes of its own as it is read.
        if issubclass(kind, dict):
            held = [*self._items(dict.keys(value), marks), *self._items(dict.values(value), marks)]
        elif issubclass(kind, list | tuple | set | frozenset | deque):
            held = [] if self._is_immutable(value) else self._items(value, marks)
        else:
            held = wrapped_by(value)
        return held if kind.__module__ == "builtins" else [*held, *self._of_an_instance(value)]

    def _inside_code(self, value: Any) -> Iterable[Any]:
        """Return what a function or class holds. The project's own are compared separately."""
        if type(value) is not FunctionType:
            is_the_engines = value.__module__.startswith(self._engine.package)
            if is_the_engines or self._is_ours(value):
                for base in value.__mro__:
                    if base is value or self._is_ours(base):
                        self._watch(base)
        elif self._name_of(value.__code__.co_filename):
            self._watch(value)
        elif value.__closure__ and "__wrapped__" in vars(value):
            held = held_by(value, None)
            return [held[name] for name in held if name != "filled_while_loading"]
        return ()

    def _of_an_instance(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if self._is_ours(kind):
            yield kind
        is_the_engines = kind.__module__.startswith(self._engine.package)
        for name, held in getattr(value, "__dict__", {}).items():
            if not (is_the_engines and name in WATCHED_ELSEWHERE):
                yield held
        if hasattr(kind, "__slots__"):
            for base in kind.__mro__:
                for name, slot in vars(base).items():
                    if type(slot) is MemberDescriptorType:
                        yield getattr(value, name, None)

    def _items(self, items: Collection[Any], marks: list[object]) -> list[Any]:
        if len(items) > _MANY:
            with contextlib.suppress(ValueError):
                # The quickest way through nested plain data. Version 2 ignores reference counts.
                marks.append(marshal.dumps(list(items), 2))
                return []
        return list(items)

    def _is_immutable(self, value: Any) -> bool:
        """Check once whether a tuple is immutable throughout, since large tables often are."""
        if type(value) in (tuple, frozenset) and len(value) > _MANY and _is_plain(value):
            self._immutable[id(value)] = value
        return id(value) in self._immutable


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN
