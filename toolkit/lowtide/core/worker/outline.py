"""Split a Python file into its functions and the rest, by its syntax tree.

Comments, docstrings and layout are no part of any piece.
"""

import ast
import builtins
import functools
import inspect
import pickle
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowtide.core.config.text import digest
from lowtide.core.engines.shortcuts.store import NotCachedError, Store, key_of
from lowtide.core.plan.keys import ENGINES

MODULE = "<module>"
ANY_NAME = "*"
"""Among a piece's words, if it can get at a name without spelling it out."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOKS_UP_ANY_NAME = {"globals", "vars", "eval", "exec", "attrgetter", "getmembers", "__dict__"}
_TAKES_A_NAME = ("getattr", "setattr", "hasattr", "delattr")
CALENDAR = {"today", "now", "utcnow"}
CLOCK = {"time", "time_ns", "localtime", "gmtime", "ctime", "asctime", "strftime"}
# Calling these only makes a value.
_PURE = {
    "builtins": {
        *("bool", "dict", "float", "frozenset", "int", "len", "list", "max", "min", "range"),
        *("round", "set", "sorted", "str", "sum", "tuple", "zip", "enumerate"),
        *("classmethod", "property", "staticmethod"),
    },
    "dataclasses": {"dataclass", "field"},
    "datetime": {"date", "datetime"},
    "functools": {"cache", "cached_property", "lru_cache"},
    "logging": {"getLogger"},
    "numpy": {"array", "float32", "float64"},
    "pathlib": {"Path"},
    "re": {"compile"},
    **{engine: {"instant", "period", "sum_of_variables"} for engine in ENGINES},
}


@dataclass
class Piece:
    """A function without the functions inside it, or the rest of a file.

    Functions with the same name, such as the overloads of one, are one piece.
    """

    nodes: list[Any] = field(default_factory=list)
    tokens: list[object] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The plain names that it uses."""
    attributes: set[str] = field(default_factory=set)
    """Its attributes, what it imports or declares global, and its strings that could be names."""
    passed_on: set[str] = field(default_factory=set)
    """The names and attributes that it uses as values, and not just to take an attribute of."""
    stores: set[tuple[str, ...]] = field(default_factory=set)
    """The dotted names that it always assigns to or into, as in `a.b = 1` or `a[k] = 1`."""
    calls: set[str] = field(default_factory=set)
    """The plain names that it calls, and the functions of the `time` module."""
    reads_of_globals: int = 0
    """How often it names `globals`, other than in `globals()[name] = value`."""

    @functools.cached_property
    def words(self) -> set[str]:
        words = self.names | self.attributes
        return words if _LOOKS_UP_ANY_NAME.isdisjoint(words) else words | {ANY_NAME}

    @property
    def reaches_any_global(self) -> bool:
        return not self.names.isdisjoint(("globals", "eval", "exec"))

    @property
    def reads_any_global(self) -> bool:
        return self.reads_of_globals > 0 or not self.names.isdisjoint(("eval", "exec"))

    def asks_the_time(self, namespace: Mapping[str, Any], *, counts_clock: bool) -> bool:
        """Check for a call such as `date.today()` or `time.time()`, under whatever name."""
        aliases = {getattr(namespace.get(name), "__name__", name) for name in self.calls}
        asking = CALENDAR | CLOCK if counts_clock else CALENDAR
        return bool(CALENDAR & self.attributes or asking & (aliases | self.calls))

    def takes_whole(self, name: str) -> bool:
        """Check whether it can use attributes of the named module without spelling them out."""
        return name in self.passed_on or "__dict__" in self.attributes

    @functools.cached_property
    def digest(self) -> str:
        return digest(repr(self.tokens))


