"""Notice when a value that outlives a case is changed in place, or replaced, and put it back.

Each mutable object that can be reached from a watched value gets a cell. Comparing the cells is
then quick, and needs no further search.
"""

import dis
import enum
import functools
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from lowtide.core.engines import cells
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.cells import (
    BY_ATTRIBUTE,
    Cell,
    Change,
    Members,
    is_a_table,
    is_pythons_own,
    kept_by,
    wrapped_by,
)

_IMMUTABLE = frozenset({int, float, complex, bool, str, bytes, type(None), range, ModuleType})
_LRU_CACHE = type(functools.cache(print))
_STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]


class Scope(enum.Enum):
    """Which cells to compare. It decides how soon a change is seen, and never what it means."""

    USUAL_STATE = enum.auto()
    """The places where code usually keeps a memo, a flag or a counter."""
    MAPPINGS_TOO = enum.auto()
    ALL_BUT_TABLES = enum.auto()
    ALL = enum.auto()


class Holder(NamedTuple):
    """A module, a class, an instance or a function that has a name for some value."""

    owner: Any
    name: str
    depth: int
    """How many containers lie between that name and the value."""


@dataclass
class _Group:
    cells: list[Cell] = field(default_factory=list)
    visited: list[Any] = field(default_factory=list)
    """Its objects, which are kept so that their ids cannot pass to others."""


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
            *(engine.system_type, engine.simulation_type, engine.variable_type),
            *(engine.node_type, engine.leaf_type, engine.scale_type),
        )
        self._is_own_file = is_own_file
        self._is_own_class = is_own_class
        self._groups: dict[object, _Group] = {}
        self._visited_ids: set[int] = set()
        self._usual_state: dict[Cell, None] = {}
        self._modules: dict[int, Cell] = {}
        """The cell of each module, by the id of its globals."""
        self._held_by_the_engine: set[int] = set()
        self.foreign: list[Any] | None = []
        """While the country loads: other packages' objects that something other than a module's
        global holds."""

    def watch_module(self, group: str, label: str, module: ModuleType) -> None:
        if id(module) not in self._visited_ids:
            self._visit(group, module)
            cell = self._modules[id(vars(module))] = cells.NamesCell(label, module)
            self._groups[group].cells.append(cell)
            self._search(group, label, cell.members(), are_globals=True)

    def watch(self, group: str, label: str, attributes: Mapping[str, Any]) -> None:
        """Watch what these attributes of the engine's hold, but not whether they are replaced."""
        self._held_by_the_engine.update(map(id, attributes.values()))
        self._search(group, label, (BY_ATTRIBUTE, attributes.items()))

    def drop(self, group: object) -> None:
        dropped = self._groups.pop(group, _Group())
        self._visited_ids.difference_update(map(id, dropped.visited))
        for cell in dropped.cells:
            self._usual_state.pop(cell, None)
            if type(cell.owner) is ModuleType:
                del self._modules[id(vars(cell.owner))]
            for gained in cell.gained:
                self.drop(gained)

    def compare(self, scope: Scope = Scope.ALL) -> list[Change]:
        """Return what differs since the last call, and go on to watch what is held now."""
        chosen: Iterable[Cell] = self._usual_state
        if scope is not Scope.USUAL_STATE:
            chosen = (cell for group in self._groups.values() for cell in group.cells)
        if scope is Scope.ALL_BUT_TABLES:
            chosen = (cell for cell in chosen if type(cell) is not cells.TableCell)
        elif scope is Scope.MAPPINGS_TOO:
            chosen = (x for x in chosen if type(x) is cells.MappingCell or x in self._usual_state)
        differing = [cell for cell in chosen if not cell.is_as_saved()]
        return [change for cell in differing for change in self.changes_in(cell)]

    def changes_in(self, cell: Cell) -> list[Change]:
        changes = list(cell.changes())
        cell.save()
        if changes:
            has_new_cells = self._follow(cell)
            for change in changes:
                change.holds_new_mutables = has_new_cells
            self._compare_often(cell)
        return changes

    def changes_below(self, holders: Iterable[Cell]) -> list[Change]:
        """Return the changes to all that these cells have gained."""
        groups = [self._groups[key] for cell in holders for key in cell.gained]
        return [change for group in groups for x in [*group.cells] for change in self.changes_in(x)]

    def cells_on_the_way_to(self, names: Iterable[str]) -> list[Cell]:
        """Return the cells of these values, and those of everything that holds them."""
        starts = {name[:end] for name in names for end in range(len(name) + 1)}
        return [x for group in self._groups.values() for x in group.cells if x.label in starts]

    def holders_of(self, value: object) -> list[Holder] | None:
        """Find the nearest names that lead to a value. Return None if the engine holds it too."""
        holding: list[tuple[Any, Callable[[], Members]]] = []
        for group in self._groups.values():
            holding += ((cell.owner, cell.members) for cell in group.cells)
            holding += (
                (x, functools.partial(_tuple_items, x)) for x in group.visited if type(x) is tuple
            )
        found, wanted, seen, depth = [], {id(value)}, {id(value)}, 0
        while wanted:
            if not wanted.isdisjoint(self._held_by_the_engine):
                return None
            containers = set()
            for owner, members in holding:
                pattern, pairs = members()
                for key in [key for key, held in pairs if id(held) in wanted]:
                    if pattern == BY_ATTRIBUTE:
                        found.append(Holder(owner, key, depth))
                    else:
                        containers.add(id(owner))
            wanted, depth = containers - seen, depth + 1
            seen |= containers
        return found

    def _compare_often(self, cell: Cell) -> None:
        if type(cell.owner) is ModuleType or cell.is_quick_to_compare():
            self._usual_state[cell] = None
        else:
            self._usual_state.pop(cell, None)

    def _follow(self, cell: Cell) -> bool:
        """Watch the values that a cell has gained, and let go of those that it has lost."""
        pattern, pairs = cell.members()
        held = {id(value): (key, value) for key, value in pairs if type(value) not in _IMMUTABLE}
        for lost in cell.gained.difference(held):
            self.drop(lost)
        cell.gained = cell.gained.intersection(held)
        new = [key for key in held if key not in self._visited_ids]
        for key in new:
            are_globals = type(cell.owner) is ModuleType
            self._search(key, cell.label, (pattern, [held[key]]), are_globals=are_globals)
        cell.gained = cell.gained.union(filter(self._groups.__contains__, new))
        return any(self._groups[key].cells for key in new if key in self._groups)

    def _visit(self, group: object, value: Any) -> None:
        self._groups.setdefault(group, _Group()).visited.append(value)
        self._visited_ids.add(id(value))

    def _search(
        self, group: object, label: str, members: Members, *, are_globals: bool = False
    ) -> None:
        pending = deque([(label, members, are_globals)])
        while pending:
            start, (pattern, pairs), are_globals = pending.popleft()
            for key, value in pairs:
                if type(value) in _IMMUTABLE or id(value) in self._visited_ids:
                    continue
                if pattern == BY_ATTRIBUTE and is_pythons_own(key):
                    continue
                name = start + pattern.format(key)
                cell = self._cell_for(name, value)
                if inside := cell.members() if cell else _fixed_parts(value):
                    pending.append((name, inside, False))
                    self._visit(group, value)
                elif not are_globals and self.foreign is not None:
                    self.foreign.append(value)
                    self._visit(group, value)
                if cell:
                    self._groups[group].cells.append(cell)
                    if self._is_usual_state(cell):
                        self._compare_often(cell)

    def _is_usual_state(self, cell: Cell) -> bool:
        if type(cell) is cells.NamesCell:
            is_a_class = isinstance(cell.owner, type)
            return not (is_a_class and issubclass(cell.owner, self._engine_objects))
        is_a_container = type(cell) in (cells.MappingCell, cells.CollectionCell)
        return type(cell) is cells.CacheCell or (is_a_container and not cell.saved)

    def _cell_for(self, label: str, value: Any) -> Cell | None:
        kind = type(value)
        if kind is FunctionType:
            return self._cell_for_a_function(label, value)
        if kind is _LRU_CACHE:
            code = getattr(inspect.unwrap(value), "__code__", None)
            return (
                cells.CacheCell(label, value)
                if code and self._is_own_file(code.co_filename)
                else None
            )
        if issubclass(kind, dict):
            return cells.MappingCell(label, value)
        if issubclass(kind, list | deque | set):
            return cells.CollectionCell(label, value)
        if issubclass(kind, np.ndarray) and value.nbytes <= cells.LARGEST_ARRAY_TO_COPY:
            return cells.ArrayCell(label, value)
        if issubclass(kind, np.ndarray | bytearray) or is_a_table(value):
            return cells.TableCell(label, value)
        if issubclass(kind, (enum.Enum, enum.EnumType, *self._engine_objects)):
            return None
        is_own = self._is_own_class(value if issubclass(kind, type) else kind)
        has_names = (is_own or kind is SimpleNamespace) and hasattr(value, "__dict__")
        return cells.NamesCell(label, value) if has_names else None

    def _cell_for_a_function(self, label: str, function: FunctionType) -> Cell | None:
        if not self._is_own_file(function.__code__.co_filename):
            return None
        if _sets_a_global(function.__code__) and (
            home := self._modules.get(id(function.__globals__))
        ):
            self._compare_often(home)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        names_itself = function.__name__ in function.__code__.co_names
        keeps = function.__closure__ or vars(function) or names_itself
        is_plain = not keeps and _IMMUTABLE.issuperset(map(type, defaults))
        return None if is_plain else cells.FunctionCell(label, function)


def _sets_a_global(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return _STORE_GLOBAL in code.co_code[::2] or any(map(_sets_a_global, inner))


def _tuple_items(value: tuple[Any, ...]) -> Members:
    return "[{}]", enumerate(value)


def _fixed_parts(value: Any) -> Members | None:
    """Return what an immutable object holds, or None if it is of an unknown kind."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        return _tuple_items(value)
    if wrapped := wrapped_by(value):
        return "", enumerate(wrapped)
    if kind is FunctionType and "__wrapped__" in vars(value):
        # Another package's decorator, which may keep a cache of the country's results.
        return "", enumerate(kept_by(value).values())
    return ("", ()) if callable(value) and not hasattr(kind, "get_at_instant") else None
