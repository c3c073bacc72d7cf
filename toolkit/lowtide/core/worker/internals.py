"""Every use of pytest's private names, so that a new release can break only this module."""

import ast
import contextlib
import functools
import gc
import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import pytest
from _pytest import unraisableexception
from _pytest.assertion import rewrite
from _pytest.fixtures import getfixturemarker
from _pytest.mark import KeywordMatcher
from _pytest.mark.expression import Expression
from _pytest.warnings import catch_warnings_for_item

from lowtide.core.config.errors import InputError
from lowtide.core.engines.patching import Patches

# pytest 8.4 made a fixture an object. Before that it was a function.
_KINDS_OF_FIXTURE = ("FixtureFunctionDefinition", "function")
_set_aside: list[object] = []


def reporter(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("terminalreporter")


def max_warnings(config: pytest.Config) -> int | None:
    limit = getattr(reporter(config), "_get_max_warnings", None)
    return limit() if limit else None


def keyword_test(expression: str) -> Callable[[pytest.Item], bool]:
    try:
        compiled = Expression.compile(expression)
    except Exception as error:
        raise InputError(f"-k {expression!r} is not an expression: {error}") from None
    return lambda item: compiled.evaluate(KeywordMatcher.from_item(item))


@contextlib.contextmanager
def collecting(session: pytest.Session) -> Iterator[None]:
    """Set up what surrounds pytest's own collection, for a file that is collected later."""
    config = session.config
    with catch_warnings_for_item(config=config, ihook=config.hook, when="collect", item=None):
        yield
    forget_collected(session)


def forget_collected(session: pytest.Session) -> None:
    session._collection_cache.clear()


def list_each_folder_once(session: pytest.Session, patches: Patches) -> None:
    """Keep pytest from collecting and keeping a folder again for each file of it that is named."""
    collect = session._collect_one_node
    patches.set(session, "_collect_one_node", lambda node, handle_dupes=True: collect(node, True))


def take_stop_request(session: pytest.Session) -> str:
    """Return and clear a plugin's reason to stop the session, if there is one."""
    reason = session.shouldfail or session.shouldstop
    session._shouldfail = session._shouldstop = False
    return str(reason) if reason else ""


def tear_down(session: pytest.Session, but_for: pytest.Item | None = None) -> None:
    session._setupstate.teardown_exact(but_for)


def fixtures_that_span_files(config: pytest.Config) -> list[Any]:
    """Return the functions of the plugins' fixtures that last for a session or a package."""
    modules = (each for each in config.pluginmanager.get_plugins() if type(each) is ModuleType)
    values = (value for module in modules for value in list(vars(module).values()))
    fixtures = (each for each in values if type(each).__name__ in _KINDS_OF_FIXTURE)
    return [
        inspect.unwrap(each)
        for each in fixtures
        if getattr(getfixturemarker(each), "scope", None) in ("package", "session")
    ]


def rewrite_asserts(tree: ast.Module, source: bytes, path: str) -> None:
    """Change the syntax tree as pytest does when it imports a test module or a conftest."""
    rewrite.rewrite_asserts(tree, source, path)


def forget_output(item: pytest.Item) -> None:
    item._report_sections.clear()


def replace_exception(failure: pytest.ExceptionInfo[BaseException], error: BaseException) -> None:
    failure._excinfo = (type(error), error, None)  # type: ignore[assignment]
    failure._traceback = None


def unknown_ini_keys(config: pytest.Config) -> Sequence[str]:
    return list(config._get_unknown_ini_keys())


def cleanups(config: Any) -> list[Any]:
    """Return what `config.add_cleanup` was given."""
    if stack := getattr(config, "_cleanup_stack", None):
        found = [getattr(each, "__wrapped__", each) for _, each in stack._exit_callbacks]
    else:
        found = config._cleanup
    found = [each.func if isinstance(each, functools.partial) else each for each in found]
    return [each for each in found if isinstance(each, FunctionType | MethodType)]


def own_descriptors(config: pytest.Config) -> list[int]:
    """Return the files that pytest and the known plugins keep open, which forks deal with apart."""
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    capturing = manager and manager._global_capturing
    files = [getattr(getattr(capturing, name, None), "tmpfile", None) for name in ("out", "err")]
    # pytest-rerunfailures listens for xdist workers, of which there are none.
    files.append(getattr(getattr(config, "failures_db", None), "sock", None))
    descriptors = []
    for file in filter(None, files):
        with contextlib.suppress(OSError):  # It may capture into memory.
            descriptors.append(file.fileno())
    return descriptors


def before_forking(config: pytest.Config) -> None:
    if factory := getattr(config, "_tmp_path_factory", None):
        # Settled once, or each worker would clear the folder that the others are using.
        factory.getbasetemp()


def after_forking(config: pytest.Config, log: int) -> None:
    """Give a fork its own output and temporary folder."""
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    # The parent's capture files are shared by every fork, offsets and all. Stopping that capture
    # would read them, so it is only set aside.
    if capture:
        capture.suspend_global_capture(in_=True)
        _set_aside.append(capture._global_capturing)
        capture._global_capturing = None
    os.dup2(log, 1)
    os.dup2(log, 2)
    if capture:
        capture.start_global_capturing()
        capture.suspend_global_capture()
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._basetemp = factory.getbasetemp() / f"worker-{os.getpid()}"
        factory._basetemp.mkdir(exist_ok=True)
        if lock := getattr(factory, "_exit_stack", None):
            _set_aside.append(lock.pop_all())


def finish_forked_session(session: pytest.Session) -> int:
    """End the session as pytest does, but without the cleanups, which belong to the parent."""
    config = session.config
    session.exitstatus = pytest.ExitCode(bool(session.testsfailed))
    try:
        config.hook.pytest_sessionfinish(session=session, exitstatus=session.exitstatus)
    except pytest.exit.Exception as error:
        session.exitstatus = session.exitstatus if error.returncode is None else error.returncode
    if config.pluginmanager.has_plugin("unraisableexception") and (
        collect := getattr(unraisableexception, "collect_unraisable", None)
    ):
        # A finalizer that raises can fail the session only where that warning is an error.
        errors = tuple(kind for action, _, kind, *_ in warnings.filters if action == "error")
        if issubclass(pytest.PytestUnraisableExceptionWarning, errors):
            gc.collect()
        collect(config)
    return int(session.exitstatus)
