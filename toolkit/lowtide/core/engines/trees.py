"""Walk a parameter tree of either engine."""

import re
from collections.abc import Iterator
from typing import Any

_STEP = re.compile(r"\[(\d+)\]|([^.\[\]]+)")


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
