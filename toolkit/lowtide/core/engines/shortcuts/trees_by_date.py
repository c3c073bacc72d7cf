"""Build each node of `parameters(period)` when a formula first reads it.

OpenFisca works out every parameter of the country for each date that it is asked for, although a
case reads a few. Two things could tell a late node from an early one, and both are ruled out:

- The parameters might change in between. So late nodes are built from a frozen copy of the tree,
  which is compared with the real tree each time that a date is asked for.
- A parameter that nobody reads might raise an error. So a tree is frozen only if it holds nothing
  that could: no class of the country's own, and no scale with a value that is not a number.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.lazy.at_instant import REAL_CLASS
from lowtide.core.engines.patching import ABSENT, Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.plan.keys import OPENFISCA

LATE_NODE_HOOK = "TreesByDate._make_stand_ins.<locals>.read_late_node"
"""The function that stands between a node and its first reader, which observers must look past."""

# Freezing costs about as much as this many whole trees, and some systems serve only one case.
_EAGER_BUILDS = 2
_NUMBERS = frozenset({int, float, bool, type(None)})
_own = object.__getattribute__
_CONTAINERS = ("children", "values_list", "brackets", "metadata")


class _CannotFreezeError(Exception):
    pass


class _Entry(NamedTuple):
    instant_str: str
    value: Any


class _Assignments:
    """Stands for an attribute on its class, and counts each assignment to it.

    It has no `__get__`, so reading the attribute costs what it always did.
    """

    count = 0

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, owner: Any, value: Any) -> None:
        _Assignments.count += 1
        _own(owner, "__dict__")[self._name] = value

    def __delete__(self, owner: Any) -> None:
        _Assignments.count += 1
        if _own(owner, "__dict__").pop(self._name, ABSENT) is ABSENT:
            raise AttributeError(self._name)


class _FrozenTree:
    """A copy of what a tree holds, and what is needed to see whether the tree still holds it."""

    def __init__(self) -> None:
        self.root: Any = None
        self._assignments = _Assignments.count
        self._attributes: list[tuple[dict[str, Any], str, Any]] = []
        self._containers: list[Any] = []
        self._contents: list[Any] = []
        self._children: list[dict[str, Any]] = []
        self._keys: list[str] = []

    def take(self, part: Any, name: str) -> Any:
        """Return an attribute of a part of the tree, and remember it as it is now."""
        state = _own(part, "__dict__")
        self._attributes.append((state, name, value := state[name]))
        if name not in _CONTAINERS:
            return value
        self._containers.append(value)
        self._contents.append(value.copy())
        if name == "children":
            self._children.append(value)
            self._keys += value
        return self._contents[-1]

    def is_current(self) -> bool:
        # Looking at every attribute is slow, and needless until one has been assigned to somewhere.
        if self._assignments != _Assignments.count:
            if any(state.get(name, ABSENT) is not x for state, name, x in self._attributes):
                return False
            self._assignments = _Assignments.count
        has_same_order = list(itertools.chain.from_iterable(self._children)) == self._keys
        return has_same_order and self._containers == self._contents


class TreesByDate(Shortcut):
    """The engine's own functions fill each node, running on the frozen copy's stand-ins."""

    subject = "parameter trees by date"

    def __init__(self, engine: Engine, store: Store) -> None:
        super().__init__(engine, store)
        self.on_scale: Callable[[Any, str], None] = lambda scale, name: None
        """Is told of each scale that is built, which the hooks on the engine's class miss."""
        self._bracket_type = engine.find("parameters", "ParameterScaleBracket")
        self._build_whole = engine.node_type._get_at_instant
        self._trees: WeakKeyDictionary[Any, _FrozenTree | int | None] = WeakKeyDictionary()
        """For each root: its frozen copy, a count of whole builds, or None if it cannot freeze."""
        self._make_stand_ins()

    @classmethod
    def suits(cls, engine: Engine) -> bool:
        return engine.package == OPENFISCA and engine.copies_whole_instants

    def relies_on(self) -> list[Any]:
        engine, at_instant = self.engine, self.engine.at_instant_type
        kinds = (engine.node_type, engine.leaf_type, engine.scale_type, self._bracket_type)
        builders = [kind._get_at_instant for kind in kinds]
        return [
            *builders,
            self._bracket_type.get_at_instant,
            at_instant.__init__,
            at_instant.add_child,
        ]

    def apply(self, patches: Patches) -> None:
        build_whole = self._build_whole

        @functools.wraps(build_whole)
        def at_instant(node: Any, instant: str) -> Any:
            is_whole_tree = isinstance(instant, str) and not _own(node, "name")
            frozen = self._frozen(node) if is_whole_tree else None
            return frozen.root._get_at_instant(instant) if frozen else build_whole(node, instant)

        engine = self.engine
        patches.set(engine.node_type, "_get_at_instant", at_instant)
        # Nothing was counted while the patches were off.
        _Assignments.count += 1
        for kind, names in {
            engine.node_type: ("name", "children"),
            engine.scale_type: ("name", "brackets", "metadata"),
            engine.leaf_type: ("values_list",),
            engine.entry_type: ("instant_str", "value"),
        }.items():
            for name in names:
                patches.set(kind, name, _Assignments(name))

    def trials(self) -> Iterator[Callable[[], object]]:
        def leaf(**values: Any) -> dict[str, Any]:
            return {f"{year[1:]}-01-01": {"value": value} for year, value in values.items()}

        brackets = [
            {"threshold": leaf(y2000=0), "rate": leaf(y2000=0.1, y2010=0.2)},
            {"threshold": leaf(y2005=10, y2015=None), "rate": leaf(y2005=0.3)},
        ]
        data = {"tax": {"scale": {"brackets": brackets}, "cap": {"values": leaf(y2010=5)}}}
        tree = self.engine.node_type("", data=data)

        def read(year: int) -> object:
            tax = tree.get_at_instant(f"{year}-06-01").tax
            return isinstance(tax, self.engine.at_instant_type), list(vars(tax)), repr(tax)

        for year in (1999, 2000, 2005, 2010, 2015):
            yield functools.partial(read, year)

    def _frozen(self, root: Any) -> _FrozenTree | None:
        known = self._trees.get(root, 0)
        if isinstance(known, _FrozenTree):
            if known.is_current():
                return known
            known = 0
        if known is None:
            return None
        if known < _EAGER_BUILDS:
            self._trees[root] = known + 1
            return None
        tree = _FrozenTree()
        try:
            tree.root = self._freeze(root, tree)
        except (_CannotFreezeError, KeyError):
            self._trees[root] = None
            return None
        self._trees[root] = tree
        return tree

    def _freeze(self, part: Any, tree: _FrozenTree, *, is_in_a_scale: bool = False) -> Any:
        engine, kind = self.engine, type(part)
        if "_get_at_instant" in _own(part, "__dict__"):
            raise _CannotFreezeError
        if kind is engine.leaf_type:
            entries = [
                _Entry(tree.take(entry, "instant_str"), tree.take(entry, "value"))
                for entry in tree.take(part, "values_list")
            ]
            if not all(isinstance(entry.instant_str, str) for entry in entries):
                raise _CannotFreezeError
            if is_in_a_scale and not _NUMBERS.issuperset(type(entry.value) for entry in entries):
                raise _CannotFreezeError
            return self._leaf(entries)
        if kind is engine.scale_type and not is_in_a_scale:
            brackets = [
                self._freeze(x, tree, is_in_a_scale=True) for x in tree.take(part, "brackets")
            ]
            return self._scale(tree.take(part, "name"), brackets, tree.take(part, "metadata"))
        if kind is not (self._bracket_type if is_in_a_scale else engine.node_type):
            raise _CannotFreezeError
        real_children = tree.take(part, "children")
        for key, child in real_children.items():
            # The engine makes each child an attribute, which fails or misleads for some names.
            if type(key) is not str or key.startswith("_") or key == "add_child":
                raise _CannotFreezeError
            if is_in_a_scale and type(child) is not engine.leaf_type:
                raise _CannotFreezeError
        children = {
            key: self._freeze(child, tree, is_in_a_scale=is_in_a_scale)
            for key, child in real_children.items()
        }
        return self._node(tree.take(part, "name"), children)

    def _make_stand_ins(self) -> None:
        """Make classes that borrow the engine's functions, without the observer's hooks."""
        shortcut, real = self, self.engine.at_instant_type
        build_scale = self.engine.scale_type._get_at_instant
        members = {"__init__": real.__init__, "add_child": real.add_child}
        filled: Any = type("Filled", (), members)

        class Leaf(NamedTuple):
            values_list: list[_Entry]

        class Scale(NamedTuple):
            name: str
            brackets: list[Any]
            metadata: dict[str, Any]

        class Node(NamedTuple):
            name: str
            children: dict[str, Any]

            def get_at_instant(self, instant: str) -> Any:
                """Work out a bracket, as the engine's scale asks."""
                return filled(self.name, self, instant)

        def scale_at_instant(scale: Scale, instant: str) -> Any:
            built = build_scale(scale, instant)
            shortcut.on_scale(built, scale.name)
            return built

        def node_at_instant(node: Node, instant: str) -> Any:
            late = object.__new__(late_type)
            _own(late, "__dict__").update(_name=node.name, _instant_str=instant, _source=node)
            return late

        def fill(late: Any) -> None:
            state = _own(late, "__dict__")
            state |= vars(filled(state["_name"], state["_source"], state["_instant_str"]))
            del state["_source"]
            object.__setattr__(late, "__class__", real)

        def read_late_node(late: Any, name: str) -> Any:
            fill(late)
            return getattr(late, name)

        def assign(late: Any, name: str, value: Any) -> None:
            fill(late)
            setattr(late, name, value)

        def delete(late: Any, name: str) -> None:
            fill(late)
            delattr(late, name)

        hooks = {"__getattribute__": read_late_node, "__setattr__": assign, "__delattr__": delete}
        late_type: Any = type(
            real.__name__, (real,), {**hooks, "__module__": real.__module__, REAL_CLASS: real}
        )
        builders = {
            Leaf: self.engine.leaf_type._get_at_instant,
            Scale: scale_at_instant,
            Node: node_at_instant,
        }
        for kind, build in builders.items():
            setattr(kind, "_get_at_instant", build)  # noqa: B010
        self._leaf, self._scale, self._node = Leaf, Scale, Node
