"""Which list, or other mutable value, a lazy copy of a parameter holds.

The engine's `clone()` shares such a value between the trees, and `copy.deepcopy` copies it as it
is at that moment. A lazy node is filled later, so both have to be worked out after the fact.
"""

import copy
from typing import Any

ATOMS = frozenset({int, float, bool, str, type(None)})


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
