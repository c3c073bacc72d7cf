"""What a loaded country holds, in terms that need no knowledge of an engine's insides."""

import enum
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.trees import is_leaf, joined, leaves_of
from lowtide.core.plan.batch import YAML_SUFFIXES

PROSE = frozenset({"documentation", "label", "reference", "module_name", "index_in_module"})
"""A variable's attributes that no engine calculates with."""
SYSTEM_PROSE = ("modelled_policies", "variable_module_metadata", "open_api_config")
WATCHED_ELSEWHERE = frozenset(
    {"parameters", "variables", "baseline", "simulation", "data_modified"}
    | {"_parameters_at_instant_cache", "_base_tax_benefit_system", "_tax_benefit_system"}
)
"""Attributes of a system or an entity that the engine keeps up, or whose reads are observed."""
_BOOKKEEPING = {"formulas", "_explicit_attribute_names", "introspection_data", *PROSE}


def watchable_parts(system: System) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the attributes of a system and of its variables that a formula could edit in place."""
    unwatched = (*WATCHED_ELSEWHERE, *SYSTEM_PROSE)
    yield "system", {name: held for name, held in vars(system).items() if name not in unwatched}
    for name, variable in dict.items(system.variables):
        yield name, {key: held for key, held in vars(variable).items() if type(held) is list}


class TreePart(NamedTuple):
    names: set[str]
    """The part's own name, and any others that its parents give it."""
    kind: str
    """"leaf", "node", "scale" or "bracket"."""
    content: list[Any]
    """A leaf's dates and values, newest first; a node's keys; a scale's type."""
    notes: object
    file: str | None
    name: str
    uprated_by: str | None
    error: str
    """What a scale raises as it is worked out, and at which dates."""


