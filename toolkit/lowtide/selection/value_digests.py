"""Digests of loaded values, the same in any folder and under any hash seed.

A function counts by its name and what it closes over, because running its body is observed.
Another package's code counts by its name, because its version covers it.
"""

import copyreg
import enum
import functools
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from lowtide.core.config.text import digest
from lowtide.core.engines.calculations import Formula
from lowtide.core.engines.cells import kept_by, wrapped_by
from lowtide.core.engines.loaded import PROSE, LoadedCountry
from lowtide.core.worker.outline import Piece
from lowtide.selection import dependencies as d
from lowtide.selection.files import ProjectFiles

# CPython calls this flag Py_TPFLAGS_HEAPTYPE.
_MADE_BY_A_CLASS_STATEMENT = 1 << 9
ATOMS = frozenset({int, float, complex, bool, type(None), type(...), range})
_FLAT = ATOMS | {str}
_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__static_attributes__"),
    *("__slotnames__", "introspection_data", "index_in_module", "module_name"),
}
# No digest covers annotations and docstrings, so code that reads them depends on every file.
_READS_THE_SOURCE = {
    *("__annotations__", "get_annotations", "get_type_hints", "__static_attributes__"),
    *("__doc__", "getdoc", "__firstlineno__", "co_firstlineno"),
}
_VARIABLE_MODULE = re.compile(r"(\d{6,})_-?\d+_")


@dataclass(slots=True, eq=False)
class _Node:
    """One object, apart from the other objects that it refers to."""

    held: object
    own: str = ""
    refers_to: list["_Node"] = field(default_factory=list)
    is_engine_data: bool = False


