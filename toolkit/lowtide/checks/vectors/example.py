"""Write the YAML case that shows a finding.

The engines compare each type of value differently, and some ways of writing one can never pass. So
an example is given only after the engine has failed it, and has passed it with the right values.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from lowtide.checks.vectors.observed import Bench, Key
from lowtide.core.engines import situations
from lowtide.core.engines.edited_results import InPlaceEdit
from lowtide.core.engines.outputs import passes
from lowtide.core.engines.situations import InputKey, Situation

_MARGIN = 0.01


@dataclass
class Example:
    """Holds all of `layout`, and expects `subject` to have the value that it has alone."""

    bench: Bench
    item: Any
    key: Key
    subject: Situation
    layout: Sequence[Situation]

    def as_yaml(self, inputs: Collection[InputKey], alone: Any, together: Any) -> str:
        """Return the case, or nothing if none can be written. The arrays are the subject's."""
        name, needed = self.key.name, self._needed(inputs)
        margin = None
        if alone.dtype.kind == "f":
            half = float(abs(alone - together).max()) / 2
            margin = half if 0 < half < _MARGIN else _MARGIN
        right = self._right_values(needed, alone)
        title = f"{name} does not depend on other households"
        for output in self._outputs(needed, alone, right):
            draft = _Draft(self.bench, self.item, title, self.layout, needed, margin)
            if text := draft.proven(output, {name: right}):
                return text
        return ""

    def _start(self) -> int:
        entity = self.item.tax_benefit_system.variables[self.key.name].entity
        before = self.layout[: self.layout.index(self.subject)]
        return sum(each.count(entity.key) for each in before)

    def _right_values(self, inputs: Collection[InputKey], alone: Any) -> Any:
        """Return the array that a mended formula would give: each household's own values."""
        variable = self.item.tax_benefit_system.variables[self.key.name]
        parts = []
        for each in self.layout:
            own = alone if each is self.subject else self._calculate([each], inputs)[0]
            is_known = isinstance(own, np.ndarray)
            parts.append(
                own if is_known else variable.default_array(each.count(variable.entity.key))
            )
        values = np.concatenate([np.asarray(each) for each in parts])
        is_an_enum = hasattr(alone, "possible_values")
        return type(alone)(values, alone.possible_values) if is_an_enum else values

    def _outputs(self, inputs: Collection[InputKey], alone: Any, right: Any) -> Iterator[Any]:
        """Yield the ways to write the expected values, the clearest first."""
        entity = self.item.tax_benefit_system.variables[self.key.name].entity

        def by_id(values: list[Any]) -> dict[str, Any]:
            members = {
                situations.member_id(entity, position): _dated(
                    self.key.name, self.key.period, value
                )
                for position, value in enumerate(values, self._start())
            }
            return {entity.plural: members}

        yield by_id(situations.plain_values(alone))
        if all(isinstance(self._calculate([x], inputs)[0], np.ndarray) for x in self.layout):
            yield _dated(self.key.name, self.key.period, situations.plain_values(right))
        if hasattr(alone, "possible_values"):
            yield by_id(np.asarray(alone).tolist())

    def _needed(self, inputs: Collection[InputKey]) -> Collection[InputKey]:
        """Keep the inputs that the variable is seen to read, if those are enough."""
        layouts = ([self.subject], self.layout)
        outcomes, read = zip(*(self._calculate(each, inputs) for each in layouts), strict=True)
        fewer = [key for key in inputs if any(key[0] in names for names in read)]
        again = [self._calculate(each, fewer)[0] for each in layouts]
        return fewer if all(map(np.array_equal, outcomes, again)) else inputs

    def _calculate(
        self, layout: Sequence[Situation], inputs: Collection[InputKey]
    ) -> tuple[Any, set[str]]:
        """Return the variable's values or its error, and the variables that it read."""
        found = self.bench.build(self.item, layout, inputs)
        name, period = self.key.name, None if self.key.period == "None" else self.key.period
        values: list[Any] = []
        if not found.error:
            self.bench.listen(
                found, lambda: values.append(found.simulation.calculate(name, period))
            )
        return found.error or values[0], {key.name for key in found.values}


def example_of_an_edit(bench: Bench, item: Any, own: Situation, edit: InPlaceEdit) -> str:
    """Return a case that asks for the editing formula, and then for the value that it edits."""
    found = bench.build(item, [own], own.inputs)
    values: dict[str, Any] = {}

    def calculate() -> None:
        values[edit.formula] = found.simulation.calculate(edit.formula, edit.period).copy()

    bench.listen(found, calculate)
    if found.error or edit.formula == edit.victim:
        return ""
    values[edit.victim] = edit.before
    output: dict[str, Any] = {}
    for name, period in ((edit.formula, edit.period), (edit.victim, edit.victim_period)):
        listed = situations.plain_values(values[name])
        output |= _dated(name, str(period), listed[0] if len(listed) == 1 else listed)
    read = {key.name for key in found.values}
    title = f"{edit.formula} leaves {edit.victim} as it is"
    drafts = (
        _Draft(bench, item, title, [own], inputs, _MARGIN)
        for inputs in ([key for key in own.inputs if key[0] in read], own.inputs)
    )
    return next(filter(None, (draft.proven(output, values) for draft in drafts)), "")


@dataclass
class _Draft:
    bench: Bench
    item: Any
    title: str
    layout: Sequence[Situation]
    inputs: Collection[InputKey]
    margin: float | None

    def proven(self, output: Any, right: Mapping[str, Any]) -> str:
        """Return the case's text if it fails today, and passes once the values are `right`."""
        engine = self.bench.context.engine
        if (given := self._input()) is None:
            return ""
        case: dict[str, Any] = {"name": self.title, **situations.setting_of(self.item)}
        if self.margin:
            case["absolute_error_margin"] = self.margin
        case |= {"input": case.pop("input") | given, "output": output}
        # The engines' periods are subclasses of str, which YAML would refuse.
        case = json.loads(json.dumps(case, default=str))
        today, mended = (situations.build_like(engine, self.item, given) for _ in range(2))
        mended.calculate = lambda name, *_: right[name]
        if passes(engine, self.item, case, today) or not passes(engine, self.item, case, mended):
            return ""
        return yaml.safe_dump([case], sort_keys=False, allow_unicode=True)

    def _input(self) -> dict[str, Any] | None:
        """Return an input that the engine reads back as the very same households, if there is one.

        A case can give only one member of an entity whose key is its plural. With more, the entity
        can only be left out, which is right if the engine then forms the same groups.
        """
        engine, system = self.bench.context.engine, self.item.tax_benefit_system
        whole = situations.joined_input(system, self.layout, self.inputs)
        given = dict(whole)
        for key in (entity.key for entity in system.entities if entity.key == entity.plural):
            members = list(given.pop(key).values())
            if len(members) == 1:
                given[key] = members[0]
        try:
            wanted = situations.build_like(engine, self.item, whole, is_joined=True)
            built = situations.build_like(engine, self.item, given)
        except Exception:
            return None
        return given if _content(built) == _content(wanted) else None


def _content(simulation: Any) -> str:
    found = situations.situation_of(simulation, "")
    return repr((found.people, found.groups, sorted(found.inputs.items())))


def _dated(name: str, period: str, value: Any) -> dict[str, Any]:
    return {name: value if period == "None" else {period: value}}
