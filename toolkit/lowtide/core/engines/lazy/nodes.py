"""Copies of a PolicyEngine parameter tree that are made node by node, on first use.

The baseline's tree becomes a *template* that nothing writes to. A *lazy node* stands for a copy of
one template node. When anything looks inside it, it runs the engine's own `clone()` for that one
node, with lazy nodes for its children, and turns into an ordinary node.

Copying a lazy node gives another of the same template, and the engine copies ordinary nodes as it
always does. So a copy never depends on a tree that can still change.
"""

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any

from lowtide.core.engines.lazy.at_instant import ATOMS, REAL_CLASS, MutableValues
from lowtide.core.engines.trees import Histories, root_of

Node = Any

_ORIGIN = "_lowtide_origin"
_COPY_HOOKS = (
    *("__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"),
    *("__getattr__", "__getattribute__", "__setattr__", "__new__", "__init_subclass__", "__del__"),
)
Entry = Any

_own = object.__getattribute__
_put = object.__setattr__


class LazyEntries:
    """Makes lazy copies of dated entries. None refers to an entry that can still change.

    A large country has ten entries
    for each node, and code that walks a whole tree reads few of them.
    """

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        without_filling: dict[str, Any] = {"clone": self._clone, "__deepcopy__": self._deepcopy}

        def get(lazy: Entry, name: str) -> Any:
            if name in without_filling:
                return MethodType(without_filling[name], lazy)
            if name == "__class__":
                return kind
            return getattr(self._filled(lazy), name)

        hooks = {
            "__getattribute__": get,
            "__setattr__": lambda lazy, name, value: setattr(self._filled(lazy), name, value),
            "__delattr__": lambda lazy, name: delattr(self._filled(lazy), name),
        }
        self._lazy_type = type(kind)(
            kind.__name__, (kind,), {"__slots__": (), REAL_CLASS: kind, **hooks}
        )

    def copies_of(self, templates: list[Entry], values: MutableValues) -> list[Entry]:
        # By position: a reference to each entry would write its count, and unshare a fork's page.
        origin = (templates, values)
        return [self._lazy(origin, position) for position in range(len(templates))]

    def _lazy(self, origin: tuple[list[Entry], MutableValues], position: int) -> Entry:
        lazy: Entry = object.__new__(self._lazy_type)
        _put(lazy, "origin", origin)
        _put(lazy, "position", position)
        return lazy

    def _clone(self, lazy: Entry) -> Entry:
        if type(lazy) is not self._lazy_type:
            return lazy.clone()
        return self._lazy(_own(lazy, "origin"), _own(lazy, "position"))

    def _deepcopy(self, lazy: Entry, memo: dict[int, Any]) -> Entry:
        templates, values = _own(lazy, "origin")
        return self._lazy((templates, values.deep_copy(memo)), _own(lazy, "position"))

    def _filled(self, lazy: Entry) -> Entry:
        state, kind = _own(lazy, "__dict__"), self._kind
        # Code that copies entries by hand makes a blank of `type(entry)`, which has no origin.
        if state:
            templates, values = state["origin"]
            template = templates[state["position"]]
            entry = template.clone()
            values.fill(vars(entry), template, set())
            values.value(template.value)  # From here on it can be edited.
            _put(lazy, "__dict__", vars(entry))
            kind = type(entry)
        _put(lazy, "__class__", kind)
        return lazy


