"""The replacement policy, shared by the real cache and by the plan's prediction of it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from lowtide.core.config.quantities import CacheSize

T = TypeVar("T")


class Lru(Generic[T]):
    """A cache that makes room first and builds second, so that it never holds `size + 1` values.

    `discard` receives a list whose only entry is the evicted value. Once it pops that entry, no
    frame of ours refers to the value, and it can check that the value has died.
    """

    def __init__(self, size: CacheSize, discard: Callable[[list[T]], None] = list.clear) -> None:
        self._size = size
        self._discard = discard
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self.builds = self.hits = self.evictions = 0

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if self._size != 0 and key in self._values:
            self.hits += 1
            self._values.move_to_end(key)
            return self._values[key]
        if self._size is not None:
            self.shrink_to(max(self._size - 1, 0))
        self.builds += 1
        self._values[key] = build()
        return self._values[key]

    def settle(self) -> None:
        """End a use. At size 0 the value was only in use, and goes now."""
        if self._size is not None:
            self.shrink_to(self._size)

    def shrink_to(self, size: int) -> None:
        while len(self._values) > size:
            self.evictions += 1
            self._discard([self._values.popitem(last=False)[1]])

    def values(self) -> list[T]:
        return list(self._values.values())
