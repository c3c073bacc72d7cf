"""Remember period arithmetic and parsing, which a case repeats for the same few periods."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.engines.shortcuts.store import Store

_MOST_RESULTS = 4096
"""The most results that are kept for each memoised function."""
_OF_A_PERIOD = (
    *("__str__", "offset", "get_subperiods", "stop", "this_year", "first_month", "last_year"),
    *("last_month", "last_3_months", "n_2", "size_in_days"),
)
_PARSERS = ("parse_instant", "parse_period")


class PeriodArithmetic(Shortcut):
    """Memoises work on periods, which are immutable. A list of them is copied for each caller."""

    subject = "period arithmetic"

    def __init__(self, engine: Engine, store: Store) -> None:
        super().__init__(engine, store)
        self._periods = engine.find("periods")
        period, helpers = self._periods.Period, engine.find("periods.helpers")
        self._targets = [(period, name) for name in _OF_A_PERIOD if name in vars(period)]
        self._targets.append((self._periods.Instant, "offset"))
        self._targets += [(helpers, name) for name in _PARSERS if name in vars(helpers)]
        self._replacements = [self._remembering(owner, name) for owner, name in self._targets]

    def relies_on(self) -> list[Any]:
        return [vars(owner)[name] for owner, name in self._targets]

    def apply(self, patches: Patches) -> None:
        for (owner, name), replacement in zip(self._targets, self._replacements, strict=True):
            patches.set(owner, name, replacement)

    def trials(self) -> Iterator[Callable[[], object]]:
        periods = self._periods
        for text in ("2024", "2024-02", "2024-01-31", "month:2023-11:3", "ETERNITY", "2024-13"):
            yield functools.partial(periods.period, text)
            yield functools.partial(periods.instant, text)
        for period in map(periods.period, ("2024", "2024-01-31", "month:2023-11:3")):
            yield functools.partial(str, period)
            for name in ("stop", "this_year", "first_month", "last_month", "size_in_days"):
                yield functools.partial(getattr, period, name)
            for arguments in ((1, "month"), (1.0, "month"), ("last-of",)):
                yield functools.partial(operator.methodcaller("offset", *arguments), period)
            yield functools.partial(operator.methodcaller("get_subperiods", "month"), period)

    def _remembering(self, owner: Any, name: str) -> Any:
        original = vars(owner)[name]
        if isinstance(original, property):
            return property(_by_identity(original.fget), doc=original.__doc__)
        if name == "__str__":
            return _by_identity(original)
        if owner is self._periods.Period:
            return _by_value(original, lambda period: (period[0], *period[1], period[2]))
        return _by_value(original, tuple if owner is self._periods.Instant else lambda text: ())


def _by_identity(function: Any) -> Callable[[Any], Any]:
    """Remember a function of one period.

    Most periods come out of these very caches, and so the same objects come back. Looking one up
    by its id is several times quicker than hashing it.
    """
    results: dict[int, tuple[Any, Any]] = {}

    @functools.wraps(function)
    def remembered(period: Any) -> Any:
        found = results.get(id(period))
        if found is None:
            if len(results) >= _MOST_RESULTS:
                results.clear()
            # The entry holds the period, so that its id cannot pass to another object.
            found = results[id(period)] = (function(period), period)
        return found[0]

    return remembered


def _by_value(function: Any, parts_of: Callable[[Any], tuple[Any, ...]]) -> Callable[..., Any]:
    """Remember a function of a period, an instant or a text, and of further arguments."""

    # The parts are in the key for their types: 1 equals 1.0, and a unit equals its name.
    @functools.lru_cache(_MOST_RESULTS, typed=True)
    def cached(first: Any, count: int, *arguments_and_parts: Any) -> Any:
        return function(first, *arguments_and_parts[:count])

    @functools.wraps(function)
    def remembered(*arguments: Any, **named: Any) -> Any:
        if not named:
            try:
                first, *others = arguments
                result = cached(first, len(others), *others, *parts_of(first))
            except Exception:
                pass  # The engine raises its own error below, or takes what cannot be hashed.
            else:
                return result.copy() if type(result) is list else result
        return function(*arguments, **named)

    return remembered
