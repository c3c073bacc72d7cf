"""The one place where lowtide hooks into an engine to see what cases do with it."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.lazy.nodes import LazyTrees
from lowtide.core.engines.observer.parameter_values import ParameterValues
from lowtide.core.engines.observer.reads import Reads
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.trees_by_date import TreesByDate

SCALE_LISTS = ("thresholds", "rates", "amounts")
COPIES_THE_SYSTEM = "copies the system"
COPIES_THE_TREE = "copies the parameter tree"
WALKS_THE_TREE = "walks the whole parameter tree"


class Subscriber:
    """Override the events that you need. The engine is patched only for those that someone does."""

    in_python_tests = False
    """Whether it also listens during Python tests, which otherwise get an untouched engine."""
    needs_reads = False
    """Reads are too many for a call each, so they are gathered in `Observer.reads`."""

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        """Hear of a call to `simulation.calculate`, with its other arguments.

        The period is the first.
        """

    def calculation_ended(self, value: Any) -> None:
        """Hear the calculation's value, which is None if it raised."""

    def formula_ran(self, variable: Any, period: Any, result: Any) -> None:
        """Hear that the engine ran a formula. `result` is None if the variable has none."""

    def parameter_read(self, name: str, date: str, value: Any) -> None:
        """Hear of a value or a scale.

        This is too slow for a whole suite, which uses `needs_reads`.
        """

    def assigning(self, owner: Any, name: str, value: Any) -> None:
        """Hear that an attribute of a variable, a parameter or a node is about to be set."""

    def adding_child(self, node: Any, name: str, child: Any) -> None:
        pass

    def scale_built(self, scale: Any, name: str) -> None:
        """Hear that the engine has worked out a scale of parameters for one date."""

    def using_scale(self, scale: Any) -> None:
        """Hear that something is about to get one of a scale's lists, and so could edit it."""

    def created(self, made: Any) -> None:
        """Hear that a simulation or a system is being constructed, or has been cloned."""

    def copying(self, what: str) -> None:
        """Hear that a whole system or parameter tree is being copied or walked."""


