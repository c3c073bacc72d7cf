"""Learn which of its helpers a formula turns to, without touching the formula or its module.

Many formulas could reach a cache, and nearly always return before they call the helper that does.
"""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from lowtide.engines.adapter import System

Routes = Mapping[str, Sequence[str]]
"""For the name of each helper, the caches that it leads to. Under "", those that need no helper."""


class HelperWatch:
    """Has a stand-in for each of these variables' formulas, which runs the very same code."""

    def __init__(self, baseline: System, routes: Mapping[str, Routes]) -> None:
        self._routes = routes
        self._used: dict[str, set[str]] = {name: set() for name in routes}
        self._owners: dict[FunctionType, str] = {}
        self.stand_ins: dict[FunctionType, FunctionType] = {}
        for name, used in self._used.items():
            for formula in baseline.variables[name].formulas.values():
                twin = self.stand_ins[formula] = _stand_in(formula, used)
                self._owners[twin] = name

    def follows(self, variable: str, formula: Any) -> bool:
        """Not if a reform has wrapped or replaced the formula."""
        return self._owners.get(formula) == variable

    def forget(self) -> None:
        for used in self._used.values():
            used.clear()

    def caches_of(self, variable: str) -> set[str]:
        """Those that its stand-ins can have reached since `forget`."""
        routes, used = self._routes[variable], self._used[variable]
        return {cache for name in routes if not name or name in used for cache in routes[name]}


def _stand_in(formula: FunctionType, used: set[str]) -> FunctionType:
    scope = formula.__globals__

    class Scope(dict[str, Any]):
        def __getitem__(self, name: str) -> Any:
            used.add(name)
            return scope[name]

    twin = FunctionType(formula.__code__, Scope(scope), formula.__name__, formula.__defaults__)
    twin.__kwdefaults__ = formula.__kwdefaults__
    return twin
