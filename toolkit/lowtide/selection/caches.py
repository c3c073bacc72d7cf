"""Make the second use of a module or of an `lru_cache` count as the first did. It runs no code."""

import builtins
import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, Protocol

from lowtide.core.engines.cells import NotedResult
from lowtide.core.engines.patching import Patches


class CacheListener(Protocol):
    """The part of the recorder that a cache needs. A scope is all that was seen during a call."""

    @property
    def is_loading(self) -> bool: ...
    def inner_scope(self) -> AbstractContextManager[Any]: ...
    def to_cache(self, scope: Any) -> Any: ...
    def add_to_case(self, scope: Any) -> None: ...
    def handed_out(self, cache: str, value: object) -> None: ...
    def importing(self, load: Callable[[], Any]) -> Any: ...
    def imported(self, name: str, attributes: Sequence[str] | None, by: FrameType) -> None: ...


def watch_lru_caches(recorder: CacheListener, name_of: Callable[[str], str | None]) -> None:
    original = functools.lru_cache

    @functools.wraps(original)
    def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
        if callable(maxsize):
            return lru_cache(128, typed)(maxsize)
        plain = original(maxsize, typed)

        def decorate(function: Any) -> Any:
            frame: Any = sys._getframe(1)
            while frame.f_globals.get("__name__") in ("functools", __name__):
                frame = frame.f_back
            codes = (frame.f_code, getattr(inspect.unwrap(function), "__code__", frame.f_code))
            is_the_projects = any(name_of(code.co_filename) for code in codes)
            return _remembering(function, plain, recorder) if is_the_projects else plain(function)

        return decorate

    Patches().set(functools, "lru_cache", lru_cache)


def _remembering(function: Any, cache: Any, recorder: CacheListener) -> Any:
    name = getattr(function, "__qualname__", "")

    # As the function itself, so that the check on shared values takes the cache for the project's.
    @functools.wraps(function)
    def miss(*arguments: Any, **named: Any) -> Any:
        if recorder.is_loading:
            # What it reads is not seen yet, so its digest has the value instead.
            value = function(*arguments, **named)
            vars(cached)["filled_while_loading"] += (value,)
            return NotedResult(value, None)
        with recorder.inner_scope() as scope:
            value = function(*arguments, **named)
        return NotedResult(value, recorder.to_cache(scope))

    remembering = cache(miss)

    @functools.wraps(function)
    def cached(*arguments: Any, **named: Any) -> Any:
        value, scope = remembering(*arguments, **named)
        if scope:
            recorder.add_to_case(scope)
        if not recorder.is_loading:
            recorder.handed_out(name, value)
        return value

    methods = ("cache_info", "cache_clear", "cache_parameters")
    vars(cached).update({each: getattr(remembering, each) for each in methods})
    vars(cached)["filled_while_loading"] = ()
    return cached


def watch_imports(recorder: CacheListener) -> None:
    """Watch import statements, because a module runs only for its first importer."""
    bootstrap: Any = vars(importlib)["_bootstrap"]
    statement, by_name, load = (
        builtins.__import__,
        bootstrap._gcd_import,
        bootstrap._find_and_load,
    )

    def loading(name: str, *more: Any) -> Any:
        if name in sys.modules:
            return load(name, *more)
        return recorder.importing(lambda: load(name, *more))

    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = statement(name, globals, locals, fromlist, level)
        whole = getattr(module, "__name__", name) if level else name
        recorder.imported(whole, fromlist or None, sys._getframe(1))
        if not fromlist and "." in name:
            # `import a.b` gives `a`, and through that all its modules.
            recorder.imported(name.partition(".")[0], None, sys._getframe(1))
        return module

    def importing_by_name(name: str, package: str | None = None, level: int = 0) -> Any:
        module = by_name(name, package, level)
        whole = importlib.util.resolve_name("." * level + name, package)
        by = sys._getframe(2)
        if not _sets_up_a_package(by):
            recorder.imported(whole, None, by)
        return module

    # A warning or a traceback then passes over these frames, as it does the import system's.
    for wrapper in (loading, importing, importing_by_name):
        wrapper.__code__ = wrapper.__code__.replace(co_filename="<lowtide importlib._bootstrap>")
    patches = Patches().set(builtins, "__import__", importing)
    patches.set(bootstrap, "_find_and_load", loading).set(
        bootstrap, "_gcd_import", importing_by_name
    )


def _sets_up_a_package(frame: FrameType | None) -> bool:
    """Check whether pytest is importing a folder's `__init__.py` before its first test."""
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_pytest.")):
        if frame.f_code.co_qualname == "Package.setup":
            return True
        frame = frame.f_back
    return False
