"""Note each variable and parameter that is read, in whichever system, branch or cache.

The hooks are on the engine's classes, so they also see the systems that a formula makes itself.
Only the engine functions listed here may look inside a node or at all the variables without that
counting as a read of everything there.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.lazy.nodes import LazyTrees
from lowtide.core.engines.loaded import SYSTEM_PROSE
from lowtide.core.engines.observer.parameter_values import ParameterValues
from lowtide.core.engines.patching import ABSENT, Patches
from lowtide.core.engines.shortcuts.trees_by_date import LATE_NODE_HOOK
from lowtide.core.engines.trees import find, joined
from lowtide.core.plan.parameter_files import EVERY_BRACKET, NO_BRACKET_YET

VALUE, EXISTS, ENTRIES, UNDER, VARIABLES = "value", "exists", "entries", "under", "variables"
SYSTEM_TEXT = "text"
INDEXED = "indexed"
"""A node was indexed by an array. The values that this picked are noted too."""
BRACKET = "bracket"
"""Its key is the threshold of a bracket that an amount fell in, or stands for none or for all."""

Read = str | tuple[str, str, str, str]
"""A variable's name, or one of the kinds above with a node's name, a child's key and a date."""

EVERY_VARIABLE: Read = (VARIABLES, "", "", "")
WHOLE_TREE: Read = (UNDER, "", "", "")

# These go through every variable as they set up a simulation or a copy. Any that is then used is
# looked up again.
_LISTS_VARIABLES = {
    *("SimulationBuilder.build_from_dict", "SimulationBuilder.build_from_entities"),
    *("SimulationBuilder.register_variables", "Simulation.__init__"),
    *("TaxBenefitSystem.clone", "Reform.__init__"),
}
# These copy or update a node, or work out a value whose read is noted with its date.
_READS_NOTHING_MORE = {
    *("Parameter.__init__", "Parameter.clone", "Parameter.update", "Parameter._get_at_instant"),
    *("ParameterScale.clone", "ParameterScale._get_at_instant"),
    *("ParameterNode.__init__", "ParameterNode.clone", "ParameterNode.add_child"),
    *("ParameterNode._link_child", "_clear_at_instant_caches_upward", "change_counting_nodes"),
    *("TaxBenefitSystem._clear_parameter_caches", "_materialise"),
    *("ParameterNodeAtInstant.__init__", "ParameterNodeAtInstant.add_child"),
    *("ParameterNodeAtInstant.__getattr__", "ParameterNodeAtInstant.__getitem__"),
    *("ParameterNodeAtInstant.__setstate__", "_copied_state"),
}
# These follow a dotted name, and use `children` only to take one child by its key.
_FOLLOWS_A_PATH = {"ParameterNode.get_child", "get_parameter", "set_parameter"}
_CONTENT = frozenset(
    {"children", "values_list", "brackets", "metadata", "description", "documentation", "__dict__"}
)
_PROTOCOLS = (
    "__deepcopy__",
    "__setstate__",
    "__array__",
    "__array_struct__",
    "__array_interface__",
)
_IS_MARGINAL = {
    "MarginalRateTaxScale": True,
    "MarginalAmountTaxScale": True,
    "SingleAmountTaxScale": False,
}
_OURS = "(lowtide or the copy module)"
_LAZY_HOOKS = {"LazyTrees._make_lazy_type.<locals>.get", LATE_NODE_HOOK}
_own = object.__getattribute__