class Values:
    """Digests values. It looks at each object once, so none may change after it has been shown."""

    def __init__(self, files: ProjectFiles, country: LoadedCountry, everything: str) -> None:
        """Prepare the digests. `everything` changes with any file, and stands for a huge value."""
        self._name_of = functools.cache(files.name)
        self._country = country
        self._everything = everything
        homes = [files.folder, *(home.rpartition("/")[0] for home in files.packages)]
        self._homes = sorted(filter(None, homes), key=len, reverse=True)
        # The engines name a variable's module after its system's address and its file's path. That
        # gets into `logging.getLogger(__name__)`, and a conftest may keep the address itself.
        self._addresses = {m[1] for m in map(_VARIABLE_MODULE.match, list(sys.modules)) if m}
        self._nodes: dict[int, _Node] = {}
        self._pending: list[_Node] = []
        self._digests: dict[tuple[int, bool], tuple[_Node, str]] = {}
        self._names: dict[int, tuple[object, set[str]]] = {}
        self._globals: dict[tuple[str, int], str] = {}
        self.inexact = {self.digest(everything)}
        """The digests that may change although the value has not. They take in `everything`, or
        are of a class, in which a library such as pydantic may keep an address."""

    def digest(self, value: object, name: str = "", *, with_engine_data: bool = True) -> str:
        """Digest a value.

        Without engine data, any copy of a parameter or a variable is left out.
        """
        if type(value) in _FLAT:
            return digest(self._text(value, _Node(None)))
        if name:
            self._names.setdefault(id(value), (value, set()))[1].add(name)
        if (key := (id(value), with_engine_data)) not in self._digests:
            start = _Node(value)
            start.own = self._text(value, start)
            while self._pending:
                self._describe(self._pending.pop())
            nodes = _reached(start, lambda node: with_engine_data or not node.is_engine_data)
            parts = [(node.own, [nodes.get(other) for other in node.refers_to]) for node in nodes]
            self._digests[key] = (start, digest(repr(parts)))
            is_a_class = issubclass(type(value), type) and type(value) is not enum.EnumType
            if is_a_class or any(self._country.is_large(x.held) for x in nodes if x is not start):
                self.inexact.add(self._digests[key][1])
        return self._digests[key][1]

    def digest_of_globals(self, namespace: dict[str, Any]) -> str:
        """Digest all that a module holds. Another module in it counts by its name alone."""
        is_a_package, parts = "__path__" in namespace, []
        for name, value in constants_in(namespace):
            if name == "__version__" or (is_a_package and self._is_a_submodule(namespace, name)):
                continue
            # Thousands of modules get the same names from one `import *`.
            if (key := (name, id(value))) not in self._globals:
                text = value.__name__ if type(value) is ModuleType else self.digest(value, name)
                self._globals[key] = f"{name}={text}"
            parts.append(self._globals[key])
        return digest(" ".join(parts))

    def _is_a_submodule(self, namespace: dict[str, Any], name: str) -> bool:
        """Check for an attribute that a package has only because that module was imported."""
        return sys.modules.get(f"{namespace.get('__name__')}.{name}") is namespace[name] is not None

    def aliases(self) -> list[list[str]]:
        """Group the names given to `digest` that lead to the same mutable object."""
        groups: dict[_Node, set[str]] = {}
        for key, (_, names) in self._names.items():
            start = self._nodes.get(key)
            if start and not _is_watched_apart(start):
                for node in _reached(start, lambda node: not _is_watched_apart(node)):
                    if not isinstance(node.held, tuple | frozenset | enum.Enum | FunctionType):
                        groups.setdefault(node, set()).update(names)
        distinct = {frozenset(names) for names in groups.values() if len(names) > 1}
        return sorted(map(sorted, distinct))

    def used(
        self, namespace: dict[str, Any], piece: Piece, *, with_source: bool
    ) -> Iterator[tuple[str, Any]]:
        """Return the globals that a piece names, and the named attributes of any module."""
        seen: set[int] = set()

        def members(scope: dict[str, Any], wanted: Iterable[str]) -> Iterator[tuple[str, Any]]:
            for name in sorted(scope.keys() & wanted):
                value = scope[name]
                if not self.is_project_module(value) or piece.takes_whole(name):
                    yield from [(name, value)] if _is_a_constant(name) else ()
                elif id(value) not in seen:
                    seen.add(id(value))
                    yield name, value.__name__
                    yield from members(vars(value), piece.attributes)

        yield from members(namespace, namespace if piece.reads_any_global else piece.names)
        if with_source and not _READS_THE_SOURCE.isdisjoint(piece.words):
            yield "the source", self._everything
        if "modules" in piece.words:
            has_them = any(each is sys or each is sys.modules for each in namespace.values())
            yield from (
                [("sys.modules", self._everything)] if has_them or "sys" in piece.names else ()
            )

    def is_project_module(self, value: Any) -> bool:
        return is_project_module(value, self._name_of)

    def _text(self, value: Any, owner: _Node) -> str:
        kind = type(value)
        if kind in ATOMS:
            return repr(value)
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind is str or issubclass(kind, PurePath):
            return "an address" if value in self._addresses else self._placeless(repr(str(value)))
        if self._country.is_observed(value):
            return "observed"
        if issubclass(kind, ModuleType) and not self.is_project_module(value):
            return str(vars(value).get("__name__"))
        if issubclass(kind, type) and not is_project_class(value, self._name_of):
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) not in self._nodes:
            self._nodes[id(value)] = _Node(value, is_engine_data=self._country.is_data(value))
            self._pending.append(self._nodes[id(value)])
        owner.refers_to.append(self._nodes[id(value)])
        return "@"

    def _placeless(self, text: str) -> str:
        if "/" in text:
            for home in self._homes:
                text = text.replace(home, "")
        if any(address in text for address in self._addresses):
            text = _VARIABLE_MODULE.sub("", text)
        return text

    def _describe(self, node: _Node) -> None:
        parts = (type(node.held), *self._parts_of(node.held))
        node.own = digest(",".join(self._text(part, node) for part in parts))

    def _parts_of(self, value: Any) -> Iterable[Any]:
        """Return the parts that make up a value."""
        kind = type(value)
        if kind in (list, tuple):
            return [self._placeless(repr(value))] if _FLAT.issuperset(map(type, value)) else value
        if kind in (dict, MappingProxyType):
            return _flat(value.items())
        if kind is FunctionType:
            file = self._name_of(value.__code__.co_filename)
            where = file or value.__globals__.get("__name__")
            return [where, value.__code__.co_qualname, *_flat(held_by(value, file).items())]
        if issubclass(kind, type):
            skipped = _BOOKKEEPING | PROSE if self._country.is_data(value) else _BOOKKEEPING
            members = [(name, held) for name, held in vars(value).items() if name not in skipped]
            if not self._country.is_data(value):
                for name, held in members:
                    self._names.setdefault(id(held), (held, set()))[1].add(name)
            return [value.__qualname__, *value.__bases__, *_flat(members)]
        if issubclass(kind, ModuleType):
            # A country's version changes with every merge, and counts only where code names it.
            return _flat(pair for pair in constants_in(vars(value)) if pair[0] != "__version__")
        if self._country.is_large(value):
            return [self._everything]
        if issubclass(kind, self._country.variable_type):
            return self._country.attributes_of(value)
        return _parts_of_an_instance(value)


