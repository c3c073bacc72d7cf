"""A digest of a loaded object with all the project's code and values that it can reach.

It is the same in any folder and under any hash seed, and takes no notice of comments, docstrings
or line numbers. Code from elsewhere counts by its name, because its package's version covers it.
"""

import contextlib
import copyreg
import dis
import enum
import functools
import gc
import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
)
from dataclasses import dataclass, field
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lowtide.engines.bytecode import codes_in, steps_in
from lowtide.engines.reads.caches import Caches
from lowtide.engines.reads.snapshots import Snapshots

_ATOMS = frozenset({int, float, complex, bool, bytes, type(None), type(...), range})
_CACHED: Any = type(functools.cache(len))
_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl"),
    *("__annotations__", "__annotate_func__", "__static_attributes__", "__slotnames__"),
    *("introspection_data", "index_in_module", "module_name"),
}
_IMPORTS_ANYTHING = {"import_module", "__import__"}
_LOOKS_AT_ANYTHING = {"getattr", "vars", "__dict__"}
_REACHES_GLOBALS = {"globals", "eval", "exec", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}
PROSE = frozenset({"documentation", "label", "reference"})
"""A variable's attributes that no engine calculates with."""
_OF_A_SYSTEM = re.compile(r"(\d{6,})_-?\d+_")
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


def digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


@dataclass(slots=True, eq=False)
class Piece:
    """A function, a class or a value, apart from the other pieces that it refers to."""

    held: object
    file: str = ""
    own: int = 0
    refers_to: list["Piece"] = field(default_factory=list)
    caches: set[str] = field(default_factory=set)
    """Names for the places where it could keep something from one case for the next."""


