"""Take a case's people and inputs out of its simulation, and build several cases into one.

The engine has parsed the case by then, so short forms, axes and yearly inputs need no code here.
"""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lowtide.core.engines.adapter import Engine, Item, System

InputKey = tuple[str, str]
"""A variable and a period."""
_Group = dict[str, list[int]]
"""The positions of its members, by role."""
_CHOOSES_THE_SYSTEM = ("reforms", "extensions", "parameters", "max_spiral_loops")


@dataclass(eq=False)
class Situation:
    label: str
    people: int
    groups: dict[str, list[_Group]]
    """The groups of each entity, by the entity's key."""
    inputs: dict[InputKey, list[Any]] = field(default_factory=dict)

    def count(self, entity: str) -> int:
        return len(self.groups[entity]) if entity in self.groups else self.people


def situation_of(simulation: Any, label: str) -> Situation:
    """Call it before anything is calculated, when every value that it holds is an input."""
    found = Situation(label, int(simulation.persons.count), {})
    for key, population in simulation.populations.items():
        if not population.entity.is_person:
            found.groups[key] = _groups_of(population)
        for name, holder in population._holders.items():
            for period in holder.get_known_periods():
                # policyengine-core also lists what a country has stored under another branch.
                if (array := holder.get_array(period)) is not None:
                    found.inputs[name, str(period)] = plain_values(array)
    return found


def _groups_of(population: Any) -> list[_Group]:
    groups: list[_Group] = [{} for _ in range(population.count)]
    for role in population.entity.roles:
        # The engine hands a role's subroles out in the order in which its members are listed.
        for each in role.subroles or [role]:
            for person, given in enumerate(population.members_role):
                if given is each:
                    group = groups[population.members_entity_id[person]]
                    group.setdefault(role.plural or role.key, []).append(person)
    return groups


def plain_values(array: Any) -> list[Any]:
    """Convert an array to the values that a case would give."""
    array = array.decode_to_str() if hasattr(array, "decode_to_str") else array
    if array.dtype.kind == "f":
        # Through text, which has no more digits than the type holds.
        return [float(str(value)) for value in array]
    return list((array.astype(str) if array.dtype.kind in "MS" else array).tolist())


def default_people(system: System, people: int, together: Collection[str] = ()) -> Situation:
    """Make one or two people with no inputs, who share only the groups in `together`."""
    found = Situation("a household with default inputs", people, {})
    for entity in system.group_entities:
        roles = [
            role.plural or role.key for role in entity.roles for _ in range(min(role.max or 2, 2))
        ]
        groups: list[_Group] = [{roles[0]: [person]} for person in range(people)]
        if entity.key in together and len(roles) > 1:
            groups[1:] = []
            groups[0].setdefault(roles[1], []).append(1)
        found.groups[entity.key] = groups
    return found


def padding(system: System, beside: Sequence[Situation]) -> list[Situation]:
    """Make people who give each entity its own count, so that no wrong array fits by luck."""
    pairs = len(system.group_entities) + 1
    taken, couples = {2 * pairs + sum(each.people for each in beside)}, {}
    for entity in system.group_entities:
        most = 2 * pairs + sum(each.count(entity.key) for each in beside)
        couples[entity.key] = next(n for n in range(pairs, -1, -1) if most - n not in taken)
        taken.add(most - couples[entity.key])
    return [
        default_people(system, 2, [key for key, count in couples.items() if number < count])
        for number in range(pairs)
    ]


def member_id(entity: Any, position: int) -> str:
    return f"{entity.key}_{position + 1}"


def joined_input(
    system: System, situations: Sequence[Situation], keys: Collection[InputKey]
) -> dict[str, Any]:
    """Join the situations into one `input`, which has exactly the inputs that `keys` names."""
    members: dict[str, list[dict[str, Any]]] = {entity.key: [] for entity in system.entities}
    person = system.person_entity
    for each in situations:
        starts = {key: len(listed) for key, listed in members.items()}
        members[person.key] += [{} for _ in range(each.people)]
        for key, groups in each.groups.items():
            members[key] += [
                {
                    role: [member_id(person, starts[person.key] + n) for n in them]
                    for role, them in group.items()
                }
                for group in groups
            ]
        for name, period in (key for key in keys if key in each.inputs):
            key = system.variables[name].entity.key
            for member, value in zip(
                members[key][starts[key] :], each.inputs[name, period], strict=True
            ):
                member.setdefault(name, {})[period] = value
    for name, period in (key for key in keys if all(key not in each.inputs for each in situations)):
        variable = system.variables[name]
        (default,) = plain_values(variable.default_array(1))
        members[variable.entity.key][0].setdefault(name, {})[period] = default
    return {
        entity.plural: {member_id(entity, n): each for n, each in enumerate(members[entity.key])}
        for entity in system.entities
    }


def fields_of(item: Item) -> Mapping[str, Any]:
    """Return a case's own keys, such as `period` and `output`."""
    return item.test if isinstance(item.test, dict) else vars(item.test)


def input_of(item: Item) -> dict[str, Any]:
    """Return a case's input without PolicyEngine's dotted keys, which set parameters."""
    return {k: v for k, v in (fields_of(item).get("input") or {}).items() if "." not in str(k)}


def setting_of(item: Item) -> dict[str, Any]:
    """Return the keys that two cases must agree on to share a simulation."""
    fields = fields_of(item)
    dotted = {k: v for k, v in (fields.get("input") or {}).items() if "." in str(k)}
    given = {key: fields[key] for key in ("period", *_CHOOSES_THE_SYSTEM) if fields.get(key)}
    return given | {"input": dotted}


def build_like(
    engine: Engine, item: Item, given: dict[str, Any], *, is_joined: bool = False
) -> Any:
    """Build another simulation on the system and in the period of a case that is running.

    A joined input names every entity in full. Read as a case's input, an entity whose key is also
    its plural would be taken for the short form, which has one member.
    """
    builder = engine.find("simulations", "SimulationBuilder")()
    builder.set_default_period(fields_of(item).get("period"))
    build = builder.build_from_entities if is_joined else builder.build_from_dict
    simulation = build(item.tax_benefit_system, copy.deepcopy(given))
    for name in ("default_calculation_period", "max_spiral_loops"):
        if hasattr(item.simulation, name):
            setattr(simulation, name, getattr(item.simulation, name))
    return simulation


def cases_beside(engine: Engine, item: Item) -> dict[int, Item]:
    """Collect fresh items for the cases of its file, by their index in it."""
    with engine.noting_indexes(item.parent) as (kept, _):
        items = list(item.parent.collect())
    return dict(zip(kept, items, strict=False))
