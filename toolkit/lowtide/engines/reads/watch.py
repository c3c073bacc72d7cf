"""Note each variable and parameter that is read, in whichever system, branch or cache.

The hooks are on the engine's classes, so they see the systems that a formula makes for itself too.
"""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from types import FrameType
from typing import Any

from lowtide.engines.adapter import Engine, System
from lowtide.engines.calculations import deeper_recursion
from lowtide.engines.lazy.tree import LazyTrees
from lowtide.engines.patching import Patches
from lowtide.engines.reads.helpers import HelperWatch
from lowtide.engines.reads.snapshots import watch_calls
from lowtide.plan import things

Read = str | tuple[str, str] | tuple[str, str, str]
"""A variable's name, a kind of thing and a name, or a kind, a node's name and a child's key.

They become the names of things only once for each worker, because a case reads thousands.
"""

_own = object.__getattribute__
_COPYING = {"clone", "_get_at_instant", "_copied_state", "__deepcopy__", "_clear_parameter_caches"}
_CONTENT = {"get_at_instant", "values_list", "brackets", "metadata"}
_WHOLE_NODE = {"children", "metadata", "get_descendants"}
_WHOLE_INSTANT = {"_children", "__dict__"}
_WHOLE_TREE = (things.NODE, "")
"""A walk from the root depends on this. Noting each node too would swell the record tenfold."""


def thing_of(read: Read) -> str:
    if isinstance(read, str):
        return things.VARIABLE + read
    return read[0] + ".".join(filter(None, read[1:]))