class Observer:
    """Patches the engine to tell subscribers what happens in it.

    Its patches stay in place between cases, because each change to a class slows Python down.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.reads = Reads(engine, self._patch_trees)
        self.trees: LazyTrees | None = None
        self.trees_by_date: TreesByDate | None = None
        self.baseline: System | None = None
        self._subscribers: list[Subscriber] = []
        self._listening: list[Subscriber] = []
        self._is_case = False
        self._patches = Patches()
        self._tree_patches = Patches()
        self.loading_patches = Patches()

    def note_written_dates(self) -> dict[str, str]:
        """Gather the date of each parameter's last value, as its file has it before uprating."""
        dates: dict[str, str] = {}
        construct = self.engine.leaf_type.__init__

        @functools.wraps(construct)
        def constructing(leaf: Any, *arguments: Any, **named: Any) -> None:
            construct(leaf, *arguments, **named)
            state = vars(leaf)
            # A last value of null ends the parameter, and no case can read it.
            if state.get("file_path"):
                for entry in state["values_list"][:1]:
                    if entry.value is not None:
                        dates.setdefault(state["name"], str(entry.instant_str))

        self.loading_patches.set(self.engine.leaf_type, "__init__", constructing)
        return dates

    def subscribe(self, subscriber: Subscriber) -> None:
        """Add a subscriber. One that needs reads must be added before the country is imported."""
        self._subscribers.append(subscriber)
        if subscriber.needs_reads:
            self.reads.watch_variables()

    def unsubscribe(self, subscriber: object) -> None:
        """Remove a subscriber, if it is one. Its hooks come off at the next `start`."""
        self._subscribers = [each for each in self._subscribers if each is not subscriber]

    def start(self, *, is_case: bool) -> None:
        listening = [each for each in self._subscribers if is_case or each.in_python_tests]
        had_read_everything, self.reads.has_whole_tree = self.reads.has_whole_tree, False
        if (listening, is_case) != (self._listening, self._is_case):
            self.stop()
            self._listening, self._is_case = listening, is_case
            self._patch_systems()
            self._patch_calculations()
            self._patch_formulas()
            self._patch_variables()
            self._patch_scales()
            self._patch_trees()
        elif had_read_everything:
            self._patch_trees()

    def stop(self) -> None:
        self._listening = []
        self._tree_patches.undo()
        self._patches.undo()

    def _event(self, name: str) -> Callable[..., None] | None:
        unheard = getattr(Subscriber, name)
        methods: list[Callable[..., None]] = [
            getattr(each, name)
            for each in self._listening
            if getattr(type(each), name) is not unheard
        ]

        def tell_all(*arguments: Any) -> None:
            for method in methods:
                method(*arguments)

        return tell_all if len(methods) > 1 else next(iter(methods), None)

    @property
    def _needs_reads(self) -> bool:
        return any(each.needs_reads for each in self._listening)

    def _before(self, kind: type, name: str, notice: Callable[..., None]) -> None:
        method = getattr(kind, name)

        @functools.wraps(method)
        def noticed(*arguments: Any, **named: Any) -> Any:
            notice(*arguments, **named)
            return method(*arguments, **named)

        self._patches.set(kind, name, noticed)

    def _patch_systems(self) -> None:
        engine = self.engine
        if created := self._event("created"):
            for kind in (engine.simulation_type, engine.system_type):
                # Before, because a constructor that fails can already have stored its object.
                self._before(kind, "__init__", lambda made, *_, **__: created(made))
                self._patches.set(kind, "clone", _then(kind.clone, created))
        if copying := self._event("copying"):

            def of_a_root(what: str, node: Any, *_: Any) -> None:
                if not vars(node).get("name", True) and not (self.trees and self.trees.is_filling):
                    copying(what)

            self._before(engine.system_type, "clone", lambda *_, **__: copying(COPIES_THE_SYSTEM))
            for name in ("clone", "__reduce_ex__", "get_descendants"):
                what = WALKS_THE_TREE if name == "get_descendants" else COPIES_THE_TREE
                self._before(engine.node_type, name, functools.partial(of_a_root, what))
        if adding := self._event("adding_child"):
            self._before(
                engine.node_type, "add_child", lambda node, name, child: adding(node, name, child)
            )
        if self._needs_reads:
            self.reads.ignore_clones(self._patches, type(self.baseline))
            if self._is_case:
                self.reads.watch_system_prose(self._patches, type(self.baseline))
            self._before(engine.system_type, "load_parameters", self.reads.note_whole_tree)

    def _patch_calculations(self) -> None:
        started, ended = self._event("calculation_started"), self._event("calculation_ended")
        if not (started and ended):
            return
        calculate = self.engine.simulation_type.calculate

        @functools.wraps(calculate)
        def observed(simulation: Any, variable_name: str, *arguments: Any, **named: Any) -> Any:
            started(variable_name, simulation, arguments, named)
            value = None
            try:
                value = calculate(simulation, variable_name, *arguments, **named)
            finally:
                ended(value)
            return value

        self._patches.set(self.engine.simulation_type, "calculate", observed)
        self._allow_deeper_recursion()

    def _patch_formulas(self) -> None:
        if not (ran := self._event("formula_ran")):
            return
        run = self.engine.simulation_type._run_formula

        @functools.wraps(run)
        def observed(simulation: Any, variable: Any, population: Any, period: Any) -> Any:
            ran(variable, period, result := run(simulation, variable, population, period))
            return result

        self._patches.set(self.engine.simulation_type, "_run_formula", observed)
        self._allow_deeper_recursion()

    def _allow_deeper_recursion(self) -> None:
        """Raise the recursion limit, since hooks add a frame to every five or six on the stack."""
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + limit // 4)
        self._patches.on_undo(lambda: sys.setrecursionlimit(limit))

    def _patch_variables(self) -> None:
        if self._is_case and (assigning := self._event("assigning")):
            self._patches.set(self.engine.variable_type, "__setattr__", _telling(assigning))

    def _patch_scales(self) -> None:
        if not (built := self._event("scale_built")):
            return
        build = self.engine.scale_type._get_at_instant

        @functools.wraps(build)
        def building(parameter: Any, instant: str) -> Any:
            built(scale := build(parameter, instant), parameter.name)
            return scale

        self._patches.set(self.engine.scale_type, "_get_at_instant", building)
        if self.trees_by_date:
            self._patches.set(self.trees_by_date, "on_scale", built)

    def _patch_trees(self) -> None:
        engine, patches, reads = self.engine, self._tree_patches, self.reads
        patches.undo()
        if assigning := self._event("assigning"):
            # A Python test may build many whole trees, and shares none of them with a case.
            parts = [engine.leaf_type, engine.entry_type] if self._is_case else []
            parts += [engine.node_type] if self._is_case and self._needs_reads else []
            for kind in (engine.at_instant_type, *parts):
                patches.set(kind, "__setattr__", _telling(assigning))
        if using := self._event("using_scale"):
            for name in SCALE_LISTS:
                patches.set(engine.tax_scale_type, name, _noticing_use(name, using))
        if self._needs_reads:
            reads.watch_parameters(patches, self.trees)
            for name in ("clone", "__deepcopy__"):
                patches.set(engine.node_type, name, self._copying_a_node(name))
        if read := self._event("parameter_read"):
            ParameterValues(engine, read).watch(patches)
        if (assigning or read or self._needs_reads) and engine.copies_whole_instants:
            # This one call reads every parameter and builds a whole tree, whoever needs it.
            construct = engine.at_instant_type.__init__
            patches.set(engine.at_instant_type, "__init__", self._unobserved(construct))

    def _copying_a_node(self, name: str) -> Callable[..., Any]:
        """Copy a node without the hooks, which would make that several times slower."""
        method = self.engine.node_type.clone if name == "clone" else copy.deepcopy
        unobserved = self._unobserved(method)

        def copying(node: Any, *memo: Any) -> Any:
            is_a_fill = self.trees and self.trees.is_filling
            return (method if is_a_fill else unobserved)(node, *memo)

        return copying

    def _unobserved(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def unobserved(*arguments: Any) -> Any:
            self._tree_patches.undo()
            try:
                return function(*arguments)
            finally:
                self._patch_trees()

        return unobserved


def _then(method: Callable[..., Any], notice: Callable[[Any], None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noticed(*arguments: Any, **named: Any) -> Any:
        notice(result := method(*arguments, **named))
        return result

    return noticed


def _noticing_use(name: str, using: Callable[[Any], None]) -> property:
    def get(scale: Any) -> Any:
        using(scale)
        if name not in vars(scale):
            raise AttributeError(f"{type(scale).__name__!r} object has no attribute {name!r}")
        return vars(scale)[name]

    def put(scale: Any, value: Any) -> None:
        using(scale)
        vars(scale)[name] = value

    return property(get, put)


def _telling(assigning: Callable[..., None]) -> Callable[[Any, str, Any], None]:
    def assign(owner: Any, name: str, value: Any) -> None:
        assigning(owner, name, value)
        object.__setattr__(owner, name, value)

    return assign
