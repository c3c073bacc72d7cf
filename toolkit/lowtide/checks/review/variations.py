"""Build and write variations of one case, which differ from it in an input or two."""

import copy
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import yaml

from lowtide.checks.review.wording import value_text
from lowtide.core.engines import situations
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.outputs import check_each_output, passes
from lowtide.core.engines.patching import Patches
from lowtide.core.plan import casefile

MOST_MEMBERS = 3
_HEADING = (
    "# lowtide made this case from another, and its expected values are what the model gives\n"
    "# today. Check them against the law before you add it to the suite.\n"
)
_PERIOD = ("period",)

Keys = tuple[Any, ...]
Asked = tuple[str, Any]
"""A variable and a period."""


class Slot(NamedTuple):
    """A place in a case where one input is, or could be, given."""

    keys: Keys
    name: str
    value: Any
    is_given: bool = True


Changes = tuple[tuple[Slot, Any], ...]
"""Each slot with its new value."""


class Variations:
    def __init__(self, engine: Engine, item: Any, index: int) -> None:
        self._engine, self._item, self._index = engine, item, index
        self._variables = item.tax_benefit_system.variables
        self._entities = {y for x in item.tax_benefit_system.entities for y in (x.key, x.plural)}
        self._period = situations.fields_of(item).get("period")
        self._input = situations.input_of(item)

    def given(self) -> list[Slot]:
        return list(self._slots_in(self._input, ("input",), ""))

    def not_given(self, name: str, period: Any, simulation: Any) -> list[Slot]:
        """Return the places where the case could give a value that it now has calculated."""
        values = situations.plain_values(simulation.calculate(name, period))
        entity, dated = self._variables[name].entity, self._dated(period)
        if isinstance(members := self._input.get(entity.plural), dict):
            places: list[Keys] = [(entity.plural, each) for each in members][:MOST_MEMBERS]
        elif isinstance(self._input.get(entity.key), dict):
            places = [(entity.key,)]
        else:
            places = [()] if all(key in self._variables for key in self._input) else []
        return [
            Slot(("input", *place, name, *dated), name, value, False)
            for place, value in zip(places, values, strict=False)
        ]

    def from_the_date(self, date: str) -> Iterator[Changes]:
        """Move the case to the year of a later date, and to the year after that."""
        period = str(self._period)
        if period[:4].isdecimal() and date > period:
            for year in (int(date[:4]), int(date[:4]) + 1):
                moved = f"{year}{period[4:]}" if period[4:] else year
                yield ((Slot(_PERIOD, "period", self._period), moved),)

    def moved(self, asked: Asked, changes: Changes) -> Asked:
        """Return what a variation calculates in place of something that the case calculates."""
        for slot, value in changes:
            if slot.keys == _PERIOD:
                return asked[0], str(asked[1]).replace(str(slot.value)[:4], str(value)[:4])
        return asked

    def build(self, changes: Changes) -> Any:
        case: dict[str, Any] = {"period": self._period, "input": self._input, "output": {}}
        for slot, value in changes:
            case = _with_value(case, slot.keys, value)
        with Patches().set(self._item, "test", self._engine.read_case(case)):
            return situations.build_like(self._engine, self._item, case["input"])

    def passes(self, text: str, changes: Changes) -> bool:
        return passes(self._engine, self._item, self._read(text), self.build(changes))

    def write(self, changes: Changes, checked: Asked | None) -> tuple[str, str]:
        """Return the text of a variation that passes, perhaps with another output, and how."""
        name = self._engine.case_name(self._item)
        short = [f"{slot.name} {value_text(value)}" for slot, value in changes]
        long = [
            text + (f" for {value_text(slot.value)}" if slot.is_given else "")
            for text, (slot, _) in zip(short, changes, strict=True)
        ]
        short, long = ([f"with {' and '.join(x)}"] if x else [] for x in (short, long))
        more = [f"checking {checked[0]} too"] if checked else []
        with casefile.composed(self._item.path) as (_, loader, nodes):
            put, node = functools.partial(casefile.with_value, loader), nodes[self._index]
            node = put(node, ("name",), ", ".join([name, *short, *more]))
            for slot, value in changes:
                node = put(node, slot.keys, value)
            if checked:
                dated = self._dated(checked[1]) and (str(self.moved(checked, changes)[1]),)
                node = put(node, ("output", checked[0], *dated), 0)
            for keys, value in self._corrections(_text_of(node), changes):
                node = put(node, ("output", *keys), value)
        return _HEADING + _text_of(node), ", ".join([f'"{name}"', *long, *more])

    def _corrections(self, text: str, changes: Changes) -> Iterator[tuple[Keys, Any]]:
        """Yield the plainest value that passes for each output that does not."""
        engine, item = self._engine, self._item
        with Patches() as patches:
            patches.set(item, "simulation", self.build(changes))
            patches.set(item, "test", engine.read_case(self._read(text)))
            own_check = functools.partial(type(item).check_output, item)
            for check in [x for x in check_each_output(engine, item, own_check) if x.error]:
                actual = check.actual if np.ndim(check.actual) == 1 else np.ravel(check.actual)
                exact = situations.plain_values(actual)
                ways = ([round(x, n) if type(x) is float else x for x in exact] for n in (2, 4, 99))
                values = next((x for x in ways if not check.error_of(actual, x)), exact)
                values = [int(x) if type(x) is float and x.is_integer() else x for x in values]
                yield check.keys, values[0] if len(values) == 1 else values

    def _read(self, text: str) -> Any:
        return self._engine.runner.yaml.load(text, Loader=self._engine.runner.Loader)[0]

    def _dated(self, period: Any) -> Keys:
        return () if str(period) == str(self._period) else (str(period),)

    def _slots_in(self, value: Any, keys: Keys, name: str) -> Iterator[Slot]:
        if isinstance(value, dict):
            for key, inner in value.items():
                # An entity's name can also be that of a variable, as `famille` is in France.
                is_an_entity = len(keys) == 1 and key in self._entities and isinstance(inner, dict)
                is_a_variable = key in self._variables and not is_an_entity
                variable = name or (key if is_a_variable else "")
                yield from self._slots_in(inner, (*keys, key), variable)
        elif name and isinstance(value, list):
            yield from (Slot((*keys, n), name, x) for n, x in enumerate(value[:MOST_MEMBERS]))
        elif name:
            number = casefile.evaluate(value) if isinstance(value, str) else None
            yield Slot(keys, name, value if number is None else number)


def _with_value(data: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    twin = copy.copy(data) or {}
    inner = twin[keys[0]] if isinstance(twin, list) else twin.get(keys[0])
    twin[keys[0]] = _with_value(inner, keys[1:], value)
    return twin


def _text_of(node: yaml.Node) -> str:
    cases = yaml.SequenceNode("tag:yaml.org,2002:seq", [node])
    return str(yaml.serialize(cases, allow_unicode=True, width=1000))
