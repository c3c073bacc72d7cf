"""Copies of a parameter's dated entries that are made one by one, on first use.

A large country has ten entries for each node, and code that walks a whole tree reads few of them.
This is the scheme of `lazy_tree`, for objects that have no children.
"""

import copy
from types import MethodType
from typing import Any

Entry = Any
Memos = tuple[dict[int, Any], ...]
"""The memo of each `copy.deepcopy` that a shell went through. Replaying them in order gives the
values, and the sharing between values, that those deep copies would have given."""

_own = object.__getattribute__
_put = object.__setattr__


def replay(value: Any, memos: Memos) -> Any:
    for memo in memos:
        value = copy.deepcopy(value, memo)
    return value


class LazyEntries:
    def __init__(self, kind: Any) -> None:
        self._kind = kind
        without_filling: dict[str, Any] = {"clone": self._clone, "__deepcopy__": self._deepcopy}

        def get(shell: Entry, name: str) -> Any:
            if name in without_filling:
                return MethodType(without_filling[name], shell)
            if name == "__class__":
                return kind
            return getattr(self._filled(shell), name)

        hooks = {
            "__getattribute__": get,
            "__setattr__": lambda shell, name, value: setattr(self._filled(shell), name, value),
            "__delattr__": lambda shell, name: delattr(self._filled(shell), name),
        }
        self._shell_type = type(kind)(kind.__name__, (kind,), {"__slots__": (), **hooks})

    def copies_of(self, templates: list[Entry], memos: Memos) -> list[Entry]:
        # By position: a reference to each entry would write its count, and unshare a fork's page.
        origin = (templates, memos)
        return [self._shell(origin, position) for position in range(len(templates))]

    def _shell(self, origin: tuple[list[Entry], Memos], position: int) -> Entry:
        shell: Entry = object.__new__(self._shell_type)
        _put(shell, "origin", origin)
        _put(shell, "position", position)
        return shell

    def _clone(self, shell: Entry) -> Entry:
        if type(shell) is not self._shell_type:
            return shell.clone()
        return self._shell(_own(shell, "origin"), _own(shell, "position"))

    def _deepcopy(self, shell: Entry, memo: dict[int, Any]) -> Entry:
        templates, memos = _own(shell, "origin")
        return self._shell((templates, (*memos, memo)), _own(shell, "position"))

    def _filled(self, shell: Entry) -> Entry:
        state, kind = _own(shell, "__dict__"), self._kind
        # Code that copies entries by hand makes a blank of `type(entry)`, which has no origin.
        if state:
            templates, memos = state["origin"]
            entry = replay(templates[state["position"]].clone(), memos)
            _put(shell, "__dict__", vars(entry))
            kind = type(entry)
        _put(shell, "__class__", kind)
        return shell
