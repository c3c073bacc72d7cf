"""Make OpenFisca's copy of a parameter tree, which every system needs, several times cheaper."""

import copy
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.plan.keys import OPENFISCA

_ATOMS = frozenset({str, int, float, bool, type(None)})
_MODULES = ("parameters.parameter", "parameters.parameter_at_instant")


class Cloning(Shortcut):
    """The engine makes a class for each object that it clones, and deep-copies plain metadata."""

    subject = "copies of parameters"
    engines = (OPENFISCA,)

    def relies_on(self) -> list[Any]:
        return [self.engine.find("commons", "empty_clone")]

    def apply(self, patches: Patches) -> None:
        commons = self.engine.find("commons")

        @functools.wraps(commons.empty_clone)
        def empty_clone(original: Any) -> Any:
            return original.__class__.__new__(original.__class__)

        patches.set(commons, "empty_clone", empty_clone)
        quicker = SimpleNamespace(**vars(copy) | {"deepcopy": _deepcopy})
        for module in map(self.engine.find, _MODULES):
            patches.set(module, "copy", quicker)

    def trials(self) -> Iterator[Callable[[], object]]:
        def cloned() -> object:
            values = {"2000-01-01": {"value": 1, "metadata": {"reference": [{"a": {1}}]}}}
            leaf = self.engine.leaf_type("a", {"values": values, "metadata": {"b": ["c"]}})
            (old,), (new,) = leaf.values_list, (twin := leaf.clone()).values_list
            is_shared = old.metadata["reference"][0] is new.metadata["reference"][0]
            return type(twin), type(new), vars(twin), vars(new), is_shared

        yield cloned


def _deepcopy(value: Any, memo: Any = None) -> Any:
    if memo is None and type(value) is dict:
        return {key: x if type(x) in _ATOMS else _deepcopy(x) for key, x in value.items()}
    if memo is None and type(value) is list:
        return [each if type(each) in _ATOMS else _deepcopy(each) for each in value]
    return copy.deepcopy(value, memo)
