"""What the loaded pytest plugins need of a run, if it is to end as one ordinary session would.

The rules go by what a plugin is able to do, so they hold for a plugin that nobody has heard of.
Only plugins that are known to treat each test alone are let off.
"""

import ast
import builtins
import gc
import inspect
import logging
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import pytest

from lowtide.core.plan.keys import ENGINES
from lowtide.core.protocol.messages import Job
from lowtide.core.worker import internals
from lowtide.core.worker.outline import MODULE, Outline

_KNOWN = {
    *("_pytest", "lowtide", *ENGINES),
    *("_hypothesis_pytestplugin", "anyio", "flaky", "pytest_rerunfailures", "xdist"),
    "huggingface_hub",
}
_AROUND_THE_SESSION = ("pytest_runtestloop", "pytest_cmdline_main")
_AFTER_THE_TESTS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
# The hooks that pytest calls for the whole collection, or that can count its files and items.
_OF_THE_COLLECTION = (
    *("pytest_collection", "pytest_collection_modifyitems", "pytest_collection_finish"),
    *("pytest_collectstart", "pytest_make_collect_report", "pytest_collectreport"),
    *("pytest_itemcollected", "pytest_deselected"),
)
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


class Plugins:
    """Says what the session's plugins can do. It looks each time, as one can be added later."""

    def __init__(self, config: pytest.Config, job: Job) -> None:
        self._config = config
        self._layout = job.layout
        self._independent = job.setup.independent_plugins

    def session_wide(self) -> list[str]:
        """Return the plugins that could fail the session for what they saw of all its tests."""
        found = [name for name, _ in self._foreign(*_AROUND_THE_SESSION)]
        ending = [*self._foreign(*_AFTER_THE_TESTS), *self._named(internals.cleanups(self._config))]
        found += [name for name, function in ending if can_fail(function, set())]
        fixtures = self._named(internals.fixtures_that_span_files(self._config))
        found += [name for name, fixture in fixtures if checks_in_teardown(fixture)]
        if getattr(self._config.option, "fail_on_flaky", False):
            found.append("pytest_rerunfailures")
        return sorted(set(found))

    def have_run_code(self) -> bool:
        """Check whether a conftest or an unknown plugin may have changed the loaded country."""
        for plugin in self._config.pluginmanager.get_plugins():
            is_a_module = isinstance(plugin, ModuleType)
            top = (plugin.__name__ if is_a_module else type(plugin).__module__).partition(".")[0]
            if plugin is None or top in _KNOWN or top in sys.stdlib_module_names:
                continue
            file = getattr(plugin, "__file__", None) if is_a_module else None
            top_level = Outline(file).pieces.get(MODULE) if file else None
            if top_level is None or top_level.tokens:
                return True
        return False

    @cached_property
    def reads_reports(self) -> bool:
        return any(self._foreign(*_AROUND_THE_SESSION, *_AFTER_THE_TESTS[:2]))

    def why_whole(self) -> str | None:
        """Return why the batch must be collected at once, if it must."""
        if session_wide := self.session_wide():
            return f"{session_wide[0]} must see every test"
        for hook in _OF_THE_COLLECTION:
            for name, _ in self._foreign(hook):
                return f"{name} defines {hook}, which may look at all the tests together"
        return None

    def why_fresh(self) -> str | None:
        """Return why forked workers might give another verdict than fresh ones, if they might."""
        if session_wide := self.session_wide():
            return f"{session_wide[0]} must see the tests that ran"
        for name, _ in self._foreign("pytest_sessionfinish"):
            return f"{name} defines pytest_sessionfinish, which may undo what other workers need"
        return why_a_thread_forbids_forks()

    def _foreign(self, *hooks: str) -> Iterator[tuple[str, Any]]:
        callers = (getattr(self._config.hook, hook) for hook in hooks)
        return self._named([each.function for caller in callers for each in caller.get_hookimpls()])

    def _named(self, functions: list[Any]) -> Iterator[tuple[str, Any]]:
        for function in functions:
            module = getattr(function, "__module__", None) or "a plugin"
            top = module.partition(".")[0]
            if top in _KNOWN or top in sys.stdlib_module_names:
                continue
            file = Path(getattr(function, "__globals__", {}).get("__file__") or "")
            name = self._layout.name(file) if file.name == "conftest.py" else module
            if not any(
                name.endswith(f"/{exempt}") or exempt in (name, top) for exempt in self._independent
            ):
                yield name, function


def why_a_thread_forbids_forks() -> str | None:
    for thread in threading.enumerate():
        target = getattr(getattr(thread, "_target", None), "__module__", "")
        # That plugin's thread only waits for xdist workers, of which there are none.
        if thread is not threading.main_thread() and target != "pytest_rerunfailures":
            return f"the thread {thread.name!r} is running, and a fork would not have it"
    return None


def can_fail(function: Any, seen: set[object]) -> bool:
    """Check whether the function, or anything that it calls, could raise or set the status.

    If in doubt, it could. A hook is
    harmless only if every call in it leads to a function that is known to be harmless, or to one
    whose own source passes the same test.
    """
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
