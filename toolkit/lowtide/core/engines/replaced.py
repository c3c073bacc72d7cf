"""Find the parameters that a case's reform has given values of its own."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from lowtide.core.engines.trees import is_leaf

History = list[tuple[str, Any]]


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
