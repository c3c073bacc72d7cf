"""The one way in which lowtide changes an engine, a country or pytest for a while."""

from collections.abc import Callable
from typing import Self

import pytest


class Patches:
    """Attributes that are all put back, or removed again, by `undo` or at the end of a `with`."""

    def __init__(self) -> None:
        self._made = pytest.MonkeyPatch()
        self._others: list[Callable[[], None]] = []

    def set(self, owner: object, name: str, value: object) -> Self:
        self._made.setattr(owner, name, value, raising=False)
        return self

    def on_undo(self, restore: Callable[[], None]) -> None:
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