class ReadWatch:
    """`reads` has all that was read since it was last taken.

    What is read under a formula that can keep something between cases is also added to `cached`.
    """

    def __init__(
        self,
        engine: Engine,
        trees: LazyTrees | None,
        caches: Mapping[str, Sequence[str]],
        helpers: HelperWatch,
        snapshots: Sequence[str],
    ) -> None:
        self._engine = engine
        self._helpers = helpers
        self._snapshots = snapshots
        self._trees = trees
        self._caches = {
            thing.removeprefix(things.FORMULA): names
            for thing, names in caches.items()
            if thing.startswith(things.FORMULA)
        }
        self._inside = (engine.package + ".", "lowtide.")
        self._copying = 0
        self._newest: str | None = None
        """The last variable that was looked up, if nothing had read it before."""
        self._answers: dict[str, Any] = {}
        """What the engine has given for the names in `reads`. It asks ten times a calculation."""
        self._is_asking = False
        self.reads: set[Read] = set()
        self.cached: dict[str, set[Read]] = {}

    def begin(self) -> None:
        self._helpers.forget()
        self.take()

    def take(self) -> set[Read]:
        """All that has been read since the last time."""
        self._answers.clear()
        taken, self.reads = self.reads, set()
        return taken

    @contextlib.contextmanager
    def on(self, baseline: System) -> Iterator[None]:
        with Patches() as patches, deeper_recursion(), deeper_recursion():
            self._watch_variables(patches, baseline)
            self._watch_formulas(patches)
            self._watch_instants(patches)
            self._watch_trees(patches)
            for path in self._snapshots:
                watch_calls(patches, path, functools.partial(self._note, (things.SNAPSHOT, path)))
            yield

    def remember(self, caches: Iterable[str], reads: set[Read]) -> None:
        for name in caches:
            self.cached.setdefault(name, set()).update(reads)
            self.reads.add((things.CACHE, name))

    def _note(self, read: Read) -> None:
        self.reads.add(read)

    def _is_theirs(self, frame: FrameType) -> bool:
        """Whether this code is the project's. What the engine looks at is noted elsewhere."""
        if frame.f_globals is _LAZY and frame.f_code.co_name == "get" and frame.f_back:
            frame = frame.f_back
        return not (self._copying or frame.f_globals.get("__name__", "").startswith(self._inside))

    def _watch_variables(self, patches: Patches, baseline: System) -> None:
        system_type, simulation_type = self._engine.system_type, self._engine.simulation_type
        get_variable, calculate = system_type.get_variable, simulation_type._calculate
        builder_type = self._engine.find("simulations.simulation_builder", "SimulationBuilder")
        register, answers = builder_type.register_variable, self._answers

        def getting(system: System, variable_name: str, check_existence: bool = False) -> Any:
            found = answers.get(variable_name)
            if found is not None and found is system.__dict__["variables"].get(variable_name):
                self._newest = None
                return found
            self._newest = None if variable_name in self.reads else variable_name
            self.reads.add(variable_name)
            self._is_asking = True
            try:
                found = answers[variable_name] = get_variable(
                    system, variable_name, check_existence
                )
            finally:
                self._is_asking = False
            return found

        def registering(builder: Any, variable_name: str, entity: Any) -> None:
            # The builder lists every variable's entity. It looks up again any that it uses.
            if self._newest == variable_name:
                self.reads.discard(variable_name)
                answers.pop(variable_name, None)
            self._newest = None
            register(builder, variable_name, entity)

        def calculating(simulation: Any, variable_name: str, period: Any = None) -> Any:
            self.reads.add(variable_name)
            return calculate(simulation, variable_name, period)

        def variables(system: System) -> Any:
            try:
                found = system.__dict__["variables"]
            except KeyError:
                raise AttributeError("variables") from None
            if self._is_asking or not self._is_theirs(sys._getframe(1)):
                return found
            return _Variables(found, self)

        def set_variables(system: System, value: Any) -> None:
            system.__dict__["variables"] = value.table if type(value) is _Variables else value

        patches.set(system_type, "get_variable", getting)
        patches.set(system_type, "variables", property(variables, set_variables))
        patches.set(builder_type, "register_variable", registering)
        patches.set(simulation_type, "_calculate", calculating)
        for kind in (kind for kind in type(baseline).__mro__ if "clone" in vars(kind)):
            patches.set(kind, "clone", self._unwatched(vars(kind)["clone"]))

    def _watch_formulas(self, patches: Patches) -> None:
        simulation_type = self._engine.simulation_type
        variable_type = self._engine.find("variables", "Variable")
        run_formula, get_formula = simulation_type._run_formula, variable_type.get_formula
        caches, helpers, stand_ins = self._caches, self._helpers, self._helpers.stand_ins

        def choosing(variable: Any, period: Any = None) -> Any:
            formula = get_formula(variable, period)
            return stand_ins.get(formula, formula) if variable.name in caches else formula

        def running(simulation: Any, variable: Any, population: Any, period: Any) -> Any:
            name = variable.name
            self.reads.add((things.FORMULA, name))
            if name not in caches:
                return run_formula(simulation, variable, population, period)
            is_followed = helpers.follows(name, variable.get_formula(period))
            outer = self.take()
            try:
                return run_formula(simulation, variable, population, period)
            finally:
                inner, self.reads = self.reads, outer
                outer |= inner
                self.remember(helpers.caches_of(name) if is_followed else caches[name], inner)

        patches.set(simulation_type, "_run_formula", running)
        patches.set(variable_type, "get_formula", choosing)

    def _unwatched(self, clone: Callable[..., System]) -> Callable[..., System]:
        """To copy every variable is to read none. Each is noted when the copy is used."""

        def cloning(*arguments: Any, **named: Any) -> System:
            self._copying += 1
            try:
                return clone(*arguments, **named)
            finally:
                self._copying -= 1

        return cloning

    def _watch_instants(self, patches: Patches) -> None:
        kind = self._engine.find("parameters", "ParameterNodeAtInstant")
        get_item, iterate, its_module = kind.__getitem__, kind.__iter__, kind.__iter__.__globals__
        own_names = {*dir(kind), "_name", "_instant_str", "_vectorial_node"} - {"__dict__"}

        def attribute(node: Any, name: str) -> Any:
            if name not in own_names:
                if name not in _WHOLE_INSTANT:
                    self.reads.add((things.PARAMETER, _own(node, "_name"), name))
                elif (by := sys._getframe(1)).f_globals is not its_module and self._is_theirs(by):
                    self.reads.add((things.NODE, _own(node, "__dict__").get("_name", "")))
            return _own(node, name)

        def item(node: Any, key: Any) -> Any:
            name = _own(node, "_name")
            self.reads.add(
                (things.PARAMETER, name, key) if type(key) is str else (things.NODE, name)
            )
            return get_item(node, key)

        def keys(node: Any) -> Any:
            self.reads.add((things.NODE, _own(node, "_name")))
            return iterate(node)

        patches.set(kind, "__getattribute__", attribute)
        patches.set(kind, "__getitem__", item)
        patches.set(kind, "__iter__", keys)

    def _watch_trees(self, patches: Patches) -> None:
        node_type = self._engine.node_type
        own_names = frozenset({*dir(node_type), *vars(node_type("", data={}))}) - _WHOLE_NODE
        add_child = node_type.add_child

        def of_a_node(node: Any, name: str) -> Any:
            is_news = name not in own_names and _WHOLE_TREE not in self.reads
            if is_news and self._is_theirs(sys._getframe(1)):
                own = _own(node, "__dict__").get("name", "")
                self.reads.add(
                    (things.NODE, own) if name in _WHOLE_NODE else (things.PARAMETER, own, name)
                )
            return _own(node, name)

        def of_a_leaf(leaf: Any, name: str) -> Any:
            is_news = name in _CONTENT and (
                name == "get_at_instant" or _WHOLE_TREE not in self.reads
            )
            if is_news and not self._copying:
                caller = sys._getframe(1)
                is_ours = (
                    caller.f_globals.get("__name__", "").startswith("lowtide.")
                    and caller.f_code.co_name != "get"
                )
                if not is_ours and caller.f_code.co_name not in _COPYING:
                    note(leaf)
            return _own(leaf, name)

        def note(leaf: Any) -> None:
            self.reads.add((things.PARAMETER, _own(leaf, "__dict__").get("name", "")))

        def adding(node: Any, name: str, child: Any) -> Any:
            # From here on it is read under a name that the baseline does not have.
            self.reads |= {(things.PARAMETER, child.name), (things.NODE, child.name)}
            return add_child(node, name, child)

        patches.set(node_type, "__getattribute__", of_a_node)
        patches.set(node_type, "add_child", adding)
        for name in ("Parameter", "ParameterScale"):
            patches.set(self._engine.find("parameters", name), "__getattribute__", of_a_leaf)
        if self._trees:
            patches.set(self._trees, "on_read", note)


class _Variables(MutableMapping[str, Any]):
    """What the project's own code gets for `system.variables`."""

    def __init__(self, table: dict[str, Any], watch: ReadWatch) -> None:
        self.table = table
        self._watch = watch

    def __getitem__(self, name: str) -> Any:
        self._watch.reads.add(name)
        return self.table[name]

    def __setitem__(self, name: str, variable: Any) -> None:
        self.table[name] = variable

    def __delitem__(self, name: str) -> None:
        self._watch.reads.add(name)
        del self.table[name]

    def __len__(self) -> int:
        return len(self._all())

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __eq__(self, other: object) -> bool:
        return bool(self._all() == other)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(self._all(), memo)

    def items(self) -> Any:
        return self._all().items()

    def values(self) -> Any:
        return self._all().values()

    def copy(self) -> dict[str, Any]:
        return self._all().copy()

    def _all(self) -> dict[str, Any]:
        self._watch.reads.add((things.EVERY_VARIABLE, ""))
        return self.table


_LAZY = vars(sys.modules[LazyTrees.__module__])
