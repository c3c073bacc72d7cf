"""Let PolicyEngine's builder find a variable's entity when it needs it."""

import ast
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.plan.keys import POLICYENGINE

_EVERY_VARIABLE = "tax_benefit_system.variables.items()"
_IN_ITS_PLACE = f"() if self._registers_late(tax_benefit_system, simulation) else {_EVERY_VARIABLE}"
_CALLS_OF_THE_LOOP = ["self.register_variable", "simulation.get_variable_population"]


class LateRegistering(Shortcut):
    """For each case the builder notes the entity of every variable, and then uses one or none.

    That is a loop inside a long method, which the US wraps. So the method gets new code, in which
    the loop has nothing to go through.
    """

    subject = "registering variables"
    engines = (POLICYENGINE,)

    def __init__(self, engine: Engine, store: Store) -> None:
        super().__init__(engine, store)
        self._builder = engine.find("simulations", "SimulationBuilder")
        self._build = inspect.unwrap(self._builder.build_from_entities)
        self._code: CodeType | None = None
        self._checked: weakref.WeakSet[Any] = weakref.WeakSet()

    def relies_on(self) -> list[Any]:
        return [self._build, self._builder.register_variable, self._builder.get_variable_entity]

    def apply(self, patches: Patches) -> None:
        def registers_late(builder: Any, system: Any, simulation: Any) -> bool:
            if type(builder) is not self._builder or builder.variable_entities != {}:
                return False
            if system not in self._checked:
                # If a variable has an unknown entity, the engine's loop must fail every case.
                known = simulation.populations.keys()
                if not all(each.entity.key in known for each in dict.values(system.variables)):
                    return False
                self._checked.add(system)
            builder.variable_entities = _Entities(simulation)
            return True

        self._code = self._code or _without_the_loop(self._build)
        patches.set(self._builder, "_registers_late", registers_late)
        patches.set(self._build, "__code__", self._code)

    def trials(self) -> Iterator[Callable[[], object]]:
        def entity_of(name: str) -> object:
            person = self.engine.find("entities").build_entity("one", "ones", "", is_person=True)
            system = self.engine.system_type([person])
            given = {"value_type": int, "entity": person, "definition_period": "year", "label": "a"}
            system.add_variable(type("age", (self.engine.find("variables", "Variable"),), given))
            (builder := self._builder()).build_from_entities(system, {"ones": {"ann": {}}})
            return builder.get_variable_entity(name).key

        yield lambda: entity_of("age")
        yield lambda: entity_of("height")


class _Entities(dict[str, Any]):
    def __init__(self, simulation: Any) -> None:
        self._simulation = simulation

    def __missing__(self, name: str) -> Any:
        if name not in self._simulation.tax_benefit_system.variables:
            raise KeyError(name)
        return self._simulation.get_variable_population(name).entity


def _without_the_loop(function: Any) -> CodeType:
    """Compile the method again. Raise an error unless it has one loop that only registers."""
    lines, first = inspect.getsourcelines(function)
    owner, name = function.__qualname__.split(".")
    tree = ast.parse("\n" * (first - 2) + f"class {owner}:\n" + "".join(lines))
    loops = (each for each in ast.walk(tree) if isinstance(each, ast.For))
    (loop,) = (each for each in loops if ast.unparse(each.iter) == _EVERY_VARIABLE)
    (statement,) = loop.body
    calls = [ast.unparse(x.func) for x in ast.walk(statement) if isinstance(x, ast.Call)]
    if calls != _CALLS_OF_THE_LOOP:
        raise ValueError("its loop over the variables does more than register them")
    loop.iter = ast.parse("\n" * (loop.lineno - 1) + _IN_ITS_PLACE, mode="eval").body
    code = compile(tree, function.__code__.co_filename, "exec", dont_inherit=True)
    for inner in (owner, name):
        code = next(x for x in code.co_consts if type(x) is CodeType and x.co_name == inner)
    return code
