"""Skip the disassembly of a formula that names nothing random.

PolicyEngine searches the instructions of every formula for random numbers as it loads a country.
"""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut

_MODULE = "variables.formula_randomness"


class RandomnessSearch(Shortcut):
    """The engine's own search still judges each formula that has a suspect name or a closure."""

    subject = "the search for randomness in formulas"

    @classmethod
    def suits(cls, engine: Engine) -> bool:
        return engine.has_module(_MODULE)

    def relies_on(self) -> list[Any]:
        return [self.engine.find(_MODULE, "_referenced_randomness")]

    def apply(self, patches: Patches) -> None:
        module = self.engine.find(_MODULE)
        search = module._referenced_randomness
        is_module, is_member = module._is_random_module, module._is_random_member

        @functools.wraps(search)
        def searching(formula: Any) -> Any:
            names = formula.__code__.co_names
            named = [formula.__globals__[name] for name in names if name in formula.__globals__]
            is_suspect = "random" in names or any(is_module(x) or is_member(x) for x in named)
            return search(formula) if is_suspect or formula.__closure__ else None

        patches.set(module, "_referenced_randomness", searching)

    def trials(self) -> Iterator[Callable[[], object]]:
        module = self.engine.find(_MODULE)
        names = {"np": np, "dice": random, "draw": np.random.rand, "pick": random.choice}
        names["generator"] = np.random.default_rng(0)
        bodies = ("np.random.rand()", "dice.gauss()", "draw()", "pick([])", "generator", "np.pi")

        def search(formula: Any) -> object:
            return module._referenced_randomness(formula)

        for body in bodies:
            yield functools.partial(search, eval(f"lambda: {body}", names))
