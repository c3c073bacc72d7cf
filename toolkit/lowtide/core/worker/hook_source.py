"""Judge from a hook's source whether it could fail the session. If in doubt, it could.

A hook is harmless only if every call in it leads to a function that is known to be harmless, or to
one whose own source passes the same test.
"""

import ast
import builtins
import gc
import inspect
import logging
import textwrap
import time
from types import FunctionType, MethodType, ModuleType
from typing import Any

# Assigning to these decides how the session ends.
_DECIDING = {"exitstatus", "testsfailed", "shouldfail", "shouldstop"}
# An index or a division can raise for the whole suite's figures and not for a part's.
_CAN_RAISE = (ast.Raise, ast.Assert, ast.Div, ast.FloorDiv, ast.Mod, ast.With, ast.Await)
_HARMLESS_FUNCTIONS = (
    *(print, len, str, repr, bool, list, tuple, set, dict, sum, round, range, enumerate),
    *(isinstance, hasattr, sorted, any, all, time.time, time.monotonic, time.perf_counter),
    *(gc.collect, gc.enable, gc.disable, gc.freeze, gc.unfreeze, gc.set_threshold),
)
_CONTAINER_METHODS = {"add", "append", "clear", "discard", "extend", "get", "items", "keys"}
_CONTAINER_METHODS |= {"setdefault", "update", "values"}
_LOGGING_METHODS = {"debug", "info", "warning", "error"}
# pytest passes a hook's arguments by name, so these names always mean pytest's own objects.
_HARMLESS_ON_ARGUMENTS = {
    "terminalreporter": {"write", "write_line", "write_sep", "section", "line", "stats.get"},
    "config": {"getoption", "getini"},
    "session": {"config.getoption", "config.getini"},
}
_UNKNOWN = object()


def can_fail(function: Any, seen: set[object]) -> bool:
    """Check whether the function, or anything that it calls, could raise or set the status."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, FunctionType) or hasattr(plain, "__wrapped__"):
        return True
    if plain in seen:
        return False
    is_the_hook = not seen
    seen.add(plain)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(plain)))
    except (OSError, SyntaxError):
        return True
    definition = tree.body[0]
    body = definition.body if isinstance(definition, ast.FunctionDef) else [definition]
    nodes = [node for statement in body for node in ast.walk(statement)]
    if any(map(_can_fail_by_itself, nodes)):
        return True
    names = _names_in_reach(function, plain)
    return not all(
        (is_the_hook and _is_pytests_own(node.func, plain)) or _is_harmless(node, names, seen)
        for node in nodes
        if isinstance(node, ast.Call)
    )


def checks_in_teardown(fixture: Any) -> bool:
    """Check whether a fixture has an `assert` or a `raise` after its `yield`."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(fixture)))))
    except (OSError, SyntaxError, TypeError):
        return False
    start = min((node.lineno for node in nodes if isinstance(node, ast.Yield)), default=None)
    checks = (node for node in nodes if isinstance(node, ast.Assert | ast.Raise))
    return start is not None and any(node.lineno >= start for node in checks)


def _can_fail_by_itself(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in _DECIDING and not isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Slice)
    return isinstance(node, _CAN_RAISE)


def _names_in_reach(function: Any, plain: FunctionType) -> dict[str, Any]:
    """Return what each name in the function stands for. A local variable could be anything."""
    code = plain.__code__
    names = vars(builtins) | plain.__globals__ | dict(inspect.getclosurevars(plain).nonlocals)
    names |= dict.fromkeys((*code.co_varnames, *code.co_cellvars), _UNKNOWN)
    if isinstance(function, MethodType) and code.co_argcount:
        names[code.co_varnames[0]] = function.__self__
    return names


def _is_pytests_own(called: ast.expr, hook: FunctionType) -> bool:
    argument, _, method = ast.unparse(called).partition(".")
    is_an_argument = argument in inspect.signature(hook).parameters
    return is_an_argument and method in _HARMLESS_ON_ARGUMENTS.get(argument, ())


def _is_harmless(call: ast.Call, names: dict[str, Any], seen: set[object]) -> bool:
    if any(each.arg == "key" for each in call.keywords):
        return False  # `sorted` would call it.
    if isinstance(call.func, ast.Attribute):
        owner, method = _resolve(call.func.value, names), call.func.attr
        if isinstance(call.func.value, ast.Constant):
            return method == "join"
        if method in _LOGGING_METHODS and (owner is logging or type(owner) is logging.Logger):
            return True
        if type(owner).__module__ in ("builtins", "collections", "weakref", "_weakrefset") and (
            hasattr(owner, "__len__")
        ):
            return method in _CONTAINER_METHODS
    called = _resolve(call.func, names)
    return any(called is each for each in _HARMLESS_FUNCTIONS) or not can_fail(called, seen)


def _resolve(node: ast.expr, names: dict[str, Any]) -> Any:
    """Return the object that a dotted name stands for, without running any of its code."""
    if isinstance(node, ast.Name):
        return names.get(node.id, _UNKNOWN)
    if not isinstance(node, ast.Attribute) or (owner := _resolve(node.value, names)) is _UNKNOWN:
        return _UNKNOWN
    found = inspect.getattr_static(owner, node.attr, _UNKNOWN)
    is_a_method = isinstance(found, FunctionType) and not isinstance(owner, ModuleType | type)
    is_bound = is_a_method and node.attr not in getattr(owner, "__dict__", {})
    return MethodType(found, owner) if is_bound else found
