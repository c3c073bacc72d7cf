"""The one way in which lowtide changes an engine, a country or pytest for a while."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Self

import pytest

ABSENT = object()
"""Stands for an attribute that is not there."""
# The patches that are on a module or a class, oldest first, by the id of that owner. Each has the
# attribute's name, the value that was put there, and the value that it replaced.
_ACTIVE: dict[int, dict[object, tuple[str, object, object]]] = {}


class Patches:
    """Attributes that are all put back, or removed again, by `undo` or at the end of a `with`."""

    def __init__(self) -> None:
        self._made = pytest.MonkeyPatch()
        self._others: list[Callable[[], object]] = []

    def set(self, owner: object, name: str, value: object) -> Self:
        if isinstance(owner, type | ModuleType):
            active, key = _ACTIVE.setdefault(id(owner), {}), object()
            active[key] = name, value, vars(owner).get(name, ABSENT)
            self.on_undo(lambda: active.pop(key))
        self._made.setattr(owner, name, value, raising=False)
        return self

    def on_undo(self, restore: Callable[[], object]) -> None:
        """Register the undoing of a change that is not to an attribute."""
        self._others.append(restore)

    def undo(self) -> None:
        self._made.undo()
        while self._others:
            self._others.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


class YieldingPatches(Patches):
    """Patches for the time in which a country loads. What it sets over one of them stays."""

    def set(self, owner: object, name: str, value: object) -> Self:
        patch = Patches().set(owner, name, value)

        def restore() -> None:
            now = vars(owner).get(name)
            patch.undo()
            if now is not value:
                setattr(owner, name, now)

        self.on_undo(restore)
        return self


def unpatched_attributes(owner: Any) -> Mapping[str, Any]:
    """Return an object's attributes as they would be without lowtide's patches."""
    attributes: Mapping[str, Any] = vars(owner)
    if not (active := _ACTIVE.get(id(owner))):
        return attributes
    restored = dict(attributes)
    for name, value, original in reversed(active.values()):
        if restored.get(name) is value:
            restored[name] = original
    return {name: value for name, value in restored.items() if value is not ABSENT}
