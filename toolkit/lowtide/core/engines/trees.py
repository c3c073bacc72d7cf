"""Walk a parameter tree of either engine, and read its parameters' histories."""

import bisect
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from lowtide.core.engines.patching import Patches

_STEP = re.compile(r"\[(\d+)\]|([^.\[\]]+)")
_LONG = 4
_date = operator.attrgetter("instant_str")
History = list[tuple[str, Any]]


def nodes_of(root: Any) -> Iterator[Any]:
    """Yield every node, scale, bracket and parameter, starting with the root."""
    pending = [] if root is None else [root]
    while pending:
        yield (node := pending.pop())
        state = vars(node)
        # A node may have a child that is named "brackets".
        pending += state["children"].values() if "children" in state else state.get("brackets", ())


def is_leaf(node: Any) -> bool:
    state = vars(node)
    return "values_list" in state and "children" not in state


def leaves_of(root: Any) -> Iterator[Any]:
    return filter(is_leaf, nodes_of(root))


def find(root: Any, name: str) -> Any:
    """Return what a dotted name such as `a.scale[0].rate` leads to, or None."""
    found = root
    try:
        for index, child in _STEP.findall(name):
            found = found.brackets[int(index)] if index else getattr(found, child)
    except (AttributeError, IndexError):
        return None
    return found


def joined(parent: str, name: str) -> str:
    """Join two names with a dot, unless the parent is the root, which has no name."""
    return f"{parent}.{name}" if parent else name


def root_of(node: Any) -> Any:
    while (parent := getattr(node, "parent", None)) is not None:
        node = parent
    return node


class Histories:
    """Holds the dates of one template's long lists of entries, where those are in order.

    It touches few of a template's entries on the way to a date. Uprating gives a parameter an entry
    for each year to come, and the engine passes them all in turn. That writes each one's reference
    count, and so gives a fork its own copy of the page that it is on.
    """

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


def replaced_histories(
    tree: Any, baseline: Any, is_untouched: Callable[[Any], bool]
) -> Iterator[tuple[str, History, History]]:
    """Yield each parameter whose dated values differ, with its history in both trees."""
    pending = [(tree, baseline)] if tree is not None and baseline is not None else []
    while pending:
        ours, theirs = pending.pop()
        if ours is theirs or is_untouched(ours):
            continue
        state, others = vars(ours), vars(theirs)
        if "children" in state and "children" in others:
            shared = state["children"].keys() & others["children"].keys()
            pending += ((state["children"][key], others["children"][key]) for key in shared)
        elif "brackets" in state and "brackets" in others:
            pending += zip(state["brackets"], others["brackets"], strict=False)
        elif is_leaf(ours) and is_leaf(theirs) and (new := _history(ours)) != _history(theirs):
            yield theirs.name, new, _history(theirs)


def is_replaced_at(dates: Collection[str], new: History, old: History) -> bool:
    """Check whether another entry is in force at one of these dates, even with the same value."""

    def in_force(history: History, date: str) -> Any:
        return next((entry for entry in history if entry[0] <= date), None)

    return any(in_force(new, date) != in_force(old, date) for date in dates)


def _history(leaf: Any) -> History:
    return [(entry.instant_str, repr(entry.value)) for entry in leaf.values_list]


def replace_values(
    patches: Patches, root: Any, name: str, values: Mapping[str, tuple[Any, Any]]
) -> None:
    """Give a parameter other values at some dates, for as long as `patches` lasts."""
    if (leaf := find(root, name)) is None:
        return
    entries = []
    for entry in leaf.values_list:
        if (pair := values.get(entry.instant_str)) and entry.value == pair[0]:
            (entry := entry.clone()).value = pair[1]
        entries.append(entry)
    above = [root, *(find(root, name[: step.end()]) for step in _STEP.finditer(name))]

    def forget_instants() -> None:
        for node in above:
            vars(node).get("_at_instant_cache", {}).clear()

    patches.set(leaf, "values_list", entries).on_undo(forget_instants)
    forget_instants()
