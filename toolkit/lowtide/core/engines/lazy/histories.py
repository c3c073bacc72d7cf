"""Read a template's value at a date, and touch few of its entries on the way.

Uprating gives a parameter an entry for each year to come, and the engine passes them all in turn.
That writes each one's reference count, and so gives a fork its own copy of the page that it is on.
"""

import bisect
import operator
from typing import Any

from lowtide.core.engines.trees import leaves_of

_LONG = 4
_date = operator.attrgetter("instant_str")


class Histories:
    """Holds the dates of one template's long lists of entries, where those are in order."""

    def __init__(self, template: Any = None) -> None:
        self._template = template
        self._dates: dict[int, tuple[str, ...]] = {}
        """The dates of each long list, oldest first, by its id. Equal dates share one tuple."""
        distinct: dict[tuple[str, ...], tuple[str, ...]] = {}
        for entries in (leaf.values_list for leaf in leaves_of(template)):
            if len(entries) > _LONG:
                dates = tuple(map(_date, reversed(entries)))
                if dates in distinct or list(dates) == sorted(dates):
                    self._dates[id(entries)] = distinct.setdefault(dates, dates)

    def value_at(self, leaf: Any, instant: str) -> Any:
        # Past the observer's hook, which would only find that this read is harmless.
        entries = object.__getattribute__(leaf, "values_list")
        if (dates := self._dates.get(id(entries))) is None:
            return leaf._get_at_instant(instant)
        begun = bisect.bisect_right(dates, instant)
        return entries[-begun].value if begun else None
