"""Walk a parameter tree of either engine."""

from collections.abc import Iterator
from typing import Any


def nodes_of(root: Any) -> Iterator[Any]:
    """Every node, scale, bracket and parameter, the root first."""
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
