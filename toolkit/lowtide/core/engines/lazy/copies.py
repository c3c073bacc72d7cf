"""Switch a PolicyEngine baseline to lazy parameter copies, once they have passed a self-test."""

import copy
from types import FunctionType
from typing import Any

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.lazy.nodes import LazyTrees, Node
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.trees import Histories

_KNOWN_MAJOR_VERSION = "3"
_ATOMS = frozenset({str, int, float, bool, type(None), type, FunctionType})
_CLEAR_CACHES = "_clear_parameter_caches"


class UnrecognisedError(Exception):
    """Lazy copies might not mean what this engine's own copies mean."""


class CheapCopies:
    """Makes copies of `template` lazy while it is on. Nothing may write to that tree any more."""

    def __init__(self, engine: Engine, system: System) -> None:
        if not engine.has_lazy_copies:
            raise UnrecognisedError("lazy copies are for policyengine-core only")
        if engine.version.partition(".")[0] != _KNOWN_MAJOR_VERSION:
            raise UnrecognisedError(f"policyengine-core {engine.version} is not a 3.x release")
        self._engine = engine
        self._entities = system.entities
        self._variable_types = {type(variable) for variable in system.variables.values()}
        self.template = system.parameters
        try:
            self.trees = LazyTrees(engine.find("parameters"))
            self._check_against_the_engine()
            self.trees.histories = Histories(self.template)
            root = self.copy()
        except UnrecognisedError:
            raise
        except Exception as error:
            raise UnrecognisedError(f"the start-up check raised {error!r}") from error
        if not self.trees.is_lazy(root):
            raise UnrecognisedError("the root of the parameter tree has its own way of copying")

    def copy(self) -> Node:
        return self.trees.copy_of(self.template)

    def on(self) -> Patches:
        """Keep the engine from filling lazy nodes needlessly. Without this they are only slower."""
        patches, system_type = Patches(), self._engine.system_type
        if clear_all := vars(system_type).get(_CLEAR_CACHES):
            # The engine's version visits every node, which would fill every lazy node.
            def clear_filled(system: System, *roots: Node) -> None:
                clear_all(system)
                for node in self.trees.filled_nodes(*roots):
                    vars(node)["_at_instant_cache"].clear()

            patches.set(system_type, _CLEAR_CACHES, clear_filled)
        if all(map(_copies_by_default, self._variable_types)):
            patches.set(self._engine.variable_type, "__deepcopy__", _deepcopy_variable)
        return patches

    def _check_against_the_engine(self) -> None:
        template = self._sample_tree()
        before = describe(template)
        self.trees.histories = Histories(template)
        expected = self._exercise(self._sample_tree().clone())
        with self.on():
            actual = self._exercise(self.trees.copy_of(template))
        if actual != expected or describe(template) != before:
            raise UnrecognisedError("on a sample tree they differ from the engine's own copies")

    def _sample_tree(self) -> Node:
        def leaf(value: object) -> dict[str, Any]:
            return {"values": {"2000-01-01": {"value": value}}, "metadata": {"tags": ["a"]}}

        scale = {"brackets": [{"threshold": leaf(0), "rate": leaf(0.1)}]}
        data = {"a": {"rate": leaf(1), "names": leaf(["x"])}, "b": {"scale": scale}, "c": leaf(3)}
        data["long"] = {"values": {f"{year}-01-01": {"value": year} for year in range(2000, 2020)}}
        return self._engine.node_type("", data=data)

    def _exercise(self, tree: Node) -> list[object]:
        """Take a tree through a chain of reforms, and describe all that results."""

        def modifier(parameters: Node) -> Node:
            parameters("2015-01-01").a.rate  # noqa: B018 (fills the caches)
            parameters.a.rate.values_list[0].value = 7
            parameters.add_child(f"old{len(parameters.children)}", copy.deepcopy(parameters.a))
            parameters.a.names.values_list[0].value.append("y")
            return parameters

        def apply(reform: System) -> None:
            reform.parameters.c.update(period="year:2010:5", value=4)
            reform.modify_parameters(modifier)
            reform.parameters.b.scale.brackets[0].rate.update(period="year:2014:3", value=0.2)

        system = self._engine.system_type(self._entities)
        system.parameters = tree
        reform = type("Sample", (self._engine.find("reforms", "Reform"),), {"apply": apply})
        first = reform(system.clone())
        second = reform(first)
        tree.c.update(period="year:2000:30", value=9)
        trees = [tree, first.baseline.parameters, first.parameters, second.parameters]
        alone = [second.parameters.c.clone(), second.parameters.b.scale.clone(), tree.a.clone()]
        return [
            [tree.long(day) for day in ("1999-12-31", "2000-01-01", "2010-12-31", "2030-01-01")],
            [each("2015-01-01").a.rate for each in trees],
            [node.parent is None for node in alone],
            [describe(each) for each in trees],
        ]


def describe(value: Any, owner: object = None) -> object:
    """Describe a whole tree as plain data that can be compared. This fills every lazy node."""
    if isinstance(value, dict):
        return [(key, describe(entry, owner)) for key, entry in value.items()]
    if isinstance(value, list):
        return [describe(entry, owner) for entry in value]
    if not hasattr(value, "clone"):
        return repr(value)
    state = dict(vars(value))
    parent = state.pop("parent", None)
    state.pop("_at_instant_cache", None)
    # A child is also an attribute of its parent, and once is enough to describe it.
    for name, child in state.get("children", {}).items():
        if state.get(name) is child:
            state[name] = "the child"
    return type(value), parent is owner, describe(dict(sorted(state.items())), value)


def _copies_by_default(kind: type) -> bool:
    hooks = ("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
    return not any(
        name in vars(base) for base in kind.__mro__[:-1] for name in (*hooks, "__slots__")
    )


def _deepcopy_variable(variable: Any, memo: dict[int, Any]) -> Any:
    """Deep-copy a variable, without a call for each of its many immutable attributes."""
    twin = memo[id(variable)] = object.__new__(type(variable))
    twin.__dict__ = state = vars(variable).copy()
    for name, value in state.items():
        if type(value) not in _ATOMS:
            state[name] = copy.deepcopy(value, memo)
    return twin
