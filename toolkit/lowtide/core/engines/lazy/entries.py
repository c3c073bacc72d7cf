"""Copies of a parameter's dated entries that are made one by one, on first use.

A large country has ten entries for each node, and code that walks a whole tree reads few of them.
This is the scheme of `tree`, for objects that have no children.
"""

from types import MethodType
from typing import Any

from lowtide.core.engines.lazy.at_instant import MutableValues
from lowtide.core.engines.lazy.real_types import REAL_CLASS

Entry = Any

_own = object.__getattribute__
_put = object.__setattr__


class LazyEntries:
    """Makes lazy copies of dated entries. None refers to an entry that can still change."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        without_filling: dict[str, Any] = {"clone": self._clone, "__deepcopy__": self._deepcopy}

        def get(lazy: Entry, name: str) -> Any:
            if name in without_filling:
                return MethodType(without_filling[name], lazy)
            if name == "__class__":
                return kind
            return getattr(self._filled(lazy), name)

        hooks = {
            "__getattribute__": get,
            "__setattr__": lambda lazy, name, value: setattr(self._filled(lazy), name, value),
            "__delattr__": lambda lazy, name: delattr(self._filled(lazy), name),
        }
        self._lazy_type = type(kind)(
            kind.__name__, (kind,), {"__slots__": (), REAL_CLASS: kind, **hooks}
        )

    def copies_of(self, templates: list[Entry], values: MutableValues) -> list[Entry]:
        # By position: a reference to each entry would write its count, and unshare a fork's page.
        origin = (templates, values)
        return [self._lazy(origin, position) for position in range(len(templates))]

    def _lazy(self, origin: tuple[list[Entry], MutableValues], position: int) -> Entry:
        lazy: Entry = object.__new__(self._lazy_type)
        _put(lazy, "origin", origin)
        _put(lazy, "position", position)
        return lazy

    def _clone(self, lazy: Entry) -> Entry:
        if type(lazy) is not self._lazy_type:
            return lazy.clone()
        return self._lazy(_own(lazy, "origin"), _own(lazy, "position"))

    def _deepcopy(self, lazy: Entry, memo: dict[int, Any]) -> Entry:
        templates, values = _own(lazy, "origin")
        return self._lazy((templates, values.deep_copy(memo)), _own(lazy, "position"))

    def _filled(self, lazy: Entry) -> Entry:
        state, kind = _own(lazy, "__dict__"), self._kind
        # Code that copies entries by hand makes a blank of `type(entry)`, which has no origin.
        if state:
            templates, values = state["origin"]
            template = templates[state["position"]]
            entry = template.clone()
            values.fill(vars(entry), template, set())
            values.value(template.value)  # From here on it can be edited.
            _put(lazy, "__dict__", vars(entry))
            kind = type(entry)
        _put(lazy, "__class__", kind)
        return lazy