class Outline:
    def __init__(self, file: str | bytes) -> None:
        """Read a file, given its path or its content."""
        self.only_defines = False
        """Whether its top level is known to have no effects, whatever its names stand for."""
        self.pieces = {MODULE: Piece()}
        self._owners = {MODULE: MODULE}
        """For each function and class, the piece that its body belongs to."""
        self.renamed: list[tuple[str, str]] = []
        """The original name and the alias of each `import ... as`."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(Path(file).read_bytes() if isinstance(file, str) else file)
            self.pieces[MODULE].nodes.append(tree)
            self._add(tree.body, MODULE, self.pieces[MODULE], "")
        except (SyntaxError, ValueError, OSError, RecursionError):
            # Whatever ran in it then counts as the whole file.
            self.pieces, self._owners = {}, {}

    @classmethod
    def without_code(cls, path: str, store: Store) -> "Outline":
        """Return an outline that has no syntax trees, and so cannot give `effects`."""

        def packed() -> bytes:
            outline = cls(source)
            if top := outline.pieces.get(MODULE):
                unknown = dict.fromkeys(top.names)
                outline.only_defines = all(_only_defines(x, unknown) for x in top.nodes[0].body)
            for piece in outline.pieces.values():
                piece.digest, piece.nodes, piece.tokens = piece.digest, [], []
            return pickle.dumps(outline)

        try:
            source = Path(path).read_bytes()
            found: Outline = store.get(_own_digest() + source, packed, pickle.loads)
        except (OSError, NotCachedError):
            return cls(path)
        return found

    def piece_of(self, qualified_name: str) -> str | None:
        """Return the piece that a function belongs to.

        A lambda belongs to the one it is written in.
        """
        parts = [part for part in qualified_name.split(".") if not part.startswith("<generic ")]
        while parts and (parts[-1].startswith("<") or parts[-1] == "__annotate__"):
            parts.pop()
        return self._owners.get(".".join(parts) or MODULE)

    def effects(self, name: str, namespace: Mapping[str, Any]) -> Piece:
        """Return the statements of a piece that can have side effects, such as a call.

        That leaves out a variable's class, a constant and an import. They only make values, and
        those have digests of their own.
        """
        found = Piece()
        for node in self.pieces[name].nodes:
            is_module = name == MODULE
            acting = [
                statement
                for statement in node.body
                if not (is_module or isinstance(statement, ast.ClassDef))
                or not _only_defines(statement, namespace)
            ]
            self._add(acting if is_module else [node.args, *acting], None, found, "")
            # A name may be bound again or deleted before anyone can look at its value.
            used = [each for each in node.body if is_module and _assigns(each, found.names)]
            self._add(used, None, found, "")
        return found

    def _add(self, nodes: Iterable[Any], owner: str | None, piece: Piece, prefix: str) -> None:
        """Add the nodes to a piece. With no `owner`, no further piece is started."""
        tokens = piece.tokens
        for node in nodes:
            kind = type(node)
            if kind is ast.Name:
                tokens.append(node.id)
                piece.names.add(node.id)
                piece.passed_on.add(node.id)
                piece.reads_of_globals += node.id == "globals"
            elif kind is ast.Constant:
                tokens.append((node.value,))
                if type(node.value) is str and node.value.isidentifier():
                    piece.attributes.add(node.value)
            elif not isinstance(node, ast.AST):
                tokens.append(node)
            elif kind in _FUNCTIONS:
                self._add_function(node, owner, piece, prefix)
            elif not isinstance(node, ast.Expr) or type(node.value) is not ast.Constant:
                self._add_parts(node, owner, piece, prefix)

    def _add_parts(self, node: Any, owner: str | None, piece: Piece, prefix: str) -> None:
        kind = type(node)
        if kind is ast.Attribute:
            piece.passed_on.add(node.attr)
            while type(node) is ast.Attribute:
                piece.attributes.add(node.attr)
                piece.tokens += (".", node.attr)
                node = node.value
            if type(node) is ast.Name:
                piece.names.add(node.id)
                piece.tokens.append(node.id)
                piece.reads_of_globals += node.id == "globals"
            else:
                self._add([node], owner, piece, prefix)
            return
        if kind is ast.Call:
            piece.calls.update(_called_name(node.func))
        if kind is ast.Global:
            piece.attributes.update(node.names)
        elif kind is ast.Assign:
            piece.reads_of_globals -= sum(map(_is_an_item_of_globals, node.targets))
        elif kind is ast.alias:
            piece.attributes.update([node.name] if node.name != "*" else ())
            self.renamed += [(node.name, node.asname)] if node.asname else []
        elif kind is ast.Call and getattr(node.func, "id", None) in _TAKES_A_NAME:
            if len(node.args) < 2 or type(node.args[1]) is not ast.Constant:
                piece.attributes.add(ANY_NAME)
        elif kind is ast.ClassDef and owner:
            self._owners[prefix + node.name] = owner
            prefix = f"{prefix}{node.name}."
        piece.tokens.append(kind.__name__)
        for name in kind._fields:
            if name != "ctx":
                value = getattr(node, name)
                self._add(value if type(value) is list else (value,), owner, piece, prefix)
                piece.tokens.append(0)

    def _add_function(self, node: Any, owner: str | None, outer: Piece, prefix: str) -> None:
        defaults = [*node.args.defaults, *node.args.kw_defaults]
        self._add(["def", node.name, *node.decorator_list, 0, *defaults], owner, outer, prefix)
        if owner:
            name = self._owners[prefix + node.name] = prefix + node.name
            piece = self.pieces.setdefault(name, Piece())
            piece.nodes.append(node)
            piece.stores.update(_stores(node))
            self._add(
                [type(node).__name__, node.args, *node.body], name, piece, f"{name}.<locals>."
            )


@functools.cache
def _own_digest() -> bytes:
    return key_of(b"outline", Path(__file__).read_bytes(), inspect.getsource(digest).encode())


def _called_name(called: ast.expr) -> list[str]:
    match called:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="time" | "_time"), attr=name):
            return [name]
    return []


def _is_an_item_of_globals(target: ast.expr) -> bool:
    match target:
        case ast.Subscript(value=ast.Call(func=ast.Name(id="globals"))):
            return True
    return False


def _stores(function: ast.FunctionDef) -> Iterator[tuple[str, ...]]:
    """Find the stores before the first branch. One behind a condition fills a cache."""
    declared: list[str] = []
    for statement in function.body:
        if hasattr(statement, "body"):
            return
        declared += statement.names if isinstance(statement, ast.Global) else []
        for target in _targets(statement):
            if not isinstance(target, ast.Name) or target.id in declared:
                yield _dotted(target)


def _dotted(node: ast.expr) -> tuple[str, ...]:
    """Return the names before any subscript: `a.b[k].c` gives a and b."""
    names: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        names = [node.attr, *names] if isinstance(node, ast.Attribute) else []
        node = node.value
    return (node.id, *names) if isinstance(node, ast.Name) else ()


def _assigns(statement: ast.stmt, names: set[str]) -> bool:
    return bool(names) and any(getattr(each, "id", None) in names for each in _targets(statement))


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.AnnAssign):
        return [statement.target]
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return [each for target in targets for each in getattr(target, "elts", [target])]


def _only_defines(statement: ast.stmt, namespace: Mapping[str, Any]) -> bool:
    def are_pure(*expressions: ast.AST | None) -> bool:
        return all(_is_pure(each, namespace) for each in expressions if each)

    def all_define(statements: list[ast.stmt]) -> bool:
        return all(_only_defines(each, namespace) for each in statements)

    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Pass():
            return True
        case ast.Expr():
            return are_pure(statement.value)
        case ast.Assign() | ast.AnnAssign():
            binds_names = all(isinstance(each, ast.Name) for each in _targets(statement))
            return binds_names and are_pure(statement.value)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return are_pure(*_as_calls(statement.decorator_list), statement.args)
        case ast.ClassDef():
            heading = [*_as_calls(statement.decorator_list), *statement.bases, *statement.keywords]
            return are_pure(*heading) and all_define(statement.body)
        case ast.If():
            if ast.unparse(statement.test) == "__name__ == '__main__'":
                return all_define(statement.orelse)
            return are_pure(statement.test) and all_define([*statement.body, *statement.orelse])
    return False


def _as_calls(decorators: list[ast.expr]) -> Iterator[ast.expr]:
    return (each if isinstance(each, ast.Call) else ast.Call(each, [], []) for each in decorators)


def _is_pure(node: ast.AST, namespace: Mapping[str, Any]) -> bool:
    if isinstance(node, ast.Constant | ast.Name | ast.Lambda):
        return True
    if isinstance(node, ast.Call):
        called = _resolve(node.func, namespace)
        package = str(getattr(called, "__module__", "")).partition(".")[0]
        is_of_a_literal = isinstance(getattr(node.func, "value", None), ast.Constant)
        if not is_of_a_literal and getattr(called, "__name__", "") not in _PURE.get(package, ()):
            return False
    return all(_is_pure(child, namespace) for child in ast.iter_child_nodes(node))


def _resolve(node: ast.expr, namespace: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return namespace.get(node.id, vars(builtins).get(node.id))
    if isinstance(node, ast.Attribute):
        return getattr(_resolve(node.value, namespace), "__dict__", {}).get(node.attr)
    return None
