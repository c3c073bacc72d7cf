"""Which list, or other mutable value, a lazy copy of a parameter holds.

The engine's `clone()` shares such a value between the trees, and `copy.deepcopy` copies it as it
is at that moment. A lazy node is filled later, so both have to be worked out after the fact.
"""

import copy
import sys
from typing import Any

ATOMS = frozenset({int, float, bool, str, type(None)})
REAL_CLASS = "_lowtide_real_class"
"""The attribute of a lazy class that holds the class that it stands for."""


class _ActsAsType(type):
    """Makes `type(node)` give the real class of a lazy node, in the country's own modules.

    A lazy node answers `isinstance` and `__class__` as a real one does, but an object cannot
    override the built-in `type`. So the country's modules get a stand-in for that built-in.
    """

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        if cls is not stand_in_for_type:
            return super().__call__(*arguments, **named)
        if len(arguments) == 3:
            name, bases, members = arguments
            # The built-in takes the new class's module from its caller.
            module = {"__module__": sys._getframe(1).f_globals.get("__name__")}
            return type(name, bases, module | members, **named)
        kind = type(*arguments, **named)
        return cls if kind is type else vars(kind).get(REAL_CLASS, kind)

    def __instancecheck__(cls, value: object) -> bool:
        return type.__instancecheck__(type if cls is stand_in_for_type else cls, value)

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(type if cls is stand_in_for_type else cls, kind)


stand_in_for_type = _ActsAsType("type", (type,), {"__module__": "builtins"})


class MutableValues:
    """The mutable values of the trees that share them: one tree, and all of its clones.

    Only a value that has been handed out can have been edited. So a deep copy takes those at once,
    and takes each of the others when it is asked for, as it was in the template.
    """

    def __init__(self) -> None:
        """Prepare the lookups for a template's clones, which share its values."""
        self._memo: dict[int, Any] | None = None
        self._memos: tuple[dict[int, Any], ...] = ()
        """The memos of the deep copies that lead from the template's clones to this one."""
        self._handed_out: dict[int, tuple[Any, Any]] = {}
        """Each template value that was handed out and this copy's version of it, by its id."""
        self._unedited: dict[int, Any] = {}

    def value(self, original: Any) -> Any:
        if type(original) in ATOMS:
            return original
        key = id(original)
        if key not in self._handed_out:
            if self._memo is None:
                self._unedited[key], own = copy.deepcopy(original), original
            elif (own := self._copied_already(original)) is None:
                own = copy.deepcopy(self._unedited.get(key, original), self._memo)
            self._handed_out[key] = (original, own)
        return self._handed_out[key][1]

    def _copied_already(self, value: Any) -> Any:
        """Find an earlier copy of the value, since two nodes that shared it must still do so."""
        for memo in self._memos:
            value = memo.get(id(value))
        return value

    def fill(self, state: dict[str, Any], template: object, linked: set[int]) -> None:
        """Give our values to `state`, which the engine's `clone()` has just made of `template`."""
        if self._memo is None:
            return
        shared = vars(template)
        for name, held in state.items():
            if id(held) in linked or name == "parent":
                continue
            if held is shared.get(name):
                state[name] = self.value(held)
            elif isinstance(held, dict):
                held.update({key: self.value(entry) for key, entry in held.items()})

    def deep_copy(self, memo: dict[int, Any]) -> "MutableValues":
        if id(self) not in memo:
            twin = memo[id(self)] = MutableValues()
            # To `memo`, a template's value stands for that of its clones and of no deep copy.
            twin._memo, twin._unedited = memo if self._memo is None else {}, self._unedited
            twin._memos = (*self._memos, memo)
            for key, (original, own) in list(self._handed_out.items()):
                twin._handed_out[key] = (original, copy.deepcopy(own, memo))
        found: MutableValues = memo[id(self)]
        return found
