"""Copies of a parameter's dated entries that are made one by one, on first use.

A large country has ten entries for each node, and code that walks a whole tree reads few of them.
This is the scheme of `tree`, for objects that have no children.
"""

from types import MethodType
from typing import Any

from lowtide.engines.lazy.values import Values

Entry = Any

_own = object.__getattribute__
_put = object.__setattr__


class LazyEntries:
    """Makes shells of dated entries. A shell never refers to an entry that can still change."""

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

    def copies_of(self, templates: list[Entry], values: Values) -> list[Entry]:
        # By position: a reference to each entry would write its count, and unshare a fork's page.
        origin = (templates, values)
        return [self._shell(origin, position) for position in range(len(templates))]

    def _shell(self, origin: tuple[list[Entry], Values], position: int) -> Entry:
        shell: Entry = object.__new__(self._shell_type)
        _put(shell, "origin", origin)
        _put(shell, "position", position)
        return shell

    def _clone(self, shell: Entry) -> Entry:
        if type(shell) is not self._shell_type:
            return shell.clone()
        return self._shell(_own(shell, "origin"), _own(shell, "position"))

    def _deepcopy(self, shell: Entry, memo: dict[int, Any]) -> Entry:
        templates, values = _own(shell, "origin")
        return self._shell((templates, values.deep_copy(memo)), _own(shell, "position"))

    def _filled(self, shell: Entry) -> Entry:
        state, kind = _own(shell, "__dict__"), self._kind
        # Code that copies entries by hand makes a blank of `type(entry)`, which has no origin.
        if state:
            templates, values = state["origin"]
            template = templates[state["position"]]
            entry = template.clone()
            values.fill(vars(entry), template, set())
            values.value(template.value)  # From here on it can be edited.
            _put(shell, "__dict__", vars(entry))
            kind = type(entry)
        _put(shell, "__class__", kind)
        return shell
