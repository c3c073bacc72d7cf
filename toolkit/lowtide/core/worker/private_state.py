"""Tell private state, such as a memo, a flag or a counter, from a value that other code uses.

A value is private if only one function, or one class, names it, and that code is what changes it.
"""

import ast
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from lowtide.core.engines.cells import Change, Way
from lowtide.core.engines.shared_values import Holder, SharedValues
from lowtide.core.worker.outline import MODULE, Outline, Piece

_EDITING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert"),
    *("move_to_end", "pop", "popitem", "popleft", "remove", "setdefault", "sort", "update"),
}
_METHODS_THAT_GIVE_AN_ITEM = ("get", "setdefault")


class _User(NamedTuple):
    """A function that names a value."""

    file: str
    outermost: str
    """The name of the class or the function that it is, or is inside."""
    piece: Piece
    holder: Holder


class PrivateState:
    def __init__(self, values: SharedValues, modules: Callable[[], list[ModuleType]]) -> None:
        self._values, self._modules = values, modules
        self._outline = functools.cache(Outline)
        self._known: dict[str, bool] = {}

    def includes(self, change: Change) -> bool:
        if change.way is not Way.EDITED:
            return True
        if change.name not in self._known:
            self._known[change.name] = self._is_private(change)
            self._outline.cache_clear()
        return self._known[change.name]

    def _is_private(self, change: Change) -> bool:
        owner = change.cell.owner
        if change.attribute is None:
            holders = self._values.holders_of(owner) or []
        else:
            holders = [Holder(owner, change.attribute, 0)]
        users = [user for holder in self._distinct(holders) for user in self._users_of(holder)]
        is_in_place = change.attribute is None
        return len({user[:2] for user in users}) == 1 and any(
            _edits(user.piece, user.holder) if is_in_place else _assigns(user.piece, user.holder)
            for user in users
        )

    def _distinct(self, holders: list[Holder]) -> Iterator[Holder]:
        """Leave out repeats, since `import *` gives thousands of modules the same name."""
        seen = set()
        for holder in holders:
            key = (
                holder[1:] if type(holder.owner) is ModuleType else (id(holder.owner), holder.name)
            )
            if key not in seen:
                seen.add(key)
                yield holder

    def _users_of(self, holder: Holder) -> Iterator[_User]:
        owner, name = holder.owner, holder.name
        home = _home_of(owner)
        names_of_owner = self._names_of(owner)
        for file, module in {x.__file__ or "": x for x in self._modules()}.items():
            if name.encode() not in _source_of(file):
                continue
            outline = self._outline(file)
            aliases = {alias for original, alias in outline.renamed if original == name}
            has_the_global = type(owner) is ModuleType and (
                vars(module).get(name, self) is vars(owner).get(name)
                or file == vars(owner).get("__file__")
            )
            for qualified_name, piece in outline.pieces.items():
                outermost = qualified_name.partition(".")[0]
                if qualified_name == MODULE:
                    continue
                if (file, outermost) == home:
                    is_a_user = name in piece.words
                else:
                    is_a_user = (
                        (has_the_global and name in piece.names)
                        or not aliases.isdisjoint(piece.names)
                        or (name in piece.attributes and not names_of_owner.isdisjoint(piece.words))
                    )
                if is_a_user:
                    yield _User(file, outermost, piece, holder)

    def _names_of(self, owner: Any) -> set[str]:
        """Return the words with which other code can get at a module, a class or an instance."""
        if type(owner) is ModuleType:
            own = owner.__name__.rpartition(".")[2]
            held = (pair for module in self._modules() for pair in vars(module).items())
            return {own, *(name for name, value in held if value is owner)}
        return {each.name for each in self._values.holders_of(owner) or ()}


def _home_of(owner: Any) -> tuple[str, str] | None:
    """Return the file and the outermost name of the code that a function, class or instance has."""
    if type(owner) is ModuleType:
        return None
    if type(owner) is not FunctionType:
        members = vars(owner if isinstance(owner, type) else type(owner)).values()
        functions = (getattr(each, "__func__", getattr(each, "fget", each)) for each in members)
        own = (x for x in functions if type(x) is FunctionType and x.__code__.co_filename[0] != "<")
        if (owner := next(own, None)) is None:
            return None
    return owner.__code__.co_filename, owner.__code__.co_qualname.partition(".")[0]


def _source_of(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError:
        return b""


def _nodes_of(piece: Piece) -> Iterator[Any]:
    return (node for definition in piece.nodes for node in ast.walk(definition))


def _is_the_name(node: ast.AST, name: str) -> bool:
    return getattr(node, "id", None) == name or getattr(node, "attr", None) == name


def _assigns(piece: Piece, holder: Holder) -> bool:
    return any(
        _is_the_name(node, holder.name) and not isinstance(node.ctx, ast.Load)
        for node in _nodes_of(piece)
    )


def _edits(piece: Piece, holder: Holder) -> bool:
    """Check whether a function edits in place the very container that the holder leads to.

    A function that only hands a value out, as a memo does, is not what has changed it.
    """
    depths = {holder.name: 0}

    def depth_of(node: ast.AST) -> int | None:
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name):
                return depths.get(name)
            case ast.Call(func=ast.Attribute(value=inner, attr=method)):
                if method not in _METHODS_THAT_GIVE_AN_ITEM:
                    return None
            case ast.Subscript(value=inner) | ast.Call(func=inner):
                pass
            case _:
                return None
        return None if (depth := depth_of(inner)) is None else depth + 1

    edited = []
    for node in _nodes_of(piece):
        match node:
            case ast.Assign(targets=[ast.Name(id=local)], value=value):
                if (depth := depth_of(value)) is not None:
                    depths[local] = depth
            case ast.Subscript(value=container, ctx=ast.Store() | ast.Del()):
                edited.append(container)
            case ast.AugAssign(target=container):
                edited.append(container)
            case ast.Call(func=ast.Attribute(value=container, attr=method)):
                edited += [container] if method in _EDITING_METHODS else []
    return holder.depth in map(depth_of, edited)
