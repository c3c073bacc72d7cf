"""Make a hit in the project's `lru_cache`s count as the miss did. A hit runs no Python."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from lowtide.core.engines.patching import Patches


class CacheListener(Protocol):
    """The part of the recorder that a cache needs. A scope is all that was seen during a call."""

    @property
    def is_loading(self) -> bool: ...
    def inner_scope(self) -> AbstractContextManager[Any]: ...
    def to_remember(self, scope: Any) -> Any: ...
    def add_to_case(self, scope: Any) -> None: ...
    def handed_out(self, cache: str, value: object) -> None: ...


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
    filled_while_loading: list[object] = []

    def miss(*arguments: Any, **named: Any) -> Any:
        if recorder.is_loading:
            # What it reads is not seen yet, so its digest has the value instead.
            filled_while_loading.append(value := function(*arguments, **named))
            return value, None
        with recorder.inner_scope() as scope:
            value = function(*arguments, **named)
        return value, recorder.to_remember(scope)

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
    vars(cached)["filled_while_loading"] = filled_while_loading
    return cached
