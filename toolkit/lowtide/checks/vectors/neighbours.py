"""The cases of one file: which are partners for a case, and which can share a simulation."""

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from lowtide.checks.vectors.observed import Calculations
from lowtide.core.engines import situations
from lowtide.core.engines.adapter import Engine, Item, System
from lowtide.core.engines.situations import InputKey, Situation

MOST_PEOPLE = 100
_MOST_PARTNERS = 4
# A worker that gets a few cases of a long file should not have to build all the others.
_MOST_IN_A_GROUP = 16


@dataclass
class Group:
    """Cases whose inputs mean the same together as they do alone."""

    partners: list[Situation] = field(default_factory=list)
    members: list[Situation] = field(default_factory=list)
    outputs: set[str] = field(default_factory=set)
    """The names that their outputs have."""
    layout: list[Situation] = field(default_factory=list)
    """All the households of `together`, in order."""
    together: Calculations | None = None
    """Kept from one of its cases for the next, without the simulation."""

    @property
    def keys(self) -> dict[InputKey, None]:
        return dict.fromkeys(key for member in self.members for key in member.inputs)


class Neighbours:
    """All choices depend on the file alone, so that shards make no difference."""

    def __init__(self, engine: Engine, item: Item, label: Callable[[Item, int], str]) -> None:
        self.path = item.path
        self._engine, self._label = engine, label
        cases = situations.cases_beside(engine, item)
        self._indexes, self._cases = list(cases), list(cases.values())
        self._built: dict[int, Situation | None] = {}
        self._groups: dict[int, Group] = {}
        """The group that each case belongs to, by the case's position."""

    def partners(self, item: Item, seed: str, wanted_by: Item | None = None) -> list[Situation]:
        """Choose cases of the same file that expect other values than the running one."""
        by_output: dict[str, list[int]] = {}
        shuffled = random.Random(seed).sample(range(len(self._cases)), len(self._cases))
        for position in self._with_the_setting_of(item, shuffled):
            by_output.setdefault(repr(_output_of(self._cases[position])), []).append(position)
        by_output.pop(repr(_output_of(wanted_by or item)), None)
        # One for each output first. Two cases can still reach the same one by different routes.
        in_turn = itertools.chain(*itertools.zip_longest(*by_output.values()))
        chosen = itertools.islice((each for each in in_turn if each is not None), _MOST_PARTNERS)
        return list(filter(None, map(functools.partial(self._situation, item), chosen)))

    def group_of(self, item: Item, own: Situation) -> tuple[Group, Situation] | None:
        """Return the case's group and its member of it, or None if a group saves nothing."""
        fields = situations.fields_of(item)
        twins = (n for n, each in enumerate(self._cases) if situations.fields_of(each) == fields)
        if (position := next(twins, None)) is None:
            return None
        if position not in self._groups:
            self._form_groups(item, position - position % _MOST_IN_A_GROUP)
        group, member = self._groups.get(position), self._built.get(position)
        if not (group and member and group.partners and len(group.members) > 1):
            return None
        if (member.people, member.groups, member.inputs) != (own.people, own.groups, own.inputs):
            return None
        return group, member

    def _form_groups(self, item: Item, start: int) -> None:
        stretch = range(start, min(start + _MOST_IN_A_GROUP, len(self._cases)))
        self._groups = {n: group for n, group in self._groups.items() if n in stretch}
        groups: list[Group] = []
        for position in self._with_the_setting_of(item, stretch):
            if (new := self._situation(item, position)) is None:
                continue
            case = self._cases[position]
            fitting = (each for each in groups if _fits(item.tax_benefit_system, new, each))
            if (group := next(fitting, None)) is None:
                groups.append(group := Group(self.partners(item, str(position), case)))
            group.members.append(new)
            group.outputs |= _names_in(_output_of(case))
            self._groups[position] = group

    def _with_the_setting_of(self, item: Item, positions: Iterable[int]) -> list[int]:
        setting, found = situations.setting_of(item), []
        for position in positions:
            with contextlib.suppress(AttributeError):  # It may be too malformed to have inputs.
                if situations.setting_of(self._cases[position]) == setting:
                    found.append(position)
        return found

    def _situation(self, item: Item, position: int) -> Situation | None:
        if position not in self._built:
            other, self._built[position] = self._cases[position], None
            with contextlib.suppress(Exception):  # Its own turn will tell of that.
                simulation = situations.build_like(self._engine, item, situations.input_of(other))
                if simulation.persons.count <= MOST_PEOPLE:
                    label = self._label(other, self._indexes[position])
                    self._built[position] = situations.situation_of(simulation, label)
        return self._built[position]


def _fits(system: System, new: Situation, group: Group) -> bool:
    """Check whether two cases can share a simulation without one's inputs hiding a formula."""
    ours, theirs = new.inputs.keys(), group.keys.keys()
    in_both = {name for name, _ in ours} & {name for name, _ in theirs}
    return all(
        name not in in_both and system.variables[name].is_input_variable()
        for name, _ in ours ^ theirs
    )


def _output_of(case: Item) -> Any:
    return situations.fields_of(case).get("output")


def _names_in(output: Any) -> set[str]:
    if not isinstance(output, dict):
        return set()
    return set(map(str, output)).union(*map(_names_in, output.values()))
