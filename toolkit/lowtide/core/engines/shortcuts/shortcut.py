"""What every shortcut has: a patch, and a check that the patch changes nothing."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.plan.keys import ENGINES


class Shortcut(ABC):
    """A subclass keeps its cache on the instance, so the cache outlasts `apply` and its undoing."""

    subject: ClassVar[str]
    """What it speeds up, as the user would call it."""
    engines: ClassVar[Sequence[str]] = ENGINES

    def __init__(self, engine: Engine, store: Store) -> None:
        self.engine, self.store = engine, store

    @classmethod
    def suits(cls, engine: Engine) -> bool:
        """Check whether this release of the engine has the cost that the shortcut removes."""
        return engine.package in cls.engines

    @abstractmethod
    def relies_on(self) -> Iterable[Any]:
        """Return the engine's functions whose results the shortcut takes to be pure."""

    @abstractmethod
    def apply(self, patches: Patches) -> None: ...

    @abstractmethod
    def trials(self) -> Iterable[Callable[[], object]]:
        """Return calls to the engine whose results must be the same with the shortcut."""

    def why_unsafe(self) -> str | None:
        """Return why the shortcut must stay off, or None if it agrees with the engine."""
        try:
            if not all(map(self._is_the_engines, self.relies_on())):
                return "something has replaced a function of the engine's"
            trials = list(self.trials())
            expected = list(map(outcome_of, trials))
            with Patches() as patches:
                self.apply(patches)
                # The second round is answered from the cache.
                if list(map(outcome_of, [*trials, *trials])) != expected * 2:
                    return "it disagrees with this release of the engine"
        except Exception as error:
            return f"it does not fit this release of the engine ({type(error).__name__}: {error})"
        return None

    def _is_the_engines(self, function: Any) -> bool:
        function = getattr(function, "fget", function)
        # `functools.wraps` copies a function's module, but not the file of its code.
        if hasattr(function, "dispatch") or hasattr(function, "cache_info"):
            function = inspect.unwrap(function)
        return bool(function.__code__.co_filename.startswith(f"{self.engine.folder}/"))


def outcome_of(call: Callable[[], object]) -> str:
    """Describe what a call returns or raises, in enough detail to tell any two results apart."""
    try:
        result = call()
    except Exception as error:
        return f"raised {type(error).__name__}: {error}"
    return f"{type(result).__name__} {result!r}"