class Closures:
    """Looks at each object once, so nothing that it has been shown may change afterwards."""

    def __init__(
        self,
        name_of_file: Callable[[str], str | None],
        opaque: tuple[type, ...],
        system_type: type,
        homes: Iterable[str],
        all_code: str,
        snapshots: Snapshots,
    ) -> None:
        """`name_of_file` gives None for a file that is not the project's."""
        self._name_of_file = functools.cache(name_of_file)
        self._opaque = opaque
        self._system_type = system_type
        self._homes = sorted(homes, key=len, reverse=True)
        self._all_code = all_code
        self._snapshots = snapshots
        # The engines name a variable's module after its system's address. A conftest may keep that.
        self._addresses = {
            found[1] for found in map(_OF_A_SYSTEM.match, list(sys.modules)) if found
        }
        self._pieces: dict[int, Piece] = {}
        self._pending: list[Piece] = []
        self.caches = Caches()
        self.names: set[str] = set()
        """Every name that the code which has been reached mentions or has."""
        self.prose_read: set[str] = set()

    def reach(self, *roots: object) -> list[Piece]:
        """The pieces that these lead to, in an order that depends only on their content."""
        start = Piece(roots)
        start.own = digest(",".join(self._text(root, start) for root in roots))
        while self._pending:
            self._describe(self._pending.pop())
        return _all_from(start)

    def routes(self, formula: Any) -> dict[str, set[str]] | None:
        """Of a formula that has been reached. None if it would not work with other globals."""
        piece = self._pieces.get(id(formula))
        if piece is None or type(formula) is not FunctionType or formula.__closure__:
            return None
        steps = steps_in(formula.__code__)
        loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        if loaded & _REACHES_GLOBALS or any(step.opname in _REACHES_GLOBALS for step in steps):
            return None
        found, others = {}, piece.refers_to.copy()
        for name in loaded:
            if (helper := self._pieces.get(id(formula.__globals__.get(name)))) in others:
                others.remove(helper)
                found[name] = caches_in(_all_from(helper))
        return found | {"": piece.caches | caches_in(_all_from(Piece(None, "", 0, others)))}

    @staticmethod
    def fingerprint(pieces: list[Piece]) -> int:
        positions = {piece: position for position, piece in enumerate(pieces)}
        return digest(repr([(p.own, [positions[other] for other in p.refers_to]) for p in pieces]))

    def file_of(self, held: Any) -> str | None:
        if isinstance(held, FunctionType):
            return self._name_of_file(held.__code__.co_filename)
        module = held if isinstance(held, ModuleType) else sys.modules.get(held.__module__)
        return self._name_of_file(vars(module).get("__file__") or "") if module else "?"

    def _text(self, value: Any, owner: Piece) -> str:
        kind = type(value)
        if kind in _ATOMS:
            return repr(value)
        if kind is str or issubclass(kind, PurePath):
            value = "an address" if value in self._addresses else str(value)
            for home in self._homes if "/" in value else ():
                value = value.replace(home, "")
            return repr(value)
        if issubclass(kind, self._opaque):
            return f"<{getattr(value, '__class__', kind).__name__}>"
        if kind is ModuleType:
            return self._module_text(value, None, owner)
        if issubclass(kind, FunctionType | type) and self.file_of(value) is None:
            # A library's decorator may have wrapped one of the project's functions.
            wrapped = vars(value).get("__wrapped__") if kind is FunctionType else None
            cells = _cells(value).values() if kind is FunctionType else ()
            ours = [c for c in (wrapped, *cells) if type(c) is FunctionType and self.file_of(c)]
            inner = ",".join(self._text(each, owner) for each in ours)
            return f"{value.__module__}.{value.__qualname__}({inner})"
        if id(value) not in self._pieces:
            self._pieces[id(value)] = Piece(value, owner.file)
            self._pending.append(self._pieces[id(value)])
        owner.refers_to.append(self._pieces[id(value)])
        return "@"

    def _describe(self, piece: Piece) -> None:
        held: Any = piece.held
        if type(held) is FunctionType:
            piece.file, parts = self.file_of(held) or "", self._function(held, piece)
        elif isinstance(held, type):
            piece.file, parts = self.file_of(held) or "", self._class(held, piece)
        else:
            parts = (self._text(part, piece) for part in (type(held), *_parts_of(held)))
        piece.own = digest(",".join(parts))
        if type(held) is _CACHED:
            piece.caches.add(getattr(held, "__qualname__", "lru_cache"))

    def _class(self, kind: type, piece: Piece) -> Iterator[str]:
        self.names.add(kind.__name__)
        yield kind.__name__
        yield from (self._text(base, piece) for base in kind.__bases__)
        for name, member in vars(kind).items():
            if name == "__init__" and issubclass(kind, self._system_type):
                # What it calls shows in the loaded system, and reaches all of that system's code.
                self._text(member, Piece(None))
                yield _code_text(member.__code__) if type(member) is FunctionType else ""
            elif name not in _BOOKKEEPING:
                yield name + self._text(member, piece)

    def _function(self, function: FunctionType, piece: Piece) -> Iterator[str]:
        codes = list(codes_in(function.__code__))
        names = {name for code in codes for name in code.co_names}
        operations = {operation for code in codes for operation in code.co_code[::2]}
        self.names |= {*names, function.__qualname__.partition(".")[0]}
        self.prose_read.update(*map(_prose_read_by, codes))
        scope = function.__globals__
        wanted = [name for name in scope if name[:2] != "__"] if "globals" in names else names
        used = {name: scope[name] for name in sorted(wanted) if name in scope and name[:2] != "__"}
        used |= {"__version__": scope.get("__version__")} if "__version__" in names else {}
        used |= _cells(function) | vars(function) | (function.__kwdefaults__ or {})
        used |= {f"default {n}": value for n, value in enumerate(function.__defaults__ or ())}
        if _IMPORT_NAME in operations:
            used |= {name: value for code in codes for name, value in self._imported(code, scope)}
        yield _code_text(function.__code__)
        apart: dict[str, Any] = dict.fromkeys(self._snapshots.named_by(function, used), "snapshot")
        for name, value in (used | apart).items():
            is_module = type(value) is ModuleType
            yield name + (
                self._module_text(value, names, piece) if is_module else self._text(value, piece)
            )
        if names & _IMPORTS_ANYTHING:
            yield self._all_code
        piece.caches |= self.caches.of(function, self._with_members(used, names), piece.file)

    def _with_members(self, used: dict[str, Any], names: set[str]) -> dict[str, Any]:
        return {
            name: value
            for module in (m for m in used.values() if type(m) is ModuleType and self.file_of(m))
            for name, value in vars(module).items()
            if name in names
        } | {name.rpartition(":")[2]: value for name, value in used.items()}

    def _module_text(
        self, module: ModuleType, names: set[str] | None, owner: Piece, depth: int = 0
    ) -> str:
        if not self.file_of(module) and not self._is_a_namespace(module):
            return module.__name__
        members = {
            name: value
            for name, value in vars(module).items()
            if name[:2] != "__" or name == "__version__"
        }
        is_open = names is None or bool(names & _LOOKS_AT_ANYTHING)
        texts = []
        for name in sorted(members if is_open else members.keys() & (names or ())):
            if type(value := members[name]) is not ModuleType:
                texts.append(name + self._text(value, owner))
            elif depth < 8 and value.__name__.startswith(f"{module.__name__}.") | (
                name in (names or ())
            ):
                texts.append(name + self._module_text(value, names, owner, depth + 1))
        self.names |= members.keys() if is_open else set()
        return f"({','.join(texts)})"

    def _is_a_namespace(self, module: ModuleType) -> bool:
        places = () if vars(module).get("__file__") else vars(module).get("__path__", ())
        return any(place.startswith(tuple(self._homes)) for place in places)

    def _imported(self, code: CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """What the imports inside a function take from the project."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opcode != _IMPORT_NAME:
                continue
            with contextlib.suppress(Exception):
                relative = "." * level.argval + step.argval
                name = importlib.util.resolve_name(relative, scope.get("__package__"))
                top = importlib.util.find_spec(name.partition(".")[0])
                places = [top.origin or "", *(top.submodule_search_locations or ())] if top else []
                if any(self._name_of_file(place) for place in places if place):
                    module = __import__(step.argval, scope, None, wanted.argval, level.argval)
                    for each in wanted.argval or [""]:
                        yield f"{name}:{each}", getattr(module, each, module)


def caches_in(pieces: Iterable[Piece]) -> set[str]:
    return {name for piece in pieces for name in piece.caches}


def _all_from(start: Piece) -> list[Piece]:
    found = {start: None}
    for piece in (order := [start]):
        new = [other for other in dict.fromkeys(piece.refers_to) if other not in found]
        found |= dict.fromkeys(new)
        order += new
    return order


def _prose_read_by(code: CodeType) -> frozenset[str]:
    steps = () if PROSE.isdisjoint(code.co_names) else dis.get_instructions(code)
    loaded = [step.argval for step in steps if step.opname == "LOAD_ATTR"]
    held = [part for each in code.co_consts for part in _members(each) if type(part) is str]
    return PROSE.intersection([*loaded, *held])


def _members(constant: object) -> Iterable[object]:
    return constant if isinstance(constant, tuple | frozenset) else [constant]


def _cells(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _code_text(code: CodeType) -> str:
    def text(constant: Any) -> str:
        if type(constant) is CodeType:
            return _code_text(constant)
        return repr(sorted(map(repr, constant)) if type(constant) is frozenset else constant)

    constants = list(code.co_consts)
    # A function's first constant is its docstring, unless the code loads it too.
    loads = code.co_code[::2], code.co_code[1::2]
    if constants and not any(
        op in dis.hasconst and not arg for op, arg in zip(*loads, strict=True)
    ):
        constants[0] = None
    shape = (code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_flags)
    return f"{shape}{code.co_argcount, code.co_kwonlyargcount}{[*map(text, constants)]}"


def _parts_of(value: Any) -> Iterable[Any]:
    """What makes a value the value that it is."""
    kind = type(value)
    if kind in (list, tuple):
        return [repr(value)] if _ATOMS.issuperset(map(type, value)) else value
    if kind is dict:
        return [part for pair in value.items() for part in pair]
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda each: getattr(each, "__qualname__", None) or repr(each))
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if kind is MethodType:
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if kind is _CACHED:
        # With what was put in it as the country loaded, which no case will be seen to read.
        kept = gc.get_referents(value) if value.cache_info().currsize else []
        tables = [
            list(each.values()) if type(each) is dict else each
            for each in kept
            if each is not vars(value)
        ]
        return value.__wrapped__, *tables
    try:
        reduced = copyreg.dispatch_table.get(kind, lambda each: each.__reduce_ex__(4))(value)
    except Exception:
        return [getattr(value, "__dict__", None), *_mapping_parts(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _mapping_parts(value: Any) -> list[Any]:
    return [dict(value)] if type(value) is type(type.__dict__) else []