def _reached(start: _Node, is_followed: Callable[[_Node], bool]) -> dict[_Node, int]:
    """List them in an order that depends only on their content."""
    positions = {start: 0}
    for node in (order := [start]):
        for other in node.refers_to:
            if other not in positions and is_followed(other):
                positions[other] = len(order)
                order.append(other)
    return positions


def _is_watched_apart(node: _Node) -> bool:
    """Check whether changes inside this value are followed by the attribute's name instead."""
    return issubclass(type(node.held), ModuleType | type)


def is_project_module(value: Any, name_of: Callable[[str], str | None]) -> bool:
    if not issubclass(type(value), ModuleType):
        return False
    scope = vars(value)
    places = [scope["__file__"]] if scope.get("__file__") else scope.get("__path__", ())
    return any(isinstance(place, str) and name_of(place) for place in places)


def is_project_class(kind: type, name_of: Callable[[str], str | None]) -> bool:
    module = sys.modules.get(kind.__module__)
    # A class that `type(name, bases, members)` made can name the module of its metaclass.
    is_defined_there = getattr(module, "__dict__", {}).get(kind.__qualname__.partition(".")[0])
    is_built_in = not kind.__flags__ & _MADE_BY_A_CLASS_STATEMENT
    return is_project_module(module, name_of) or not (is_built_in or is_defined_there)


def held_by(function: FunctionType, file: str | None) -> dict[str, Any]:
    """Return what a function keeps between calls. `file` is None if it is another package's."""
    held = dict(vars(function))
    if function.__code__.co_filename == functools.__file__:
        return {name: held.get(name) for name in ("__wrapped__", "registry")}
    if function.__globals__.get("__name__", "").startswith("lowtide."):
        return {name: held.get(name) for name in ("__wrapped__", "filled_while_loading")}
    own = (*function.__code__.co_freevars, *held)
    return {name: value for name, value in kept_by(function).items() if file or name in own}


def constants_in(namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(name, namespace[name]) for name in sorted(namespace) if _is_a_constant(name)]


def _is_a_constant(name: str) -> bool:
    return name[:2] != "__" or name in ("__version__", "__all__", "__getattr__")


def _flat(pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    return [part for pair in pairs for part in pair]


def _parts_of_an_instance(value: Any) -> Iterable[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda each: getattr(each, "__qualname__", None) or repr(each))
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if type(value) is not functools.partial and (wrapped := wrapped_by(value)):
        return wrapped
    try:
        reduced = copyreg.dispatch_table.get(type(value), lambda x: x.__reduce_ex__(4))(value)
    except Exception:
        return [getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def key_of(variable: str, formula: Formula, name_of: Callable[[str], str | None]) -> str:
    """Name a formula.

    The name ends with a digest, which tells a reform's from the one it replaces.
    """
    definition = function_of(formula, name_of) or formula.terms
    return f"{variable} {formula.start} {d.digest(definition)[:6]}"


def function_of(formula: Formula, name_of: Callable[[str], str | None]) -> str:
    """Return a formula's function as a dependency, or nothing if it is not the project's code."""
    file = formula.code and name_of(formula.code.co_filename)
    return d.function(file, formula.code.co_qualname) if formula.code and file else ""
