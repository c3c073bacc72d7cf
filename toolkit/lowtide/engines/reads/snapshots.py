"""Copies of parameters' dated entries that a country keeps in a global, outside any tree.

No hook on the tree sees who reads one. If it counted for all the code that could reach it, any
parameter would select every case. So it counts for the cases that call a function which names it.
"""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from lowtide.engines.patching import Patches

_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Snapshots:
    """`found` has them by the path of each function that names one, and that can be watched."""

    def __init__(self, entry_type: type) -> None:
        self._entry_type = entry_type
        # A worker must find the function again. It has no reform yet, and a variable's module has
        # another name in each process.
        self._modules = {
            name: module
            for name, module in list(sys.modules.items())
            if name.replace(".", "_").isidentifier()
        }
        self.found: dict[str, dict[str, Any]] = {}

    def named_by(self, function: FunctionType, used: dict[str, Any]) -> dict[str, Any]:
        scope = function.__globals__
        held = {k: v for k, v in used.items() if self._is_one(v) and scope.get(k) is v}
        if not held or not self._can_be_watched(function):
            return {}
        self.found[f"{scope['__name__']}.{function.__name__}"] = held
        return held

    def _can_be_watched(self, function: FunctionType) -> bool:
        module = self._modules.get(function.__globals__.get("__name__", ""))
        is_plain = not function.__closure__ and not function.__code__.co_flags & _RESUMES
        return is_plain and getattr(module, function.__name__, None) is function

    def _is_one(self, value: Any) -> bool:
        """By its first member. To guess wrongly costs precision, and hides no change."""
        for _ in range(4):
            if type(value) not in (dict, list, tuple) or not value:
                break
            value = next(iter(value.values() if type(value) is dict else value))
        return issubclass(type(value), self._entry_type)


def watch_calls(patches: Patches, path: str, note: Callable[[], None]) -> None:
    """Change the function itself, so that a call is seen under whichever name it is made."""
    module, _, name = path.rpartition(".")
    function = getattr(sys.modules[module], name)
    twin = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    twin.__kwdefaults__ = function.__kwdefaults__
    patches.set(function, "__code__", _relay.__code__)
    patches.set(function, "__kwdefaults__", {"_lowtide": (note, twin)})


def _relay(*arguments: Any, _lowtide: tuple[Callable[..., Any], ...], **named: Any) -> Any:
    note, twin = _lowtide
    note()
    return twin(*arguments, **named)