class LoadedCountry:
    def __init__(
        self, engine: Engine, baseline: System, tree: Any, exposed: System, table_type: type
    ) -> None:
        self._engine = engine
        self._layers = engine.layers(baseline, None)
        self._trees = [tree, *(layer.parameters for layer in self._layers[1:])]
        self._table_type = table_type
        self.variable_type, self.engine_folder = engine.variable_type, engine.folder
        self.variables: dict[str, Any] = dict(sorted(baseline.variables.items()))
        systems = [*self._layers, *filter(None, [exposed])]
        self._observed = set(map(id, [*systems, tree, *(each.parameters for each in systems)]))
        self._large: tuple[type, ...] = (
            engine.system_type,
            engine.simulation_type,
            engine.at_instant_type,
        )
        self._large += (engine.node_type, engine.scale_type, engine.leaf_type)
        self.classes_of_parameters: set[type] = set()

    def is_observed(self, value: object) -> bool:
        """Check whether each read of a value is seen, under its name in the loaded country."""
        return id(value) in self._observed or type(value) is self._table_type

    def is_large(self, value: object) -> bool:
        return issubclass(type(value), self._large)

    def is_data(self, value: Any, depth: int = 0) -> bool:
        """Check whether it is, or is made from, variables or parameters."""
        if type(value) in (list, tuple, dict):
            members = value.values() if type(value) is dict else value
            return bool(value) and depth < 4 and all(self.is_data(x, depth + 1) for x in members)
        kind = value if issubclass(type(value), type) else type(value)
        is_an_entry = issubclass(type(value), self._engine.entry_type)
        return is_an_entry or self.is_large(value) or issubclass(kind, self.variable_type)

    def attributes_of(self, variable: Any) -> list[Any]:
        state = sorted(pair for pair in vars(variable).items() if pair[0] not in _BOOKKEEPING)
        return [part for pair in (*state, *variable.formulas.items()) for part in pair]

    def settings_of(self, variable: Any) -> dict[str, str | list[str]]:
        """Return the attributes that a variable's class sets, as a reviewer would read them."""
        classes = type(variable).__mro__[: type(variable).__mro__.index(self.variable_type)]
        names = {name for kind in classes for name in vars(kind)} & vars(variable).keys()
        # The engine fills these in, or turns them into something else.
        names |= {"default_value", "defined_for"} & vars(variable).keys()
        found = ((name, vars(variable)[name]) for name in sorted(names - _BOOKKEEPING))
        return {name: _in_words(value) for name, value in found if value is not None}

    def system_parts(self) -> Iterator[tuple[str, object]]:
        """Return what every simulation depends on, apart from variables and parameters."""
        entities = self._layers[0].entities
        # Cases run on a clone, and a country's own `clone` may give that attributes of its own.
        has_own_clone = type(self._layers[0]).clone is not self._engine.system_type.clone
        clones = [self._layers[0].clone()] if has_own_clone else []
        self._observed.update(map(id, [*clones, *(each.parameters for each in clones)]))
        for owner in (*self._layers, *entities, *clones):
            yield type(owner).__name__, type(owner)
            for name, value in sorted(vars(owner).items()):
                if name not in WATCHED_ELSEWHERE and name not in SYSTEM_PROSE:
                    yield f"{type(owner).__name__}.{name}", value
        # One variable of an entity that the system lacks would stop any simulation being built.
        used = {variable.entity.key for variable in self.variables.values()}
        yield "entities", sorted(used.difference(entity.key for entity in entities))

    def system_prose(self) -> Iterator[tuple[str, object]]:
        return ((name, getattr(self._layers[0], name, None)) for name in SYSTEM_PROSE)

    def engine_attributes(
        self, is_the_projects: Callable[[Any], bool]
    ) -> Iterator[tuple[str, Any]]:
        """Yield the engine's attributes that hold plain values or the project's own code."""
        for name, module in sorted(sys.modules.items()):
            if name.partition(".")[0] != self._engine.package or type(module) is not ModuleType:
                continue
            classes = [
                c for c in vars(module).values() if isinstance(c, type) and c.__module__ == name
            ]
            owners: list[Any] = [module, *classes]
            for owner in owners:
                for key, value in list(vars(owner).items()):
                    code = getattr(value, "fget", None) if type(value) is property else value
                    is_plain = type(value) in (int, float, bool, str, tuple, frozenset)
                    is_plain |= (
                        type(value) in (list, dict, set) and key[0] != "_" and owner is not module
                    )
                    is_theirs = type(code) is FunctionType and is_the_projects(code)
                    if is_theirs or (is_plain and not key.startswith(("__", "_pytest"))):
                        yield f"{owner.__name__}.{key}", value

    def tree_parts(self, is_the_projects: Callable[[Any], bool]) -> Iterator[TreePart]:
        pending = [(tree, {""}, "node") for tree in self._trees if tree is not None]
        while pending:
            node, names, kind = pending.pop()
            state, names = vars(node), names | {node.name}
            if is_the_projects(type(node)):
                self.classes_of_parameters.add(type(node))
            notes = [state.get(name) for name in ("metadata", "description", "documentation")]
            if "children" in state:
                content = list(node.children)
                # A file gives its children an order. A folder's is the file system's whim.
                if not str(state.get("file_path") or ".yaml").endswith(YAML_SUFFIXES):
                    content.sort(key=str)
                for key, child in node.children.items():
                    below = {joined(name, str(key)) for name in names}
                    pending.append((child, below, "node"))
            elif "brackets" in state:
                kind, content = "scale", [state.get("metadata", {}).get("type")]
                for index, bracket in enumerate(node.brackets):
                    pending.append((bracket, {f"{name}[{index}]" for name in names}, "bracket"))
            else:
                kind, content = "leaf", []
                if is_leaf(node):
                    content = [(entry.instant_str, entry.value) for entry in node.values_list]
                    notes += [(x.instant_str, x.metadata) for x in node.values_list if x.metadata]
            if is_the_projects(type(node)):
                as_read = self._as_read(node, every_date=kind != "node")
                kind, content = (kind, content) if kind == "node" else ("leaf", as_read)
            file, error = state.get("file_path"), self._error_of(node) if kind == "scale" else ""
            yield TreePart(names, kind, content, notes, file, node.name, _index(state), error)

    def _error_of(self, scale: Any) -> str:
        """Try the scale at each of its dates, if it has a value that is not a number."""
        if not self._engine.copies_whole_instants:
            return ""
        entries = [entry for leaf in leaves_of(scale) for entry in leaf.values_list]
        if all(isinstance(entry.value, int | float | None) for entry in entries):
            return ""
        errors = []
        for date in sorted({entry.instant_str for entry in entries}):
            try:
                scale.get_at_instant(date)
            except Exception as error:
                errors.append(f"{type(error).__name__} from {date}")
            else:
                errors += [f"none from {date}"] if errors else []
        return ", ".join(errors)

    def _as_read(self, node: Any, *, every_date: bool) -> list[tuple[str, str]]:
        """Read a parameter as a formula would, since a project's class may compute its value.

        Reading it here also makes its code count as run while loading. A case that gets the value
        from the engine's cache would run none of that code.
        """

        def value(date: str) -> str:
            try:
                found = node.get_at_instant(date)
            except Exception as error:
                return type(error).__name__
            return repr(getattr(found, "__dict__", found)) if every_date else ""

        groups = itertools.groupby(self._dates if every_date else self._dates[-1:], value)
        return [(next(dates), text) for text, dates in groups][::-1]

    @functools.cached_property
    def _dates(self) -> list[str]:
        """Return the dates on which any parameter changes."""
        leaves = leaves_of(self._trees[0])
        return sorted({entry.instant_str for leaf in leaves for entry in leaf.values_list})


def _index(state: dict[str, Any]) -> str | None:
    uprating = (state.get("metadata") or {}).get("uprating")
    index = uprating.get("parameter") if isinstance(uprating, dict) else uprating
    return index if isinstance(index, str) else None


def _in_words(value: Any) -> Any:
    if isinstance(value, list | tuple | enum.EnumType):
        return [str(_in_words(each)) for each in value]
    if isinstance(value, enum.Enum):
        return value.name
    # An entity has a key, and a type or a function has a name.
    return str(getattr(value, "key", None) or getattr(value, "__name__", value))
