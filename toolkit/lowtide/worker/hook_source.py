"""Judge from a hook's source whether it could fail the session. If in doubt, it could."""

import ast
import inspect
import sys
import textwrap
from types import FunctionType, ModuleType
from typing import Any

import pytest

# pytest's and Python's own names for the ways to end a session badly.
_DECIDING = {"exitstatus", "testsfailed", "shouldfail", "exit", "_exit", "fail", "setattr"}
_THE_SESSION = ("session", "_session")


def can_fail(function: Any, seen: set[object]) -> bool:
    """Whether it, or code that it names, raises, exits, sets a status or hands the session on."""
    plain = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(plain, FunctionType):
        return True
    if plain in seen or (plain.__module__ or "").partition(".")[0] in sys.stdlib_module_names:
        return False
    seen.add(plain)
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(plain)))))
    except (OSError, SyntaxError):
        return True
    arguments = inspect.signature(plain).parameters
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names = attributes | ({n.id for n in nodes if isinstance(n, ast.Name)} - arguments.keys())
    if names & _DECIDING or any(isinstance(node, ast.Raise | ast.Assert) for node in nodes):
        return True
    outside = {**plain.__globals__, **inspect.getclosurevars(plain).nonlocals}
    if _hands_on_the_session(nodes, outside):
        return True
    if not any(isinstance(node, ast.Call) for node in nodes):
        return False  # It only hands functions about, as code that undoes a patch does.
    named = [getattr(function, "__self__", None), *map(outside.get, names)]
    reached: list[Any] = [each for each in named if isinstance(each, FunctionType)]
    for owner in (x for x in named if x is not None and not isinstance(x, FunctionType)):
        members = (inspect.getattr_static(owner, name, None) for name in names)
        for member in (each for each in members if isinstance(each, FunctionType)):
            reached.append(member if isinstance(owner, ModuleType) else member.__get__(owner))
    return any(can_fail(each, seen) for each in reached)


def _hands_on_the_session(nodes: list[ast.AST], outside: dict[str, Any]) -> bool:
    """pytest passes a hook's arguments by name, so `session` is pytest's word, not the user's."""
    only_looked_into = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    for node in (node for node in nodes if id(node) not in only_looked_into):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if name in _THE_SESSION or isinstance(outside.get(name), pytest.Session):
            return True
    return False