class Reads:
    """Notes what formulas read. `current` has all that was read since it was last replaced."""

    def __init__(self, engine: Engine, patch_again: Callable[[], None]) -> None:
        self.current: set[Read] = set()
        self.has_whole_tree = False
        """Once a case has read all the parameters, the hooks on nodes can tell nothing more."""
        self._patch_again = patch_again
        self._is_ignoring = False
        self._engine = engine
        self._prefix = f"{engine.package}."
        self._own_values: set[Read] = set()
        self.scales: dict[int, tuple[Any, str, str]] = {}
        """The scales that the running case was given, by their id, each with its name and date."""
        self.table_type = _table_type(self)

    @functools.cached_property
    def _no_child(self) -> set[str]:
        """Return the attributes that every node has."""
        return {*dir(self._engine.node_type("", data={})), *_PROTOCOLS, *_CONTENT}

    def caller(self, frame: FrameType) -> str:
        """Return the name of the function that this frame runs, if it is the engine's."""
        # Once only, because getting a frame's code calls the audit hook.
        if (name := frame.f_code.co_qualname) in _LAZY_HOOKS and frame.f_back:
            return self.caller(frame.f_back)
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(self._prefix):
            return name.partition(".<locals>")[0]
        return _OURS if module.startswith("lowtide.") or module in ("copy", "copyreg") else ""

    def ignoring(
        self, function: Callable[..., Any], *, keeps_named: bool = False
    ) -> Callable[..., Any]:
        @functools.wraps(function)
        def ignored(*arguments: Any, **named: Any) -> Any:
            outer, was_ignoring = self.current, self._is_ignoring
            self.current, self._is_ignoring = set(), True
            try:
                return function(*arguments, **named)
            finally:
                if keeps_named:
                    outer |= self.current - {EVERY_VARIABLE, WHOLE_TREE}
                self.current, self._is_ignoring = outer, was_ignoring

        return ignored

    def watch_variables(self) -> None:
        """Watch the variables for good, since a country may keep `system.variables` in a global."""
        table_type, system_type = self.table_type, self._engine.system_type
        clone = system_type.clone

        class Converting:
            # With no `__get__`, reading the attribute runs no Python.
            def __set__(self, system: System, table: Any) -> None:
                system.__dict__["variables"] = table_type(table) if type(table) is dict else table

        @functools.wraps(clone)
        def cloning(system: System) -> System:
            twin = clone(system)
            twin.variables = twin.variables
            return twin

        Patches().set(system_type, "variables", Converting()).set(system_type, "clone", cloning)

    def check_system(self, system: System) -> None:
        if type(system.variables) is not self.table_type:
            self.current.add(EVERY_VARIABLE)

    def ignore_clones(self, patches: Patches, system_type: type) -> None:
        """Keep a copy of a system from counting as a read of all of it.

        Each part is noted when the copy is used. What a country's own `clone` asks for by name or
        by date still counts, since the copy may be made to depend on it.
        """
        for kind in (kind for kind in system_type.__mro__ if "clone" in vars(kind)):
            is_own = kind is not self._engine.system_type
            patches.set(kind, "clone", self.ignoring(vars(kind)["clone"], keeps_named=is_own))

    def watch_system_prose(self, patches: Patches, system_type: type) -> None:
        """Note each read of a system's descriptions, however the attribute's name was made."""

        def noting(name: str, fallback: object) -> property:
            def get(system: System) -> Any:
                self.current.add((SYSTEM_TEXT, name, "", ""))
                if (found := vars(system).get(name, fallback)) is ABSENT:
                    raise AttributeError(name)
                return found

            return property(get, lambda system, value: vars(system).update({name: value}))

        for kind in dict.fromkeys([system_type, self._engine.system_type]):
            for name in SYSTEM_PROSE:
                fallback = inspect.getattr_static(kind, name, ABSENT)
                if not hasattr(fallback, "__get__"):
                    patches.set(kind, name, noting(name, fallback))

    def watch_parameters(self, patches: Patches, trees: LazyTrees | None) -> None:
        self._watch_instants(patches)
        self._watch_brackets(patches)
        if not self.has_whole_tree:
            self._watch_nodes(patches)
            self._watch_values(patches, trees)

    def note_whole_tree(self, *_: object, **__: object) -> None:
        self.current.add(WHOLE_TREE)
        if not (self.has_whole_tree or self._is_ignoring):
            self.has_whole_tree = True
            self._patch_again()

    def _watch_instants(self, patches: Patches) -> None:
        kind = self._engine.at_instant_type
        get_item, get_late = kind.__getitem__, kind.__getattr__
        index, scale_types = self.ignoring(get_item), self._scale_types
        picks = ParameterValues(
            self._engine, lambda *read: self.current.add((VALUE, read[0], "", read[1]))
        )
        inside = {"_children", "__dict__", "_ParameterNodeAtInstant__state"}
        others = {*dir(kind), *_PROTOCOLS, *inside, "_name", "_instant_str", "_vectorial_node"}

        def handed_out(found: Any, node: Any, key: str) -> Any:
            if type(found) in scale_types:
                name, date = joined(_own(node, "_name"), key), _own(node, "_instant_str")
                self.scales[id(found)] = found, name, date
                self.current.add((BRACKET, name, NO_BRACKET_YET, date))
            return found

        def attribute(node: Any, name: str) -> Any:
            if name not in others:
                self.current.add((VALUE, _own(node, "_name"), name, _own(node, "_instant_str")))
                try:
                    found = _own(node, name)
                except AttributeError:
                    found = get_late(node, name)
                return handed_out(found, node, name) if type(found) in scale_types else found
            if name in inside and not self._is_harmless(sys._getframe(1)):
                state = _own(node, "__dict__")
                if "_instant_str" in state:
                    self.current.add((UNDER, state["_name"], "", state["_instant_str"]))
            return _own(node, name)

        def item(node: Any, key: Any) -> Any:
            name, date = _own(node, "_name"), _own(node, "_instant_str")
            if isinstance(key, str):
                self.current.add((VALUE, name, key, date))
                return handed_out(get_item(node, key), node, key)
            self.current.add((INDEXED, name, "", date))
            picks.step(node, key, found := index(node, key))
            return found

        patches.set(kind, "__getattribute__", attribute).set(kind, "__getitem__", item)
        picks.watch_vectors(patches)

    @functools.cached_property
    def _scale_types(self) -> set[type]:
        found, pending = set(), [self._engine.tax_scale_type]
        while pending:
            found.add(kind := pending.pop())
            pending += kind.__subclasses__()
        return found

    def _watch_brackets(self, patches: Patches) -> None:
        def noting(calc: Any, *, is_marginal: bool) -> Any:
            @functools.wraps(calc)
            def noted(scale: Any, *amounts: Any, **named: Any) -> Any:
                # With a factor, or in any other use, there is no telling which brackets matter.
                if len(amounts) != 1 or named.keys() - {"right"} or id(scale) not in self.scales:
                    return calc(scale, *amounts, **named)
                _, name, date = known = self.scales.pop(id(scale))
                try:
                    found, thresholds = calc(scale, *amounts, **named), scale.thresholds
                finally:
                    self.scales[id(scale)] = known
                side: Any = "left" if is_marginal or named.get("right") else "right"
                ends = set(np.searchsorted(thresholds, np.ravel(amounts[0]), side).tolist())
                # A marginal scale also uses each bracket below the amount.
                for end in range(1, max(ends | {1}) + 1) if is_marginal else ends - {0}:
                    for threshold in thresholds[end - 1 : end]:
                        self.current.add((BRACKET, name, f"[{float(threshold)!r}]", date))
                return found

            return noted

        for name, is_marginal in _IS_MARGINAL.items():
            kind = self._engine.find("taxscales", name)
            patches.set(kind, "calc", noting(kind.calc, is_marginal=is_marginal))

    def note_use_of_scale(self, scale: Any) -> None:
        if known := self.scales.get(id(scale)):
            self.current.add((BRACKET, known[1], EVERY_BRACKET, known[2]))

    def _watch_nodes(self, patches: Patches) -> None:
        engine, node_type, no_child = self._engine, self._engine.node_type, self._no_child

        def of_a_node(node: Any, name: str) -> Any:
            if name in _CONTENT or name not in no_child:
                caller = self.caller(sys._getframe(1))
                if name == "children" and caller in _FOLLOWS_A_PATH:
                    return _Children(node, self)
                if caller != _OURS and caller not in _READS_NOTHING_MORE:
                    self._note(node, *((UNDER, "") if name in _CONTENT else (EXISTS, name)))
            return _own(node, name)

        def of_a_leaf(leaf: Any, name: str) -> Any:
            if name in _CONTENT and not self._is_harmless(sys._getframe(1)):
                self._note(leaf, ENTRIES)
            return _own(leaf, name)

        patches.set(node_type, "__getattribute__", of_a_node)
        for kind in (engine.leaf_type, engine.scale_type):
            patches.set(kind, "__getattribute__", of_a_leaf)

    def _watch_values(self, patches: Patches, trees: LazyTrees | None) -> None:
        def note(leaf: Any, date: str) -> None:
            self.current.add((VALUE, _own(leaf, "name"), "", date))

        def noting(get: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
            def at_instant(leaf: Any, instant: str) -> Any:
                note(leaf, instant)
                return get(leaf, instant)

            return at_instant

        leaf, scale = self._engine.leaf_type, self._engine.scale_type
        patches.set(leaf, "_get_at_instant", noting(leaf._get_at_instant))
        patches.set(scale, "_get_at_instant", noting(self.ignoring(scale._get_at_instant)))
        if trees:
            patches.set(trees, "on_read", note)

    def note_new_child(self, node: Any, name: str, child: Any) -> None:
        """Note a child that will be read under a name which the loaded country does not have."""
        if not self.has_whole_tree:
            self._note(node, EXISTS, name)
            self.current.add((UNDER, child.name, "", ""))

    def note_own_value(self, node: Any, name: str, baseline: System) -> None:
        """Note that a formula gave a value a new name, as `p.part = p.share` does."""
        read = (VALUE, _own(node, "_name"), name, _own(node, "_instant_str"))
        if read not in self.current and find(baseline.parameters, joined(read[1], name)) is None:
            self._own_values.add(read)

    def as_a_child(self, owner: Any, name: str) -> str | None:
        """Return the dotted name under which uses of this attribute are noted, if they are."""
        if name in self._no_child or not issubclass(type(owner), self._engine.node_type):
            return None
        return joined(_own(owner, "name"), name)

    def take_own_values(self) -> set[Read]:
        taken, self._own_values = self._own_values, set()
        return taken

    def _is_harmless(self, frame: FrameType) -> bool:
        return (caller := self.caller(frame)) == _OURS or caller in _READS_NOTHING_MORE

    def _note(self, node: Any, kind: str, key: str = "") -> None:
        # A blank object that is about to become a copy has no name, and nothing to read.
        if (name := _own(node, "__dict__").get("name")) is not None:
            self.current.add(read := (kind, name, key, ""))
            if read == WHOLE_TREE:
                self.note_whole_tree()


class _Children:
    def __init__(self, node: Any, reads: Reads) -> None:
        self._node, self._reads = node, reads

    def __getitem__(self, key: str) -> Any:
        self._reads.current.add((EXISTS, self._node.name, key, ""))
        return self._node.children[key]


class _Listing:
    """The variables, for an engine function whose loop over them reads none."""

    def __init__(self, view: Iterable[Any], table: dict[str, Any], reads: Reads) -> None:
        self._view, self._table, self._reads = view, table, reads

    def __contains__(self, name: object) -> bool:
        return name in self._table

    def __iter__(self) -> Iterator[Any]:
        outer = self._reads.current
        self._reads.current = ignored = set[Read]()
        try:
            yield from self._view
        finally:
            if self._reads.current is ignored:
                self._reads.current = outer


def _table_type(reads: Reads) -> Any:
    """Make the class of `system.variables`: a dict that notes what is asked of it."""

    def by_name(method: Any) -> Any:
        def noting(table: Any, name: Any, *default: Any) -> Any:
            reads.current.add(name)
            return method(table, name, *default)

        return noting

    def as_a_whole(method: Any, *, is_loop: bool = False) -> Any:
        def noting(table: Any, *others: Any) -> Any:
            caller, found = reads.caller(sys._getframe(1)), method(table, *others)
            if is_loop and caller in _LISTS_VARIABLES:
                listing = _Listing(found, table, reads)
                return iter(listing) if method is dict.__iter__ else listing
            if caller != _OURS:
                reads.current.add(EVERY_VARIABLE)
            return found

        return noting

    class Variables(dict[str, Any]):
        __slots__ = ()

        def copy(self) -> "Variables":
            return Variables(dict.items(self))

        def __deepcopy__(self, memo: dict[int, Any]) -> "Variables":
            twin = memo[id(self)] = Variables()
            twin.update((name, copy.deepcopy(each, memo)) for name, each in dict.items(self))
            return twin

        def __reduce_ex__(self, protocol: object) -> Any:
            reads.current.add(EVERY_VARIABLE)
            return dict, (), None, None, iter(dict.items(self))

    for name in ("get", "pop", "setdefault", "__getitem__", "__delitem__", "__contains__"):
        setattr(Variables, name, by_name(getattr(dict, name)))
    for name in ("keys", "values", "items", "__iter__"):
        setattr(Variables, name, as_a_whole(getattr(dict, name), is_loop=True))
    for name in ("popitem", "__len__", "__eq__", "__ne__", "__reversed__", "__repr__"):
        setattr(Variables, name, as_a_whole(getattr(dict, name)))
    return Variables