class MetadataWatch:
    """Keeps only a hash of each value, since copies would cost as much as lazy nodes save."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[str, list[Any], int]] = {}

    def watch(self, name: str, metadata: dict[str, Any] | None) -> None:
        mutable = [value for value in (metadata or {}).values() if type(value) not in ATOMS]
        if mutable and (key := hash(tuple(map(id, mutable)))) not in self._watched:
            self._watched[key] = name, mutable, hash(repr(mutable))

    def edited(self) -> list[str]:
        """Return the names of the nodes whose metadata was edited since the last call."""
        edited = []
        for key, (name, mutable, before) in self._watched.items():
            if (now := hash(repr(mutable))) != before:
                edited.append(name)
                self._watched[key] = name, mutable, now
        return edited


class LazyTrees:
    """Makes lazy nodes. Filling one gives what the engine's own copy would hold by then."""

    def __init__(self, parameters: Any) -> None:
        """Prepare the lazy classes. `parameters` is the engine's module of that name."""
        self._leaf = parameters.Parameter
        self._node = parameters.ParameterNode
        self._scale = parameters.ParameterScale
        self._entries = LazyEntries(parameters.ParameterAtInstant)
        self._shared = MutableValues()
        self.histories = Histories()
        self.metadata = MetadataWatch()
        self.plain_tree: Node = None
        """The parameters of the system that all the cases without a reform share."""
        self.on_read: Callable[[Node, str], None] = lambda template, instant: None
        """Tells the observer that a value was read from a lazy node, which it cannot see itself."""
        self.fills = 0
        self.is_filling = False
        self._lazy_types: dict[type, type | None] = {}
        self._real_types: dict[type, type] = {}
        # Engine releases differ on whether a node that is cloned alone keeps its parent.
        probe = self._node("", data={"leaf": {"values": {"2000-01-01": {"value": 1}}}})
        self._keeps_parent = probe.leaf.clone().parent is probe

    def is_lazy(self, node: Node) -> bool:
        return type(node) in self._real_types

    def copy_of(self, template: Node, values: MutableValues | None = None) -> Node:
        values = values or self._shared
        lazy_type = self._lazy_type(type(template))
        if lazy_type is None:
            # A country's own way of copying can mean anything, so it runs at once and in full.
            node = template.clone()
            node.parent = None
            return node if values is self._shared else values.value(node)
        lazy: Node = object.__new__(lazy_type)
        object.__setattr__(lazy, _ORIGIN, (template, values))
        object.__setattr__(lazy, "parent", None)
        return lazy

    def filled_nodes(self, *roots: Node) -> list[Node]:
        """Yield the inner nodes that are no longer lazy. Only these can have cached anything."""
        found, seen, pending = [], set(), list(roots)
        while pending:
            node = pending.pop()
            if self.is_lazy(node) or id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, self._node):
                found.append(node)
                pending += node.children.values()
            elif isinstance(node, self._scale):
                pending += node.brackets
        return found

    def _lazy_type(self, kind: type) -> type | None:
        if kind not in self._lazy_types:
            lazy_type = self._make_lazy_type(kind) if self._copies_plainly(kind) else None
            self._lazy_types[kind] = lazy_type
            if lazy_type:
                self._real_types[lazy_type] = kind
        return self._lazy_types[kind]

    def _copies_plainly(self, kind: Any) -> bool:
        clones = (self._leaf.clone, self._node.clone, self._scale.clone)
        return kind.clone in clones and not any(
            vars(base).get("__slots__") or any(_is_their_own(base, hook) for hook in _COPY_HOOKS)
            for base in kind.__mro__[:-1]
        )

    def _make_lazy_type(self, kind: Any) -> type:
        without_filling: dict[str, Any] = {"clone": self._clone, "__deepcopy__": self._deepcopy}
        if kind is self._leaf:
            # Reading a value, which is all that most cases do, then copies no dated entry.
            without_filling["_get_at_instant"] = self._read
            # Looked up at each call, because the observer may have put a hook there since.
            without_filling["get_at_instant"] = lambda lazy, instant: kind.get_at_instant(
                lazy, instant
            )
            without_filling["get_descendants"] = kind.get_descendants

        def get(lazy: Node, name: str) -> Any:
            if name in without_filling and _has_origin(lazy):
                return MethodType(without_filling[name], lazy)
            if name == "__class__":
                return kind
            if name == "parent":
                return _own(lazy, name)
            self._fill(lazy)
            return getattr(lazy, name)

        def put(lazy: Node, name: str, value: Any) -> None:
            if name != "parent":
                self._fill(lazy)
                setattr(lazy, name, value)
            else:
                object.__setattr__(lazy, name, value)

        def remove(lazy: Node, name: str) -> None:
            self._fill(lazy)
            object.__delattr__(lazy, name)

        hooks = {"__getattribute__": get, "__setattr__": put, "__delattr__": remove}
        return type(kind)(kind.__name__, (kind,), {"__slots__": (), REAL_CLASS: kind, **hooks})  # type: ignore[no-any-return]

    def _clone(self, lazy: Node) -> Node:
        if not self.is_lazy(lazy):
            return lazy.clone()
        twin = self.copy_of(*_own(lazy, _ORIGIN))
        if self._keeps_parent:
            twin.parent = lazy.parent
        return twin

    def _deepcopy(self, lazy: Node, memo: dict[int, Any]) -> Node:
        template, values = _own(lazy, _ORIGIN)
        twin = memo[id(lazy)] = self.copy_of(template, values.deep_copy(memo))
        twin.parent = copy.deepcopy(lazy.parent, memo)
        return twin

    def _read(self, lazy: Node, instant: str) -> Any:
        if self.is_lazy(lazy):
            template, values = _own(lazy, _ORIGIN)
            self.on_read(template, instant)
            return values.value(self.histories.value_at(template, instant))
        return lazy._get_at_instant(instant)

    def _fill(self, lazy: Node) -> None:
        kind = self._real_types[type(lazy)]
        state = _own(lazy, "__dict__")
        # Code that copies nodes by hand makes a blank of `type(node)`, which has no origin.
        if _ORIGIN in state:
            filled = self._copied_state(lazy, kind, *state[_ORIGIN])
            filled["parent"] = state["parent"]
            object.__setattr__(lazy, "__dict__", filled)
        object.__setattr__(lazy, "__class__", kind)

    def _copied_state(
        self, lazy: Node, kind: Any, template: Node, values: MutableValues
    ) -> dict[str, Any]:
        stand_in = object.__new__(kind)
        vars(stand_in).update(vars(template))
        if isinstance(template, self._node):
            links = "children"
            stand_in.children = {
                name: _Ready(self.copy_of(child, values))
                for name, child in template.children.items()
            }
        elif isinstance(template, self._scale):
            links = "brackets"
            stand_in.brackets = [_Ready(self.copy_of(child, values)) for child in template.brackets]
        else:
            links = "values_list"
            stand_in.values_list = []
        self.fills += 1
        self.is_filling = True
        try:
            state: dict[str, Any] = vars(kind.clone(stand_in))
        finally:
            self.is_filling = False
        if links == "values_list":
            state[links], children = self._entries.copies_of(template.values_list, values), []
        else:
            children = state[links].values() if links == "children" else state[links]
        for child in children:
            child.parent = lazy
        values.fill(state, template, {id(state[links]), *map(id, children)})
        if values is self._shared:
            # In older releases of the engine, a clone has its own copy of what the metadata holds.
            owner = state if root_of(lazy) is self.plain_tree else vars(template)
            self.metadata.watch(owner["name"], owner.get("metadata"))
        return state


class _Ready:
    """Hands the engine's `clone()` a child that has been copied already."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def clone(self) -> Node:
        return self._node


def _is_their_own(kind: type, hook: str) -> bool:
    """Check whether a class has a method of its own, not counting the observer's hooks."""
    module = getattr(vars(kind).get(hook), "__module__", None) or ""
    return hook in vars(kind) and not module.startswith("lowtide.")


def _has_origin(lazy: Node) -> bool:
    # Asking for `__dict__` would allocate one for each of a large tree's lazy nodes.
    try:
        _own(lazy, _ORIGIN)
    except AttributeError:
        return False
    return True
