"""Use the system that a PolicyEngine country builds on import, rather than build a second."""

import copy
import functools
import importlib
import operator
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Protocol

from lowtide.core.config.text import some_of
from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.lazy.copies import CheapCopies
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shared_values import SharedValues
from lowtide.core.engines.trees import is_leaf, nodes_of, root_of

_value = operator.attrgetter("value")
_CLASS_NAME = "CountryTaxBenefitSystem"


class Modules(Protocol):
    """What watches the values in the country's modules."""

    values: SharedValues

    def before_building(self) -> None: ...

    def changed_by_building(self) -> list[str]: ...


class ImportedSystem:
    """Imports a country, and notes a system that it constructs with no arguments.

    That system equals the one that the engine's command would build, for as long as nothing has
    changed it since its constructor returned. Under the engine's command the two share nothing,
    so the baseline is a copy of it, and whatever reaches it by the country's module gets another.
    """

    def __init__(self, engine: Engine, country: str, modules: Modules | None) -> None:
        self._modules, self._package = modules, f"{country}."
        self._changed_by_building: list[str] = []
        self.system: System | None = None
        self._engine = engine
        self._fingerprint = 0
        self._aliases: list[tuple[ModuleType, str]] = []
        self._own_tree: Any = None
        if "__init_subclass__" in vars(engine.system_type):
            return
        with Patches() as patches:
            noting = classmethod(lambda kind: self._watch(kind, patches))
            patches.set(engine.system_type, "__init_subclass__", noting)
            package = importlib.import_module(country)
        if type(self.system) is not getattr(package, _CLASS_NAME, None):
            self.system = None

    def why_not_shared(self) -> str | None:
        """Return why this system might differ from a second one, or None if it cannot."""
        assert self.system is not None
        assert self._modules
        if self._changed_by_building:
            return f"building it changed {some_of(self._changed_by_building)}"
        if _fingerprint(self.system) != self._fingerprint:
            return "the system that it builds on import was changed afterwards"
        root = self.system.parameters
        held = [each for each in self._globals_in_a_tree() if root_of(getattr(*each)) is root]
        self._aliases = [each for each in held if getattr(*each) is root]
        self._modules.values.compare()
        parts = (self._engine.node_type, self._engine.leaf_type, self._engine.scale_type)
        inside = (x for x in self._modules.values.foreign or () if issubclass(type(x), parts))
        if len(self._aliases) < len(held) or any(root_of(each) is root for each in inside):
            return "one of its modules keeps a part of the parameter tree"
        return None

    def baseline(self, copies: CheapCopies) -> System:
        assert self.system is not None
        self._own_tree = copy.deepcopy(copies.copy())
        with copies.on(), Patches().set(self.system, "parameters", copies.copy()):
            baseline = self.system.clone()
        for variable in baseline.variables.values():
            state = vars(variable)
            state |= {name: held.copy() for name, held in state.items() if type(held) is list}
        return baseline

    def set_apart(self, patches: Patches) -> None:
        """Keep edits to the imported system from the baseline, until `patches` is undone."""
        assert self.system is not None
        template = self.system.parameters
        for owner, name in [(self.system, "parameters"), *self._aliases]:
            patches.set(owner, name, self._own_tree)

        def guard(method: Any) -> Any:
            @functools.wraps(method)
            def guarded(node: Any, *arguments: Any, **named: Any) -> Any:
                if root_of(node) is template:
                    raise RuntimeError(
                        f"{node.name!r} is changed through a reference taken as "
                        "the country was imported, which lowtide cannot follow: use --exact"
                    )
                return method(node, *arguments, **named)

            return guarded

        engine = self._engine
        for kind, name in ((engine.leaf_type, "update"), (engine.node_type, "add_child")):
            patches.set(kind, name, guard(getattr(kind, name)))

    def _globals_in_a_tree(self) -> Iterator[tuple[ModuleType, str]]:
        part = self._engine.find("parameters.at_instant_like", "AtInstantLike")
        kinds: dict[type, bool] = {}
        for name, module in list(sys.modules.items()):
            # A Python test's module acts only in its tests, which no case follows.
            if type(module) is not ModuleType or name.rpartition(".")[2].startswith("test_"):
                continue
            held = set(map(type, vars(module).values()))
            kinds |= {kind: part in kind.__mro__ for kind in held if kind not in kinds}
            if any(map(kinds.get, held)):
                yield from ((module, key) for key, x in vars(module).items() if kinds[type(x)])

    def _watch(self, kind: Any, patches: Patches) -> None:
        # The country may import another one, which builds a system of its own.
        if kind.__name__ != _CLASS_NAME or not f"{kind.__module__}.".startswith(self._package):
            return
        construct = kind.__init__

        @functools.wraps(construct)
        def watched(system: System, *arguments: Any, **named: Any) -> None:
            if self.system is not None or type(system) is not kind or arguments or named:
                construct(system, *arguments, **named)
                return
            if self._modules:
                self._modules.before_building()
            construct(system)
            if self._modules:
                self._changed_by_building = self._modules.changed_by_building()
            self.system, self._fingerprint = system, _fingerprint(system)

        patches.set(kind, "__init__", watched)


def _fingerprint(system: System) -> int:
    """Return a value that changes with any attribute, variable, node or dated value."""
    marks = [_mark(vars(system))]
    for variable in system.variables.values():
        marks += [_mark(vars(variable)), _mark(variable.formulas)]
    for node in nodes_of(system.parameters):
        marks.append(_mark(vars(node)))
        entries = node.values_list if is_leaf(node) else ()
        values = list(map(_value, entries))
        marks.append(hash((*map(id, entries), *map(id, values))))
        if list in map(type, values):
            marks.append(hash(repr(values)))
    return hash(tuple(marks))


def _mark(mapping: Any) -> int:
    return hash((*mapping, *map(id, mapping.values())))
